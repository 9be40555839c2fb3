// Where the standard leaves the order of roundings open, it is ONNX Runtime's: one step of
// difference in a layer would spread through the next ones.
#include "frontend/onnx/quantized.h"

#include "ir/bytes.h"

// How many views may lie between a dequantized tensor and its use.
#define MAX_VIEWS 8
// Adding this to an f32 of up to 2^22 rounds it to even, and leaves the integer in its low bits.
#define ROUNDING_BIAS 0x1.8p23

static bool is_byte(plan_dtype dtype) { return dtype == PLAN_U8 || dtype == PLAN_I8; }

static ir_node *integer_like(const ir_node *x, double value) {
  return ir_fill(x->graph, PLAN_I32, &(plan_shape){0}, ir_scalar_of(PLAN_I32, value));
}

static onnx_quantized with_dtype(onnx_quantized x, plan_dtype dtype) {
  ir_centred same = ir_centred_as((ir_centred){x.q, x.zero}, dtype);
  return (onnx_quantized){same.q, x.scale, same.zero};
}

// ---- Scales and zero points ----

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

ir_node *onnx_scale_input(const onnx_node *n, int index, const ir_node *x, int64_t axis) {
  ir_node *p = onnx_optional(n, index);
  if (!p) return NULL;
  if (ir_count(p) == 1) return onnx_reshape(p, PLAN_SCALAR);
  int64_t block = onnx_int(n, "block_size", 0);
  if (block) return for_each_in_block(n, p, x, onnx_axis(n, axis, ir_rank(x)), block);
  if (ir_rank(p) == 1) p = onnx_along(p, onnx_axis(n, axis, ir_rank(x)), ir_rank(x));
  plan_shape both;
  ONNX_REQUIRE(n,
               shape_broadcast(ir_shape(p), ir_shape(x), &both) && shape_equal(&both, ir_shape(x)),
               "input %d has shape %s, which does not fit %s", index + 1,
               shape_text(ir_shape(onnx_input(n, index))).text, shape_text(ir_shape(x)).text);
  return p;
}

// Symmetric weights have a list of equal zero points.
static bool is_one_byte(const ir_node *x, double *out_value) {
  if (x->op != OP_CONSTANT || !is_byte(ir_dtype(x)) || ir_count(x) == 0) return false;
  const unsigned char *bytes = x->attrs->data->bytes;
  for (int64_t i = 1; i < ir_count(x); i++)
    if (bytes[i] != bytes[0]) return false;
  *out_value = (double)dtype_wrap(ir_dtype(x), bytes[0]);
  return true;
}

ir_node *onnx_zero_input(const onnx_node *n, int index, const ir_node *x, int64_t axis) {
  ir_node *zero = onnx_scale_input(n, index, x, axis);
  double value;
  if (!zero) return NULL;
  if (ir_is_uniform(zero, &value) || is_one_byte(onnx_input(n, index), &value))
    return integer_like(zero, value);
  return ir_cast(zero, PLAN_I32);
}

onnx_quantized onnx_quantized_input(const onnx_node *n, int index, int64_t axis) {
  ir_node *q = onnx_input(n, index);
  onnx_input(n, index + 1);
  return (onnx_quantized){q, onnx_scale_input(n, index + 1, q, axis),
                          onnx_zero_input(n, index + 2, q, axis)};
}

// ---- Dequantizing, and knowing the result again ----

ir_node *onnx_dequantize(onnx_quantized x) {
  if (x.q->op == OP_BITCAST && ir_dtype(x.q) == PLAN_I8) x = with_dtype(x, PLAN_U8);
  ir_node *steps = ir_cast(x.q, PLAN_I32);
  if (x.zero && !ir_is_number(x.zero, 0)) steps = ir_sub(steps, x.zero);
  return ir_mul(ir_cast(steps, PLAN_F32), ir_cast(x.scale, PLAN_F32));
}

static ir_node *unexpanded(ir_node *x) { return x->op == OP_EXPAND ? x->inputs[0] : x; }

static bool is_widened_bytes(const ir_node *x) {
  return x->op == OP_CAST && is_byte(ir_dtype(x->inputs[0]));
}

static bool has_one_scale(onnx_quantized x) {
  return ir_count(x.scale) == 1 && (!x.zero || ir_count(x.zero) == 1);
}

static bool is_positive(const ir_node *scale) {
  double value;
  return ir_is_uniform(scale, &value) && value > 0;
}

