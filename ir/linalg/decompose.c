// What each composite of linear algebra means.
#include "ir/linalg/linalg.h"

static ir_node *qr(ir_node *a) {
  int64_t m = ir_dim(a, ROWS), n = ir_dim(a, COLUMNS);
  ir_node *packed = ir_unary(OP_HOUSEHOLDER, a), *vectors = matrix_part(packed, ROWS, 0, m);
  ir_node *q = linalg_reflect(vectors, matrix_part(packed, ROWS, m, 1), n);
  return matrix_join(q, matrix_upper(matrix_part(packed, ROWS, 0, n), true), ROWS);
}

// With a = q r, the left vectors are q times those of r.
static ir_node *tall_svd(ir_node *a) {
  int64_t m = ir_dim(a, ROWS), n = ir_dim(a, COLUMNS);
  ir_node *both = ir_unary(OP_QR, a), *small = ir_unary(OP_SVD, matrix_part(both, ROWS, m, n));
  ir_node *q = ir_transpose(matrix_part(both, ROWS, 0, m));
  ir_node *left = ir_matmul(matrix_part(small, COLUMNS, 0, n), q);
  return matrix_join(left, matrix_part(small, COLUMNS, n, n + 1), COLUMNS);
}

static ir_node *determinant(const ir_node *node) {
  linalg_lu lu = linalg_lu_parts(node->inputs[1]);
  ir_node *diagonal = matrix_diagonal(lu.factors);
  if (node->op == OP_LOG_DET)
    return matrix_over(OP_SUM, ir_unary(OP_LOG, ir_unary(OP_ABS, diagonal)), ROWS);
  ir_node *product = matrix_over(OP_PRODUCT, diagonal, ROWS);
  return ir_mul(product, linalg_lu_parity(lu));
}

static ir_node *least_squares(const ir_node *node) {
  ir_node *a = node->inputs[0], *factors = node->inputs[1];
  int64_t m = ir_dim(a, ROWS), n = ir_dim(a, COLUMNS);
  ir_node *sides[2], *values = matrix_part(factors, COLUMNS, m + n, 1);
  sides[0] = matrix_part(factors, COLUMNS, 0, m);
  sides[1] = matrix_part(factors, COLUMNS, m, n);
  ir_node *size = ir_unary(OP_ABS, values);
  ir_node *is_noise = ir_binary(OP_LE, size, ir_scale(matrix_peak(values), node->value.real));
  ir_node *weights = ir_div(ir_matmul(sides[node->attrs->transposed], node->inputs[2]), values);
  weights = ir_select(is_noise, ir_like(weights, 0), weights);
  return ir_matmul(ir_transpose(sides[!node->attrs->transposed]), weights);
}

ir_node *linalg_decompose(ir_node *node) {
  ir_node *a = node->inputs[0], *factors = node->inputs[node->input_count > 1];
  int64_t last = ir_dim(factors, COLUMNS) - 1;
  if (ir_count(node) == 0) return ir_like(node, 0);
  switch (node->op) {
  case OP_CHOLESKY: return linalg_cholesky(a);
  case OP_TRIANGULAR_SOLVE: return linalg_substitute(node);
  case OP_LU: return linalg_eliminate(a);
  case OP_HOUSEHOLDER: return linalg_householder(a);
  case OP_QR: return qr(a);
  case OP_EIGH: return linalg_jacobi(node);
  case OP_SVD: return ir_dim(a, ROWS) > ir_dim(a, COLUMNS) ? tall_svd(a) : linalg_jacobi(node);
  case OP_SOLVE:
    return linalg_lu_solve(linalg_lu_parts(factors), node->inputs[2], node->attrs->transposed);
  case OP_DET:
  case OP_LOG_DET: return determinant(node);
  case OP_EIGENVALUES:
  case OP_SINGULAR_VALUES: return matrix_part(factors, COLUMNS, last, 1);
  case OP_EIGENVECTORS:
  case OP_SINGULAR_VECTORS: return matrix_part(factors, COLUMNS, 0, last);
  case OP_LEAST_SQUARES: return least_squares(node);
  default: return linalg_fourier(node);
  }
}
