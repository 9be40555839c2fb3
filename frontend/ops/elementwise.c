// Elementwise ops: those that are one node, and those that are a short formula.
#include "frontend/ops/call.h"

#include <gradplan/ops.h>
#include <math.h>

// ---- One node ----

static plan_value unary(ir_op op, plan_value x) { return value_of(ir_unary(op, node_of(x))); }

static plan_value binary(const char *name, ir_op op, plan_value a, plan_value b) {
  op_call call = OP_BEGIN(name, a, b);
  return op_end(&call, ir_binary(op, call.args[0], call.args[1]));
}

#define DEFINE_MATHS(id, name, arity, ...) DEFINE_MATHS_##arity(id, name)
#define DEFINE_MATHS_1(id, name)                                                                   \
  plan_value plan_##name(plan_value x) { return unary(OP_##id, x); }
#define DEFINE_MATHS_2(id, name)                                                                   \
  plan_value plan_##name(plan_value a, plan_value b) { return binary(#name, OP_##id, a, b); }
IR_MATHS(DEFINE_MATHS) // NOLINT(readability-inconsistent-declaration-parameter-name)

plan_value plan_neg(plan_value x) { return unary(OP_NEG, x); }
plan_value plan_abs(plan_value x) { return unary(OP_ABS, x); }
plan_value plan_sqrt(plan_value x) { return unary(OP_SQRT, x); }
plan_value plan_relu(plan_value x) { return unary(OP_RELU, x); }
plan_value plan_sigmoid(plan_value x) { return unary(OP_SIGMOID, x); }
plan_value plan_softplus(plan_value x) { return unary(OP_SOFTPLUS, x); }
plan_value plan_gelu(plan_value x) { return unary(OP_GELU, x); }
plan_value plan_gelu_tanh(plan_value x) { return unary(OP_GELU_TANH, x); }

plan_value plan_add(plan_value a, plan_value b) { return binary("add", OP_ADD, a, b); }
plan_value plan_sub(plan_value a, plan_value b) { return binary("sub", OP_SUB, a, b); }
plan_value plan_mul(plan_value a, plan_value b) { return binary("mul", OP_MUL, a, b); }
plan_value plan_square(plan_value x) { return binary("square", OP_MUL, x, x); }
plan_value plan_div(plan_value a, plan_value b) { return binary("div", OP_DIV, a, b); }
plan_value plan_fmod(plan_value a, plan_value b) { return binary("fmod", OP_FMOD, a, b); }
plan_value plan_maximum(plan_value a, plan_value b) { return binary("maximum", OP_MAX, a, b); }
plan_value plan_minimum(plan_value a, plan_value b) { return binary("minimum", OP_MIN, a, b); }

plan_value plan_eq(plan_value a, plan_value b) { return binary("eq", OP_EQ, a, b); }
plan_value plan_ne(plan_value a, plan_value b) { return binary("ne", OP_NE, a, b); }
plan_value plan_lt(plan_value a, plan_value b) { return binary("lt", OP_LT, a, b); }
plan_value plan_le(plan_value a, plan_value b) { return binary("le", OP_LE, a, b); }
plan_value plan_gt(plan_value a, plan_value b) { return binary("gt", OP_LT, b, a); }
plan_value plan_ge(plan_value a, plan_value b) { return binary("ge", OP_LE, b, a); }
plan_value plan_is_nan(plan_value x) { return binary("is_nan", OP_NE, x, x); }

plan_value plan_and(plan_value a, plan_value b) { return binary("and", OP_AND, a, b); }
plan_value plan_or(plan_value a, plan_value b) { return binary("or", OP_OR, a, b); }
plan_value plan_xor(plan_value a, plan_value b) { return binary("xor", OP_XOR, a, b); }
plan_value plan_shift_left(plan_value x, plan_value count) {
  return binary("shift_left", OP_SHL, x, count);
}
plan_value plan_shift_right(plan_value x, plan_value count) {
  return binary("shift_right", OP_SHR, x, count);
}

plan_value plan_not(plan_value x) {
  op_call call = OP_BEGIN("not", x);
  ir_node *node = call.args[0];
  return op_end(&call,
                ir_binary(OP_XOR, node, op_integer_like(node, dtype_wrap(ir_dtype(node), -1))));
}

plan_value plan_is_finite(plan_value x) {
  ir_node *node = node_of(x);
  if (!dtype_is_float(ir_dtype(node))) return plan_eq(x, x);
  return value_of(ir_with(OP_LT, ir_unary(OP_ABS, node), INFINITY));
}

