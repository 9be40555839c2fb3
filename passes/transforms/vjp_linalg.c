// The derivatives of linear algebra and the Fourier transform. In the formulas x' is the transpose,
// x^-T the transposed inverse, and dx the cotangent of x.
#include "ir/linalg/linalg.h"
#include "passes/transforms/vjp.h"

// a' b and a b'.
static ir_node *inner(ir_node *a, ir_node *b) { return ir_matmul(ir_transpose(a), b); }
static ir_node *outer(ir_node *a, ir_node *b) { return ir_matmul(a, ir_transpose(b)); }

// a^-T b and b a^-T, for a triangular a.
static ir_node *under_transpose(ir_node *a, ir_node *b, const ir_attrs *how) {
  ir_attrs other = {.upper = !how->upper, .unit_diagonal = how->unit_diagonal};
  return linalg_triangular_solve(ir_transpose(a), b, &other);
}

static ir_node *over_transpose(ir_node *b, ir_node *a, const ir_attrs *how) {
  return ir_transpose(linalg_triangular_solve(a, ir_transpose(b), how));
}

// ---- Triangular factors ----

static ir_node *half_lower(ir_node *x) {
  ir_node *half = ir_scale(x, 0.5);
  return matrix_triangles(x, half, ir_like(x, 0));
}

// With s = l^-T half_lower(l' dl) l^-1, the triangle that was read gets half_lower(s + s').
static ir_node *cholesky_rule(ir_node *l, ir_node *dl) {
  ir_node *s = under_transpose(l, half_lower(inner(l, matrix_lower(dl, true))), LINALG_LOWER);
  s = under_transpose(l, ir_transpose(s), LINALG_LOWER);
  return half_lower(ir_add(s, ir_transpose(s)));
}

static ir_node *triangular_solve_rule(ir_node *x, ir_node *dx, int i) {
  ir_node *db = under_transpose(x->inputs[0], dx, x->attrs);
  if (i == 1) return db;
  return (x->attrs->upper ? matrix_upper : matrix_lower)(outer(ir_neg(db), x),
                                                         !x->attrs->unit_diagonal);
}

// For a square matrix, da[order] = l^-T (tril(l' dl, -1) + triu(du u')) u^-T. The rest of a wide
// one is l^-1 a2, and of a tall one a2 u^-1.
static ir_node *lu_rule(ir_node *packed, ir_node *dy) {
  linalg_lu lu = linalg_lu_parts(packed);
  int64_t m = ir_dim(lu.factors, ROWS), n = ir_dim(lu.factors, COLUMNS), k = min_i64(m, n);
  matrix_side longer = m > n ? ROWS : COLUMNS;
  dy = matrix_part(dy, COLUMNS, 0, n);
  ir_node *square = matrix_part(lu.factors, longer, 0, k), *dsquare = matrix_part(dy, longer, 0, k);
  ir_node *rest = matrix_part(lu.factors, longer, k, m + n - 2 * k);
  ir_node *drest = matrix_part(dy, longer, k, m + n - 2 * k);

  ir_node *l = matrix_unit_lower(square), *u = matrix_upper(square, true);
  ir_node *lower = inner(l, matrix_lower(dsquare, false));
  ir_node *upper = outer(matrix_upper(dsquare, true), u);
  if (m < n) lower = ir_sub(lower, outer(drest, rest));
  if (m > n) upper = ir_sub(upper, inner(rest, drest));
  ir_node *da = under_transpose(square, matrix_triangles(lower, upper, upper), LINALG_UNIT_LOWER);
  da = over_transpose(da, square, LINALG_UPPER);
  if (m < n) da = matrix_join(da, under_transpose(square, drest, LINALG_UNIT_LOWER), COLUMNS);
  if (m > n) da = matrix_join(da, over_transpose(drest, square, LINALG_UPPER), ROWS);
  return matrix_put_rows(da, lu.order);
}

// ---- Solves ----

