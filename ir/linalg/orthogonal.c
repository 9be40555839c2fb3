// Factorizations by orthogonal steps: Householder's reflections, and Jacobi's rotations.
#include "ir/linalg/linalg.h"

#include <math.h>

// Jacobi's method takes about 10 sweeps. After this many it gives NaN.
#define MOST_SWEEPS 60
// A sweep of a larger matrix is too much code to unroll.
#define MOST_ORDER_OF_UNROLLED_SWEEP 4

static ir_node *number_where(ir_node *condition, double number, ir_node *x) {
  return ir_select(condition, ir_like(x, number), x);
}

static ir_node *negated_where(ir_node *condition, ir_node *x) {
  return ir_select(condition, ir_neg(x), x);
}

// ---- Reflections ----

// As LAPACK's larfg: I - scale v v' takes the column, from row j down, to (beta, 0, ...). Of the
// state, the second is the row of scales.
static void reflection_step(const ir_attrs *attrs, ir_node *j, ir_node **state) {
  (void)attrs;
  ir_node *a = state[0], *column = matrix_line(a, COLUMNS, j), *zeros = ir_like(column, 0);
  ir_node *alpha = matrix_line(column, ROWS, j),
          *tail = matrix_around(ROWS, j, zeros, zeros, column);
  ir_node *peak = matrix_peak(tail), *is_done = ir_with(OP_EQ, peak, 0);
  peak = number_where(is_done, 1, ir_binary(OP_MAX, peak, ir_unary(OP_ABS, alpha)));
  ir_node *scaled =
      ir_div(matrix_around(ROWS, j, zeros, column, column), peak); // it may be subnormal
  ir_node *length = ir_unary(OP_SQRT, matrix_over(OP_SUM, ir_square(scaled), ROWS));
  ir_node *beta = negated_where(ir_with(OP_LT, alpha, 0), ir_neg(length));
  ir_node *gap = number_where(is_done, 1, ir_sub(matrix_line(scaled, ROWS, j), beta));
  ir_node *scale = number_where(is_done, 0, ir_neg(ir_div(gap, beta)));
  state[1] = matrix_around(COLUMNS, j, state[1], scale, state[1]);

  tail = ir_div(scaled, gap);
  ir_node *v = matrix_around(ROWS, j, zeros, ir_like(alpha, 1), tail);
  ir_node *lower = matrix_around(ROWS, j, ir_like(a, 0), a, a);
  ir_node *weights = ir_mul(matrix_over(OP_SUM, ir_mul(v, lower), ROWS), scale);
  ir_node *reflected = ir_sub(a, ir_mul(v, weights));
  column = matrix_around(ROWS, j, column, ir_select(is_done, alpha, ir_mul(beta, peak)), tail);
  state[0] = matrix_around(COLUMNS, j, a, column, matrix_around(ROWS, j, a, reflected, reflected));
}

ir_node *linalg_householder(ir_node *a) {
  matrix_loop loop = {reflection_step, .carried = 2,
                      .state = {a, matrix_fill(a, 1, ir_dim(a, COLUMNS), 0)}};
  matrix_repeat(&loop, matrix_order(a));
  return matrix_join(loop.state[0], loop.state[1], ROWS);
}

// ---- Rotations ----
//
// In round r of a sweep, line i turns with its partner r - i, modulo the order, so that their 2 x 2
// block becomes diagonal. The state is the matrix, and the rotations so far as rows: those of the
// left and the right side by side, or for a symmetric matrix, the one that both are.

// A column of each.
typedef struct rotation {
  ir_node *cos, *sin;
} rotation;

typedef struct pairing {
  ir_node *partner, *first, *second; // the last two are the line and its partner, in order
  ir_node *is_second;
} pairing;

static pairing pair_lines(const ir_node *a, ir_node *round) {
  int64_t n = ir_dim(a, ROWS);
  ir_node *line = matrix_positions(matrix_fill(a, n, 1, 0), ROWS), *rest = ir_sub(round, line);
  ir_node *wraps = ir_with(OP_LT, rest, 0);
  pairing p = {ir_select(wraps, ir_with(OP_ADD, rest, (double)n), rest)};
  p.first = ir_binary(OP_MIN, line, p.partner);
  p.second = ir_binary(OP_MAX, line, p.partner);
  p.is_second = ir_binary(OP_LT, p.partner, line);
  return p;
}

static ir_node *is_column(const ir_node *a, ir_node *columns) {
  return ir_binary(OP_EQ, matrix_positions(a, COLUMNS), columns);
}

// Element columns[i] of each row i.
static ir_node *pick(ir_node *a, ir_node *columns) {
  return matrix_over(OP_SUM, ir_mask(is_column(a, columns), a), COLUMNS);
}

static ir_node *blend(rotation by, ir_node *x, ir_node *y) {
  ir_node *own = ir_mul(by.cos, x);
  return ir_add(own, ir_mul(by.sin, y));
}

static rotation backwards(rotation by) { return (rotation){by.cos, ir_neg(by.sin)}; }

static ir_node *rotate_rows(ir_node *x, const pairing *p, rotation by) {
  by.sin = negated_where(p->is_second, by.sin);
  return blend(by, x, matrix_take_rows(x, p->partner));
}

