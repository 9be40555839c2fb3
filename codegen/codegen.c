#include "codegen/codegen.h"

#include "codegen/cpu/generator.h"
#include "codegen/llvm/llvm.h"

static void generate_step(generator *g) {
  if (!g->step->anchor)
    generate_rows(g);
  else if (ir_class_of(g->step->anchor) == CLASS_COMPOSITE)
    generate_attention(g);
  else if (ir_class_of(g->step->anchor) == CLASS_CONTRACT)
    generate_contraction(g);
  else
    generate_placement(g);
}

void codegen_generate(schedule *s, codegen_kernels *kernels) {
  VEC_EACH (block, s->blocks)
    VEC_EACH (step, (*block)->steps)
      if ((*step)->kind == STEP_KERNEL) generate_step(&(generator){s, *block, *step, kernels});
}

void codegen_print(text *out, const codegen_kernels *kernels, plan_stage stage) {
  for (int i = 0; stage == PLAN_STAGE_KERNEL && i < kernels->functions.count; i++) {
    text_printf(out, "kernel %d:\n", i);
    kir_print(out, kernels->functions.items[i]);
  }
  if (stage != PLAN_STAGE_KERNEL && kernels->functions.count)
    llvm_print(out, kernels, stage == PLAN_STAGE_ASM);
}
