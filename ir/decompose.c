#include "ir/decompose.h"

#include "ir/attention.h"
#include "ir/blocks/decompose.h"
#include "ir/build.h"
#include "ir/infer.h"
#include "ir/linalg/linalg.h"
#include "ir/special.h"

#include <math.h>

// ---- Activations ----

static ir_node *relu(ir_node *x) { return ir_with(OP_MAX, x, 0); }

static ir_node *sigmoid(ir_node *x) {
  return ir_reciprocal(ir_with(OP_ADD, ir_unary(OP_EXP, ir_neg(x)), 1));
}

// log(1 + e^x) = max(x, 0) + log(1 + e^-|x|), which never overflows.
static ir_node *softplus(ir_node *x) {
  ir_node *tail = ir_unary(OP_LOG1P, ir_unary(OP_EXP, ir_neg(ir_unary(OP_ABS, x))));
  return ir_add(relu(x), tail);
}

// Both GELUs are x (1 + s) / 2, where s is erf(x / sqrt 2), or its stand-in tanh(x (a + b x^2)).
#define GELU_A (M_2_SQRTPI * M_SQRT1_2)
#define GELU_B (0.044715 * GELU_A)

static ir_node *gelu_sign(ir_op op, ir_node *x) {
  if (op == OP_GELU) return ir_unary(OP_ERF, ir_scale(x, M_SQRT1_2));
  return ir_unary(OP_TANH, ir_mul(x, ir_with(OP_ADD, ir_scale(ir_square(x), GELU_B), GELU_A)));
}

static ir_node *gelu_gate(ir_op op, ir_node *x) {
  return ir_with(OP_ADD, ir_scale(gelu_sign(op, x), 0.5), 0.5);
}

ir_node *ir_gelu_slope(const ir_node *node) {
  ir_node *x = node->inputs[0], *fading, *rate; // the gate's own slope
  if (node->op == OP_GELU) {
    fading = ir_unary(OP_EXP, ir_neg(ir_square(ir_scale(x, M_SQRT1_2))));
    rate = ir_scale(fading, GELU_A / 2);
  } else {
    fading = ir_sub(ir_like(x, 1), ir_square(gelu_sign(node->op, x)));
    rate = ir_mul(fading, ir_with(OP_ADD, ir_scale(ir_square(x), 1.5 * GELU_B), GELU_A / 2));
  }
  return ir_add(ir_mul(x, rate), gelu_gate(node->op, x));
}

// ---- Statistics ----

static ir_node *finite_or_zero(ir_node *x) {
  return ir_mask(ir_with(OP_LT, ir_unary(OP_ABS, x), INFINITY), x);
}

// In these, `node` says what the statistics are taken over.

static ir_node *mean(const ir_node *node, ir_node *x) {
  ir_axes axes = node->attrs->axes;
  ir_node *sum = ir_over(OP_SUM, x, axes);
  return ir_over_ranks(node, ir_with(OP_DIV, sum, (double)shape_count_over(ir_shape(x), axes)));
}

static ir_node *statistic(const ir_node *node, ir_op op, ir_node *x) {
  return ir_apply(op, x, NULL, node->attrs, NULL);
}

static ir_node *centred(const ir_node *node, ir_node *x) {
  return ir_sub(x, statistic(node, OP_MEAN, x));
}

// The mean is rounded, which matters if x varies only in its last digits. The deviations' own mean
// says by how much.
static ir_node *variance(const ir_node *node, ir_node *x) {
  ir_node *deviations = centred(node, x);
  ir_node *squares = statistic(node, OP_MEAN, ir_square(deviations));
  ir_node *excess = ir_square(statistic(node, OP_MEAN, deviations));
  return ir_with(OP_MAX, ir_sub(squares, finite_or_zero(excess)), 0);
}

static ir_node *inverse_deviation(const ir_node *node, ir_node *x) {
  ir_node *spread = statistic(node, OP_VARIANCE, x);
  return ir_reciprocal(ir_unary(OP_SQRT, ir_with(OP_ADD, spread, node->value.real)));
}

static ir_node *normalize(const ir_node *node, ir_node *x) {
  ir_node *deviations = centred(node, x);
  return ir_mul(deviations, inverse_deviation(node, x));
}

static bool is_param(const ir_node *x) {
  while (x->op == OP_RESHAPE || x->op == OP_CAST) x = x->inputs[0];
  return x->attrs->trained;
}

