// The table of back ends.
#include "codegen/cpu/generator.h"
#include "codegen/cuda/cuda.h"
#include "codegen/llvm/llvm.h"
#include "codegen/symbols.h"
#include "codegen/x86/x86.h"
#include "runtime/cuda/backend.h"
#include "runtime/plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static bool interp_available(int device, plan_error *err) {
  (void)device, (void)err;
  return true;
}

static bool cpu_available(int device, plan_error *err) {
  (void)device;
  return llvm_available(err);
}

// PR_SET_MDWE, systemd's MemoryDenyWriteExecute and SELinux can forbid it, the first at any time.
static bool cpu_may_run(plan_error *err) {
  void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return true; // memory is short, which is another error
  bool forbidden = mprotect(page, 1, PROT_READ | PROT_EXEC) != 0 && errno != ENOMEM;
  munmap(page, 1);
  if (forbidden)
    error_set(err, PLAN_UNAVAILABLE,
              "the CPU back end needs executable memory, which this process is forbidden: export "
              "the plan (plan_export, or `gradplan export --to object`) and link it, or use "
              "PLAN_INTERP");
  return !forbidden;
}

static ir_target cpu_target(arena *a, const plan_options *options, bool for_text) {
  (void)a, (void)for_text;
  return ir_target_host((int)options->cores, options->vector_width);
}

// "llvm", "direct", or "" to leave the choice to x86_serves.
static const char *wanted_compiler(arena *a) {
  const char *name = secure_getenv("GRADPLAN_COMPILER");
  if (name && *name && strcmp(name, "llvm") != 0 && strcmp(name, "direct") != 0)
    arena_fail(a, PLAN_INVALID_ARGUMENT,
               "GRADPLAN_COMPILER is \"%s\": expected \"llvm\", \"direct\", or nothing", name);
  return name ? name : "";
}

static const char *cpu_identity(arena *a) {
  const char *llvm = llvm_identity(a);
  return arena_printf(a, "%s %s", llvm, wanted_compiler(a));
}

// Compiles the kernels that codegen/x86/ takes. `out_rest` gets the others, if there are any.
static codegen_binary compile_directly(arena *a, const codegen_kernels *kernels, const plan_t *plan,
                                       codegen_kernels *out_rest) {
  int count = kernels->functions.count;
  const char *wanted = wanted_compiler(a);
  bool is_x86 = *wanted ? strcmp(wanted, "direct") == 0 && x86_runs_here()
                        : x86_serves(kernels->target, count);
  kir_function **direct = ARENA_NEW(a, kir_function *, count);
  *out_rest = *kernels;
  out_rest->functions.items = ARENA_NEW(a, kir_function *, count);
  out_rest->functions.count = 0;
  for (int i = 0; i < count; i++) {
    kir_function *k = kernels->functions.items[i];
    if (!k) continue;
    bool is_direct = is_x86 && x86_takes(k);
    (is_direct ? direct : out_rest->functions.items)[i] = k;
    if (!is_direct) out_rest->functions.count = count;
  }
  return x86_compile(a, direct, symbols_name_kernels(a, plan, count), count,
                     plan ? plan->stats.threads : 1);
}

static codegen_binaries cpu_compile(arena *a, const codegen_kernels *kernels, const plan_t *plan) {
  codegen_kernels rest;
  codegen_binary direct = compile_directly(a, kernels, plan, &rest);
  codegen_binaries all =
      rest.functions.count ? llvm_compile(a, &rest, plan) : (codegen_binaries){0};
  if (direct.kernels.count) VEC_PUSH(a, all, direct);
  return all;
}

// LLVM's source has every kernel, and the assembly is what a plan runs.
static void cpu_print(text *out, const codegen_kernels *kernels, bool assembly) {
  codegen_kernels rest = *kernels;
  if (assembly) {
    codegen_binary direct = compile_directly(out->arena, kernels, NULL, &rest);
    if (direct.kernels.count) llvm_disassemble(out, &direct);
  }
  if (rest.functions.count) llvm_print(out, &rest, assembly);
}

static void cpu_load(arena *a, plan_t *plan, const plan_options *options,
                     const codegen_binaries *binaries) {
  (void)a, (void)options;
  int count = 0;
  VEC_EACH (binary, *binaries) count += binary->kernels.count;
  plan->kernels = ARENA_NEW(&plan->arena, image_kernel *, count);
  if (count) llvm_load(&plan->arena, binaries, plan->kernels);
}

static const codegen_backend backends[CODEGEN_BACKENDS] = {
    [PLAN_INTERP] = {.name = "interp",
                     .title = "the interpreter",
                     .available = interp_available,
                     .target = cpu_target},
    [PLAN_CPU] = {.name = "cpu",
                  .title = "the CPU",
                  .preference = 1,
                  .available = cpu_available,
                  .may_run = cpu_may_run,
                  .target = cpu_target,
                  .generate = cpu_generate_step,
                  .source_stage = PLAN_STAGE_LLVM,
                  .stage_names = {"llvm", "asm"},
                  .file_endings = {"ll", "s"},
                  .print = cpu_print,
                  .identity = cpu_identity,
                  .compile = cpu_compile,
                  .load = cpu_load,
                  .make_room = llvm_give_back_pages,
                  .shares_code = true},
    [PLAN_CUDA] = {.name = "cuda",
                   .title = "CUDA",
                   .preference = 2,
                   .available = cuda_available,
                   .target = cuda_find_target,
                   .shows_anywhere = true,
                   .generate = cuda_generate_step,
                   .source_stage = PLAN_STAGE_CUDA,
                   .stage_names = {"cuda", "ptx"},
                   .file_endings = {"cu", "ptx"},
                   .print = cuda_print,
                   .identity = cuda_identity,
                   .compile = cuda_compile_kernels,
                   .load = cuda_load_kernels},
};

const codegen_backend *codegen_backend_of(plan_backend backend) {
  return (unsigned)backend < CODEGEN_BACKENDS && backends[backend].name ? &backends[backend] : NULL;
}

plan_backend codegen_backend_named(const char *name) {
  for (int i = 0; i < CODEGEN_BACKENDS; i++)
    if (backends[i].name && strcmp(backends[i].name, name) == 0) return (plan_backend)i;
  return PLAN_AUTO;
}

plan_backend codegen_backend_of_stage(plan_stage stage) {
  for (int i = 0; i < CODEGEN_BACKENDS; i++) {
    plan_stage source = backends[i].source_stage;
    if (backends[i].generate && (stage == source || stage == source + 1)) return (plan_backend)i;
  }
  return stage == PLAN_STAGE_TASKS ? PLAN_CPU : PLAN_AUTO;
}

const char *codegen_stage_name(plan_stage stage) {
  static const char *const shared[] = {"graph", "passes", "plan", "kernel"};
  if (stage == PLAN_STAGE_TASKS) return "tasks";
  const codegen_backend *owner = codegen_backend_of(codegen_backend_of_stage(stage));
  return owner ? owner->stage_names[stage - owner->source_stage] : shared[stage];
}
