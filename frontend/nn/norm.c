// Batch, layer, RMS and group norm, and dropout.
#include "frontend/nn/layer.h"
#include "frontend/ops/random.h"

#include <gradplan/nn.h>
#include <math.h>

plan_norm_options plan_norm_options_default(void) {
  return (plan_norm_options){.epsilon = 1e-5, .momentum = 0.1, .axes = 1};
}

// ---- What the norms share ----

// A norm's weight and bias, either of which may be NULL, and its epsilon.
typedef struct norm {
  ir_node *weight, *bias;
  double epsilon;
} norm;

static norm given_norm(const op_call *call, plan_value weight, plan_value bias, double epsilon) {
  op_require_float("input", call->args[0]);
  op_require_range(call->graph, "epsilon", epsilon, 0, INFINITY);
  ir_node *scale = op_optional(call, "the weight", weight);
  return (norm){scale, op_optional(call, "the bias", bias), epsilon};
}

static norm own_norm(const op_call *call, plan_shape shape, const plan_norm_options *options) {
  norm n = {.epsilon = options->epsilon};
  RECORD_CHECK_OPTIONS(call->graph, options);
  layer_require_epsilon(call, n.epsilon);
  if (!options->no_weight) n.weight = layer_param(call, "weight", shape, layer_constant(1));
  if (!options->no_bias) n.bias = layer_param(call, "bias", shape, layer_constant(0));
  return n;
}

static plan_shape channels_of(const ir_node *x) {
  if (ir_rank(x) < 2)
    ir_fail(x->graph, PLAN_BAD_SHAPE, "got input %s, expected [batch, channels, ...]",
            SHAPE_TEXT(x));
  return PLAN_SHAPE(ir_dim(x, 1));
}

// Checks a vector of x's channels, and readies it to meet x, which is computed in f32 at least.
static ir_node *per_channel(const char *role, ir_node *vector, const ir_node *x) {
  if (!vector || !op_require_type(role, vector, x, channels_of(x))) return vector;
  return op_along(ir_widen(vector), 1, ir_rank(x));
}

static norm over_channels(norm n, const ir_node *x) {
  channels_of(x);
  n.weight = per_channel("weight", n.weight, x);
  n.bias = per_channel("bias", n.bias, x);
  return n;
}

static plan_shape last_axes_of(const ir_node *x, int64_t count) {
  if (!OP_REQUIRE(x->graph, count >= 1 && count <= ir_rank(x), PLAN_BAD_SHAPE,
                  "got axes = %lld for input %s, expected 1 to its rank", (long long)count,
                  SHAPE_TEXT(x)))
    return PLAN_SCALAR;
  return plan_shape_of((int)count, ir_shape(x)->dims + ir_rank(x) - count);
}

// Checks the weight and bias against x's last `count` axes, and returns those axes.
static ir_axes over_last_axes(norm *n, const ir_node *x, int64_t count) {
  plan_shape shape = last_axes_of(x, count);
  if (n->weight && op_require_type("weight", n->weight, x, shape)) n->weight = ir_widen(n->weight);
  if (n->bias && op_require_type("bias", n->bias, x, shape)) n->bias = ir_widen(n->bias);
  return axes_all(ir_rank(x)) & ~axes_all(ir_rank(x) - shape.rank);
}

static ir_node *normalize(ir_node *x, ir_attrs over, double epsilon) {
  ir_node sketch = {OP_NORMALIZE, IR_INPUTS(ir_widen(x)), .attrs = &over, .value.real = epsilon};
  return ir_record(x->graph, &sketch);
}

static ir_node *inverse_root(ir_node *x, double epsilon) {
  return ir_reciprocal(ir_unary(OP_SQRT, ir_with(OP_ADD, x, epsilon)));
}

// y * weight + bias, with the dtype of x.
static ir_node *scale_and_shift(ir_node *y, norm n, const ir_node *x) {
  if (n.weight) y = ir_mul(y, n.weight);
  if (n.bias) y = ir_add(y, n.bias);
  return ir_cast(y, ir_dtype(x));
}

// ---- Batch norm ----

static ir_attrs over_batch(const ir_node *x) {
  return (ir_attrs){.axes = axes_all(ir_rank(x)) & ~axes_one(1), .synchronized = true};
}

static ir_node *norm_by_batch(ir_node *x, norm n) {
  n = over_channels(n, x);
  return scale_and_shift(normalize(x, over_batch(x), n.epsilon), n, x);
}

