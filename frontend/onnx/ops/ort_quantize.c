// The ops of ONNX Runtime's own that its quantizer writes. Most are a float op between quantized
// tensors.
#include "frontend/onnx/quantized.h"

static ir_node *real_input(const onnx_node *n, int index) {
  return onnx_dequantize(onnx_quantized_input(n, index, 0));
}

// Converts the node as the op `name`, with these inputs, of which some may be NULL.
static ir_node *convert_as(onnx_node *n, const char *name, ir_node *const *inputs, int count) {
  onnx_node real = *n;
  real.op = onnx_find_op(name);
  real.inputs = ARENA_NEW(n->arena, const onnx_value *, count);
  real.input_count = count;
  for (int i = 0; i < count; i++)
    if (inputs[i]) real.inputs[i] = onnx_tensor_value(n->importer, inputs[i]);
  onnx_check_graph(n->importer);
  return real.op->convert(&real);
}

// The row's name goes on with that of the float op.
static const char *float_op_of(const onnx_node *n) {
  return n->op->name + sizeof "com.microsoft.QLinear" - 1;
}

// Its variant is the number of tensors. Each has a scale and a zero point, and so has the result.
static ir_node *qlinear(onnx_node *n) {
  int count = n->op->variant;
  ir_node *inputs[2];
  for (int i = 0; i < count; i++) inputs[i] = real_input(n, 3 * i);
  ir_node *y = convert_as(n, float_op_of(n), inputs, count);
  return onnx_quantize_by(n, y, 3 * count, 0, ir_dtype(onnx_input(n, 0)));
}

static ir_node *qlinear_softmax(onnx_node *n) {
  onnx_scope scope = *n->scope;
  onnx_node in_opset = *n;
  scope.opset = (int)min_i64(onnx_int(n, "opset", scope.opset), scope.opset);
  in_opset.scope = &scope;
  return qlinear(&in_opset);
}

static ir_node *qlinear_where(onnx_node *n) {
  ir_node *inputs[] = {onnx_input(n, 0), real_input(n, 1), NULL};
  inputs[2] = real_input(n, 4);
  return onnx_quantize_by(n, convert_as(n, "Where", inputs, 3), 7, 0, PLAN_U8);
}

// Each part is quantized anew first, so that bytes are what is copied.
static ir_node *qlinear_concat(onnx_node *n) {
  ir_nodes parts = {0};
  for (int i = 2; i < n->input_count; i += 3)
    VEC_PUSH(n->arena, parts, onnx_quantize_by(n, real_input(n, i), 0, 0, PLAN_U8));
  return convert_as(n, "Concat", parts.items, parts.count);
}

// ---- Products ----

static onnx_quantized matrix_input(const onnx_node *n, int index, const char *flag, int axis) {
  bool transposed = onnx_int(n, flag, 0);
  onnx_ranked(n, index, 2, 2);
  onnx_quantized x = onnx_quantized_input(n, index, transposed ? 1 - axis : axis);
  ir_node **parts[] = {&x.q, &x.scale, &x.zero};
  for (int i = 0; transposed && i < COUNT_OF(parts); i++)
    if (*parts[i] && ir_rank(*parts[i]) == 2) *parts[i] = ir_transpose(*parts[i]);
  return x;
}

// Without a scale for the result, that is a float.
static ir_node *qgemm(onnx_node *n) {
  onnx_quantized a = matrix_input(n, 0, "transA", 0);
  onnx_quantized sums = onnx_integer_product(a, matrix_input(n, 3, "transB", 1), NULL);
  if (onnx_optional(n, 6)) sums.q = ir_add(sums.q, ir_expand(onnx_input(n, 6), ir_shape(sums.q)));
  sums.scale = ir_scale(sums.scale, onnx_float(n, "alpha", 1));
  ir_node *y = onnx_dequantize(sums);
  return onnx_optional(n, 7) ? onnx_quantize_by(n, y, 7, 0, ir_dtype(a.q)) : y;
}

static onnx_quantized scattered_input(const onnx_node *n, int index, int scale, int zero,
                                      int axis) {
  ir_node *q = onnx_input(n, index);
  onnx_input(n, scale);
  return (onnx_quantized){q, onnx_scale_input(n, scale, q, axis),
                          onnx_zero_input(n, zero, q, axis)};
}

