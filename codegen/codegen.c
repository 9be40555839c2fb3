#include "codegen/codegen.h"

void codegen_generate(schedule *s, codegen_kernels *kernels) { (void)s, (void)kernels; }
bool codegen_cpu_available(plan_error *err) {
  error_set(err, PLAN_UNAVAILABLE, "the CPU back end is not built");
  return false;
}
image_kernel **codegen_compile(arena *a, const codegen_kernels *kernels, int threads, arena *keep) {
  (void)a, (void)kernels, (void)threads, (void)keep;
  return NULL;
}
void codegen_print(text *out, const codegen_kernels *kernels, plan_stage stage) {
  (void)out, (void)kernels, (void)stage;
}