// The parts of x, if onnx_dequantize made it, or it only picks elements of such a one. `q` is NULL
// otherwise.
static onnx_quantized parts_of(ir_node *x, int views) {
  onnx_quantized none = {0};
  if (ir_dtype(x) != PLAN_F32) return none;
  if (x->op == OP_MUL && x->inputs[0]->op == OP_CAST) {
    ir_node *steps = x->inputs[0]->inputs[0], *zero = NULL;
    if (ir_dtype(steps) != PLAN_I32) return none;
    if (steps->op == OP_SUB && is_widened_bytes(steps->inputs[0])) {
      zero = unexpanded(steps->inputs[1]);
      steps = steps->inputs[0];
    }
    return (onnx_quantized){is_widened_bytes(steps) ? steps->inputs[0] : steps,
                            unexpanded(x->inputs[1]), zero};
  }
  bool picks = x->op == OP_RESHAPE || x->op == OP_PERMUTE || x->op == OP_SLICE ||
               x->op == OP_EXPAND || x->op == OP_GATHER || x->op == OP_MAX_POOL;
  onnx_quantized p = picks && views > 0 ? parts_of(x->inputs[0], views - 1) : none;
  if (!p.q || (x->op == OP_MAX_POOL && !is_positive(p.scale))) return none;
  if (has_one_scale(p)) {
    p.scale = onnx_reshape(p.scale, PLAN_SCALAR);
    if (p.zero) p.zero = onnx_reshape(p.zero, PLAN_SCALAR);
  } else if (x->op == OP_PERMUTE) {
    p.scale = ir_permute(p.scale, x->attrs->order);
    if (p.zero) p.zero = ir_permute(p.zero, x->attrs->order);
  } else {
    return none;
  }
  p.q = ir_apply(x->op, p.q, x->input_count > 1 ? x->inputs[1] : NULL, x->attrs, ir_shape(x));
  return p;
}

ir_node *onnx_dequantize_late(ir_node *x) {
  onnx_quantized p = parts_of(x, MAX_VIEWS);
  return p.q ? onnx_dequantize(p) : x;
}

// ---- Products ----

static ir_node *multiply(ir_node *a, ir_node *b, const ir_attrs *conv) {
  return conv ? ir_conv(a, b, *conv) : ir_matmul(a, b);
}

static bool is_constant_along(const ir_node *p, int axis) { return !p || ir_dim(p, axis) == 1; }

// Whether no scale or zero point varies along the sum.
static bool factors_out(onnx_quantized a, onnx_quantized b, bool is_conv) {
  const ir_node *of_a[] = {a.scale, a.zero}, *of_b[] = {b.scale, b.zero};
  bool holds = true;
  for (int i = 0; i < 2; i++) {
    if (is_conv)
      holds &= (!of_a[i] || ir_count(of_a[i]) == 1) &&
               (!of_b[i] || ir_count(of_b[i]) == ir_dim(of_b[i], -ir_rank(b.q)));
    else
      holds &=
          is_constant_along(of_a[i], -1) && is_constant_along(of_b[i], ir_rank(b.q) == 1 ? -1 : -2);
  }
  return holds;
}

onnx_quantized onnx_integer_product(onnx_quantized a, onnx_quantized b, const ir_attrs *conv) {
  ir_graph *g = a.q->graph;
  if (!is_byte(ir_dtype(a.q)) || !is_byte(ir_dtype(b.q)))
    ir_fail(g, PLAN_BAD_DTYPE, "got %s and %s, expected u8 or i8", ir_type_text(a.q->type).text,
            ir_type_text(b.q->type).text);
  if (!factors_out(a, b, conv))
    ir_fail(g, PLAN_BAD_SHAPE, "a scale or a zero point varies along the sum");
  if (ir_failed(g)) return (onnx_quantized){&g->poison, &g->poison};

  a = with_dtype(a, PLAN_U8);
  b = with_dtype(b, PLAN_I8);
  bool row = !conv && ir_rank(a.q) == 1, column = !conv && ir_rank(b.q) == 1;
  ir_centred left = {row ? ir_unsqueeze(a.q, 0) : a.q, a.zero};
  ir_centred right = {column ? ir_unsqueeze(b.q, 1) : b.q, b.zero};
  if (conv && a.zero) left.zero = onnx_reshape(a.zero, PLAN_SCALAR);
  ir_node *sums = ir_centred_product(multiply, left, right, conv), *scale = NULL;
  if (a.scale && b.scale) {
    ir_node *by_channel = conv ? onnx_along(b.scale, 1, ir_rank(sums)) : b.scale;
    scale = ir_mul(ir_cast(a.scale, PLAN_F32), ir_cast(by_channel, PLAN_F32));
  }
  if (ir_failed(g) || !(row || column)) return (onnx_quantized){sums, scale};
  ir_axes added =
      (row ? axes_one(ir_rank(sums) - 2) : 0) | (column ? axes_one(ir_rank(sums) - 1) : 0);
  return (onnx_quantized){ir_squeeze(sums, added),
                          scale ? ir_squeeze(ir_expand(scale, ir_shape(sums)), added) : NULL};
}

