// Ops that work element by element: arithmetic, logic, casts and activations.
#include "frontend/onnx/node.h"

#include <math.h>

// ---- Ops that a public one already means ----

static ir_node *unary(onnx_node *n) { return node_of(n->op->unary(value_of(onnx_input(n, 0)))); }

// Of any number of inputs, from left to right.
static ir_node *binary(onnx_node *n) {
  plan_value result = value_of(onnx_input(n, 0));
  for (int i = 1; i < n->input_count; i++)
    result = n->op->binary(result, value_of(onnx_input(n, i)));
  return node_of(result);
}

static ir_node *mean(onnx_node *n) { return ir_with(OP_DIV, binary(n), n->input_count); }

static ir_node *mod(onnx_node *n) {
  plan_value a = value_of(onnx_input(n, 0)), b = value_of(onnx_input(n, 1));
  return node_of(onnx_int(n, "fmod", 0) ? plan_fmod(a, b) : plan_remainder(a, b));
}

// Gradplan's shifts bring in zeros, and take the count modulo the width. ONNX's shift everything
// out, and to the right bring in the sign, which is the same as shifting the complement.
static ir_node *bit_shift(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *count = onnx_input(n, 1);
  bool left = onnx_is(n, "direction", "LEFT");
  ir_node *sign = left ? ir_like(x, 0) : ir_neg(ir_cast(ir_with(OP_LT, x, 0), ir_dtype(x)));
  ir_node *shifted = ir_binary(left ? OP_SHL : OP_SHR, ir_binary(OP_XOR, x, sign), count);
  ir_node *below_width = ir_with(OP_LT, count, 8.0 * (double)plan_dtype_size(ir_dtype(x)));
  ir_node *fits = ir_binary(OP_AND, ir_binary(OP_LE, ir_like(count, 0), count), below_width);
  return ir_binary(OP_XOR, ir_mask(fits, shifted), sign);
}

// plan_sign follows PyTorch, in which that of NaN is 0.
static ir_node *sign(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *y = node_of(plan_sign(value_of(x)));
  return dtype_is_float(ir_dtype(x)) ? ir_select(ir_binary(OP_NE, x, x), ir_like(x, NAN), y) : y;
}

static ir_node *where(onnx_node *n) {
  return ir_select(onnx_input(n, 0), onnx_input(n, 1), onnx_input(n, 2));
}

static ir_node *cast(onnx_node *n) {
  ONNX_REQUIRE(n, onnx_int(n, "to", 0), "attribute to is missing");
  return ir_cast(onnx_input(n, 0), onnx_dtype_attribute(n, "to", PLAN_F32));
}

static ir_node *bit_cast(onnx_node *n) {
  ONNX_REQUIRE(n, onnx_int(n, "to", 0), "attribute to is missing");
  ir_node *x = onnx_input(n, 0);
  plan_dtype to = onnx_dtype_attribute(n, "to", PLAN_F32);
  if (to == PLAN_BOOL) return ir_cast(ir_bitcast(x, PLAN_U8), PLAN_BOOL);
  return ir_bitcast(ir_dtype(x) == PLAN_BOOL ? ir_cast(x, PLAN_U8) : x, to);
}

static ir_node *cast_like(onnx_node *n) {
  return ir_cast(onnx_input(n, 0), ir_dtype(onnx_input(n, 1)));
}

static ir_node *clip(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  ir_node *low = onnx_scalar(n, "min", 1, ir_dtype(x)),
          *high = onnx_scalar(n, "max", 2, ir_dtype(x));
  return low || high ? node_of(plan_clamp(value_of(x), value_of(low), value_of(high))) : x;
}

// ---- Maths ----

// By squaring, which is exact where a detour through floats is not. A negative exponent gives
// 1 / x^-e, truncated.
static ir_node *integer_power(ir_node *x, ir_node *exponent) {
  enum { EXPONENT_BITS = 6 }; // a larger power of any base but -1, 0 and 1 overflows
  ir_node *e = ir_cast(exponent, PLAN_I64), *size = ir_unary(OP_ABS, e);
  ir_node *result = ir_like(x, 1), *square = x;
  for (int bit = 0; bit <= EXPONENT_BITS; bit++, square = ir_square(square)) {
    ir_node *bits = ir_with(OP_AND, size, bit < EXPONENT_BITS ? 1 << bit : -(1 << bit));
    result = ir_select(ir_with(OP_NE, bits, 0), ir_mul(result, square), result);
  }
  return ir_select(ir_with(OP_LT, e, 0), ir_reciprocal(result), result);
}

