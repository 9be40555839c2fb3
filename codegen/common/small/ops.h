// The ops of a fused node's program, on tensors in registers.
#ifndef CODEGEN_COMMON_SMALL_OPS_H
#define CODEGEN_COMMON_SMALL_OPS_H

#include "codegen/common/small/tensor.h"

// Each takes the tensors of the value's body, by node id.

// arithmetic.c: elementwise ops, reductions, running totals and matmul.
tensor small_compute(emitter *e, const small_value *v, const tensor *values);
// movement.c: literals, views and partial updates.
tensor small_move(emitter *e, const small_value *v, const tensor *values);

// arithmetic.c: `a op b`, for a combiner.
kir_value *small_combine(emitter *e, ir_op op, kir_value *a, kir_value *b);
// The word that is not 0 once a check has failed.
const kir_memory *small_status(const emitter *e);

static inline const tensor *small_operand(const small_value *v, const tensor *values, int index) {
  return &values[v->node->inputs[index]->id];
}

// Whether the node is the last to use an operand that it may write over.
static inline bool small_may_overwrite(const small_value *v, const tensor *values, int index) {
  return small_operand(v, values, index)->owned && small_input(v, index)->last_use == v->node->id;
}

#endif
