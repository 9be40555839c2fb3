// QR, symmetric eigenvalues, singular values, and least squares.
#include "frontend/ops/matrices.h"
#include "ir/along.h"

#include <math.h>

// A matrix whose greatest element is this many times 1, or 1 that many times it, is scaled first.
// The squares of its rounding errors are then normal numbers.
#define MOST_UNSCALED 1e6
// An element is one of a vector's larger ones from this part of the greatest on. It is no ratio
// that the vectors of simple matrices have, at which rounding would decide the sign.
#define LARGER_PART 0.77

// ---- QR ----

// The orthonormal columns `q`, which span those of `a`, and as many more as make a square.
static ir_node *completed(ir_node *q, ir_node *a) {
  int64_t m = ir_dim(q, ROWS), k = ir_dim(q, COLUMNS);
  if (m == k) return q;
  ir_node *packed = ir_unary(OP_HOUSEHOLDER, a), *vectors = matrix_part(packed, ROWS, 0, m);
  ir_node *basis = linalg_reflect(vectors, matrix_part(packed, ROWS, m, 1), m);
  return matrix_join(q, matrix_part(basis, COLUMNS, k, m - k), COLUMNS);
}

plan_value plan_qr(plan_value a, bool complete, plan_value *out_q) {
  op_call call = OP_BEGIN("qr", a);
  ir_node *x = op_matrix(&call);
  int64_t m = ir_dim(x, ROWS), n = ir_dim(x, COLUMNS), k = matrix_order(x);
  ir_node *both = ir_unary(OP_QR, matrix_part(x, COLUMNS, 0, k));
  ir_node *q = matrix_part(both, ROWS, 0, m), *r = matrix_part(both, ROWS, m, k);
  if (n > k) {
    ir_node *rest = matrix_part(x, COLUMNS, k, n - k);
    r = matrix_join(r, ir_matmul(ir_transpose(q), rest), COLUMNS);
  }
  r = op_narrow(&call, ir_pad(r, matrix_axis(r, ROWS), 0, complete ? m - k : 0, 0));
  op_give(&call, out_q, op_narrow(&call, complete ? completed(q, x) : q));
  return op_end(&call, r);
}

plan_value plan_householder(plan_value a, plan_value *out_scales) {
  op_call call = OP_BEGIN("householder", a);
  ir_node *x = op_matrix(&call), *packed = op_narrow(&call, ir_unary(OP_HOUSEHOLDER, x));
  int64_t m = ir_dim(x, ROWS);
  ir_node *vectors = matrix_part(packed, ROWS, 0, m);
  ir_node *scales = matrix_part(matrix_part(packed, ROWS, m, 1), COLUMNS, 0, matrix_order(x));
  op_give(&call, out_scales, op_vector(ir_transpose(scales)));
  return op_end(&call, vectors);
}

plan_value plan_householder_product(plan_value vectors, plan_value scales) {
  op_call call = OP_BEGIN("householder_product", vectors, scales);
  ir_node *v = op_matrix(&call), *tau = call.args[1];
  int64_t n = ir_dim(v, COLUMNS), k = min_i64(ir_dim(tau, -1), n);
  plan_shape row = matrix_shape(v, 1, k), expected = row;
  shape_remove(&expected, row.rank - 2);
  if (n > ir_dim(v, ROWS))
    ir_fail(call.graph, PLAN_BAD_SHAPE, "got vectors %s, expected no more columns than rows",
            SHAPE_TEXT(v));
  op_require_type("scales", tau, call.args[0], expected);
  tau = ir_reshape(ir_widen(tau), &row);
  return op_end(&call, op_narrow(&call, linalg_reflect(matrix_part(v, COLUMNS, 0, k), tau, n)));
}

// ---- Spectra: the rows of an eigh or an svd, in an order and with signs that are always the same
// ----

static ir_node *sign_unless(ir_node *negative, const ir_node *like) {
  ir_node *one = ir_like(like, 1);
  return ir_select(negative, ir_neg(one), one);
}

static ir_node *first_column_where(ir_node *condition) {
  ir_node *column = matrix_positions(condition, COLUMNS);
  return matrix_over(OP_AMIN, ir_select(condition, column, ir_like(column, INFINITY)), COLUMNS);
}

static ir_node *leading_signs(ir_node *vectors) {
  ir_node *bar = ir_scale(matrix_over(OP_AMAX, ir_unary(OP_ABS, vectors), COLUMNS), LARGER_PART);
  ir_node *positive = first_column_where(ir_binary(OP_LE, bar, vectors));
  ir_node *negative = first_column_where(ir_binary(OP_LE, vectors, ir_neg(bar)));
  return sign_unless(ir_binary(OP_LT, negative, positive), bar);
}