static rotation of_slope(ir_node *rise, ir_node *run, ir_node *is_idle) {
  ir_node *size = ir_unary(OP_ABS, run);
  is_idle = ir_binary(OP_OR, is_idle, ir_with(OP_EQ, rise, 0));
  rise = number_where(is_idle, 0, negated_where(ir_with(OP_LT, run, 0), rise));
  run = number_where(is_idle, 1, size);
  ir_node *peak = ir_binary(OP_MAX, ir_unary(OP_ABS, rise), run);
  rotation r = {ir_div(run, peak)};
  r.sin = ir_div(rise, peak);
  ir_node *length = ir_unary(OP_SQRT, blend(r, r.cos, r.sin));
  r.cos = ir_div(r.cos, length);
  r.sin = ir_div(r.sin, length);
  return r;
}

// The lesser turn that makes [w x; x z] diagonal.
static rotation diagonalizing(ir_node *w, ir_node *x, ir_node *z, ir_node *is_idle) {
  rotation sides = {ir_scale(ir_sub(w, z), 0.5), x};
  ir_node *radius = ir_unary(OP_SQRT, blend(sides, sides.cos, sides.sin));
  return of_slope(x, ir_add(sides.cos, negated_where(ir_with(OP_LT, sides.cos, 0), radius)),
                  is_idle);
}

static void round_step(const ir_attrs *attrs, ir_node *round, ir_node **state) {
  (void)attrs;
  ir_node *a = state[0], *vectors = state[1], *noise = state[2];
  int64_t n = ir_dim(a, ROWS);
  bool is_symmetric = ir_dim(vectors, COLUMNS) == n;
  pairing p = pair_lines(a, round);
  ir_node *diagonal = matrix_diagonal(a), *across = pick(a, p.partner);
  ir_node *w = matrix_take_rows(diagonal, p.first), *x = matrix_take_rows(across, p.first);
  ir_node *y = matrix_take_rows(across, p.second), *z = matrix_take_rows(diagonal, p.second);
  ir_node *is_alone = ir_binary(OP_EQ, p.first, p.second), *size = ir_unary(OP_ABS, x);
  size = ir_binary(OP_MAX, size, ir_unary(OP_ABS, y));
  ir_node *is_idle = ir_binary(OP_OR, is_alone, ir_binary(OP_LE, size, noise));

  rotation left, right;
  if (is_symmetric) {
    left = right = diagonalizing(w, x, z, is_idle);
    state[1] = rotate_rows(vectors, &p, left);
  } else {
    ir_node *skew = ir_sub(y, x);
    rotation evening = of_slope(skew, ir_add(w, z), is_idle); // makes the block symmetric
    w = blend(evening, w, y);
    ir_node *corner = blend(evening, x, z);
    right = diagonalizing(w, corner, blend(backwards(evening), z, x), is_idle);
    left.cos = blend(backwards(evening), right.cos, right.sin);
    left.sin = blend(evening, right.sin, right.cos);
    ir_node *is_left = ir_with(OP_LT, matrix_positions(vectors, COLUMNS), (double)n);
    rotation both = {ir_select(is_left, left.cos, right.cos)};
    both.sin = ir_select(is_left, left.sin, right.sin);
    state[1] = rotate_rows(vectors, &p, both);
  }
  a = ir_transpose(rotate_rows(ir_transpose(rotate_rows(a, &p, left)), &p, right));
  ir_node *is_cleared = is_column(a, number_where(is_alone, -1, p.partner));
  state[0] = number_where(is_cleared, 0, a);
}

// What rounding has made of the matrix anyway.
static ir_node *noise_of(ir_node *a) { return ir_scale(matrix_peak(a), matrix_epsilon(a) / 4); }

static ir_node *is_unfinished(ir_node *a) {
  ir_node *noise = noise_of(a);
  return ir_binary(OP_LT, noise, matrix_peak(matrix_triangles(a, ir_like(a, 0), a)));
}

// The third of the state counts the sweeps.
static ir_node *needs_sweep(ir_node *const *state) {
  ir_axes all = axes_all(ir_rank(state[0]));
  ir_node *any = ir_squeeze(ir_over(OP_AMAX, is_unfinished(state[0]), all), all);
  return ir_binary(OP_AND, any, ir_with(OP_LT, state[2], MOST_SWEEPS));
}

static void sweep_step(const ir_attrs *attrs, ir_node *turn, ir_node **state) {
  (void)attrs, (void)turn;
  int64_t n = ir_dim(state[0], ROWS);
  matrix_loop rounds = {round_step, .carried = 2, .constants = 1,
                        .state = {state[0], state[1], noise_of(state[0])},
                        .stays_rolled = n > MOST_ORDER_OF_UNROLLED_SWEEP};
  matrix_repeat(&rounds, n);
  state[0] = rounds.state[0];
  state[1] = rounds.state[1];
  state[2] = ir_with(OP_ADD, state[2], 1);
}

ir_node *linalg_jacobi(const ir_node *node) {
  ir_node *a = node->inputs[0];
  int64_t n = ir_dim(a, ROWS);
  ir_node *vectors = matrix_identity(a, n, n);
  if (node->op == OP_SVD) vectors = matrix_join(vectors, vectors, COLUMNS);
  ir_node *none = ir_fill(a->graph, PLAN_I32, &(plan_shape){0}, (ir_scalar){0});
  matrix_loop sweeps = {sweep_step, .carried = 3, .state = {a, vectors, none}};
  matrix_while(&sweeps, needs_sweep);
  ir_node *failed = is_unfinished(sweeps.state[0]);
  ir_node *values = number_where(failed, NAN, matrix_diagonal(sweeps.state[0]));
  return matrix_join(sweeps.state[1], values, COLUMNS);
}