plan_value plan_where(plan_value condition, plan_value a, plan_value b) {
  op_call call = OP_BEGIN("where", condition, a, b);
  return op_end(&call, ir_select(call.args[0], call.args[1], call.args[2]));
}

plan_value plan_cast(plan_value x, plan_dtype dtype) {
  return value_of(ir_cast(node_of(x), dtype));
}

// ---- Bits. Between sizes, the parts of an element lie along a last axis, the lowest first. ----

static ir_node *split_bits(ir_node *whole, plan_dtype part, int count) {
  plan_shape parts = PLAN_SHAPE(count);
  ir_node *shifts = ir_scale(ir_iota(whole->graph, ir_dtype(whole), &parts, 0), dtype_bits(part));
  return ir_cast(ir_binary(OP_SHR, ir_unsqueeze(whole, ir_rank(whole)), shifts), part);
}

static ir_node *join_bits(ir_node *parts, plan_dtype whole, int count) {
  int bits = dtype_bits(ir_dtype(parts)), last = ir_rank(parts) - 1;
  ir_node *joined = NULL;
  for (int i = 0; i < count; i++) {
    ir_node *part = ir_with(OP_SHL, ir_cast(ir_slice(parts, last, i, 1, 1), whole), i * bits);
    joined = joined ? ir_binary(OP_OR, joined, part) : part;
  }
  return ir_squeeze(joined, axes_one(last));
}

plan_value plan_bitcast(plan_value x, plan_dtype dtype) {
  op_call call = OP_BEGIN("bitcast", x);
  ir_node *node = call.args[0];
  int from = dtype_bits(ir_dtype(node)), to = dtype_bits(dtype);
  int count = (int)(max_i64(from, to) / max_i64(min_i64(from, to), 1));
  if (!OP_REQUIRE(call.graph, to && dtype != PLAN_BOOL && ir_dtype(node) != PLAN_BOOL,
                  PLAN_BAD_DTYPE, "got %s and dtype %s, expected floats or integers",
                  TYPE_TEXT(node), plan_dtype_name(dtype)) ||
      !OP_REQUIRE(call.graph, to <= from || ir_dim(node, -1) * from == to, PLAN_BAD_SHAPE,
                  "got %s, expected a last axis of %d to make %s", TYPE_TEXT(node), count,
                  plan_dtype_name(dtype)))
    return op_end(&call, NULL);
  if (to != from)
    node = (to < from ? split_bits : join_bits)(ir_bitcast(node, dtype_unsigned(ir_dtype(node))),
                                                dtype_unsigned(dtype), count);
  return op_end(&call, ir_bitcast(node, dtype));
}

// ---- Formulas of one operand ----

// The constants in a formula are not weak, but a function of plan_scalars is a plan_scalar too.
static ir_node *weak_if(bool weak, ir_node *result) {
  if (weak && !ir_failed(result->graph)) result->weak = true;
  return result;
}

// `number` is the formula's parameter, if it has one.
typedef ir_node *formula(ir_node *x, double number);

static plan_value apply(const char *name, formula *f, plan_value x, double number) {
  op_call call = OP_BEGIN(name, x);
  ir_node *node = call.args[0];
  ir_node *result = ir_cast(f(ir_widen(node), number), ir_dtype(node));
  return op_end(&call, weak_if(node->weak, result));
}

static plan_value apply_to_float(const char *name, formula *f, plan_value x, double number) {
  op_call call = OP_BEGIN(name, x);
  op_require_float("input", call.args[0]);
  return apply(name, f, op_end(&call, call.args[0]), number);
}

static ir_node *is_positive(ir_node *x) { return ir_binary(OP_LT, ir_like(x, 0), x); }
static ir_node *is_negative(ir_node *x) { return ir_with(OP_LT, x, 0); }

#define FORMULA(name) static ir_node *name(ir_node *x, __attribute__((unused)) double number)

FORMULA(sign) {
  return ir_sub(ir_cast(is_positive(x), ir_dtype(x)), ir_cast(is_negative(x), ir_dtype(x)));
}
FORMULA(round_down) { return ir_unary(OP_FLOOR, x); }
FORMULA(round_upward) { return ir_neg(ir_unary(OP_FLOOR, ir_neg(x))); }
FORMULA(round_to_even) { return ir_unary(OP_ROUND, x); }
FORMULA(round_to_zero) { return ir_select(is_negative(x), round_upward(x, 0), round_down(x, 0)); }

static plan_value rounding(const char *name, formula *f, plan_value x) {
  return dtype_is_integer(plan_value_dtype(x)) ? x : apply_to_float(name, f, x, 0);
}

