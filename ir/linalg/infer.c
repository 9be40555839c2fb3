// The types of the composites of linear algebra, whose shapes the op table gives.
#include "ir/linalg/linalg.h"

// An lu numbers its rows in floats, and the other positions are i32.
#define MOST_ROWS_IN_F32 (1 << 24)
#define MOST_LINES (INT32_MAX / 2)
// The product of two positions along a transform, or along its convolution, fits an i64.
#define MOST_TRANSFORMED (1 << 30)

static bool is_matrix_beside(const ir_node *x, const ir_node *a, int64_t rows, int64_t columns) {
  return ir_type_equal(x->type, &(ir_type){ir_dtype(a), matrix_shape(a, rows, columns)});
}

// The shape of the result, or one of rank 0 if the operands don't fit.
static plan_shape matrix_result(const ir_node *node) {
  const ir_node *a = node->inputs[0], *last = node->inputs[node->input_count - 1];
  const ir_node *factors = node->inputs[node->input_count > 1];
  int64_t m = ir_dim(a, ROWS), n = ir_dim(a, COLUMNS), k = ir_dim(last, COLUMNS);
  bool square = m == n, of_lu = square && is_matrix_beside(factors, a, n, n + 2);
  bool of_eigh = square && is_matrix_beside(factors, a, n, n + 1);
  bool of_svd = m >= n && is_matrix_beside(factors, a, n, m + n + 1);
  int64_t given = node->attrs->transposed ? n : m;
  bool solves = is_matrix_beside(last, a, given, k);
  const struct {
    ir_op op;
    bool fits;
    int64_t rows, columns;
  } results[] = {{OP_CHOLESKY, square, n, n},
                 {OP_TRIANGULAR_SOLVE, square && solves, n, k},
                 {OP_LU, true, m, n + 2},
                 {OP_HOUSEHOLDER, true, m + 1, n},
                 {OP_QR, m >= n, m + n, n},
                 {OP_EIGH, square, n, n + 1},
                 {OP_SVD, m >= n, n, m + n + 1},
                 {OP_SOLVE, of_lu && solves, n, k},
                 {OP_DET, of_lu, 1, 1},
                 {OP_LOG_DET, of_lu, 1, 1},
                 {OP_EIGENVALUES, of_eigh, n, 1},
                 {OP_EIGENVECTORS, of_eigh, n, n},
                 {OP_SINGULAR_VALUES, of_svd, n, 1},
                 {OP_SINGULAR_VECTORS, of_svd, n, m + n},
                 {OP_LEAST_SQUARES, of_svd && solves, m + n - given, k}};
  for (size_t i = 0; i < COUNT_OF(results); i++)
    if (results[i].op == node->op && results[i].fits && ir_rank(a) >= 2)
      return matrix_shape(a, results[i].rows, results[i].columns);
  return (plan_shape){0};
}

static plan_status infer_matrix(const ir_node *node, ir_type *out_type, plan_error *err) {
  const char *name = ir_ops[node->op].name;
  const ir_node *a = node->inputs[0], *last = node->inputs[node->input_count - 1];
  int64_t most = node->op == OP_LU && ir_dtype(a) == PLAN_F32 ? MOST_ROWS_IN_F32 : MOST_LINES;
  if (ir_dim(a, ROWS) > most || max_i64(ir_dim(a, COLUMNS), ir_dim(last, COLUMNS)) > MOST_LINES)
    return error_set(err, PLAN_BAD_SHAPE, "%s: got %s, expected at most %lld rows and %d columns",
                     name, ir_type_text(a->type).text, (long long)most, MOST_LINES);
  out_type->shape = matrix_result(node);
  if (out_type->shape.rank) return PLAN_OK;
  return error_set(err, PLAN_BAD_SHAPE, "%s: it cannot take %s%s%s", name,
                   ir_type_text(a->type).text, a == last ? "" : " with ",
                   a == last ? "" : ir_type_text(last->type).text);
}

static bool is_side_of_transform(const plan_shape *shape, const ir_attrs *attrs) {
  if (attrs->axis < 0 || attrs->axis >= shape->rank - 1 || shape->rank > PLAN_MAX_RANK)
    return false;
  int64_t parts = shape->dims[shape->rank - 1];
  return (parts == 1 || parts == 2) && shape->dims[attrs->axis] <= attrs->count;
}

static plan_status infer_fourier(const ir_node *node, ir_type *out_type, plan_error *err) {
  const ir_attrs *attrs = node->attrs;
  const plan_shape *from = ir_shape(node->inputs[0]), *to = node->type ? ir_shape(node) : from;
  if (attrs->count < 1 || attrs->count > MOST_TRANSFORMED)
    return error_set(err, PLAN_BAD_SHAPE, "fft: got length %lld, expected 1 to 2^30",
                     (long long)attrs->count);
  bool fits = from->rank == to->rank && is_side_of_transform(from, attrs) &&
              is_side_of_transform(to, attrs);
  for (int i = 0; fits && i < from->rank - 1; i++)
    fits = i == attrs->axis || from->dims[i] == to->dims[i];
  out_type->shape = *to;
  if (fits) return PLAN_OK;
  return error_set(err, PLAN_BAD_SHAPE, "fft: shape %s cannot become %s along axis %lld",
                   shape_text(from).text, shape_text(to).text, (long long)attrs->axis);
}

plan_status linalg_infer(const ir_node *node, ir_type *out_type, plan_error *err) {
  out_type->dtype = ir_dtype(node->inputs[0]);
  if (dtype_is_half(out_type->dtype))
    return error_set(err, PLAN_BAD_DTYPE, "%s: got %s, expected f32 or f64", ir_ops[node->op].name,
                     plan_dtype_name(out_type->dtype));
  return (node->op == OP_FFT ? infer_fourier : infer_matrix)(node, out_type, err);
}