// The mean comes off first: folded into the bias, it would cancel the digits of a large x.
static ir_node *norm_by_statistics(ir_node *x, ir_node *mean, ir_node *variance, norm n) {
  n = over_channels(n, x);
  ir_node *scale = inverse_root(per_channel("variance", variance, x), n.epsilon);
  n.weight = n.weight ? ir_mul(scale, n.weight) : scale;
  mean = per_channel("mean", mean, x);
  return scale_and_shift(ir_sub(ir_widen(x), mean), n, x);
}

// n / (n - 1), where n is `count`, or the ranks' total if they share their statistics.
static ir_node *bessel_factor(ir_graph *g, double count) {
  ir_node *own = ir_fill(g, PLAN_F64, &(plan_shape){0}, (ir_scalar){.real = count});
  ir_node *total = ir_apply(OP_ALL_SUM, own, NULL, &(ir_attrs){.synchronized = true}, NULL);
  return ir_div(total, ir_with(OP_SUB, total, 1));
}

static ir_node *statistic(ir_op op, ir_node *x) {
  ir_attrs over = over_batch(x);
  plan_shape channels = channels_of(x);
  return ir_reshape(ir_apply(op, ir_widen(x), NULL, &over, NULL), &channels);
}

// Moves a running statistic toward the batch's, or `factor` times that if there is one.
static ir_node *moved(ir_node *running, ir_node *batch, double momentum, ir_node *factor) {
  ir_node *kept = ir_scale(ir_cast(running, ir_dtype(batch)), 1 - momentum);
  ir_node *share =
      factor ? ir_cast(ir_scale(factor, momentum), ir_dtype(batch)) : ir_like(batch, momentum);
  return ir_cast(ir_add(kept, ir_mul(batch, share)), ir_dtype(running));
}

static plan_statistics after_batch(ir_node *x, ir_node *mean, ir_node *variance, double momentum) {
  double count = (double)shape_count_over(ir_shape(x), over_batch(x).axes);
  op_require_range(x->graph, "momentum", momentum, 0, 1);
  if (count <= 1)
    ir_fail(x->graph, PLAN_BAD_SHAPE,
            "got input %s, expected more than one value a channel for training", SHAPE_TEXT(x));
  mean = moved(mean, statistic(OP_MEAN, x), momentum, NULL);
  ir_node *batch = statistic(OP_VARIANCE, x);
  variance = moved(variance, batch, momentum, bessel_factor(x->graph, count));
  return (plan_statistics){value_of(mean), value_of(variance)};
}

static plan_statistics end_statistics(const op_call *call, plan_statistics s) {
  s.variance = op_end(call, node_of(s.variance));
  if (ir_failed(call->graph)) s.mean = s.variance;
  return s;
}

plan_statistics plan_batch_statistics(plan_value x) {
  op_call call = OP_BEGIN("batch_statistics", x);
  op_require_float("input", call.args[0]);
  plan_statistics s = {value_of(statistic(OP_MEAN, call.args[0]))};
  s.variance = value_of(statistic(OP_VARIANCE, call.args[0]));
  return end_statistics(&call, s);
}

plan_statistics plan_running_statistics(plan_value x, plan_value mean, plan_value variance,
                                        double momentum) {
  op_call call = OP_BEGIN("running_statistics", x, mean, variance);
  op_require_float("input", call.args[0]);
  op_require_float("mean", call.args[1]);
  op_require_type("mean", call.args[1], call.args[1], channels_of(call.args[0]));
  op_require_type("variance", call.args[2], call.args[1], channels_of(call.args[0]));
  return end_statistics(&call, after_batch(call.args[0], call.args[1], call.args[2], momentum));
}

plan_value plan_batch_norm(plan_value x, const char *name, bool training,
                           const plan_norm_options *options) {
  op_call call = layer_begin("batch_norm", x, name);
  plan_norm_options chosen = options ? *options : plan_norm_options_default();
  ir_node *node = call.args[0];
  plan_shape channels = channels_of(node);
  norm n = own_norm(&call, channels, &chosen);
  ir_node *mean = layer_buffer(&call, "running_mean", ir_dtype(node), channels, 0);
  ir_node *variance = layer_buffer(&call, "running_var", ir_dtype(node), channels, 1);
  ir_node *batches = layer_buffer(&call, "num_batches_tracked", PLAN_I64, PLAN_SCALAR, 0);
  if (!training) return op_end(&call, norm_by_statistics(node, mean, variance, n));

  ir_node *y = norm_by_batch(node, n);
  plan_statistics next = after_batch(node, mean, variance, chosen.momentum);
  y = layer_update(layer_update(y, mean, node_of(next.mean)), variance, node_of(next.variance));
  return op_end(&call, layer_update(y, batches, ir_with(OP_ADD, batches, 1)));
}

