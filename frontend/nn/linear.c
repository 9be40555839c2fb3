// The layers that are one weight and perhaps a bias: linear and convolution.
#include "frontend/nn/layer.h"
#include "frontend/ops/window.h"

#include <gradplan/nn.h>
#include <math.h>

// ---- Initializers ----

// How many inputs (axis 1) or outputs (axis 0) one unit of a weight [out, in, size...] meets.
static double fan(plan_shape weight, int axis) {
  if (plan_shape_count(weight) <= 0) return 1;
  return (double)shape_count_over(&weight, weight.rank > 1 ? ~axes_one(1 - axis) : ~0U);
}

static double xavier_deviation(plan_shape weight, double gain) {
  return gain * sqrt(2 / (fan(weight, 0) + fan(weight, 1)));
}

static plan_init uniform_with(double deviation) {
  return plan_init_of(PLAN_INIT_UNIFORM, -sqrt(3) * deviation, sqrt(3) * deviation);
}

plan_init plan_init_xavier_uniform(plan_shape weight, double gain) {
  return uniform_with(xavier_deviation(weight, gain));
}

plan_init plan_init_xavier_normal(plan_shape weight, double gain) {
  return plan_init_of(PLAN_INIT_NORMAL, 0, xavier_deviation(weight, gain));
}

plan_init plan_init_kaiming_uniform(plan_shape weight, double gain) {
  return uniform_with(gain / sqrt(fan(weight, 1)));
}

plan_init plan_init_kaiming_normal(plan_shape weight, double gain) {
  return plan_init_of(PLAN_INIT_NORMAL, 0, gain / sqrt(fan(weight, 1)));
}

// ---- Linear ----

plan_linear_options plan_linear_options_default(void) { return (plan_linear_options){0}; }

plan_value plan_linear(plan_value x, const char *name, int64_t features,
                       const plan_linear_options *options) {
  op_call call = layer_begin("linear", x, name);
  plan_linear_options chosen = options ? *options : plan_linear_options_default();
  RECORD_CHECK_OPTIONS(call.graph, &chosen);
  int64_t inputs = ir_dim(call.args[0], -1);
  plan_init init = layer_uniform(inputs);
  op_require_positive(call.graph, "features", features);
  ir_node *weight = layer_param(&call, "weight", PLAN_SHAPE(features, inputs),
                                chosen.weight_init ? *chosen.weight_init : init);
  ir_node *bias = chosen.no_bias ? NULL : layer_param(&call, "bias", PLAN_SHAPE(features), init);
  return op_end(&call, layer_affine(call.args[0], weight, bias));
}

plan_value plan_linear_with(plan_value x, plan_value weight, plan_value bias) {
  op_call call = OP_BEGIN("linear_with", x, weight);
  ir_node *offsets = op_optional(&call, "the bias", bias);
  return op_end(&call, layer_affine(call.args[0], call.args[1], offsets));
}

// ---- Convolution ----

static plan_value conv(op_call call, int64_t channels, plan_shape size,
                       const plan_conv_options *options, bool transposed) {
  plan_conv_options chosen = options ? *options : plan_conv_options_default();
  RECORD_CHECK_OPTIONS(call.graph, &chosen);
  ir_node *x = call.args[0];
  int64_t groups = chosen.groups ? chosen.groups : 1, inputs = ir_dim(x, 1);
  plan_shape shape = window_list(call.graph, "size", size, window_spatial_rank(x), NULL, 1);
  if (!op_require_positive(call.graph, "channels", channels) ||
      !op_require_positive(call.graph, "groups", groups) ||
      !OP_REQUIRE(call.graph, inputs % groups == 0 && channels % groups == 0, PLAN_BAD_SHAPE,
                  "got %lld input and %lld output channels, expected multiples of groups = %lld",
                  (long long)inputs, (long long)channels, (long long)groups))
    return op_end(&call, NULL);
  shape_insert(&shape, 0, (transposed ? channels : inputs) / groups);
  plan_init init = layer_uniform(plan_shape_count(shape));
  shape_insert(&shape, 0, transposed ? inputs : channels);
  ir_node *weight =
      layer_param(&call, "weight", shape, chosen.weight_init ? *chosen.weight_init : init);
  ir_node *bias = chosen.no_bias ? NULL : layer_param(&call, "bias", PLAN_SHAPE(channels), init);
  return op_end(&call, window_conv(x, weight, bias, &chosen, transposed));
}

plan_value plan_conv(plan_value x, const char *name, int64_t channels, plan_shape size,
                     const plan_conv_options *options) {
  return conv(layer_begin("conv", x, name), channels, size, options, false);
}

plan_value plan_conv_transpose(plan_value x, const char *name, int64_t channels, plan_shape size,
                               const plan_conv_options *options) {
  return conv(layer_begin("conv_transpose", x, name), channels, size, options, true);
}