// The `count` columns from `first` decide each row's sign.
static ir_node *spectrum(ir_op op, ir_node *a, int64_t first, int64_t count) {
  a = ir_unary(OP_STOP_GRADIENT, a);
  ir_node *peak = matrix_peak(a), *is_finite = ir_with(OP_LT, peak, INFINITY);
  ir_node *scale = ir_select(ir_with(OP_LE, peak, 0), ir_like(peak, 1), peak);
  ir_node *extent = ir_binary(OP_MAX, scale, ir_reciprocal(scale));
  scale = ir_select(ir_with(OP_LT, extent, MOST_UNSCALED), ir_like(scale, 1), scale);
  ir_node *rows = ir_unary(op, ir_mask(is_finite, ir_div(a, scale)));

  int64_t last = ir_dim(rows, COLUMNS) - 1;
  ir_node *column = matrix_positions(rows, COLUMNS), *values = matrix_part(rows, COLUMNS, last, 1);
  ir_node *signs = leading_signs(matrix_part(rows, COLUMNS, first, count));
  if (op == OP_SVD) {
    ir_node *is_left = ir_with(OP_LT, column, (double)ir_dim(a, ROWS));
    ir_node *other = ir_mul(signs, sign_unless(ir_with(OP_LT, values, 0), values));
    signs = first == 0 ? ir_select(is_left, signs, other) : ir_select(is_left, other, signs);
    values = ir_unary(OP_ABS, values);
  }
  ir_node *order =
      ir_argsort(values, matrix_axis(values, ROWS), ir_dim(values, ROWS), op == OP_SVD);
  rows = ir_mul(rows, signs);
  values = ir_mul(values, scale);
  rows = ir_select(ir_with(OP_EQ, column, (double)last), values, rows);
  rows = ir_select(is_finite, rows, ir_like(rows, NAN));
  return matrix_take_rows(rows, ir_cast(order, PLAN_I32));
}

plan_value plan_eigh(plan_value a, plan_triangle read, plan_value *out_vectors) {
  op_call call = OP_BEGIN("eigh", a);
  ir_node *x = op_symmetric(op_square_matrix(&call), read);
  ir_node *rows = spectrum(OP_EIGH, x, 0, ir_dim(x, ROWS));
  ir_node *values = op_narrow(&call, op_vector(ir_apply(OP_EIGENVALUES, x, rows, NULL, NULL)));
  ir_node *vectors = ir_apply(OP_EIGENVECTORS, x, rows, NULL, NULL);
  op_give(&call, out_vectors, op_narrow(&call, ir_transpose(vectors)));
  return op_end(&call, values);
}

// A matrix, or its transpose if it is wide, and the rows of that one's svd.
typedef struct tall_svd {
  bool transposed;
  ir_node *a, *rows;
} tall_svd;

static tall_svd svd_of(ir_node *a) {
  tall_svd svd = {ir_dim(a, ROWS) < ir_dim(a, COLUMNS)};
  svd.a = svd.transposed ? ir_transpose(a) : a;
  svd.rows = spectrum(OP_SVD, svd.a, svd.transposed ? 0 : ir_dim(a, ROWS), ir_dim(a, COLUMNS));
  return svd;
}

plan_value plan_svd(plan_value a, bool complete, plan_value *out_u, plan_value *out_vt) {
  op_call call = OP_BEGIN("svd", a);
  tall_svd svd = svd_of(op_matrix(&call));
  int64_t m = ir_dim(svd.a, ROWS);
  ir_node *values = op_vector(ir_apply(OP_SINGULAR_VALUES, svd.a, svd.rows, NULL, NULL));
  ir_node *both = ir_transpose(ir_apply(OP_SINGULAR_VECTORS, svd.a, svd.rows, NULL, NULL));
  ir_node *sides[2], *longer = matrix_part(both, ROWS, 0, m);
  sides[0] = op_narrow(&call, complete ? completed(longer, longer) : longer);
  sides[1] = op_narrow(&call, matrix_part(both, ROWS, m, ir_dim(svd.a, COLUMNS)));
  values = op_narrow(&call, values);
  op_give(&call, out_vt, ir_transpose(sides[!svd.transposed]));
  op_give(&call, out_u, sides[svd.transposed]);
  return op_end(&call, values);
}

// ---- Least squares ----

static ir_node *fit(tall_svd svd, ir_node *b, double cutoff) {
  op_require_range(b->graph, "cutoff", cutoff, -INFINITY, INFINITY);
  if (cutoff < 0) cutoff = matrix_epsilon(svd.a) * (double)ir_dim(svd.a, ROWS);
  ir_node sketch = {OP_LEAST_SQUARES, .attrs = &(ir_attrs){.transposed = svd.transposed},
                    .value.real = cutoff};
  return linalg_solving(&sketch, svd.a, svd.rows, b);
}

plan_value plan_least_squares(plan_value a, plan_value b, double cutoff) {
  op_call call = OP_BEGIN("least_squares", a, b);
  ir_node *x = op_matrix(&call), *sides = op_right_sides(&call, 1, ir_dim(x, ROWS));
  return op_end_solve(&call, 1, fit(svd_of(x), sides, cutoff));
}

// That of the wide one of a and a' needs the smaller identity.
plan_value plan_pseudo_inverse(plan_value a, double cutoff) {
  op_call call = OP_BEGIN("pseudo_inverse", a);
  tall_svd svd = svd_of(op_matrix(&call));
  int64_t k = ir_dim(svd.a, COLUMNS);
  ir_node *x = fit((tall_svd){true, svd.a, svd.rows}, matrix_identity(svd.a, k, k), cutoff);
  return op_end(&call, op_narrow(&call, svd.transposed ? x : ir_transpose(x)));
}