static ir_node *power(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *exponent = onnx_input(n, 1);
  plan_dtype dtype = ir_dtype(x);
  if (dtype_is_float(dtype)) return ir_binary(OP_POW, x, ir_cast(exponent, dtype));
  if (!dtype_is_float(ir_dtype(exponent))) return integer_power(x, exponent);
  return ir_cast(ir_binary(OP_POW, ir_cast(x, PLAN_F64), ir_cast(exponent, PLAN_F64)), dtype);
}

static ir_node *is_infinite(onnx_node *n) {
  ir_node *x = onnx_input(n, 0); // nothing equals a NaN
  ir_node *high = ir_with(OP_EQ, x, onnx_int(n, "detect_positive", 1) ? INFINITY : NAN);
  ir_node *low = ir_with(OP_EQ, x, onnx_int(n, "detect_negative", 1) ? -INFINITY : NAN);
  return ir_binary(OP_OR, high, low);
}

// ---- Activations ----

static ir_node *elu_of(ir_node *x, double alpha) { return node_of(plan_elu(value_of(x), alpha)); }

static ir_node *elu(onnx_node *n) { return elu_of(onnx_input(n, 0), onnx_float(n, "alpha", 1)); }

static ir_node *selu(onnx_node *n) {
  return ir_scale(elu_of(onnx_input(n, 0), onnx_float(n, "alpha", 1.67326319F)),
                  onnx_float(n, "gamma", 1.05070102F));
}

static ir_node *celu(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *positive = ir_with(OP_LT, ir_neg(x), 0);
  double alpha = onnx_float(n, "alpha", 1);
  ir_node *negative_part = ir_select(positive, ir_like(x, 0), x);
  return ir_select(positive, x,
                   ir_scale(ir_unary(OP_EXPM1, ir_with(OP_DIV, negative_part, alpha)), alpha));
}

static ir_node *leaky_relu(onnx_node *n) {
  return node_of(plan_leaky_relu(value_of(onnx_input(n, 0)), onnx_float(n, "alpha", 0.01F)));
}

static ir_node *prelu(onnx_node *n) {
  if (n->scope->opset < 7) onnx_unsupported(n, "before opset 7");
  ir_node *x = onnx_input(n, 0);
  return ir_select(ir_with(OP_LE, x, 0), ir_mul(x, onnx_input(n, 1)), x);
}

static ir_node *thresholded_relu(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  return ir_mask(ir_binary(OP_LT, ir_like(x, onnx_float(n, "alpha", 1)), x), x);
}

static ir_node *ramp(ir_node *x, double slope, double offset) {
  plan_value line = value_of(ir_with(OP_ADD, ir_scale(x, slope), offset));
  return node_of(plan_clamp(line, value_of(ir_like(x, 0)), value_of(ir_like(x, 1))));
}

static ir_node *hard_sigmoid(onnx_node *n) {
  return ramp(onnx_input(n, 0), onnx_float(n, "alpha", 0.2F), onnx_float(n, "beta", 0.5F));
}

static ir_node *hard_swish(onnx_node *n) {
  return ir_mul(onnx_input(n, 0), ramp(onnx_input(n, 0), 1.0 / 6, 0.5));
}

static ir_node *swish(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  return ir_mul(x, ir_unary(OP_SIGMOID, ir_scale(x, onnx_float(n, "alpha", 1))));
}

static ir_node *mish(onnx_node *n) {
  return ir_mul(onnx_input(n, 0), ir_unary(OP_TANH, ir_unary(OP_SOFTPLUS, onnx_input(n, 0))));
}

static ir_node *softsign(onnx_node *n) {
  return ir_div(onnx_input(n, 0), ir_with(OP_ADD, ir_unary(OP_ABS, onnx_input(n, 0)), 1));
}

static ir_node *gelu(onnx_node *n) {
  return ir_unary(onnx_is(n, "approximate", "tanh") ? OP_GELU_TANH : OP_GELU, onnx_input(n, 0));
}

static ir_node *gated_gelu(onnx_node *n) { return ir_mul(gelu(n), onnx_input(n, 1)); }
static ir_node *gated_swish(onnx_node *n) { return ir_mul(swish(n), onnx_input(n, 1)); }

static ir_node *shrink(onnx_node *n) {
  ir_node *given = onnx_input(n, 0);
  ir_node *x = dtype_is_float(ir_dtype(given)) ? given : ir_cast(given, PLAN_F64);
  double limit = onnx_float(n, "lambd", 0.5F), bias = onnx_float(n, "bias", 0);
  ir_node *above = ir_mask(ir_with(OP_LT, ir_neg(x), -limit), ir_with(OP_SUB, x, bias));
  return ir_cast(ir_select(ir_with(OP_LT, x, -limit), ir_with(OP_ADD, x, bias), above),
                 ir_dtype(given));
}

