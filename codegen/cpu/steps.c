// Hands each step to its generator.
#include "codegen/cpu/blocks/blocks.h"
#include "codegen/cpu/linalg/kernels.h"
#include "codegen/cpu/small.h"

void cpu_generate_step(generator *g) {
  if (g->step->kind != STEP_KERNEL) return;
  if (pads_in_pieces(g))
    generate_concat(g);
  else if (!g->step->anchor)
    generate_rows(g);
  else if (g->step->anchor->op == OP_FUSED)
    generate_small(g);
  else if (g->step->anchor->op == OP_BLOCK_PANELS)
    generate_block_panels(g);
  else if (ir_ops[g->step->anchor->op].linalg)
    generate_linalg(g);
  else if (ir_class_of(g->step->anchor) == CLASS_COMPOSITE)
    generate_attention(g);
  else if (ir_class_of(g->step->anchor) == CLASS_CONTRACT)
    generate_contraction(g);
  else if (!generate_row_scatter(g))
    generate_placement(g);
}
