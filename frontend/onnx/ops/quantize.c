// The standard's ops on quantized tensors.
#include "frontend/onnx/quantized.h"

static ir_node *quantize_linear(onnx_node *n) {
  return onnx_quantize_by(n, onnx_input(n, 0), 1, onnx_int(n, "axis", 1),
                          onnx_dtype_attribute(n, "output_dtype", PLAN_U8));
}

static ir_node *dequantize_linear(onnx_node *n) {
  onnx_quantized x = onnx_quantized_input(n, 0, onnx_int(n, "axis", 1));
  return ir_cast(onnx_dequantize(x), onnx_dtype_attribute(n, "output_dtype", ir_dtype(x.scale)));
}

static ir_node *dynamic_quantize_linear(onnx_node *n) {
  onnx_quantized y = onnx_quantize_dynamically(onnx_input(n, 0));
  onnx_set_output(n, 1, y.scale);
  onnx_set_output(n, 2, ir_cast(y.zero, PLAN_U8));
  return y.q;
}

// Input `index`, whose zero point comes two later.
static onnx_quantized centred_input(const onnx_node *n, int index, int64_t axis) {
  ir_node *q = onnx_input(n, index);
  return (onnx_quantized){q, NULL, onnx_zero_input(n, index + 2, q, axis)};
}

static ir_node *matmul_integer(onnx_node *n) {
  onnx_quantized a = centred_input(n, 0, -2);
  return onnx_integer_product(a, centred_input(n, 1, -1), NULL).q;
}

static ir_node *conv_integer(onnx_node *n) {
  onnx_quantized x = centred_input(n, 0, 1), weight = centred_input(n, 1, 0);
  ir_attrs conv = onnx_conv_attrs(n, weight.q);
  return onnx_integer_product(x, weight, &conv).q;
}

// The two QLinear ops take a tensor, its scale and its zero point twice, and then those of y.
static ir_node *requantize(const onnx_node *n, onnx_quantized sums, int64_t axis) {
  ir_node *y = onnx_dequantize(sums);
  onnx_check_graph(n->importer);
  ir_node *scale = ir_cast(onnx_scale_input(n, 6, y, axis), PLAN_F32);
  return onnx_quantize(n, y, scale, onnx_zero_input(n, 7, y, axis), ir_dtype(onnx_input(n, 7)));
}

static ir_node *qlinear_matmul(onnx_node *n) {
  onnx_quantized a = onnx_quantized_input(n, 0, -2);
  return requantize(n, onnx_integer_product(a, onnx_quantized_input(n, 3, -1), NULL), -2);
}

static ir_node *qlinear_conv(onnx_node *n) {
  onnx_quantized x = onnx_quantized_input(n, 0, 1), weight = onnx_quantized_input(n, 3, 0);
  ir_attrs conv = onnx_conv_attrs(n, weight.q);
  onnx_quantized sums = onnx_integer_product(x, weight, &conv);
  onnx_check_graph(n->importer);
  ir_node *bias = onnx_scale_input(n, 8, sums.q, 1);
  if (bias) sums.q = ir_add(sums.q, bias);
  return requantize(n, sums, 1);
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