const onnx_op onnx_elementwise_ops[] = {
    {"Abs", "x", "", unary, .unary = plan_abs},
    {"Acos", "x", "", unary, .unary = plan_acos},
    {"Acosh", "x", "", unary, .unary = plan_acosh},
    {"Add", "xx", "", binary, .binary = plan_add},
    {"And", "xx", "", binary, .binary = plan_and},
    {"Asin", "x", "", unary, .unary = plan_asin},
    {"Asinh", "x", "", unary, .unary = plan_asinh},
    {"Atan", "x", "", unary, .unary = plan_atan},
    {"Atanh", "x", "", unary, .unary = plan_atanh},
    {"BitCast", "x", "to", bit_cast},
    {"BitShift", "xx", "direction=LEFT|RIGHT", bit_shift},
    {"BitwiseAnd", "xx", "", binary, .binary = plan_and},
    {"BitwiseNot", "x", "", unary, .unary = plan_not},
    {"BitwiseOr", "xx", "", binary, .binary = plan_or},
    {"BitwiseXor", "xx", "", binary, .binary = plan_xor},
    {"Cast", "x", "to saturate round_mode", cast}, // the last two matter only for 8-bit floats
    {"CastLike", "xt", "saturate round_mode", cast_like},
    {"Ceil", "x", "", unary, .unary = plan_ceil},
    {"Celu", "x", "alpha", celu},
    {"Clip", "x|kk", "min max", clip},
    {"Cos", "x", "", unary, .unary = plan_cos},
    {"Cosh", "x", "", unary, .unary = plan_cosh},
    {"Div", "xx", "", binary, .binary = plan_div},
    {"Elu", "x", "alpha", elu},
    {"Equal", "xx", "", binary, .binary = plan_eq},
    {"Erf", "x", "", unary, .unary = plan_erf},
    {"Exp", "x", "", unary, .unary = plan_exp},
    {"Expm1", "x", "", unary, .unary = plan_expm1},
    {"Floor", "x", "", unary, .unary = plan_floor},
    {"GeGLU", "xx", "approximate=none|tanh", gated_gelu},
    {"Gelu", "x", "approximate=none|tanh", gelu},
    {"Greater", "xx", "", binary, .binary = plan_gt},
    {"GreaterOrEqual", "xx", "", binary, .binary = plan_ge},
    {"HardSigmoid", "x", "alpha beta", hard_sigmoid},
    {"HardSwish", "x", "", hard_swish},
    {"IsInf", "x", "detect_negative detect_positive", is_infinite},
    {"IsNaN", "x", "", unary, .unary = plan_is_nan},
    {"LeakyRelu", "x", "alpha", leaky_relu},
    {"Less", "xx", "", binary, .binary = plan_lt},
    {"LessOrEqual", "xx", "", binary, .binary = plan_le},
    {"Log", "x", "", unary, .unary = plan_log},
    {"Log1p", "x", "", unary, .unary = plan_log1p},
    {"Max", "x*", "", binary, .binary = plan_maximum},
    {"Mean", "x*", "", mean, .binary = plan_add},
    {"Min", "x*", "", binary, .binary = plan_minimum},
    {"Mish", "x", "", mish},
    {"Mod", "xk", "fmod", mod},
    {"Mul", "xx", "", binary, .binary = plan_mul},
    {"Neg", "x", "", unary, .unary = plan_neg},
    {"Not", "x", "", unary, .unary = plan_not},
    {"Or", "xx", "", binary, .binary = plan_or},
    {"PRelu", "xw", "", prelu},
    {"Pow", "xk", "", power},
    {"Reciprocal", "x", "", unary, .unary = plan_reciprocal},
    {"Relu", "x", "", unary, .unary = plan_relu},
    {"Round", "x", "", unary, .unary = plan_round},
    {"Selu", "x", "alpha gamma", selu},
    {"Shrink", "x", "bias lambd", shrink},
    {"Sigmoid", "x", "", unary, .unary = plan_sigmoid},
    {"Sign", "x", "", sign},
    {"Sin", "x", "", unary, .unary = plan_sin},
    {"Sinh", "x", "", unary, .unary = plan_sinh},
    {"Softplus", "x", "", unary, .unary = plan_softplus},
    {"Softsign", "x", "", softsign},
    {"Sqrt", "x", "", unary, .unary = plan_sqrt},
    {"Sub", "xx", "", binary, .binary = plan_sub},
    {"Sum", "x*", "", binary, .binary = plan_add},
    {"SwiGLU", "xx", "alpha", gated_swish},
    {"Swish", "x", "alpha", swish},
    {"Tan", "x", "", unary, .unary = plan_tan},
    {"Tanh", "x", "", unary, .unary = plan_tanh},
    {"ThresholdedRelu", "x", "alpha", thresholded_relu},
    {"Where", "xxx", "", where},
    {"Xor", "xx", "", binary, .binary = plan_xor},
    {0},
};
