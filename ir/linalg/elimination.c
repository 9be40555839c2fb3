// Cholesky, substitution and LU, a column at a time. Each step is written for the whole matrix, and
// selects what changes, so the same step serves unrolled and in a scan.
#include "ir/linalg/linalg.h"

#include <math.h>

// ---- Cholesky ----

static void cholesky_step(const ir_attrs *attrs, ir_node *j, ir_node **state) {
  (void)attrs;
  ir_node *a = state[0], *column = matrix_line(a, COLUMNS, j),
          *pivot = matrix_line(column, ROWS, j);
  ir_node *is_positive = ir_binary(OP_LT, ir_like(pivot, 0), pivot);
  ir_node *root = ir_unary(OP_SQRT, ir_select(is_positive, pivot, ir_like(pivot, NAN)));
  ir_node *l = matrix_around(ROWS, j, column, root, ir_div(column, root));
  state[0] = matrix_around(COLUMNS, j, a, l, ir_sub(a, ir_mul(l, ir_transpose(l))));
}

// A NaN in any pivot reaches the last.
ir_node *linalg_cholesky(ir_node *a) {
  int64_t n = ir_dim(a, ROWS);
  matrix_loop loop = {cholesky_step, .carried = 1, .state = {a}};
  matrix_repeat(&loop, n);
  ir_node *l = loop.state[0];
  ir_node *last = matrix_part(matrix_part(l, ROWS, n - 1, 1), COLUMNS, n - 1, 1);
  return matrix_lower(ir_select(ir_binary(OP_EQ, last, last), l, last), true);
}

// ---- Triangular solve ----

static void substitution_step(const ir_attrs *attrs, ir_node *j, ir_node **state) {
  ir_node *b = state[0], *column = matrix_line(state[1], COLUMNS, j), *x = matrix_line(b, ROWS, j);
  if (!attrs->unit_diagonal) x = ir_div(x, matrix_line(column, ROWS, j));
  ir_node *rest = ir_sub(b, ir_mul(column, x));
  state[0] = matrix_around(ROWS, j, attrs->upper ? rest : b, x, attrs->upper ? b : rest);
}

ir_node *linalg_substitute(const ir_node *node) {
  matrix_loop loop = {substitution_step,
                      node->attrs,
                      .carried = 1,
                      .constants = 1,
                      .state = {node->inputs[1], node->inputs[0]},
                      .reverse = node->attrs->upper};
  matrix_repeat(&loop, ir_dim(node, ROWS));
  return loop.state[0];
}

// ---- LU ----

// The state is the matrix, with each row's first number as a last column; and the pivots.
static void elimination_step(const ir_attrs *attrs, ir_node *j, ir_node **state) {
  (void)attrs;
  ir_node *a = state[0], *size = ir_unary(OP_ABS, matrix_line(a, COLUMNS, j));
  size = matrix_around(ROWS, j, ir_like(size, -1), size, size);
  ir_node *p = ir_cast(matrix_over(OP_ARGMAX, size, ROWS), PLAN_I32);
  state[1] = matrix_around(ROWS, j, state[1], ir_cast(p, ir_dtype(a)), state[1]);

  ir_node *best = matrix_take_rows(a, p), *pivot = matrix_line(best, COLUMNS, j);
  ir_node *is_swapped = ir_binary(OP_EQ, matrix_positions(a, ROWS), p);
  ir_node *below = ir_select(is_swapped, matrix_line(a, ROWS, j), a);
  ir_node *is_singular = ir_with(OP_EQ, pivot, 0); // then the whole column is zero
  ir_node *divisor = ir_select(is_singular, ir_like(pivot, 1), pivot);
  ir_node *l = ir_div(matrix_line(below, COLUMNS, j), divisor);
  ir_node *rest = ir_sub(below, ir_mul(l, best));
  ir_node *in_matrix =
      ir_with(OP_LT, matrix_positions(a, COLUMNS), (double)(ir_dim(a, COLUMNS) - 1));
  below = matrix_around(COLUMNS, j, below, l, ir_select(in_matrix, rest, below));
  state[0] = matrix_around(ROWS, j, a, best, below);
}

ir_node *linalg_eliminate(ir_node *a) {
  plan_shape column = matrix_shape(a, ir_dim(a, ROWS), 1);
  ir_node *rows = ir_iota(a->graph, ir_dtype(a), &column, matrix_axis(a, ROWS));
  matrix_loop loop = {elimination_step, .carried = 2,
                      .state = {matrix_join(a, rows, COLUMNS), rows}};
  matrix_repeat(&loop, matrix_order(a));
  return matrix_join(loop.state[0], loop.state[1], COLUMNS);
}
