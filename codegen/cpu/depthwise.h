// Depthwise convolutions and their gradients, on tensors that are stored channels last. They have a
// contraction's tasks and epilogue, and their own sum.
#ifndef CODEGEN_CPU_DEPTHWISE_H
#define CODEGEN_CPU_DEPTHWISE_H

#include "codegen/cpu/contraction/contraction.h"

// In place of contraction_plan. Returns false if the step is not for this generator.
bool depthwise_plan(generator *g, contraction *out_plan);
// In place of the tiles' loop over the sum.
void depthwise_emit_sum(const con_task *task, const nest_spec *epilogue, con_block *block);

#endif
