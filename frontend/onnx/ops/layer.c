// Normalizations, dropout and losses.
#include "frontend/onnx/node.h"

static double epsilon(const onnx_node *n) { return onnx_float(n, "epsilon", 1e-5F); }
static plan_value operand(const onnx_node *n, int index) {
  return value_of(onnx_optional(n, index));
}

// ---- Normalizations ----

// A norm's weights and statistics may have another float dtype than x.
static plan_value like_x(const onnx_node *n, int index) {
  ir_node *value = onnx_optional(n, index);
  return value_of(value ? ir_cast(value, ir_dtype(onnx_input(n, 0))) : NULL);
}

static ir_node *blend(const onnx_node *n, int index, ir_node *statistic) {
  ir_node *running = onnx_input(n, index);
  double momentum = onnx_float(n, "momentum", 0.9F);
  statistic = ir_reshape(ir_cast(statistic, ir_dtype(running)), ir_shape(running));
  ir_node *kept = ir_scale(running, momentum);
  return ir_add(kept, ir_scale(statistic, 1 - momentum));
}

static ir_node *batch_norm(onnx_node *n) {
  if (n->scope->opset < 7) onnx_unsupported(n, "before opset 7");
  if (n->scope->opset < 14 && n->output_count > 1)
    onnx_unsupported(n, "in training before opset 14");
  ir_node *x = onnx_ranked(n, 0, 2, PLAN_MAX_RANK);
  plan_value weight = like_x(n, 1), bias = like_x(n, 2), mean = PLAN_NONE, variance = PLAN_NONE;
  if (onnx_int(n, "training_mode", 0)) {
    ir_axes axes = axes_all(ir_rank(x)) & ~axes_one(1);
    onnx_set_output(n, 1, blend(n, 3, ir_over(OP_MEAN, x, axes)));
    onnx_set_output(n, 2, blend(n, 4, ir_over(OP_VARIANCE, x, axes)));
  } else {
    mean = like_x(n, 3);
    variance = like_x(n, 4);
  }
  return node_of(plan_batch_norm_with(value_of(x), mean, variance, weight, bias, epsilon(n)));
}

static ir_node *instance_norm(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 3, PLAN_MAX_RANK);
  return node_of(
      plan_group_norm_with(value_of(x), ir_dim(x, 1), operand(n, 1), operand(n, 2), epsilon(n)));
}

// Opset 18 had one weight and bias for each group.
static plan_value per_channel(const onnx_node *n, int index, int64_t groups) {
  ir_node *values = onnx_input(n, index);
  int64_t channels = ir_dim(onnx_input(n, 0), 1);
  if (ir_count(values) != groups || groups == 0) return value_of(values);
  values = onnx_expand(onnx_along(values, 0, 2), PLAN_SHAPE(groups, channels / groups));
  return value_of(onnx_reshape(values, PLAN_SHAPE(channels)));
}

static ir_node *group_norm(onnx_node *n) {
  int64_t groups = onnx_int(n, "num_groups", 0);
  plan_value weight = per_channel(n, 1, groups), bias = per_channel(n, 2, groups);
  return node_of(plan_group_norm_with(operand(n, 0), groups, weight, bias, epsilon(n)));
}

static ir_axes last_axes(const onnx_node *n) {
  int rank = ir_rank(onnx_input(n, 0));
  return onnx_axes_from(onnx_axis(n, onnx_int(n, "axis", -1), rank), rank);
}

// The weight and bias of these two need only broadcast, which is more than the public ops allow.
static ir_node *affine(const onnx_node *n, ir_node *y) {
  ir_node *weight = onnx_input(n, 1), *bias = onnx_optional(n, 2);
  y = ir_mul(ir_cast(y, ir_dtype(weight)), ir_expand(weight, ir_shape(y)));
  return bias ? ir_add(y, ir_expand(bias, ir_shape(y))) : y;
}

static ir_node *layer_norm(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  ir_axes axes = last_axes(n);
  if (n->output_count > 1) {
    ir_node *stashed = ir_cast(x, onnx_dtype_attribute(n, "stash_type", PLAN_F32));
    ir_node *variance = ir_with(OP_ADD, ir_over(OP_VARIANCE, stashed, axes), epsilon(n));
    onnx_set_output(n, 1, ir_over(OP_MEAN, stashed, axes));
    onnx_set_output(n, 2, ir_reciprocal(ir_unary(OP_SQRT, variance)));
  }
  int count = __builtin_popcount(axes);
  return affine(
      n, node_of(plan_layer_norm_with(value_of(x), count, PLAN_NONE, PLAN_NONE, epsilon(n))));
}

static ir_node *rms_norm(onnx_node *n) {
  int count = __builtin_popcount(last_axes(n));
  return affine(n, node_of(plan_rms_norm_with(operand(n, 0), count, PLAN_NONE, epsilon(n))));
}