plan_value plan_sign(plan_value x) { return apply("sign", sign, x, 0); }
plan_value plan_floor(plan_value x) { return rounding("floor", round_down, x); }
plan_value plan_ceil(plan_value x) { return rounding("ceil", round_upward, x); }
plan_value plan_round(plan_value x) { return rounding("round", round_to_even, x); }
plan_value plan_trunc(plan_value x) { return rounding("trunc", round_to_zero, x); }

// sqrt(1 - x^2), factored so that it stays accurate near 1.
static ir_node *other_leg(ir_node *x) {
  return ir_unary(OP_SQRT, ir_mul(ir_sub(ir_like(x, 1), x), ir_with(OP_ADD, x, 1)));
}

// (f(x) op f(-x)) / 2. With expm1, sinh has no cancellation near 0.
static ir_node *half_of_pair(ir_op f, ir_op op, ir_node *x) {
  ir_node *right = ir_unary(f, x);
  return ir_scale(ir_binary(op, right, ir_unary(f, ir_neg(x))), 0.5);
}

FORMULA(reciprocal) { return ir_reciprocal(x); }
FORMULA(reciprocal_root) { return ir_reciprocal(ir_unary(OP_SQRT, x)); }
FORMULA(tangent) { return ir_div(ir_unary(OP_SIN, x), ir_unary(OP_COS, x)); }
FORMULA(arc_sine) { return ir_binary(OP_ATAN2, x, other_leg(x)); }
FORMULA(arc_cosine) { return ir_binary(OP_ATAN2, other_leg(x), x); }
FORMULA(arc_tangent) { return ir_with(OP_ATAN2, x, 1); }
FORMULA(hyperbolic_sine) { return half_of_pair(OP_EXPM1, OP_SUB, x); }
FORMULA(hyperbolic_cosine) { return half_of_pair(OP_EXP, OP_ADD, x); }

plan_value plan_reciprocal(plan_value x) { return apply_to_float("reciprocal", reciprocal, x, 0); }
plan_value plan_rsqrt(plan_value x) { return apply_to_float("rsqrt", reciprocal_root, x, 0); }
plan_value plan_tan(plan_value x) { return apply_to_float("tan", tangent, x, 0); }
plan_value plan_asin(plan_value x) { return apply_to_float("asin", arc_sine, x, 0); }
plan_value plan_acos(plan_value x) { return apply_to_float("acos", arc_cosine, x, 0); }
plan_value plan_atan(plan_value x) { return apply_to_float("atan", arc_tangent, x, 0); }
plan_value plan_sinh(plan_value x) { return apply_to_float("sinh", hyperbolic_sine, x, 0); }
plan_value plan_cosh(plan_value x) { return apply_to_float("cosh", hyperbolic_cosine, x, 0); }

// Beyond this, where a square could overflow, asinh and acosh are log(2 x). Each branch is given a
// harmless number where it isn't taken, so that its gradient there is 0.
#define HUGE_ARGUMENT 1e9

static ir_node *or_log_of_double(ir_node *x, ir_node *(*moderate)(ir_node *x)) {
  ir_node *huge = ir_with(OP_LT, ir_neg(x), -HUGE_ARGUMENT), *two = ir_like(x, 2);
  ir_node *far = ir_with(OP_ADD, ir_unary(OP_LOG, ir_select(huge, x, two)), M_LN2);
  return ir_select(huge, far, moderate(ir_select(huge, two, x)));
}

// log(x + sqrt(x^2 + 1)) = log1p(x (1 + x / (1 + sqrt(x^2 + 1)))), for x >= 0.
static ir_node *moderate_asinh(ir_node *x) {
  ir_node *root = ir_unary(OP_SQRT, ir_with(OP_ADD, ir_square(x), 1));
  return ir_unary(OP_LOG1P, ir_mul(x, ir_with(OP_ADD, ir_div(x, ir_with(OP_ADD, root, 1)), 1)));
}

static ir_node *moderate_acosh(ir_node *x) {
  ir_node *above = ir_with(OP_SUB, x, 1);
  ir_node *root = ir_mul(ir_unary(OP_SQRT, above), ir_unary(OP_SQRT, ir_with(OP_ADD, x, 1)));
  return ir_unary(OP_LOG1P, ir_add(above, root));
}

FORMULA(area_sine) {
  ir_node *side = ir_select(is_negative(x), ir_like(x, -1), ir_like(x, 1)); // abs has no slope at 0
  return ir_mul(side, or_log_of_double(ir_mul(side, x), moderate_asinh));
}
FORMULA(area_cosine) { return or_log_of_double(x, moderate_acosh); }
FORMULA(area_tangent) { return half_of_pair(OP_LOG1P, OP_SUB, x); }

