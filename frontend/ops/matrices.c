#include "frontend/ops/matrices.h"

static ir_node *float_matrix(const op_call *call, bool square) {
  ir_node *a = call->args[0];
  bool fits = ir_rank(a) >= 2 && (!square || ir_dim(a, ROWS) == ir_dim(a, COLUMNS));
  if (!op_require_float("matrix", a) ||
      !OP_REQUIRE(call->graph, fits, PLAN_BAD_SHAPE, "got shape %s, expected [..., %s, n]",
                  SHAPE_TEXT(a), square ? "n" : "m"))
    return &call->graph->poison;
  return ir_widen(a);
}

ir_node *op_matrix(const op_call *call) { return float_matrix(call, false); }
ir_node *op_square_matrix(const op_call *call) { return float_matrix(call, true); }

ir_node *op_symmetric(ir_node *a, plan_triangle read) {
  if (read == PLAN_BOTH_TRIANGLES) {
    ir_node *half = ir_scale(a, 0.5); // the sum could overflow
    return ir_add(half, ir_scale(ir_transpose(a), 0.5));
  }
  if (read != PLAN_LOWER && read != PLAN_UPPER)
    return ir_fail(a->graph, PLAN_INVALID_ARGUMENT, "%d is not a plan_triangle", (int)read);
  ir_node *mirror = ir_transpose(a);
  return read == PLAN_LOWER ? matrix_triangles(a, a, mirror) : matrix_triangles(mirror, mirror, a);
}

ir_node *op_right_sides(const op_call *call, int operand, int64_t rows) {
  ir_node *a = call->args[0], *b = call->args[operand];
  ir_node *sides = ir_rank(b) == 1 ? ir_unsqueeze(b, 1) : b;
  if (!OP_REQUIRE(call->graph, ir_dtype(a) == ir_dtype(b), PLAN_BAD_DTYPE,
                  "got %s and %s, expected one dtype (use plan_cast)", TYPE_TEXT(a),
                  TYPE_TEXT(b)) ||
      !OP_REQUIRE(call->graph, ir_rank(b) > 0 && ir_dim(sides, ROWS) == rows, PLAN_BAD_SHAPE,
                  "got right-hand side %s for matrix %s, expected [%lld] or [..., %lld, count]",
                  SHAPE_TEXT(b), SHAPE_TEXT(a), (long long)rows, (long long)rows))
    return &call->graph->poison;
  return ir_widen(sides);
}

plan_value op_end_solve(const op_call *call, int operand, ir_node *x) {
  return op_end(call, op_narrow(call, ir_rank(call->args[operand]) == 1 ? op_vector(x) : x));
}
