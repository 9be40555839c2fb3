#include "codegen/symbols.h"

#include "codegen/elf_object.h"
#include "ir/base/text.h"
#include "runtime/plan.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// ---- Names ----

#define PREFIX "gradplan_kernel_"
#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

// A report's "#3 conv + relu: f32[8,16]" gives "_conv_relu_f32_8x16": gdb needs no quotes for it.
static void print_as_identifier(text *out, const char *report) {
  const char *shape = strrchr(report, '[');
  for (const char *at = report + strcspn(report, " "); *at;) {
    int length = (int)strspn(at, LETTERS_AND_DIGITS);
    if (length) text_printf(out, "%c%.*s", shape && at > shape + 1 ? 'x' : '_', length, at);
    at += length ? length : 1;
  }
}

const char **symbols_name_kernels(arena *a, const plan_t *plan, int count) {
  const char **reports = ARENA_NEW(a, const char *, count), **names = reports;
  for (int64_t i = plan ? plan->image->steps.count : 0; i-- > 0;) {
    const image_step *step = &plan->steps[i];
    if (step->kind == RUN_KERNEL && step->report >= 0)
      reports[step->code] = plan->strings + plan->reports[step->report].name;
  }
  for (int i = 0; i < count; i++) {
    text name = {a};
    text_printf(&name, PREFIX "%d", i);
    if (reports[i]) print_as_identifier(&name, reports[i]);
    names[i] = text_string(&name);
  }
  return names;
}

int symbols_kernel_number(const char *name) { return (int)strtol(name + strlen(PREFIX), NULL, 10); }

// ---- perf ----

// perf looks for the names of a process's anonymous code in this file, and nowhere else. It lies in
// a shared folder, so it must be a plain file of the user's own. Profiling is no cause to fail.
void symbols_tell_perf(arena *a, void *object, uint64_t text_address) {
  const char *wanted = secure_getenv("GRADPLAN_PERF_MAP");
  if (!wanted || strcmp(wanted, "1") != 0) return;
  text lines = {a};
  for (elf_function f = {0}; elf_next_function(object, &f);)
    text_printf(&lines, "%llx %llx %s\n", (unsigned long long)text_address + f.offset,
                (unsigned long long)f.size, f.name);
  int descriptor = open(arena_printf(a, "/tmp/perf-%ld.map", (long)getpid()),
                        O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
  if (descriptor < 0) return;
  struct stat status;
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
      status.st_nlink == 1) {
    ssize_t written = write(descriptor, lines.data, lines.length);
    (void)written;
  }
  close(descriptor);
}
