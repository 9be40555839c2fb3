// Normalizations and softmaxes written out, and the one-pass form of a batch's statistics.
#include "passes/patterns/families.h"
#include "passes/patterns/patterns.h"

#include <math.h>

// Shorter rows stay in cache, where a second pass costs less than f64 does.
#define MIN_ONE_PASS_LENGTH 257
// How far back from a norm its product is looked for: past a bias, a residual and some views.
#define MAX_EPILOGUE_DEPTH 8

// A tensor, and the axes that its statistics are taken over.
typedef struct rows {
  ir_node *x;
  ir_axes axes; // without those of size 1
} rows;

static ir_axes expanded_axes(const ir_node *expand) {
  ir_axes axes = 0;
  for (int i = 0; expand->op == OP_EXPAND && i < ir_rank(expand); i++)
    if (ir_dim(expand, i) != ir_dim(expand->inputs[0], i)) axes |= axes_one(i);
  return axes;
}

// For x - expand(statistic): x and the axes. Otherwise no axes.
static rows rows_of_difference(ir_node *node) {
  return node->op == OP_SUB ? (rows){node->inputs[0], expanded_axes(node->inputs[1])}
                            : (rows){node, 0};
}

// Looks through the views that take one value a row to the full shape, keeping the rows in order.
static ir_node *per_row(const rows *r, ir_node *node) {
  int64_t count = shape_count_over(ir_shape(r->x), ~r->axes);
  while ((node->op == OP_RESHAPE && ir_count(node) == count) ||
         (expanded_axes(node) == r->axes && shape_equal(ir_shape(node), ir_shape(r->x))))
    node = node->inputs[0];
  return node;
}

// The same, and through a maximum with `least`, which the value cannot rightly be below.
static ir_node *per_row_from(const rows *r, ir_node *node, double least) {
  node = per_row(r, node);
  for (int i = 0; node->op == OP_MAX && i < 2; i++)
    if (ir_is_number(node->inputs[i], least)) return per_row(r, node->inputs[1 - i]);
  return node;
}

// What `node` reduces with `op` over each row, or NULL.
static ir_node *reduced_by(const rows *r, ir_node *node, ir_op op) {
  node = per_row(r, node);
  if (node->op != op || node->attrs->synchronized ||
      !shape_equal(ir_shape(node->inputs[0]), ir_shape(r->x)))
    return NULL;
  for (int i = 0; i < ir_rank(node); i++)
    if (ir_dim(r->x, i) > 1 && axes_has(node->attrs->axes, i) != axes_has(r->axes, i)) return NULL;
  return node->inputs[0];
}

// ---- Normalization ----

static ir_node *averaged_by(const rows *r, ir_node *node) {
  factors f = match_factors(per_row(r, node));
  if (f.count != 1) return NULL;
  if (f.number == 1) return reduced_by(r, f.items[0], OP_MEAN);
  double length = (double)shape_count_over(ir_shape(r->x), r->axes);
  return match_close(ir_dtype(node), f.number * length, 1) ? reduced_by(r, f.items[0], OP_SUM)
                                                           : NULL;
}

static bool is_centred(const rows *r, const ir_node *node) {
  return node && node->op == OP_SUB && node->inputs[0] == r->x &&
         averaged_by(r, node->inputs[1]) == r->x;
}

// The variance op, mean((x - mean(x))^2), or mean(x^2) - mean(x)^2.
static bool is_variance(const rows *r, ir_node *node) {
  node = per_row_from(r, node, 0);
  factors f = match_factors(node);
  if (f.count == 1 && f.number == 1 && reduced_by(r, f.items[0], OP_VARIANCE) == r->x) return true;
  ir_node *squares = averaged_by(r, node->op == OP_SUB ? node->inputs[0] : node);
  if (!squares) return false;
  if (node->op == OP_SUB) {
    ir_node *mean = match_power(per_row(r, node->inputs[1]), 2);
    return match_power(squares, 2) == r->x && mean && averaged_by(r, mean) == r->x;
  }
  return is_centred(r, match_power(squares, 2)) ||
         (squares->op == OP_MUL && is_centred(r, squares->inputs[0]) &&
          is_centred(r, squares->inputs[1]));
}

// Whether `node` is (variance + eps)^exponent, for an exponent of 0.5 or -0.5.
static bool is_deviation(const rows *r, ir_node *node, double exponent, double *out_eps) {
  node = per_row(r, node);
  if (exponent < 0 && node->op == OP_DIV && match_number(node->inputs[0], 1))
    return is_deviation(r, node->inputs[1], -exponent, out_eps);
  ir_node *base = match_power(node, exponent);
  ir_node *variance = base ? match_with_number(per_row(r, base), OP_ADD, out_eps) : NULL;
  return variance && is_variance(r, variance);
}

static ir_node *normalized(ir_node *difference, ir_node *deviation, double exponent) {
  rows r = rows_of_difference(difference);
  double eps;
  if (!r.axes || !is_centred(&r, difference) || !is_deviation(&r, deviation, exponent, &eps))
    return NULL;
  return ir_record(r.x->graph, &(ir_node){OP_NORMALIZE, IR_INPUTS(r.x),
                                          .attrs = &(ir_attrs){.axes = r.axes}, .value.real = eps});
}

// The difference, or a factor that is the deviation's inverse, may have been multiplied by the
// weight first.
static ir_node *weighted_and_normalized(ir_node *top, ir_node *deviation, double exponent) {
  ir_node *result = normalized(top, deviation, exponent);
  for (int i = 0; !result && top->op == OP_MUL && i < 2; i++)
    if ((result = normalized(top->inputs[i], deviation, exponent)))
      result = ir_mul(result, top->inputs[1 - i]);
  for (int i = 0; !result && exponent < 0 && deviation->op == OP_MUL && i < 2; i++)
    if ((result = normalized(top, deviation->inputs[i], exponent)))
      result = ir_mul(result, deviation->inputs[1 - i]);
  return result;
}

