// Cholesky and LU, and the solves, inverses and determinants that come of them.
#include "frontend/ops/matrices.h"

#include <gradplan/control.h>

// ---- Triangular matrices ----

plan_value plan_cholesky(plan_value a, plan_triangle read) {
  op_call call = OP_BEGIN("cholesky", a);
  ir_node *x = op_square_matrix(&call);
  x = read == PLAN_LOWER ? x : read == PLAN_UPPER ? ir_transpose(x) : op_symmetric(x, read);
  return op_end(&call, op_narrow(&call, ir_unary(OP_CHOLESKY, x)));
}

plan_value plan_cholesky_solve(plan_value l, plan_value b) {
  op_call call = OP_BEGIN("cholesky_solve", l, b);
  ir_node *root = op_square_matrix(&call), *x = op_right_sides(&call, 1, ir_dim(root, ROWS));
  x = linalg_triangular_solve(root, x, LINALG_LOWER);
  return op_end_solve(&call, 1, linalg_triangular_solve(ir_transpose(root), x, LINALG_UPPER));
}

plan_value plan_triangular_solve(plan_value a, plan_value b, plan_triangle read,
                                 bool unit_diagonal) {
  op_call call = OP_BEGIN("triangular_solve", a, b);
  ir_node *matrix = op_square_matrix(&call), *x = op_right_sides(&call, 1, ir_dim(matrix, ROWS));
  if (read != PLAN_LOWER && read != PLAN_UPPER)
    ir_fail(call.graph, PLAN_INVALID_ARGUMENT, "got triangle %d, expected PLAN_LOWER or PLAN_UPPER",
            (int)read);
  ir_attrs how = {.upper = read == PLAN_UPPER, .unit_diagonal = unit_diagonal};
  return op_end_solve(&call, 1, linalg_triangular_solve(matrix, x, &how));
}

// ---- LU ----

plan_value plan_lu(plan_value a, plan_value *out_pivots, plan_value *out_order) {
  op_call call = OP_BEGIN("lu", a);
  linalg_lu lu = linalg_lu_parts(ir_unary(OP_LU, op_matrix(&call)));
  ir_node *pivots = matrix_part(lu.pivots, ROWS, 0, matrix_order(lu.factors));
  pivots = ir_cast(op_vector(pivots), PLAN_I64);
  ir_node *order = ir_cast(op_vector(lu.order), PLAN_I64), *factors = op_narrow(&call, lu.factors);
  op_give(&call, out_pivots, pivots);
  op_give(&call, out_order, order);
  return op_end(&call, factors);
}

// A vector of row numbers, as a column that is in range.
static ir_node *row_numbers(const op_call *call, ir_node *numbers, int64_t rows, const char *what) {
  if (!OP_REQUIRE(call->graph, ir_rank(numbers) > 0 && ir_dim(numbers, -1) <= rows, PLAN_BAD_SHAPE,
                  "got row numbers %s for %lld rows", SHAPE_TEXT(numbers), (long long)rows))
    return &call->graph->poison;
  return ir_unsqueeze(ir_cast(ir_check(numbers, rows, what), PLAN_I32), ir_rank(numbers));
}

// Maps the order, a step's number and its pivots to the next order.
static void swap_rows(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  ir_node *order = node_of(args[0]), *step = node_of(args[1]), *pivot = node_of(args[2]);
  ir_node *best = matrix_take_rows(order, pivot);
  ir_node *is_swapped = ir_binary(OP_EQ, matrix_positions(order, ROWS), pivot);
  order = ir_select(is_swapped, matrix_line(order, ROWS, step), order);
  out_results[0] = value_of(matrix_around(ROWS, step, order, best, order));
}

