// Matrix products.
#include "frontend/onnx/node.h"

// Gradplan multiplies only float matrices, so integers are multiplied out and summed.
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
  return node_of(plan_matmul(value_of(a), value_of(b)));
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

const onnx_op onnx_matrix_ops[] = {
    {"Einsum", "x*", "equation", einsum},
    {"Gemm", "xw|w", "alpha beta transA transB", gemm},
    {"MatMul", "xw", "", matmul},
    {0},
};
