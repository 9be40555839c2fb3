// The derivative of every op, as the cotangent of one operand. These are the only rules: forward
// mode transposes them.
//
// Each is linear in dy, and made of ops that have rules, so derivatives close. Where a formula
// would give 0 * inf, its operand is replaced first, so that higher derivatives stay finite too. At
// kinks and NaNs the conventions are PyTorch's. No formula here meets f16 or bf16: such a node is
// differentiated as its twin in f32.
#include "ir/attention.h"
#include "ir/decompose.h"
#include "ir/special.h"
#include "passes/transforms/vjp.h"

#include <math.h>

static ir_node *zero_where(ir_node *condition, ir_node *x) {
  return ir_select(condition, ir_like(x, 0), x);
}

static ir_node *one_where(ir_node *condition, ir_node *x) {
  return ir_select(condition, ir_like(x, 1), x);
}

static ir_node *one_minus(ir_node *x) { return ir_sub(ir_like(x, 1), x); }
static ir_node *is_zero(ir_node *x) { return ir_with(OP_EQ, x, 0); }

static ir_node *no_rule(const ir_node *y) {
  return ir_fail(y->graph, PLAN_UNSUPPORTED, "derivative: the compiler has no rule for %s",
                 ir_ops[y->op].name);
}

// ---- Elementwise ----

static ir_node *abs_rule(ir_node *x, ir_node *dy) {
  ir_node *below = ir_mask(ir_with(OP_LT, x, 0), ir_neg(dy));
  return ir_select(ir_binary(OP_LT, ir_like(x, 0), x), dy, below);
}

// d/da a^b = b a^(b - 1), which is 0 at b = 0 even where 1 / a is not finite.
static ir_node *pow_by_base(ir_node *a, ir_node *b) {
  ir_node *lower = ir_with(OP_SUB, b, 1);
  ir_node *invertible = ir_with(OP_LT, ir_unary(OP_ABS, ir_reciprocal(a)), INFINITY);
  return ir_mul(b, ir_binary(OP_POW, a, ir_select(is_zero(b), ir_mask(invertible, lower), lower)));
}

// d/db a^b = a^b log(a), which is 0 at a = 0 for b >= 0.
static ir_node *pow_by_exponent(ir_node *y, ir_node *a, ir_node *b) {
  ir_node *flat = ir_binary(OP_AND, is_zero(a), ir_binary(OP_LE, ir_like(b, 0), b));
  return ir_mul(y, ir_unary(OP_LOG, one_where(flat, a)));
}

// (b, -a) / (a^2 + b^2), and 0 at the origin.
static ir_node *atan2_slope(ir_node *a, ir_node *b, int i) {
  ir_node *radius2 = ir_add(ir_square(a), ir_square(b));
  return ir_div(i == 0 ? b : ir_neg(a), one_where(is_zero(radius2), radius2));
}

// A tie gives each operand half.
static ir_node *extreme_of_two(ir_op op, ir_node *x, ir_node *other, ir_node *dy) {
  ir_node *lost = op == OP_MAX ? ir_binary(OP_LT, x, other) : ir_binary(OP_LT, other, x);
  return zero_where(lost, ir_select(ir_binary(OP_EQ, x, other), ir_scale(dy, 0.5), dy));
}