// The solve y again, or its transpose, for another right-hand side.
static ir_node *solve_again(const ir_node *y, bool transposes, ir_node *b) {
  ir_attrs how = {.transposed = y->attrs->transposed != transposes};
  return linalg_solving(&(ir_node){y->op, .attrs = &how, .value = y->value}, y->inputs[0],
                        y->inputs[1], b);
}

// With a+ the inverse or the pseudo-inverse, db = a+' dx and da = -db x'. Least squares, where the
// rank stays as it is, adds (b - a x) (a+ db)' + (a+' x) (dx - a' db)'.
static ir_node *solve_rule(ir_node *x, ir_node *dx, int i) {
  ir_node *db = solve_again(x, true, dx);
  if (i == 2) return db;
  ir_node *da = outer(ir_neg(db), x);
  if (x->op == OP_LEAST_SQUARES) {
    ir_node *a = x->attrs->transposed ? ir_transpose(x->inputs[0]) : x->inputs[0];
    ir_node *residual = ir_sub(x->inputs[2], ir_matmul(a, x)), *unseen = ir_sub(dx, inner(a, db));
    da = ir_add(da, outer(residual, solve_again(x, false, db)));
    da = ir_add(da, outer(solve_again(x, true, x), unseen));
  }
  return x->attrs->transposed ? ir_transpose(da) : da;
}

// An lu with a rounding error for each zero on its diagonal.
static ir_node *nudged(ir_node *packed) {
  ir_node *peak = matrix_peak(linalg_lu_parts(packed).factors);
  ir_node *is_blank = ir_with(OP_EQ, peak, 0);
  ir_node *error = ir_scale(ir_select(is_blank, ir_like(peak, 1), peak), matrix_epsilon(peak));
  return matrix_triangles(packed, ir_select(ir_with(OP_EQ, packed, 0), error, packed), packed);
}

// The slope of the logarithm is a^-T. The determinant's is itself times that, which has a limit at
// a singular matrix.
static ir_node *determinant_rule(ir_node *y, ir_node *dy) {
  ir_node *a = y->inputs[0], *factors = y->op == OP_DET ? nudged(y->inputs[1]) : y->inputs[1];
  if (y->op == OP_DET) dy = ir_mul(dy, ir_apply(OP_DET, a, factors, NULL, NULL));
  ir_node *identity = matrix_identity(a, ir_dim(a, ROWS), ir_dim(a, ROWS));
  return ir_mul(dy, linalg_solving(&(ir_node){OP_SOLVE, .attrs = &(ir_attrs){.transposed = true}},
                                   a, factors, identity));
}

// ---- Orthogonal factors ----

// da = (dq + q s) r^-T, where s is symmetric and has the lower triangle of r dr' - dq' q.
static ir_node *qr_rule(ir_node *y, ir_node *dy) {
  int64_t n = ir_dim(y, COLUMNS), m = ir_dim(y, ROWS) - n;
  ir_node *q = matrix_part(y, ROWS, 0, m), *r = matrix_part(y, ROWS, m, n);
  ir_node *dq = matrix_part(dy, ROWS, 0, m), *dr = matrix_upper(matrix_part(dy, ROWS, m, n), true);
  ir_node *s = outer(r, dr);
  s = ir_sub(s, inner(dq, q));
  s = matrix_triangles(s, s, ir_transpose(s));
  return over_transpose(ir_add(dq, ir_matmul(q, s)), r, LINALG_UPPER);
}

static ir_node *sibling(const ir_node *y, ir_op op) {
  return ir_apply(op, y->inputs[0], y->inputs[1], NULL, NULL);
}

// x[i, j] / (w[i] op w[j]) off the diagonal, and 0 on it.
static ir_node *over_pairs(ir_node *x, ir_op op, ir_node *w) {
  ir_node *pairs = ir_binary(op, w, ir_transpose(w));
  x = ir_div(x, matrix_triangles(pairs, ir_like(pairs, 1), pairs));
  return matrix_triangles(x, ir_like(x, 0), x);
}

