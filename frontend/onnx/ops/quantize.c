// Ops on quantized tensors, which stand for (q - zero point) * scale. They are here to be
// exact, not fast.
#include "frontend/onnx/node.h"

// One number for each block of `block` elements along `axis`, as one for each element.
static ir_node *for_each_in_block(const onnx_node *n, ir_node *p, const ir_node *x, int axis,
                                  int64_t block) {
  ONNX_REQUIRE(n, ir_rank(p) == ir_rank(x) && block > 0, "got shape %s for blocks of %lld of %s",
               shape_text(ir_shape(p)).text, (long long)block, shape_text(ir_shape(x)).text);
  plan_shape repeated = *ir_shape(p), whole = repeated;
  block = min_i64(block, ir_dim(x, axis));
  shape_insert(&repeated, axis + 1, block);
  whole.dims[axis] = onnx_product(whole.dims[axis], block);
  p = ir_reshape(ir_expand(ir_unsqueeze(p, axis + 1), &repeated), &whole);
  return ir_slice(p, axis, 0, ir_dim(x, axis), 1);
}

// A scale or a zero point: one number, or one for each index or block along `axis` of x.
static ir_node *parameter(const onnx_node *n, int index, const ir_node *x, int64_t axis) {
  ir_node *p = onnx_optional(n, index);
  if (!p) return NULL;
  if (ir_count(p) == 1) return onnx_reshape(p, PLAN_SCALAR);
  int64_t block = onnx_int(n, "block_size", 0);
  if (block) return for_each_in_block(n, p, x, onnx_axis(n, axis, ir_rank(x)), block);
  return ir_rank(p) == 1 ? onnx_along(p, onnx_axis(n, axis, ir_rank(x)), ir_rank(x)) : p;
}

// The result has the dtype of the zero point, or without one `otherwise`.
static ir_node *quantized(ir_node *steps, ir_node *zero, plan_dtype otherwise) {
  ir_node *rounded = ir_unary(OP_ROUND, steps);
  if (zero) rounded = ir_add(rounded, ir_cast(zero, ir_dtype(steps)));
  return ir_cast(rounded, zero ? ir_dtype(zero) : otherwise); // which saturates
}

// Input `index` less its zero point, input `zero_index`, in `dtype`.
static ir_node *centred(const onnx_node *n, int index, int zero_index, int64_t axis,
                        plan_dtype dtype) {
  ir_node *q = onnx_input(n, index), *zero = parameter(n, zero_index, q, axis);
  return zero ? ir_sub(ir_cast(q, dtype), ir_cast(zero, dtype)) : ir_cast(q, dtype);
}

static ir_node *quantize_linear(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  int64_t axis = onnx_int(n, "axis", 1);
  ir_node *scale = parameter(n, 1, x, axis);
  plan_dtype real = dtype_is_float(ir_dtype(scale)) ? ir_dtype(scale) : PLAN_F64;
  return quantized(ir_div(ir_cast(x, real), ir_cast(scale, real)), parameter(n, 2, x, axis),
                   onnx_dtype_attribute(n, "output_dtype", PLAN_U8));
}

static ir_node *dequantize_linear(onnx_node *n) {
  int64_t axis = onnx_int(n, "axis", 1);
  ir_node *scale = parameter(n, 1, onnx_input(n, 0), axis);
  ir_node *y = ir_mul(centred(n, 0, 2, axis, PLAN_F32), ir_cast(scale, PLAN_F32));
  return ir_cast(y, onnx_dtype_attribute(n, "output_dtype", ir_dtype(scale)));
}

static ir_node *dynamic_quantize_linear(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  ir_axes all = axes_all(ir_rank(x));
  ir_node *low = ir_with(OP_MIN, ir_squeeze(ir_over(OP_AMIN, x, all), all), 0);
  ir_node *high = ir_with(OP_MAX, ir_squeeze(ir_over(OP_AMAX, x, all), all), 0);
  ir_node *scale = ir_with(OP_DIV, ir_sub(high, low), UINT8_MAX);
  scale = ir_select(ir_with(OP_EQ, scale, 0), ir_like(scale, 1), scale);
  ir_node *zero = quantized(ir_div(ir_neg(low), scale), NULL, PLAN_U8);
  onnx_set_output(n, 1, scale);
  onnx_set_output(n, 2, zero);
  return quantized(ir_div(x, scale), zero, PLAN_U8);
}

// Sums of products of bytes are exact in f64.

static ir_node *matmul_integer(onnx_node *n) {
  ir_node *a = centred(n, 0, 2, -2, PLAN_F64);
  return ir_cast(onnx_matmul(a, centred(n, 1, 3, -1, PLAN_F64)), PLAN_I32);
}

static ir_node *conv_integer(onnx_node *n) {
  ir_node *x = centred(n, 0, 2, 1, PLAN_F64);
  return ir_cast(onnx_convolve(n, x, centred(n, 1, 3, 0, PLAN_F64)), PLAN_I32);
}

// The two QLinear ops take a tensor, its scale and its zero point twice, and then those of y.
static ir_node *requantize(const onnx_node *n, ir_node *sums, int64_t first_axis,
                           int64_t second_axis) {
  ir_node *first = parameter(n, 1, sums, first_axis);
  ir_node *scale = ir_mul(first, parameter(n, 4, sums, second_axis));
  scale = ir_div(scale, parameter(n, 6, sums, first_axis));
  return quantized(ir_mul(sums, ir_cast(scale, PLAN_F64)), parameter(n, 7, sums, first_axis),
                   PLAN_U8);
}

static ir_node *qlinear_matmul(onnx_node *n) {
  ir_node *a = centred(n, 0, 2, -2, PLAN_F64);
  return requantize(n, onnx_matmul(a, centred(n, 3, 5, -1, PLAN_F64)), -2, -1);
}

static ir_node *qlinear_conv(onnx_node *n) {
  ir_node *x = centred(n, 0, 2, 1, PLAN_F64);
  ir_node *sums = onnx_convolve(n, x, centred(n, 3, 5, 0, PLAN_F64));
  ir_node *bias = parameter(n, 8, sums, 1);
  return requantize(n, bias ? ir_add(sums, ir_cast(bias, PLAN_F64)) : sums, 1, 1);
}

const onnx_op onnx_quantize_ops[] = {
    {"ConvInteger", "xx|kk", ONNX_WINDOW_ATTRIBUTES " group", conv_integer},
    {"DequantizeLinear", "xk|k", "axis block_size output_dtype", dequantize_linear},
    {"DynamicQuantizeLinear", "x", "", dynamic_quantize_linear},
    {"MatMulInteger", "xx|kk", "", matmul_integer},
    {"QLinearConv", "xkkxkkkk|k", ONNX_WINDOW_ATTRIBUTES " group", qlinear_conv},
    {"QLinearMatMul", "xkkxkkkk", "", qlinear_matmul},
    {"QuantizeLinear", "xk|k", "axis block_size output_dtype precision=0 saturate",
     quantize_linear},
    {0},
};