static ir_node *elementwise_rule(ir_node *y, ir_node *dy, int i) {
  ir_node *x = y->inputs[i], *a = y->inputs[0], *b = y->inputs[y->input_count > 1];
  switch (y->op) {
  case OP_NEG: return ir_neg(dy);
  case OP_ABS: return abs_rule(x, dy);
  case OP_SQRT: return ir_div(ir_scale(dy, 0.5), y);
  case OP_EXP: return ir_mul(dy, y);
  case OP_EXPM1: return ir_mul(dy, ir_unary(OP_EXP, x)); // y + 1 would cancel for x << 0
  case OP_LOG: return ir_div(dy, x);
  case OP_LOG1P: return ir_div(dy, ir_with(OP_ADD, x, 1));
  case OP_SIN: return ir_mul(dy, ir_unary(OP_COS, x));
  case OP_COS: return ir_neg(ir_mul(dy, ir_unary(OP_SIN, x)));
  case OP_TANH: return ir_mul(dy, one_minus(ir_square(y)));
  case OP_ERF: return ir_mul(dy, ir_scale(ir_unary(OP_EXP, ir_neg(ir_square(x))), M_2_SQRTPI));
  case OP_ERFC: return ir_mul(dy, ir_scale(ir_unary(OP_EXP, ir_neg(ir_square(x))), -M_2_SQRTPI));
  case OP_ERFINV: return ir_mul(dy, ir_scale(ir_unary(OP_EXP, ir_square(y)), 1 / M_2_SQRTPI));
  case OP_LGAMMA: return ir_mul(dy, ir_polygamma(0, x));
  case OP_DIGAMMA: return ir_mul(dy, ir_polygamma(1, x));
  case OP_CAST: return ir_cast(dy, ir_dtype(x));
  case OP_ADD: return dy;
  case OP_SUB: return i == 0 ? dy : ir_neg(dy);
  case OP_MUL: return ir_mul(dy, y->inputs[1 - i]);
  case OP_FMA: return i == 2 ? dy : ir_mul(dy, y->inputs[1 - i]);
  case OP_DIV: return i == 0 ? ir_div(dy, b) : ir_neg(ir_mul(dy, ir_div(y, b)));
  // y = a - n b, for a whole n.
  case OP_FMOD: return i == 0 ? dy : ir_mul(dy, ir_unary(OP_ROUND, ir_div(ir_sub(y, a), b)));
  case OP_POW: return ir_mul(dy, i == 0 ? pow_by_base(a, b) : pow_by_exponent(y, a, b));
  case OP_ATAN2: return ir_mul(dy, atan2_slope(a, b, i));
  case OP_MAX:
  case OP_MIN: return extreme_of_two(y->op, x, y->inputs[1 - i], dy);
  case OP_SELECT: return i == 1 ? ir_mask(a, dy) : zero_where(a, dy);
  default: return no_rule(y);
  }
}

// ---- Moving elements ----

static ir_node *unpermute(const ir_node *y, ir_node *dy) {
  int64_t order[PLAN_MAX_RANK] = {0};
  for (int i = 0; i < ir_rank(y); i++) order[y->attrs->order[i]] = i;
  return ir_permute(dy, order);
}

static ir_node *movement_rule(ir_node *y, ir_node *dy, int i) {
  ir_node *x = y->inputs[i];
  const ir_attrs *attrs = y->attrs;
  switch (y->op) {
  case OP_RESHAPE: return ir_reshape(dy, ir_shape(x));
  case OP_PERMUTE: return unpermute(y, dy);
  case OP_EXPAND: return ir_sum_to(dy, ir_shape(x));
  case OP_SLICE: return ir_apply(OP_PAD, dy, NULL, attrs, ir_shape(x));
  case OP_PAD: return ir_apply(OP_SLICE, dy, NULL, attrs, ir_shape(x));
  case OP_UNFOLD: return ir_apply(OP_FOLD, dy, NULL, attrs, ir_shape(x));
  default: return vjp_along(y, dy, i);
  }
}

// ---- Reductions and contractions ----

// Ties share dy equally. If y is NaN, the NaNs do.
static ir_node *extreme_of_many(ir_node *y, ir_node *x, ir_node *dy) {
  ir_node *hit = ir_binary(OP_OR, ir_binary(OP_EQ, x, y), ir_binary(OP_NE, x, x));
  return ir_mask(hit, ir_div(dy, ir_over(OP_SUM, ir_cast(hit, ir_dtype(x)), y->attrs->axes)));
}

// The three directions of a convolution are the partial derivatives of one form, <conv(x, w), z>.
static ir_node *conv_rule(ir_node *y, ir_node *dy, int i) {
  ir_node *a = y->inputs[0], *b = y->inputs[1];
  const plan_shape *shape = ir_shape(y->inputs[i]);
  ir_node *x = y->op == OP_CONV_INPUT ? dy : a, *w = y->op == OP_CONV_WEIGHT ? dy : b;
  ir_node *z = y->op == OP_CONV ? dy : y->op == OP_CONV_INPUT ? a : b;
  if (i == 0 && y->op != OP_CONV_INPUT) return ir_apply(OP_CONV_INPUT, z, w, y->attrs, shape);
  if (i == 1 && y->op != OP_CONV_WEIGHT) return ir_apply(OP_CONV_WEIGHT, x, z, y->attrs, shape);
  return ir_apply(OP_CONV, x, w, y->attrs, shape);
}