static ir_node *affine(onnx_quantized x, onnx_quantized weight, ir_node *bias) {
  ir_node *y =
      ir_cast(onnx_dequantize(onnx_integer_product(x, weight, NULL)), ir_dtype(weight.scale));
  return bias ? ir_add(y, bias) : y;
}

static ir_node *matmul_integer_to_float(onnx_node *n) {
  onnx_quantized a = scattered_input(n, 0, 2, 4, -2);
  return affine(a, scattered_input(n, 1, 3, 5, -1), onnx_optional(n, 6));
}

static ir_node *dynamic_quantize_matmul(onnx_node *n) {
  onnx_quantized a = onnx_quantize_dynamically(onnx_input(n, 0));
  return affine(a, onnx_quantized_input(n, 1, -1), onnx_optional(n, 4));
}

// ---- A transformer's fused ops ----

static ir_node *qattention(onnx_node *n) {
  enum { INPUT = 0, WEIGHT = 1, BIAS = 2, SCALES = 3, MASK = 5, ZEROS = 6, PAST = 8 };
  ir_node *inputs[] = {NULL, NULL, onnx_input(n, BIAS), onnx_optional(n, MASK),
                       onnx_optional(n, PAST)};
  for (int i = INPUT; i <= WEIGHT; i++)
    inputs[i] = onnx_dequantize(scattered_input(n, i, SCALES + i, ZEROS + i, -1));
  return convert_as(n, "com.microsoft.Attention", inputs, COUNT_OF(inputs));
}

// Its three tables, its weight and its bias are quantized.
static ir_node *qembed_norm(onnx_node *n) {
  enum { TABLES = 2, MASK = 7, SCALES = 8, ZEROS = 13 };
  ir_node *inputs[MASK + 1];
  for (int i = 0; i <= MASK; i++) inputs[i] = onnx_optional(n, i);
  for (int i = 0; i < MASK - TABLES; i++)
    if (inputs[TABLES + i])
      inputs[TABLES + i] =
          onnx_dequantize(scattered_input(n, TABLES + i, SCALES + i, ZEROS + i, 0));
  return convert_as(n, "com.microsoft.EmbedLayerNormalization", inputs, COUNT_OF(inputs));
}

// The standard's op of the same name, from before that took 16 bits.
static ir_node *as_in_the_standard(onnx_node *n) {
  return onnx_find_op(n->op->name + sizeof "com.microsoft." - 1)->convert(n);
}

#define MS "com.microsoft."

const onnx_op onnx_ort_quantize_ops[] = {
    {MS "DequantizeLinear", "xk|k", "axis", as_in_the_standard},
    {MS "DynamicQuantizeMatMul", "xxk|kw", "", dynamic_quantize_matmul},
    {MS "MatMulIntegerToFloat", "xxkk|kkw", "", matmul_integer_to_float},
    {MS "QAttention", "xxwkk|kkkx",
     "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional",
     qattention},
    {MS "QEmbedLayerNormalization", "x|xxxxxxkkkkkkkkkkk", "epsilon mask_index_type", qembed_norm},
    {MS "QGemm", "xkkxkk|kkk", "alpha transA transB", qgemm},
    {MS "QLinearAdd", "xk|kxkkkk", "", qlinear, 2},
    {MS "QLinearAveragePool", "xk|kkk",
     ONNX_WINDOW_ATTRIBUTES " ceil_mode=0|1 channels_last=0 count_include_pad", qlinear, 1},
    {MS "QLinearConcat", "kkk*", "axis", qlinear_concat},
    {MS "QLinearGlobalAveragePool", "xkkkk", "channels_last=0", qlinear, 1},
    {MS "QLinearLeakyRelu", "xk|kkk", "alpha", qlinear, 1},
    {MS "QLinearMul", "xk|kxkkkk", "", qlinear, 2},
    {MS "QLinearSigmoid", "xk|kkk", "", qlinear, 1},
    {MS "QLinearSoftmax", "xk|kkk", "axis opset", qlinear_softmax, 1},
    {MS "QLinearWhere", "xxkkxkkkk", "", qlinear_where},
    {MS "QuantizeLinear", "xk|k", "axis", as_in_the_standard},
    {0},
};
