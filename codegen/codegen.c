#include "codegen/codegen.h"

#include "codegen/cpu/generator.h"
#include "codegen/cuda/cuda.h"
#include "codegen/llvm/llvm.h"

static void cpu_generate_step(generator *g) {
  if (g->step->kind != STEP_KERNEL) return;
  if (!g->step->anchor)
    generate_rows(g);
  else if (ir_class_of(g->step->anchor) == CLASS_COMPOSITE)
    generate_attention(g);
  else if (ir_class_of(g->step->anchor) == CLASS_CONTRACT)
    generate_contraction(g);
  else
    generate_placement(g);
}

static void cpu_load(arena *a, plan_t *plan, const plan_options *options,
                     const codegen_binaries *binaries) {
  (void)a, (void)options;
  if (binaries->count) llvm_load(plan, binaries);
}

const codegen_backend *codegen_backend_of(const ir_target *target) {
  static const codegen_backend cpu = {cpu_generate_step, PLAN_STAGE_LLVM, llvm_print,
                                      llvm_identity,     llvm_compile,    cpu_load};
  static const codegen_backend cuda = {cuda_generate_step, PLAN_STAGE_CUDA,      cuda_print,
                                       cuda_identity,      cuda_compile_kernels, cuda_load_kernels};
  return target_is_gpu(target) ? &cuda : &cpu;
}

void codegen_generate(schedule *s, codegen_kernels *kernels) {
  const codegen_backend *backend = codegen_backend_of(kernels->target);
  VEC_EACH (block, s->blocks)
    VEC_EACH (step, (*block)->steps) backend->generate(&(generator){s, *block, *step, kernels});
}

bool codegen_has_stage(const ir_target *target, plan_stage stage) {
  plan_stage source = codegen_backend_of(target)->source_stage;
  return stage <= PLAN_STAGE_KERNEL || stage == source || stage == source + 1;
}

void codegen_print(text *out, const codegen_kernels *kernels, plan_stage stage) {
  const codegen_backend *backend = codegen_backend_of(kernels->target);
  for (int i = 0; stage == PLAN_STAGE_KERNEL && i < kernels->functions.count; i++) {
    text_printf(out, "kernel %d:\n", i);
    kir_print(out, kernels->functions.items[i]);
  }
  if (stage != PLAN_STAGE_KERNEL && kernels->functions.count)
    backend->print(out, kernels, stage != backend->source_stage);
}