// With the vectors as the rows of v, da = v' (diag(dw) + (dv v') / gaps) v.
static ir_node *eigen_rule(ir_node *y, ir_node *dy) {
  if (y->op == OP_EIGENVALUES) {
    ir_node *v = sibling(y, OP_EIGENVECTORS);
    return inner(v, ir_mul(dy, v));
  }
  ir_node *turns = outer(dy, y);
  return inner(y, ir_matmul(over_pairs(turns, OP_SUB, sibling(y, OP_EIGENVALUES)), y));
}

static ir_node *skew(ir_node *x) { return ir_scale(ir_sub(x, ir_transpose(x)), 0.5); }

// With the vectors as the rows of u and v, j = skew(du u') and k = skew(dv v'),
//   da = u' (diag(ds) + (j + k) / gaps + (k - j) / sums) v + ((du - du u' u) / s)' v.
static ir_node *singular_rule(ir_node *y, ir_node *dy) {
  int64_t m = ir_dim(y->inputs[0], ROWS), n = ir_dim(y, ROWS);
  ir_node *vectors = y->op == OP_SINGULAR_VECTORS ? y : sibling(y, OP_SINGULAR_VECTORS);
  ir_node *u = matrix_part(vectors, COLUMNS, 0, m), *v = matrix_part(vectors, COLUMNS, m, n);
  if (y->op == OP_SINGULAR_VALUES) return inner(u, ir_mul(dy, v));
  ir_node *s = sibling(y, OP_SINGULAR_VALUES), *du = matrix_part(dy, COLUMNS, 0, m);
  ir_node *turns = outer(du, u), *j = skew(turns),
          *k = skew(outer(matrix_part(dy, COLUMNS, m, n), v));
  ir_node *middle = over_pairs(ir_add(j, k), OP_SUB, s);
  ir_node *da = inner(u, ir_matmul(ir_add(middle, over_pairs(ir_sub(k, j), OP_ADD, s)), v));
  return m == n ? da : ir_add(da, inner(ir_div(ir_sub(du, ir_matmul(turns, u)), s), v));
}

// ---- All of them ----

// The transpose of a transform goes the other way round the circle, and swaps what it pads with
// what it drops.
static ir_node *fourier_rule(const ir_node *y, ir_node *dy) {
  ir_attrs attrs = *y->attrs;
  attrs.reverse = !attrs.reverse;
  return ir_record(y->graph, &(ir_node){OP_FFT, IR_INPUTS(dy), .type = y->inputs[0]->type,
                                        .attrs = &attrs, .value = y->value});
}

ir_node *vjp_linalg(ir_node *y, ir_node *dy, int i) {
  if (y->op == OP_TRIANGULAR_SOLVE) return triangular_solve_rule(y, dy, i);
  if (i == 1) return ir_like(y->inputs[1], 0); // the factors
  switch (y->op) {
  case OP_CHOLESKY: return cholesky_rule(y, dy);
  case OP_LU: return lu_rule(y, dy);
  case OP_SOLVE:
  case OP_LEAST_SQUARES: return solve_rule(y, dy, i);
  case OP_DET:
  case OP_LOG_DET: return determinant_rule(y, dy);
  case OP_QR: return qr_rule(y, dy);
  case OP_EIGENVALUES:
  case OP_EIGENVECTORS: return eigen_rule(y, dy);
  case OP_SINGULAR_VALUES:
  case OP_SINGULAR_VECTORS: return singular_rule(y, dy);
  case OP_FFT: return fourier_rule(y, dy);
  default:
    return ir_fail(y->graph, PLAN_UNSUPPORTED,
                   "derivative: there is none of %s, nor of the vectors that complete a basis (use "
                   "a reduced plan_qr or plan_svd)",
                   ir_ops[y->op].name);
  }
}