plan_value plan_batch_norm_with(plan_value x, plan_value mean, plan_value variance,
                                plan_value weight, plan_value bias, double epsilon) {
  op_call call = OP_BEGIN("batch_norm_with", x);
  norm n = given_norm(&call, weight, bias, epsilon);
  if (!value_is_given(mean) && !value_is_given(variance))
    return op_end(&call, norm_by_batch(call.args[0], n));
  ir_node *centre = op_operand(&call, "the mean", mean);
  ir_node *spread = op_operand(&call, "the variance", variance);
  return op_end(&call, norm_by_statistics(call.args[0], centre, spread, n));
}

// ---- Layer and RMS norm ----

static ir_node *layer_norm(ir_node *x, int64_t count, norm n) {
  ir_axes axes = over_last_axes(&n, x, count);
  return scale_and_shift(normalize(x, (ir_attrs){.axes = axes}, n.epsilon), n, x);
}

static ir_node *rms_norm(ir_node *x, int64_t count, norm n) {
  ir_axes axes = over_last_axes(&n, x, count);
  ir_node *wide = ir_widen(x);
  ir_node *scale = inverse_root(ir_over(OP_MEAN, ir_square(wide), axes), n.epsilon);
  return scale_and_shift(ir_mul(wide, scale), n, x);
}

plan_value plan_layer_norm(plan_value x, const char *name, const plan_norm_options *options) {
  op_call call = layer_begin("layer_norm", x, name);
  plan_norm_options chosen = options ? *options : plan_norm_options_default();
  layer_require_epsilon(&call, chosen.epsilon);
  norm n = own_norm(&call, last_axes_of(call.args[0], chosen.axes), &chosen);
  return op_end(&call, layer_norm(call.args[0], chosen.axes, n));
}

plan_value plan_rms_norm(plan_value x, const char *name, const plan_norm_options *options) {
  op_call call = layer_begin("rms_norm", x, name);
  plan_norm_options chosen = options ? *options : plan_norm_options_default();
  chosen.no_bias = true;
  layer_require_epsilon(&call, chosen.epsilon);
  norm n = own_norm(&call, last_axes_of(call.args[0], chosen.axes), &chosen);
  return op_end(&call, rms_norm(call.args[0], chosen.axes, n));
}

plan_value plan_layer_norm_with(plan_value x, int64_t axes, plan_value weight, plan_value bias,
                                double epsilon) {
  op_call call = OP_BEGIN("layer_norm_with", x);
  return op_end(&call, layer_norm(call.args[0], axes, given_norm(&call, weight, bias, epsilon)));
}

plan_value plan_rms_norm_with(plan_value x, int64_t axes, plan_value weight, double epsilon) {
  op_call call = OP_BEGIN("rms_norm_with", x);
  return op_end(&call, rms_norm(call.args[0], axes, given_norm(&call, weight, PLAN_NONE, epsilon)));
}

// ---- Group norm ----

static ir_node *group_norm(ir_node *x, int64_t groups, norm n) {
  n = over_channels(n, x);
  if (!OP_REQUIRE(x->graph, groups > 0 && ir_dim(x, 1) % groups == 0, PLAN_BAD_SHAPE,
                  "got groups = %lld, expected a divisor of the channels of input %s",
                  (long long)groups, SHAPE_TEXT(x)))
    return x;
  plan_shape grouped =
      PLAN_SHAPE(ir_dim(x, 0), groups, shape_count_over(ir_shape(x), ~axes_one(0)) / groups);
  ir_node *y = normalize(ir_reshape(x, &grouped), (ir_attrs){.axes = axes_one(2)}, n.epsilon);
  return scale_and_shift(ir_reshape(y, ir_shape(x)), n, x);
}

plan_value plan_group_norm(plan_value x, const char *name, int64_t groups,
                           const plan_norm_options *options) {
  op_call call = layer_begin("group_norm", x, name);
  plan_norm_options chosen = options ? *options : plan_norm_options_default();
  norm n = own_norm(&call, channels_of(call.args[0]), &chosen);
  return op_end(&call, group_norm(call.args[0], groups, n));
}

plan_value plan_group_norm_with(plan_value x, int64_t groups, plan_value weight, plan_value bias,
                                double epsilon) {
  op_call call = OP_BEGIN("group_norm_with", x);
  return op_end(&call, group_norm(call.args[0], groups, given_norm(&call, weight, bias, epsilon)));
}

// ---- Dropout ----

plan_value plan_dropout(plan_value x, const char *name, double rate) {
  op_call call = layer_begin("dropout", x, name);
  ir_node *node = call.args[0];
  if (!op_require_range(call.graph, "rate", rate, 0, 1) || rate == 0) return op_end(&call, node);
  return op_end(&call, random_dropout(layer_random_key(&call), node, rate));
}
