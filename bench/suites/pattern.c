// The suite `pattern`: what the fusing patterns are for. Each must become one group, whether it is
// recorded as the library's op or written out in primitives.
#include "recording.h"

#define EPSILON 1e-5

static int64_t batch(const recording *r) { return sized(r, 64, 4); }

// ---- Max pooling, 2x2 with stride 2 ----

static plan_value pool_input(recording *r) {
  return input(r, "x", PLAN_SHAPE(batch(r), 32, 28, 28));
}

static plan_value pool(recording *r) { return plan_max_pool(pool_input(r), PLAN_SHAPE(2), NULL); }

static plan_value pool_in_primitives(recording *r) {
  plan_window_options options = {.stride = PLAN_SHAPE(2)};
  plan_value windows = plan_windows(pool_input(r), PLAN_SHAPE(2, 2), &options);
  return plan_max_over(windows, PLAN_AXES(-2, -1), false);
}

// ---- Convolution, 3x3 with padding 1 ----

typedef struct conv_operands {
  plan_value x, weight, bias;
} conv_operands;

static conv_operands conv_operands_of(recording *r) {
  conv_operands c = {.x = input(r, "x", PLAN_SHAPE(batch(r), 16, 14, 14))};
  c.weight = weight(r, "conv.weight", PLAN_SHAPE(32, 16, 3, 3), -0.1, 0.1);
  c.bias = weight(r, "conv.bias", PLAN_SHAPE(32), -0.1, 0.1);
  return c;
}

static plan_value conv(recording *r) {
  conv_operands c = conv_operands_of(r);
  return plan_conv_with(c.x, c.weight, c.bias, &(plan_conv_options){.padding = PLAN_SHAPE(1)});
}

static plan_value conv_in_primitives(recording *r) {
  conv_operands c = conv_operands_of(r);
  plan_window_options options = {.padding = PLAN_SHAPE(1)};
  plan_value columns = plan_unfold(c.x, PLAN_SHAPE(3, 3), &options);  // [n, 16 * 9, 14 * 14]
  plan_value y = plan_matmul(plan_flatten(c.weight, 1, -1), columns); // [n, 32, 14 * 14]
  return plan_add(plan_reshape(y, PLAN_SHAPE(-1, 32, 14, 14)),
                  plan_reshape(c.bias, PLAN_SHAPE(32, 1, 1)));
}

// ---- Batch norm, with the batch's statistics ----

static plan_value norm_weight(recording *r, plan_value x) {
  return weight(r, "norm.weight", PLAN_SHAPE(plan_dim(x, 1)), 0.5, 1.5);
}

static plan_value norm_bias(recording *r, plan_value x) {
  return weight(r, "norm.bias", PLAN_SHAPE(plan_dim(x, 1)), -0.5, 0.5);
}

static plan_value normalize(recording *r, plan_value x) {
  return plan_batch_norm_with(x, PLAN_NONE, PLAN_NONE, norm_weight(r, x), norm_bias(r, x), EPSILON);
}

static plan_value norm_input(recording *r) { return input(r, "x", PLAN_SHAPE(256, 512)); }

static plan_value batch_norm(recording *r) { return normalize(r, norm_input(r)); }

static plan_value batch_norm_in_primitives(recording *r) {
  plan_value x = norm_input(r);
  plan_value centred = plan_sub(x, plan_mean_over(x, PLAN_AXES(0), true));
  plan_value variance = plan_mean_over(plan_mul(centred, centred), PLAN_AXES(0), true);
  plan_value unit = plan_div(centred, plan_sqrt(plan_add(variance, number(r, EPSILON))));
  return plan_add(plan_mul(unit, norm_weight(r, x)), norm_bias(r, x));
}

static plan_value conv_norm_relu_pool(recording *r) {
  return plan_max_pool(plan_relu(normalize(r, conv(r))), PLAN_SHAPE(2), NULL);
}

const bench_case pattern_cases[] = {
    {"pattern/pool", SHARED(pool), .target = 2, .one_group = true},
    {"pattern/conv", SHARED(conv), .target = 1.7, .one_group = true},
    {"pattern/batch-norm", SHARED(batch_norm), .target = 3, .one_group = true},
    {"pattern/pool-primitives", pool_in_primitives, .one_group = true, .same_as = "pattern/pool"},
    {"pattern/conv-primitives", conv_in_primitives, .one_group = true, .same_as = "pattern/conv"},
    {"pattern/batch-norm-primitives", batch_norm_in_primitives, .one_group = true,
     .same_as = "pattern/batch-norm"},
    {"pattern/pool-backward", SHARED(pool), BACKWARD},
    {"pattern/conv-backward", SHARED(conv), BACKWARD},
    {"pattern/batch-norm-backward", SHARED(batch_norm), BACKWARD},
    {"pattern/conv-norm-relu-pool", SHARED(conv_norm_relu_pool)},
    {0}};