// If `product` is a * expand(b), with b constant where the statistics are taken, takes it apart.
static ir_node *split_off_scale(const ir_node *node, ir_node **product) {
  ir_axes axes = node->attrs->axes;
  for (int i = 0; (*product)->op == OP_MUL && i < 2; i++) {
    ir_node *factor = (*product)->inputs[i];
    if (factor->op != OP_EXPAND || shape_count_over(ir_shape(factor->inputs[0]), axes) != 1)
      continue;
    if (node->attrs->synchronized && !is_param(factor->inputs[0])) continue;
    *product = (*product)->inputs[1 - i];
    return factor->inputs[0];
  }
  return NULL;
}

// With y = normalize(x) and r = 1 / deviation: dx = r * (dy - mean(dy) - y * mean(dy * y)).
// That is linear in dy, so a batch norm's weight moves out of it. The two sums that remain are then
// the very ones that give the gradients of its bias and weight.
static ir_node *normalize_grad(const ir_node *node) {
  ir_node *dy = node->inputs[0], *x = node->inputs[1];
  ir_node *weight = split_off_scale(node, &dy);
  ir_node *y = normalize(node, x), *scale = inverse_deviation(node, x);
  if (weight) scale = ir_mul(scale, weight);
  ir_node *mean_dy = mean(node, dy);
  ir_node *mean_dy_y = mean(node, ir_mul(dy, y));
  ir_node *deviations = ir_sub(dy, mean_dy);
  return ir_mul(ir_sub(deviations, ir_mul(y, mean_dy_y)), scale);
}

// ---- The softmax family: each subtracts the maximum, so that no exponential overflows ----

static ir_node *softmax(ir_node *x, ir_axes axes, bool masked_zero) {
  ir_node *peak = ir_over(OP_AMAX, x, axes);
  ir_node *open = masked_zero ? ir_with(OP_NE, peak, -INFINITY) : NULL;
  ir_node *weights = ir_unary(OP_EXP, ir_sub(x, open ? ir_mask(open, peak) : peak));
  ir_node *scale = ir_reciprocal(ir_over(OP_SUM, weights, axes));
  return ir_mul(weights, open ? ir_mask(open, scale) : scale);
}

// The peak's weight is 1. Where it outweighs the others, they are summed without it, or a class
// that is nearly certain would have a log probability of 0.
static ir_node *log_softmax(ir_node *x, ir_axes axes) {
  ir_node *shifted = ir_sub(x, ir_over(OP_AMAX, x, axes)), *weights = ir_unary(OP_EXP, shifted);
  ir_node *all = ir_over(OP_SUM, weights, axes);
  ir_node *small = ir_over(OP_SUM, ir_mask(ir_with(OP_LT, weights, 0.75), weights), axes);
  ir_node *others = ir_select(ir_with(OP_LT, all, 1.5), small, ir_with(OP_SUB, all, 1));
  return ir_sub(shifted, ir_unary(OP_LOG1P, others));
}

static ir_node *logsumexp(ir_node *x, ir_axes axes) {
  ir_node *peak = finite_or_zero(ir_over(OP_AMAX, x, axes));
  return ir_add(ir_unary(OP_LOG, ir_over(OP_SUM, ir_unary(OP_EXP, ir_sub(x, peak)), axes)), peak);
}

// ---- Positions of extremes ----

// Each element's row-major position over `axes`.
static ir_node *positions_over(ir_graph *g, plan_dtype dtype, const plan_shape *shape,
                               ir_axes axes) {
  plan_shape line = PLAN_SHAPE(shape_count_over(shape, axes)), box = *shape;
  for (int i = 0; i < box.rank; i++)
    if (!axes_has(axes, i)) box.dims[i] = 1;
  return ir_expand(ir_reshape(ir_iota(g, dtype, &line, 0), &box), shape);
}

// The first position over `axes` that holds the extreme, and is `allowed` if that is given.
static ir_node *first_extreme(ir_op extreme, ir_node *x, ir_axes axes, ir_node *allowed) {
  ir_node *hit = ir_binary(OP_EQ, x, ir_over(extreme, x, axes));
  if (dtype_is_float(ir_dtype(x))) hit = ir_binary(OP_OR, hit, ir_binary(OP_NE, x, x));
  if (allowed) hit = ir_binary(OP_AND, hit, allowed);
  int64_t count = shape_count_over(ir_shape(x), axes);
  ir_node *position =
      positions_over(x->graph, count <= INT32_MAX ? PLAN_I32 : PLAN_I64, ir_shape(x), axes);
  return ir_over(OP_AMIN, ir_select(hit, position, ir_like(position, (double)count)), axes);
}

// ---- Pools ----

ir_axes ir_tap_axes(const ir_node *unfolded, const ir_window *window) {
  return axes_all(ir_rank(unfolded)) & ~axes_all(ir_rank(unfolded) - (int)window->rank);
}