plan_value plan_pivot_order(plan_value pivots, int64_t rows) {
  op_call call = OP_BEGIN("pivot_order", pivots);
  op_require_range(call.graph, "rows", (double)rows, 0, INT32_MAX);
  ir_node *column = row_numbers(&call, call.args[0], rows, "pivot_order: pivot");
  int64_t steps = ir_dim(column, ROWS);
  plan_shape shape = matrix_shape(column, rows, 1), turns = PLAN_SHAPE(steps);
  plan_value args[3], order = value_of(ir_iota(call.graph, PLAN_I32, &shape, shape.rank - 2));
  args[0] = order;
  args[1] = value_of(ir_iota(call.graph, PLAN_I32, &turns, 0));
  args[2] = value_of(ir_unsqueeze(ir_move_axis(column, shape.rank - 2, 0), shape.rank));
  if (steps > 0)
    plan_scan(plan_value_graph(pivots), plan_function_of(swap_rows, NULL, 3, 1), args, 1, steps,
              NULL, &order);
  return op_end(&call, ir_cast(op_vector(node_of(order)), PLAN_I64));
}

plan_value plan_lu_solve(plan_value lu, plan_value order, plan_value b, bool transposed) {
  op_call call = OP_BEGIN("lu_solve", lu, order, b);
  linalg_lu parts = {op_square_matrix(&call)};
  int64_t n = ir_dim(parts.factors, ROWS);
  plan_shape expected = matrix_shape(parts.factors, n, 1);
  shape_remove(&expected, expected.rank - 1);
  op_require_type("order", call.args[1], call.args[1], expected);
  parts.order = row_numbers(&call, call.args[1], n, "lu_solve: row");
  ir_node *sides = op_right_sides(&call, 2, n);
  return op_end_solve(&call, 2, linalg_lu_solve(parts, sides, transposed));
}

// ---- Square systems ----

static ir_node *factors_of(ir_node *a) { return ir_unary(OP_LU, ir_unary(OP_STOP_GRADIENT, a)); }

static ir_node *solve(ir_node *a, ir_node *b) {
  return linalg_solving(&(ir_node){.op = OP_SOLVE}, a, factors_of(a), b);
}

plan_value plan_solve(plan_value a, plan_value b) {
  op_call call = OP_BEGIN("solve", a, b);
  ir_node *matrix = op_square_matrix(&call);
  return op_end_solve(&call, 1, solve(matrix, op_right_sides(&call, 1, ir_dim(matrix, ROWS))));
}

plan_value plan_inverse(plan_value a) {
  op_call call = OP_BEGIN("inverse", a);
  ir_node *x = op_square_matrix(&call);
  int64_t n = ir_dim(x, ROWS);
  return op_end(&call, op_narrow(&call, solve(x, matrix_identity(x, n, n))));
}

static ir_node *one_number(const op_call *call, ir_node *x) {
  return op_narrow(call, op_vector(op_vector(x)));
}

plan_value plan_det(plan_value a) {
  op_call call = OP_BEGIN("det", a);
  ir_node *x = op_square_matrix(&call);
  return op_end(&call, one_number(&call, ir_apply(OP_DET, x, factors_of(x), NULL, NULL)));
}

plan_value plan_log_det(plan_value a, plan_value *out_sign) {
  op_call call = OP_BEGIN("log_det", a);
  ir_node *x = op_square_matrix(&call), *factors = factors_of(x);
  ir_node *size = one_number(&call, ir_apply(OP_LOG_DET, x, factors, NULL, NULL));
  linalg_lu lu = linalg_lu_parts(factors);
  ir_node *signs = matrix_diagonal(lu.factors), *one = ir_like(signs, 1);
  signs = ir_select(ir_binary(OP_LT, ir_like(signs, 0), signs), one, signs); // a 0 or a NaN stays
  one = ir_neg(one);
  signs = matrix_over(OP_PRODUCT, ir_select(ir_with(OP_LT, signs, 0), one, signs), ROWS);
  op_give(&call, out_sign, one_number(&call, ir_mul(signs, linalg_lu_parity(lu))));
  return op_end(&call, size);
}