ir_node *raise_normalize(ir_node *node) {
  ir_node *a = node->inputs[0], *b = node->inputs[1];
  if (node->op == OP_DIV) return weighted_and_normalized(a, b, 0.5);
  ir_node *result = weighted_and_normalized(a, b, -0.5);
  return result ? result : weighted_and_normalized(b, a, -0.5);
}

// ---- Softmax, only with the maximum taken off: without that, large inputs differ ----

// The same rows before a reshape, if they lie along a last axis that it leaves alone.
static rows before_reshape(rows r) {
  ir_node *x = r.x->op == OP_RESHAPE ? r.x->inputs[0] : r.x;
  bool are_same = r.axes == axes_one(ir_rank(r.x) - 1) && ir_dim(x, -1) == ir_dim(r.x, -1);
  return are_same ? (rows){x, axes_one(ir_rank(x) - 1)} : r;
}

static rows rows_of_shifted(ir_node *node) {
  rows r = rows_of_difference(node);
  if (!r.axes) return r;
  ir_node *peak = per_row_from(&r, node->inputs[1], -INFINITY);
  if (peak->op == OP_STOP_GRADIENT)
    peak = peak->inputs[0]; // the shift has no effect on the derivative
  rows earlier = before_reshape(r);
  bool matches =
      reduced_by(&r, peak, OP_AMAX) == r.x || reduced_by(&earlier, peak, OP_AMAX) == earlier.x;
  return matches ? r : (rows){node, 0};
}

ir_node *raise_softmax(ir_node *node) {
  ir_node *weights = node->inputs[0];
  rows r = weights->op == OP_EXP ? rows_of_shifted(weights->inputs[0]) : (rows){node, 0};
  return r.axes && reduced_by(&r, node->inputs[1], OP_SUM) == weights
             ? ir_over(OP_SOFTMAX, r.x, r.axes)
             : NULL;
}

ir_node *raise_log_softmax(ir_node *node) {
  rows r = rows_of_shifted(node->inputs[0]);
  const ir_node *logarithm = r.axes ? per_row(&r, node->inputs[1]) : node;
  const ir_node *weights =
      logarithm->op == OP_LOG ? reduced_by(&r, logarithm->inputs[0], OP_SUM) : NULL;
  bool matches = weights && weights->op == OP_EXP && weights->inputs[0] == node->inputs[0];
  return matches ? ir_over(OP_LOG_SOFTMAX, r.x, r.axes) : NULL;
}

// ---- One pass ----

// Whether x can be computed in the epilogue of a product.
static bool follows_product(const ir_node *x, int depth) {
  if (ir_class_of(x) == CLASS_CONTRACT) return true;
  for (int i = 0; depth > 0 && op_class_info(x->op).inlinable && i < x->input_count; i++)
    if (ir_count(x->inputs[i]) == ir_count(x) && follows_product(x->inputs[i], depth - 1))
      return true;
  return false;
}

// A number near each mean, for the squares to be taken around: the first of its elements. Around 0,
// f64 is off by about 1e-14 of the mean's square. That is less than what rounding a product to f32
// has already done to a norm, unless it varies in its last two bits alone; and an epilogue has no
// first element to read.
static ir_node *pivot_of(const ir_node *node) {
  ir_node *x = node->inputs[0];
  bool is_in_norm = node->attrs->synchronized || (node->origin && node->origin->op != OP_VARIANCE);
  if (is_in_norm && follows_product(x, MAX_EPILOGUE_DEPTH)) return NULL;
  for (int i = 0; i < ir_rank(x); i++)
    if (axes_has(node->attrs->axes, i)) x = ir_slice(x, i, 0, 1, 1);
  return ir_cast(x, PLAN_F64);
}

// Statistics across the batch would take two passes through memory. Sums of x and of squares take
// one, in f64, and fit in the epilogue of whatever makes x.
ir_node *pattern_one_pass_statistic(ir_node *node) {
  ir_node *x = node->inputs[0];
  ir_axes axes = node->attrs->axes;
  double length = (double)shape_count_over(ir_shape(x), axes);
  if ((node->op != OP_MEAN && node->op != OP_VARIANCE) || ir_dtype(x) != PLAN_F32 ||
      !axes_has(axes, 0) || length < MIN_ONE_PASS_LENGTH || ir_count(node) <= 1)
    return NULL;
  ir_node *wide = ir_cast(x, PLAN_F64);
  ir_node *own_mean = ir_with(OP_DIV, ir_over(OP_SUM, wide, axes), length);
  ir_node *mean = ir_over_ranks(node, own_mean);
  if (node->op == OP_MEAN) return ir_cast(mean, PLAN_F32);

  ir_node *pivot = pivot_of(node);
  ir_node *squares =
      ir_with(OP_DIV, ir_over(OP_SUM, ir_square(pivot ? ir_sub(wide, pivot) : wide), axes), length);
  if (!pivot)
    return ir_cast(ir_with(OP_MAX, ir_sub(ir_over_ranks(node, squares), ir_square(mean)), 0),
                   PLAN_F32);
  ir_node *variance = ir_sub(squares, ir_square(ir_sub(own_mean, pivot)));
  if (mean != own_mean)
    variance = ir_over_ranks(node, ir_add(variance, ir_square(ir_sub(own_mean, mean))));
  return ir_cast(ir_with(OP_MAX, variance, 0), PLAN_F32);
}
