// What the ops of linalg.h share: checking their operands, and handing back their results.
#ifndef FRONTEND_OPS_MATRICES_H
#define FRONTEND_OPS_MATRICES_H

#include "frontend/ops/call.h"
#include "ir/linalg/linalg.h"

#include <gradplan/linalg.h>

// A call's first operand, in f32 or f64.
ir_node *op_matrix(const op_call *call);
ir_node *op_square_matrix(const op_call *call);
// The symmetric matrix that a part of `a` stands for.
ir_node *op_symmetric(ir_node *a, plan_triangle read);

// A call's last operand as right-hand sides of `rows` rows, and ending it with their solutions.
ir_node *op_right_sides(const op_call *call, int operand, int64_t rows);
plan_value op_end_solve(const op_call *call, int operand, ir_node *x);

// x in the dtype of the call's first operand.
static inline ir_node *op_narrow(const op_call *call, ir_node *x) {
  return ir_cast(x, ir_dtype(call->args[0]));
}
// A column as a vector.
static inline ir_node *op_vector(ir_node *x) {
  return ir_squeeze(x, axes_one(matrix_axis(x, COLUMNS)));
}
// Sets a further result, if it is wanted, once the call has recorded everything.
static inline void op_give(const op_call *call, plan_value *out, ir_node *x) {
  if (out) *out = value_of(ir_failed(call->graph) ? &call->graph->poison : x);
}

#endif