static ir_node *summing_rule(ir_node *y, ir_node *dy, int i) {
  ir_node *x = y->inputs[i];
  switch (y->op) {
  case OP_SUM: return ir_expand(dy, ir_shape(x));
  case OP_AMAX:
  case OP_AMIN: return extreme_of_many(y, x, dy);
  case OP_MATMUL:
    return i == 0 ? ir_matmul(dy, ir_transpose(y->inputs[1]))
                  : ir_matmul(ir_transpose(y->inputs[0]), dy);
  case OP_CONV:
  case OP_CONV_INPUT:
  case OP_CONV_WEIGHT: return conv_rule(y, dy, i);
  default: return NULL;
  }
}

// ---- Composites whose decomposition has an unstable or a slow derivative ----

static ir_node *composite_rule(ir_node *y, ir_node *dy, int i) {
  ir_node *x = y->inputs[0];
  ir_axes axes = y->attrs->axes;
  switch (y->op) {
  case OP_RELU: return zero_where(ir_with(OP_LE, y, 0), dy); // a NaN lets dy through
  case OP_SIGMOID: return ir_mul(dy, ir_mul(y, one_minus(y)));
  case OP_GELU:
  case OP_GELU_TANH: return ir_mul(dy, ir_gelu_slope(y));
  case OP_SOFTPLUS: return ir_mul(dy, ir_unary(OP_SIGMOID, x));
  case OP_POLYGAMMA: return ir_mul(dy, ir_polygamma(y->attrs->count + 1, x));
  case OP_NEXTAFTER: return i ? ir_like(dy, 0) : ir_mask(ir_binary(OP_NE, x, y->inputs[1]), dy);
  case OP_VARIANCE: // the deviations sum to zero, so the mean's own derivative drops out
    if (y->attrs->synchronized) return NULL;
    return ir_mul(ir_sub(x, ir_over(OP_MEAN, x, axes)),
                  ir_scale(dy, 2 / (double)max_i64(shape_count_over(ir_shape(x), axes), 1)));
  case OP_NORM: return ir_mul(x, zero_where(is_zero(y), ir_div(dy, one_where(is_zero(y), y))));
  case OP_LOGSUMEXP: return ir_mul(dy, ir_over(OP_SOFTMAX, x, axes));
  case OP_SOFTMAX: return ir_mul(y, ir_sub(dy, ir_over(OP_SUM, ir_mul(dy, y), axes)));
  case OP_LOG_SOFTMAX: return ir_sub(dy, ir_mul(ir_unary(OP_EXP, y), ir_over(OP_SUM, dy, axes)));
  case OP_NORMALIZE:
    return ir_record(y->graph, &(ir_node){OP_NORMALIZE_GRAD, IR_INPUTS(dy, x), .attrs = y->attrs,
                                          .value = y->value});
  case OP_MAX_POOL:
    if (y->attrs->split_ties) return NULL;
    return ir_apply(OP_UNPOOL, dy, ir_apply(OP_POOL_WINNER, x, NULL, y->attrs, NULL), y->attrs,
                    ir_shape(x));
  case OP_FOLD: return ir_unfold(dy, &y->attrs->window, 0);
  case OP_ROUND_TO_INT8: return dy;
  default: return NULL;
  }
}

// ---- Collectives. The function that is differentiated is the sum of all ranks' results. ----

static ir_node *collective_rule(ir_node *y, ir_node *dy) {
  ir_node *x = y->inputs[0];
  if (y->op == OP_ALL_SUM || y->op == OP_ALL_MEAN) return ir_apply(y->op, dy, NULL, y->attrs, NULL);
  if (y->attrs->implicit) return dy; // a learning rate, which is meant to be the same everywhere
  ir_node *total = ir_unary(OP_ALL_SUM, dy);
  if (y->op == OP_BROADCAST) return ir_only_on_rank(total, y->attrs->count);
  ir_node *hit = ir_binary(OP_EQ, x, y); // ties share it equally
  ir_node *ties = ir_unary(OP_ALL_SUM, ir_cast(hit, PLAN_F32));
  return ir_mask(hit, ir_div(total, ir_cast(ties, ir_dtype(x))));
}