ir_node *onnx_dequantized_product(ir_node *a, ir_node *b, const ir_attrs *conv) {
  onnx_quantized left = parts_of(a, MAX_VIEWS), right = left.q ? parts_of(b, MAX_VIEWS) : left;
  bool fits = left.q && right.q && is_byte(ir_dtype(left.q)) && is_byte(ir_dtype(right.q)) &&
              factors_out(left, right, conv);
  return fits ? onnx_dequantize(onnx_integer_product(left, right, conv)) : NULL;
}

// ---- Quantizing ----

static ir_node *rounded(ir_node *steps, ir_node *zero, plan_dtype dtype) {
  if (dtype != PLAN_U8 || ir_dtype(steps) != PLAN_F32) {
    steps = ir_unary(OP_ROUND, steps);
    return ir_cast(ir_add(steps, ir_cast(zero, ir_dtype(steps))), dtype); // which saturates
  }
  // Each of these selects is one instruction, and a NaN gives 0.
  ir_node *least = ir_neg(ir_cast(zero, PLAN_F32)), *most = ir_with(OP_ADD, least, UINT8_MAX);
  steps = ir_select(ir_binary(OP_LT, least, steps), steps, least);
  steps = ir_select(ir_binary(OP_LT, steps, most), steps, most);
  ir_node *bits = ir_bitcast(ir_with(OP_ADD, steps, ROUNDING_BIAS), PLAN_I32);
  return ir_cast(ir_is_number(zero, 0) ? bits : ir_add(bits, zero), PLAN_U8);
}

static bool is_sums_of_products(const ir_node *x) {
  for (int i = 0; i < MAX_VIEWS && x->input_count && ir_class_of(x) != CLASS_CONTRACT; i++)
    x = x->inputs[0];
  return ir_class_of(x) == CLASS_CONTRACT && ir_dtype(x) == PLAN_I32;
}

// The parts of x, if it is a dequantized product, perhaps with a bias in the same scale.
static onnx_quantized sums_of(const onnx_node *n, ir_node *x) {
  onnx_quantized none = {0}, sums = parts_of(x->op == OP_ADD ? x->inputs[0] : x, 0);
  if (!sums.q || ir_dtype(sums.q) != PLAN_I32 || !is_sums_of_products(sums.q)) return none;
  if (x->op != OP_ADD) return sums;
  ir_node *spread = unexpanded(x->inputs[1]), *list = spread;
  while (list->op == OP_RESHAPE) list = list->inputs[0];
  onnx_quantized bias = parts_of(list, 0);
  if (!bias.q || bias.zero) return none;
  ir_node *scale = ir_reshape(ir_expand(bias.scale, ir_shape(list)), ir_shape(spread));
  ir_node *equal = ir_binary(OP_EQ, scale, sums.scale);
  equal = ir_over(OP_AMIN, equal, axes_all(ir_rank(equal)));
  if (onnx_time_of(n->importer, equal) != KNOWN_NOW || !*(const bool *)onnx_evaluate(n, equal))
    return none;
  sums.q = ir_add(sums.q, ir_reshape(ir_cast(bias.q, PLAN_I32), ir_shape(spread)));
  return sums;
}

// The parts of x, if it is dequantized u8 with one scale and zero point.
static onnx_quantized plain_bytes_of(ir_node *x) {
  onnx_quantized p = parts_of(x, MAX_VIEWS);
  if (!p.q || !is_byte(ir_dtype(p.q)) || !has_one_scale(p)) return (onnx_quantized){0};
  if (!p.zero) p.zero = integer_like(x, 0);
  return with_dtype(p, PLAN_U8);
}

