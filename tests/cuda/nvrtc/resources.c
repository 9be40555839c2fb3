// Compiling with the real NVRTC, and reading its report.
#include "tests/cuda/nvrtc/resources.h"

#include "ir/type.h"
#include "runtime/cuda/backend.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// From "Technical Specifications per Compute Capability" in CUDA's programming guide.
static const struct {
  int number;
  long shared_bytes;
} architectures[ARCHITECTURES] = {{80, 163 << 10}, {90, 227 << 10}};
#define REGISTERS_A_BLOCK 65536
#define REGISTER_UNIT 8 // a thread gets a multiple of this

// ---- Compiling ----

typedef struct compilation {
  arena arena;
  cuda_unit unit;
  int architecture;
} compilation;

static void compile(void *context) {
  compilation *c = context;
  cuda_compile(&c->arena, &c->unit, 1, &(cuda_compile_options){c->architecture, .threads = 1});
  c->unit.log = test_printf("%s", c->unit.log);
}

const char *compile_for(int architecture, const char *source) {
  compilation c = {.unit.source = source, .architecture = architecture};
  plan_error err;
  ASSERT_OK(arena_run(&c.arena, compile, &c, &err), err);
  if (strstr(c.unit.log, "warning")) ck_abort_msg("%.600s", strstr(c.unit.log, "warning"));
  return c.unit.log;
}

static const char *source_of(const plan_entry *entry, int architecture) {
  plan_options options = plan_options_default();
  options.backend = PLAN_CUDA;
  options.cuda_arch = architecture;
  plan_error err;
  char *text = plan_stage_text(entry, PLAN_STAGE_CUDA, &options, &err);
  ck_assert_msg(text, "%s", err.message);
  const char *copy = test_printf("%s", text);
  plan_text_free(text);
  return copy;
}

// ---- Reading the source and the report ----

// From `start` up to the next `end`.
static const char *part_from(const char *start, const char *end) {
  ck_assert_ptr_nonnull(start);
  const char *stop = strstr(start + 1, end);
  return test_printf("%.*s", (int)(stop ? stop - start : (ptrdiff_t)strlen(start)), start);
}

static long number_after(const char *text, const char *label) {
  const char *found = strstr(text, label);
  if (!found) ck_abort_msg("\"%s\" is missing from: %.300s", label, text);
  return strtol(found + strlen(label), NULL, 10);
}

static long number_before(const char *text, const char *label) {
  const char *end = strstr(text, label), *start = end;
  while (start && start > text && isdigit((unsigned char)start[-1])) start--;
  if (start == end) ck_abort_msg("no number stands before \"%s\" in: %.300s", label, text);
  return strtol(start, NULL, 10);
}

// ptxas says of each kernel:
//   ptxas info    : Function properties for gradplan_kernel_0
//   ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
//   ptxas info    : Used 12 registers, used 0 barriers
resources resources_of(const char *kernel, const char *report) {
  long number = number_after(kernel, "gradplan_kernel_");
  const char *heading = test_printf("Function properties for gradplan_kernel_%ld\n", number);
  report = part_from(strstr(report, heading), "Compiling entry");
  return (resources){.threads = number_after(kernel, "__launch_bounds__("),
                     .shared_bytes =
                         strstr(kernel, "__shared__") ? number_after(kernel, "shared[]; //") : 0,
                     .registers = number_before(report, " registers"),
                     .local_bytes = number_before(report, " bytes stack frame"),
                     .spilled_bytes = number_before(report, " bytes spill stores")};
}

int assert_kernels_fit(const char *name, const plan_entry *entry, int row, bool is_hot) {
  int turn = row % ARCHITECTURES, architecture = architectures[turn].number;
  const char *source = source_of(entry, architecture), *report = compile_for(architecture, source);
  name = test_printf("%s for sm_%d", name, architecture);

  resources most = {0};
  int count = 0;
  for (const char *at = source; (at = strstr(at, "__global__")); at++, count++) {
    resources r = resources_of(part_from(at, "__global__"), report);
    if (round_up(r.registers, REGISTER_UNIT) * r.threads > REGISTERS_A_BLOCK ||
        r.shared_bytes > architectures[turn].shared_bytes || (is_hot && r.local_bytes))
      ck_abort_msg("%s, kernel %d: %ld threads of %ld registers, %ld bytes of shared memory, and "
                   "%ld of local memory, with %ld of spills",
                   name, count, r.threads, r.registers, r.shared_bytes, r.local_bytes,
                   r.spilled_bytes);
    most.registers = max_i64(most.registers, r.registers);
    most.shared_bytes = max_i64(most.shared_bytes, r.shared_bytes);
    most.local_bytes = max_i64(most.local_bytes, r.local_bytes);
  }
  printf("%-46s %3d kernels; at most %3ld registers, %6ld B shared, %ld B local\n", name, count,
         most.registers, most.shared_bytes, most.local_bytes);
  return count;
}