plan_value plan_asinh(plan_value x) { return apply_to_float("asinh", area_sine, x, 0); }
plan_value plan_acosh(plan_value x) { return apply_to_float("acosh", area_cosine, x, 0); }
plan_value plan_atanh(plan_value x) { return apply_to_float("atanh", area_tangent, x, 0); }

FORMULA(leaky_relu) { return ir_select(is_positive(x), x, ir_scale(x, number)); }
FORMULA(log_sigmoid) { return ir_neg(ir_unary(OP_SOFTPLUS, ir_neg(x))); }
FORMULA(silu) { return ir_mul(x, ir_unary(OP_SIGMOID, x)); }
// The branch that isn't taken is given 0: an overflow there would make the gradient 0 * inf.
FORMULA(elu) {
  ir_node *linear = is_positive(x);
  ir_node *tail = ir_unary(OP_EXPM1, ir_select(linear, ir_like(x, 0), x));
  return ir_select(linear, x, ir_scale(tail, number));
}

plan_value plan_leaky_relu(plan_value x, double slope) {
  return apply_to_float("leaky_relu", leaky_relu, x, slope);
}
plan_value plan_log_sigmoid(plan_value x) {
  return apply_to_float("log_sigmoid", log_sigmoid, x, 0);
}
plan_value plan_silu(plan_value x) { return apply_to_float("silu", silu, x, 0); }
plan_value plan_elu(plan_value x, double alpha) { return apply_to_float("elu", elu, x, alpha); }

// ---- Division that rounds down ----

// Whether C's division, which left `remainder`, rounded up.
static ir_node *rounded_up(ir_node *remainder, ir_node *divisor) {
  ir_node *signs_differ = ir_binary(OP_XOR, is_negative(remainder), is_negative(divisor));
  return ir_binary(OP_AND, signs_differ, ir_with(OP_NE, remainder, 0));
}

static ir_node *floor_remainder(ir_node *a, ir_node *b) {
  ir_node *remainder = ir_binary(OP_FMOD, a, b);
  return ir_select(rounded_up(remainder, b), ir_add(remainder, b), remainder);
}

// For floats, floor(a / b) is off by one where the quotient rounds up to a whole number.
static ir_node *floor_div(ir_node *a, ir_node *b) {
  ir_node *remainder = ir_binary(OP_FMOD, a, b), *by_zero = ir_with(OP_EQ, b, 0);
  ir_node *excess = ir_cast(rounded_up(remainder, b), ir_dtype(a));
  ir_node *quotient = ir_div(a, b);
  if (!dtype_is_float(ir_dtype(a))) return ir_select(by_zero, quotient, ir_sub(quotient, excess));
  ir_node *whole = ir_sub(ir_div(ir_sub(a, remainder), b), excess);
  return ir_unary(OP_ROUND, ir_select(by_zero, quotient, whole));
}

static plan_value divide_down(const char *name, ir_node *(*f)(ir_node *a, ir_node *b), plan_value a,
                              plan_value b) {
  op_call call = OP_BEGIN(name, a, b);
  const ir_node *like = ir_div(call.args[0], call.args[1]); // checks the operands
  const ir_node *pair =
      ir_div(ir_widen(call.args[0]), ir_widen(call.args[1])); // and broadcasts them
  if (ir_failed(call.graph)) return op_end(&call, NULL);
  return op_end(&call,
                weak_if(like->weak, ir_cast(f(pair->inputs[0], pair->inputs[1]), ir_dtype(like))));
}

plan_value plan_remainder(plan_value a, plan_value b) {
  return divide_down("remainder", floor_remainder, a, b);
}
plan_value plan_floor_div(plan_value a, plan_value b) {
  return divide_down("floor_div", floor_div, a, b);
}

// ---- Clamp ----

// A select, because maximum would share the gradient at a tie. A NaN bound wins, as a NaN x does.
static ir_node *bounded(ir_node *x, ir_node *beyond, ir_node *bound) {
  double number;
  if (!ir_is_uniform(bound, &number) || isnan(number))
    beyond = ir_binary(OP_OR, beyond, ir_binary(OP_NE, bound, bound));
  return ir_select(beyond, bound, x);
}

plan_value plan_clamp(plan_value x, plan_value low, plan_value high) {
  op_call call = OP_BEGIN("clamp", x);
  ir_node *y = call.args[0];
  ir_node *least = op_optional(&call, "the low bound", low);
  ir_node *most = op_optional(&call, "the high bound", high);
  if (least) y = bounded(y, ir_binary(OP_LT, y, least), least);
  if (most) y = bounded(y, ir_binary(OP_LT, most, y), most);
  return op_end(&call, y);
}
