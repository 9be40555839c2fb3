#include "codegen/codegen.h"

#include "codegen/common/twins.h"
#include "codegen/cpu/scaling.h"

void codegen_generate(schedule *s, codegen_kernels *kernels) {
  const codegen_backend *backend = codegen_backend_of(kernels->backend);
  if (!backend->generate) return;
  map known = {0};
  VEC_EACH (block, s->blocks)
    VEC_EACH (step, (*block)->steps)
      twins_generate(&known, &(generator){s, *block, *step, kernels}, backend->generate);
}

void codegen_print(text *out, const schedule *s, const codegen_kernels *kernels, plan_stage stage) {
  const codegen_backend *backend = codegen_backend_of(kernels->backend);
  for (int i = 0; stage == PLAN_STAGE_KERNEL && i < kernels->functions.count; i++) {
    text_printf(out, "kernel %d:\n", i);
    kir_print(out, kernels->functions.items[i]);
  }
  if (stage == PLAN_STAGE_TASKS)
    scaling_report(out, s, kernels);
  else if (stage != PLAN_STAGE_KERNEL && kernels->functions.count)
    backend->print(out, kernels, stage != backend->source_stage);
}