static ir_node *mark_rule(ir_node *y, ir_node *dy) {
  if (y->op == OP_LATEST)
    return ir_fail(y->graph, PLAN_UNSUPPORTED,
                   "derivative: variable \"%s\" is read with plan_latest, which has no derivative",
                   y->inputs[0]->attrs->name);
  // A step that only trains a layer still updates its statistics, and its random counter.
  bool has_effects = y->op == OP_EFFECT || (y->op == OP_KEEP && y->input_count > 1);
  return has_effects ? ir_apply(OP_KEEP, dy, y, NULL, NULL) : dy;
}

// One node gives the gradients of q, k and v together; the passes merge its copies.
static ir_node *attention_rule(const ir_node *y, ir_node *dy, int i) {
  ir_attention a = ir_attention_of(y);
  if (ir_dim(y, -1) != ir_dim(a.q, -1) || a.position || a.group > 1) return NULL;
  if (i == 3) return ir_attention_bias_grad(y, dy);
  a.dy = dy;
  ir_node *all = ir_record_attention(&a, y->attrs, y->value.real);
  int64_t start = i == 0 ? 0 : a.queries + (i - 1) * a.keys;
  return ir_slice(all, ir_rank(y) - 2, start, ir_dim(y->inputs[i], -2), 1);
}

// A rule of one step rounds once as it is.
bool vjp_needs_f32(const ir_node *y) {
  bool is_one_step = ir_class_of(y) == CLASS_CONTRACT || y->op == OP_ADD || y->op == OP_SUB ||
                     y->op == OP_MUL || y->op == OP_NEG || y->op == OP_SUM || y->op == OP_RELU;
  return ir_computes_in_half(y) && !is_one_step;
}

ir_node *vjp_rule(ir_node *y, ir_node *dy, int i) {
  if (vjp_needs_f32(y)) return NULL;
  if (ir_ops[y->op].linalg) return vjp_linalg(y, dy, i);
  switch (ir_class_of(y)) {
  case CLASS_ELEMENTWISE: return elementwise_rule(y, dy, i);
  case CLASS_VIEW:
  case CLASS_SERIAL: return movement_rule(y, dy, i);
  case CLASS_REDUCE:
  case CLASS_CONTRACT: return summing_rule(y, dy, i);
  case CLASS_COMPOSITE:
    return y->op == OP_ATTENTION ? attention_rule(y, dy, i) : composite_rule(y, dy, i);
  case CLASS_COLLECTIVE: return collective_rule(y, dy);
  default: return mark_rule(y, dy);
  }
}

// ---- Ops without a rule ----

// Multiplies halves together until one element is left. Unlike y / x, the derivative of that is
// right at zeros, to every order.
static ir_node *product_tree(ir_node *x, ir_axes axes) {
  for (int axis = 0; axis < ir_rank(x); axis++) {
    while (axes_has(axes, axis) && ir_dim(x, axis) != 1 && !ir_failed(x->graph)) {
      int64_t half = max_i64(ceil_div(ir_dim(x, axis), 2), 1);
      x = ir_pad(x, axis, 0, 2 * half - ir_dim(x, axis), 1);
      x = ir_mul(ir_slice(x, axis, 0, half, 1), ir_slice(x, axis, half, half, 1));
    }
  }
  return x;
}

ir_node *vjp_expansion(ir_node *y) {
  if (vjp_needs_f32(y)) return ir_in_f32(y);
  if (y->op == OP_PRODUCT) return product_tree(y->inputs[0], y->attrs->axes);
  if (y->op == OP_ATTENTION && ir_attention_of(y).group > 1) return ir_ungroup_attention(y);
  if (y->op == OP_SCATTER_MUL) return vjp_expand_scatter_mul(y);
  // This decomposition would look inside dy, and so skip a value that may be in `wrt`.
  if (y->op == OP_NORMALIZE_GRAD)
    y = ir_clone(y->graph, y, (ir_node *[]){vjp_alias(y->inputs[0]), y->inputs[1]});
  body_check(y->graph);
  return ir_class_of(y) == CLASS_COMPOSITE ? ir_decompose(y) : no_rule(y);
}