static ir_node *mean_variance_norm(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  onnx_ints listed = onnx_int_list(n, "axes", -1), usual = {(const int64_t[]){0, 2, 3}, 3};
  ir_axes axes = onnx_axis_set(onnx_axis_list(n, listed.items ? listed : usual, ir_rank(x)));
  if (!axes) axes = axes_all(ir_rank(x));
  ir_node *deviation = ir_unary(OP_SQRT, ir_over(OP_VARIANCE, x, axes));
  ir_node *centred = ir_sub(x, ir_over(OP_MEAN, x, axes));
  return ir_div(centred, ir_with(OP_ADD, deviation, onnx_float(n, "epsilon", 1e-9F)));
}

static ir_node *lp_norm(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  ir_axes axis = axes_one(onnx_axis(n, onnx_int(n, "axis", -1), ir_rank(x)));
  ir_node *norm = onnx_int(n, "p", 2) == 2 ? ir_over(OP_NORM, x, axis)
                                           : ir_over(OP_SUM, ir_unary(OP_ABS, x), axis);
  return ir_div(x, ir_select(ir_with(OP_EQ, norm, 0), ir_like(norm, 1), norm));
}

// ---- Dropout and losses ----

static ir_node *drop(onnx_node *n, ir_node *x, double rate) {
  // The standard's tests fix the mask of a seed, to that of NumPy's generator.
  if (ONNX_ATTRIBUTE(n, "seed", INT)) onnx_unsupported(n, "in training mode with a seed");
  ir_node *kept = node_of(plan_random_bernoulli(onnx_random_key(n), *ir_shape(x), 1 - rate));
  onnx_set_output(n, 1, kept);
  return ir_mask(kept, ir_scale(x, 1 / (1 - rate)));
}

static ir_node *dropout(onnx_node *n) {
  if (n->scope->opset < 7) onnx_unsupported(n, "before opset 7");
  ir_node *x = onnx_input(n, 0);
  if (onnx_int_input(n, 2, false)) {
    onnx_reals listed = onnx_real_list(n, NULL, 1);
    double rate = listed.count ? listed.items[0] : 0.5;
    ONNX_REQUIRE(n, rate >= 0 && rate < 1, "got a ratio of %g, expected 0 or more and below 1",
                 rate);
    if (rate > 0) return drop(n, x, rate);
  }
  plan_dtype mask_dtype = n->scope->opset < 10 ? ir_dtype(x) : PLAN_BOOL;
  if (n->output_count > 1)
    onnx_set_output(n, 1, node_of(plan_full(n->importer->graph, mask_dtype, *ir_shape(x), 1)));
  return x;
}

static plan_class_loss_options loss_options(const onnx_node *n) {
  plan_class_loss_options options = plan_class_loss_options_default();
  if (onnx_is(n, "reduction", "sum")) options.reduction = PLAN_REDUCE_SUM;
  if (onnx_is(n, "reduction", "none")) options.reduction = PLAN_REDUCE_NONE;
  options.class_weights = operand(n, 2);
  options.has_ignore_index = ONNX_ATTRIBUTE(n, "ignore_index", INT);
  options.ignore_index = onnx_int(n, "ignore_index", 0);
  return options;
}

static ir_node *nll_loss(onnx_node *n) {
  plan_class_loss_options options = loss_options(n);
  return node_of(plan_nll_loss(operand(n, 0), operand(n, 1), &options));
}

static ir_node *cross_entropy(onnx_node *n) {
  plan_class_loss_options options = loss_options(n);
  if (n->output_count > 1) onnx_set_output(n, 1, node_of(plan_log_softmax(operand(n, 0), 1)));
  return node_of(plan_cross_entropy(operand(n, 0), operand(n, 1), &options));
}

const onnx_op onnx_layer_ops[] = {
    {"BatchNormalization", "xwwss", "epsilon momentum spatial=1 training_mode", batch_norm},
    {"Dropout", "x|kd", "ratio seed", dropout},
    {"GroupNormalization", "xww", "epsilon num_groups stash_type", group_norm},
    {"InstanceNormalization", "xww", "epsilon", instance_norm},
    {"LayerNormalization", "xw|w", "axis epsilon stash_type", layer_norm},
    {"LpNormalization", "x", "axis p=2|1", lp_norm},
    {"MeanVarianceNormalization", "x", "axes epsilon", mean_variance_norm},
    {"NegativeLogLikelihoodLoss", "xx|k", "ignore_index reduction=mean|sum|none", nll_loss},
    {"RMSNormalization", "xw", "axis epsilon stash_type", rms_norm},
    {"SoftmaxCrossEntropyLoss", "xx|k", "ignore_index reduction=mean|sum|none", cross_entropy},
    {0},
};
