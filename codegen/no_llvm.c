// The CPU back end of a build that has none.
#include "codegen/llvm/llvm.h"

#if !GRADPLAN_HAS_LLVM

bool llvm_available(plan_error *err) {
  error_set(err, PLAN_UNAVAILABLE, "the CPU back end is absent: Gradplan was built without LLVM");
  return false;
}

static _Noreturn void fail(arena *a) {
  plan_error err;
  llvm_available(&err);
  arena_fail_with(a, &err);
}

const char *llvm_identity(arena *a) { fail(a); }

codegen_binaries llvm_compile(arena *a, const codegen_kernels *kernels, const plan_t *plan) {
  (void)kernels, (void)plan;
  fail(a);
}

void llvm_load(arena *a, const codegen_binaries *binaries, image_kernel **out_kernels) {
  (void)binaries, (void)out_kernels;
  fail(a);
}

void llvm_give_back_pages(void) {}

codegen_binary llvm_compile_export(arena *a, const codegen_kernels *kernels, const plan_t *plan,
                                   const machine *m, const char *symbol, const char **out_section) {
  (void)kernels, (void)plan, (void)m, (void)symbol, (void)out_section;
  fail(a);
}

void llvm_print(text *out, const codegen_kernels *kernels, bool assembly) {
  (void)kernels, (void)assembly;
  fail(out->arena);
}

void llvm_disassemble(text *out, const codegen_binary *binary) {
  (void)binary;
  fail(out->arena);
}

#endif
