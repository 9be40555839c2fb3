// Matrix products, and the determinant.
#include "frontend/onnx/quantized.h"

// Gradplan multiplies only floats and bytes, so other integers are multiplied out and summed.
static ir_node *integer_matmul(ir_node *a, ir_node *b) {
  bool row = ir_rank(a) == 1, column = ir_rank(b) == 1;
  if (row) a = ir_unsqueeze(a, 0);
  if (column) b = ir_unsqueeze(b, 1);
  if (ir_rank(a) < 2 || ir_rank(b) < 2 || ir_dim(a, -1) != ir_dim(b, -2))
    return ir_matmul(a, b); // which says what is wrong
  ir_node *terms = ir_mul(ir_unsqueeze(a, ir_rank(a)), ir_unsqueeze(b, ir_rank(b) - 2));
  int inner = ir_rank(terms) - 2; // of [..., m, k, n]
  ir_axes dropped =
      axes_one(inner) | (row ? axes_one(inner - 1) : 0) | (column ? axes_one(inner + 1) : 0);
  return ir_squeeze(ir_over(OP_SUM, terms, axes_one(inner)), dropped);
}

ir_node *onnx_matmul(ir_node *a, ir_node *b) {
  if (dtype_is_integer(ir_dtype(a))) return integer_matmul(a, b);
  ir_node *y = onnx_dequantized_product(a, b, NULL);
  return y ? y : node_of(plan_matmul(value_of(a), value_of(b)));
}

static ir_node *matmul(onnx_node *n) { return onnx_matmul(onnx_input(n, 0), onnx_input(n, 1)); }

static ir_node *scaled(const onnx_node *n, ir_node *x, const char *factor) {
  double by = onnx_float(n, factor, 1);
  if (by != 1 && !dtype_is_float(ir_dtype(x))) onnx_unsupported(n, "that scales integers");
  return by == 1 ? x : ir_scale(x, by);
}

static ir_node *gemm(onnx_node *n) {
  ir_node *a = onnx_ranked(n, 0, 1, PLAN_MAX_RANK), *b = onnx_ranked(n, 1, 2, 2),
          *c = onnx_optional(n, 2);
  if (onnx_int(n, "transA", 0) && ir_rank(a) > 1) a = ir_transpose(a);
  if (onnx_int(n, "transB", 0)) b = ir_transpose(b);
  ir_node *product = scaled(n, onnx_matmul(a, b), "alpha");
  if (!c || onnx_float(n, "beta", 1) == 0) return product;
  return ir_add(product, ir_expand(scaled(n, c, "beta"), ir_shape(product)));
}

static ir_node *einsum(onnx_node *n) {
  const Onnx__AttributeProto *equation = ONNX_ATTRIBUTE(n, "equation", STRING);
  ONNX_REQUIRE(n, equation, "attribute equation is missing");
  if (!dtype_is_float(ir_dtype(onnx_input(n, 0)))) onnx_unsupported(n, "of integers");
  plan_value *operands = ARENA_NEW(n->arena, plan_value, n->input_count);
  for (int i = 0; i < n->input_count; i++) operands[i] = value_of(onnx_input(n, i));
  return node_of(plan_einsum(onnx_string(n->arena, equation->s), operands, (size_t)n->input_count));
}

static ir_node *determinant(onnx_node *n) { return node_of(plan_det(value_of(onnx_input(n, 0)))); }

// Each row of x[m, k] times those of weights[groups, k, n] that chosen[m, s] names. A few rows read
// their own matrices. For more, products with every matrix run so much faster that they cost less.
static ir_node *grouped_matmul(onnx_node *n) {
  enum { PRODUCT_SPEEDUP = 8 };
  ir_node *x = onnx_ranked(n, 0, 2, 2), *weights = onnx_ranked(n, 1, 3, 3);
  ir_node *chosen = onnx_ranked(n, 2, 2, 2), *bias = onnx_optional(n, 3), *y;
  if (onnx_int(n, "transB", 0)) weights = ir_transpose(weights);
  int64_t groups = ir_dim(weights, 0);
  if (ir_count(chosen) <= groups || ir_dim(chosen, 1) * PRODUCT_SPEEDUP < groups) {
    ir_node *rows = onnx_reshape(x, PLAN_SHAPE(ir_dim(x, 0), 1, ir_dim(x, 1), 1));
    ir_node *terms = ir_mul(rows, onnx_take(weights, 0, chosen));
    y = ir_squeeze(ir_over(OP_SUM, terms, axes_one(2)), axes_one(2));
  } else {
    plan_value all = value_of(ir_swap_axes(ir_matmul(x, weights), 0, 1)), index = value_of(chosen);
    y = node_of(plan_index(all, PLAN_AXES(1), &index, &(plan_index_options){.batch_axes = 1}));
  }
  return bias ? ir_add(y, onnx_take(bias, 0, chosen)) : y;
}

const onnx_op onnx_matrix_ops[] = {
    {"Det", "x", "", determinant},
    {"Einsum", "x*", "equation", einsum},
    {"Gemm", "xw|w", "alpha beta transA transB", gemm},
    {"GroupedMatMul", "xwx|w", "transB", grouped_matmul},
    {"MatMul", "xw", "", matmul},
    {0},
};