// Gives `x`, one value a window position, axes of size 1 for the taps.
static ir_node *add_tap_axes(ir_node *x, const ir_window *window) {
  plan_shape shape = *ir_shape(x);
  for (int i = 0; i < window->rank; i++) shape_append(&shape, 1);
  return ir_reshape(x, &shape);
}

ir_node *ir_winning_taps(ir_node *winner, const ir_window *window) {
  plan_dtype dtype = dtype_bits(ir_dtype(winner)) < 32 ? PLAN_I32 : ir_dtype(winner);
  plan_shape taps = plan_shape_of((int)window->rank, window->size);
  ir_node *tap = positions_over(winner->graph, dtype, &taps, axes_all(taps.rank));
  return ir_binary(OP_EQ, ir_cast(add_tap_axes(winner, window), dtype), tap);
}

static ir_node *pool(const ir_node *node) {
  const ir_window *window = &node->attrs->window;
  ir_node *x = node->inputs[0];
  ir_node *taps = ir_unfold(x, window, node->op == OP_SUM_POOL ? 0 : -INFINITY);
  ir_axes axes = ir_tap_axes(taps, window);
  if (node->op != OP_POOL_WINNER)
    return ir_squeeze(ir_over(node->op == OP_MAX_POOL ? OP_AMAX : OP_SUM, taps, axes), axes);

  ir_node *inside = NULL; // padding never wins, even against -inf
  if (window_is_padded(window))
    inside =
        ir_unfold(ir_fill(x->graph, PLAN_BOOL, ir_shape(x), (ir_scalar){.integer = 1}), window, 0);
  return ir_squeeze(ir_cast(first_extreme(OP_AMAX, taps, axes, inside), ir_dtype(node)), axes);
}

static ir_node *unpool(const ir_node *node) {
  const ir_window *window = &node->attrs->window;
  ir_node *won = ir_winning_taps(node->inputs[1], window);
  ir_node *taps = ir_mask(won, add_tap_axes(node->inputs[0], window));
  return ir_apply(OP_FOLD, taps, NULL, &(ir_attrs){.window = *window}, ir_shape(node));
}

static ir_node *fold(const ir_node *node) {
  int64_t terms = 1;
  for (int i = 0; i < node->attrs->window.rank; i++)
    terms *= ir_fold_terms(&node->attrs->window, i);
  plan_shape shape = *ir_shape(node);
  shape_append(&shape, terms);
  ir_node *listed = ir_apply(OP_FOLD_TERMS, node->inputs[0], NULL, node->attrs, &shape);
  return ir_reshape(ir_over(OP_SUM, listed, axes_one(ir_rank(node))), ir_shape(node));
}

ir_node *ir_decompose(ir_node *node) {
  if (ir_ops[node->op].linalg) return linalg_decompose(node);
  ir_node *x = node->inputs[0];
  ir_axes axes = node->attrs->axes;
  switch (node->op) {
  case OP_RELU: return relu(x);
  case OP_SIGMOID: return sigmoid(x);
  case OP_SOFTPLUS: return softplus(x);
  case OP_GELU:
  case OP_GELU_TANH: return ir_mul(x, gelu_gate(node->op, x));
  case OP_POLYGAMMA: return ir_decompose_polygamma(node);
  case OP_NEXTAFTER: return ir_decompose_nextafter(node);
  case OP_MEAN: return mean(node, x);
  case OP_VARIANCE: return variance(node, x);
  case OP_NORM: return ir_unary(OP_SQRT, ir_over(OP_SUM, ir_square(x), axes));
  case OP_LOGSUMEXP: return logsumexp(x, axes);
  case OP_ARGMAX: return ir_cast(first_extreme(OP_AMAX, x, axes, NULL), PLAN_I64);
  case OP_ARGMIN: return ir_cast(first_extreme(OP_AMIN, x, axes, NULL), PLAN_I64);
  case OP_SOFTMAX: return softmax(x, axes, node->attrs->masked_zero);
  case OP_LOG_SOFTMAX: return log_softmax(x, axes);
  case OP_NORMALIZE: return normalize(node, x);
  case OP_NORMALIZE_GRAD: return normalize_grad(node);
  case OP_ATTENTION:
  case OP_ATTENTION_GRAD: return ir_decompose_attention(node);
  case OP_MAX_POOL:
  case OP_SUM_POOL:
  case OP_POOL_WINNER: return pool(node);
  case OP_UNPOOL: return unpool(node);
  case OP_FOLD: return fold(node);
  case OP_DEQUANTIZE: return block_decompose_dequantize(node);
  case OP_ROUND_TO_INT8: return block_decompose_rounding(node);
  default:
    return ir_fail(node->graph, PLAN_INTERNAL_ERROR, "%s is no composite", ir_ops[node->op].name);
  }
}