static bool is_same_number(const ir_node *a, const ir_node *b) {
  double value;
  return ir_is_uniform(a, &value) && ir_is_number(b, value);
}

// Two multiply-adds, with all three zero points in a constant.
static ir_node *quantized_sum(onnx_quantized a, onnx_quantized b, ir_node *scale, ir_node *zero) {
  ir_node *ratio_a = ir_div(a.scale, scale), *ratio_b = ir_div(b.scale, scale);
  ir_node *offset = ir_add(ir_mul(ratio_a, ir_cast(a.zero, PLAN_F32)),
                           ir_mul(ratio_b, ir_cast(b.zero, PLAN_F32)));
  ir_node *steps = ir_sub(ir_cast(zero, PLAN_F32), offset);
  steps = ir_add(ir_mul(ir_cast(b.q, PLAN_F32), ratio_b), steps);
  steps = ir_add(ir_mul(ir_cast(a.q, PLAN_F32), ratio_a), steps);
  return rounded(steps, integer_like(zero, 0), PLAN_U8);
}

static ir_node *quantize_to_u8(const onnx_node *n, ir_node *x, ir_node *scale, ir_node *zero) {
  if (x->op == OP_RELU && is_positive(scale))
    return ir_binary(OP_MAX, quantize_to_u8(n, x->inputs[0], scale, zero), ir_cast(zero, PLAN_U8));
  onnx_quantized sums = sums_of(n, x);
  if (sums.q)
    return rounded(ir_mul(ir_cast(sums.q, PLAN_F32), ir_div(sums.scale, scale)), zero, PLAN_U8);
  onnx_quantized a = plain_bytes_of(x->op == OP_ADD ? x->inputs[0] : x);
  if (a.q && x->op == OP_ADD) {
    onnx_quantized b = plain_bytes_of(x->inputs[1]);
    if (b.q) return quantized_sum(a, b, scale, zero);
  } else if (a.q && is_positive(scale) && is_same_number(scale, a.scale) &&
             is_same_number(zero, a.zero)) {
    return a.q;
  }
  return rounded(ir_div(x, scale), zero, PLAN_U8);
}

// An i8 is made from the u8 that products take, and they undo that.
ir_node *onnx_quantize(const onnx_node *n, ir_node *x, ir_node *scale, ir_node *zero,
                       plan_dtype dtype) {
  plan_dtype real = dtype_is_float(ir_dtype(scale)) ? ir_dtype(scale) : PLAN_F64;
  x = ir_cast(x, real);
  scale = ir_cast(scale, real);
  if (!zero) zero = integer_like(x, 0);
  if (real != PLAN_F32 || !is_byte(dtype)) return rounded(ir_div(x, scale), zero, dtype);
  if (dtype == PLAN_U8) return quantize_to_u8(n, x, scale, zero);
  double value;
  zero = ir_is_uniform(zero, &value) ? integer_like(x, value - INT8_MIN)
                                     : ir_with(OP_SUB, zero, INT8_MIN);
  return with_dtype((onnx_quantized){quantize_to_u8(n, x, scale, zero)}, PLAN_I8).q;
}

ir_node *onnx_quantize_by(const onnx_node *n, ir_node *x, int index, int64_t axis,
                          plan_dtype otherwise) {
  const ir_node *zero = onnx_optional(n, index + 1);
  onnx_input(n, index);
  onnx_check_graph(n->importer);
  ir_node *scale = onnx_scale_input(n, index, x, axis);
  return onnx_quantize(n, x, scale, onnx_zero_input(n, index + 1, x, axis),
                       zero ? ir_dtype(zero) : otherwise);
}

onnx_quantized onnx_quantize_dynamically(ir_node *x) {
  ir_axes all = axes_all(ir_rank(x));
  ir_node *low = ir_with(OP_MIN, ir_squeeze(ir_over(OP_AMIN, x, all), all), 0);
  ir_node *high = ir_with(OP_MAX, ir_squeeze(ir_over(OP_AMAX, x, all), all), 0);
  ir_node *scale = ir_with(OP_DIV, ir_sub(high, low), UINT8_MAX);
  scale = ir_select(ir_with(OP_EQ, scale, 0), ir_like(scale, 1), scale);
  ir_node *zero =
      ir_cast(rounded(ir_div(ir_neg(low), scale), integer_like(x, 0), PLAN_U8), PLAN_I32);
  return (onnx_quantized){rounded(ir_div(x, scale), zero, PLAN_U8), scale, zero};
}
