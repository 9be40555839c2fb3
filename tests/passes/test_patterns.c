// Raising and fusing: each pattern is one group, from the library's op and from primitives alike.
#include "tests/passes/plans.h"

static plan_value tied(plan_shape shape) { return plan_floor(test_random(PLAN_F32, shape, 0, 3)); }

// ---- Pools ----

static plan_value pool_by_windows(plan_value x, int64_t size, int64_t stride) {
  plan_window_options options = {.stride = PLAN_SHAPE(stride)};
  return plan_max_over(plan_windows(x, PLAN_SHAPE(size, size), &options), PLAN_AXES(-2, -1), false);
}

static plan_value pool_by_im2col(plan_value x) {
  plan_value columns =
      plan_unfold(x, PLAN_SHAPE(2, 2), &(plan_window_options){.stride = PLAN_SHAPE(2)});
  plan_value taps = plan_reshape(columns, PLAN_SHAPE(plan_dim(x, 0), plan_dim(x, 1), 4, -1));
  return plan_reshape(plan_max_over(taps, PLAN_AXES(2), false),
                      PLAN_SHAPE(plan_dim(x, 0), plan_dim(x, 1), 14, 14));
}

static plan_value pool_by_reshape(plan_value x) {
  return plan_max_over(plan_reshape(x, PLAN_SHAPE(plan_dim(x, 0), plan_dim(x, 1), 14, 2, 14, 2)),
                       PLAN_AXES(3, 5), false);
}

TEST_COMPILED(a_pool_is_one_group_however_it_is_written) {
  plan_value x = floats(PLAN_SHAPE(64, 32, 28, 28));
  plan_value ways[] = {plan_max_pool(x, PLAN_SHAPE(2), NULL), pool_by_windows(x, 2, 2),
                       pool_by_im2col(x), pool_by_reshape(x)};
  for (int i = 0; i < 4; i++) {
    compiled c = COMPILE(ways[i]);
    ASSERT_GROUPS(c, 1);
    ASSERT_CONTAINS(c.description, "max_pool");
  }
}

TEST_COMPILED(a_raised_pool_still_shares_its_gradient_among_ties) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(1, 1, 2, 2), 3, 7, 7, 7), dx;
  plan_grad(plan_sum(pool_by_windows(x, 2, 2)), &x, 1, &dx);
  ASSERT_VALUES(test_eval(dx), 0, 1 / 3.0, 1 / 3.0, 1 / 3.0);
  COMPILE(dx);
}

TEST_COMPILED(only_the_right_padding_goes_into_a_pool) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(2, 3, 7, 9), -2, -1);
  for (int is_zero = 0; is_zero < 2; is_zero++) {
    double padding = is_zero ? 0 : -INFINITY;
    plan_value y = pool_by_windows(plan_pad(plan_pad(x, 2, 1, 1, padding), 3, 1, 0, padding), 3, 2);
    ck_assert_int_eq(strstr(COMPILE(y).graph, "= pad") != NULL, is_zero);
    COMPILE(gradient(y, x));
  }
}

TEST_COMPILED(a_mean_over_windows_is_a_pool) {
  plan_value x = floats(PLAN_SHAPE(2, 3, 9, 8));
  plan_value y = plan_mean_over(
      plan_windows(x, PLAN_SHAPE(3, 2), &(plan_window_options){.padding = PLAN_SHAPE(1)}),
      PLAN_AXES(4, 5), true);
  ASSERT_CONTAINS(COMPILE(y, gradient(y, x)).description, "sum_pool");
}

// ---- Convolution ----

static plan_value conv_by_im2col(plan_value x, plan_value w, plan_value bias,
                                 const plan_window_options *options, int64_t side) {
  plan_value columns = plan_unfold(x, PLAN_SHAPE(plan_dim(w, 2), plan_dim(w, 3)), options);
  plan_value y = plan_add(plan_matmul(plan_flatten(w, 1, -1), columns), plan_unsqueeze(bias, 1));
  return plan_reshape(y, PLAN_SHAPE(plan_dim(x, 0), plan_dim(w, 0), side, -1));
}

// Each patch is a row, with its channels last.
static plan_value conv_by_rows(plan_value x, plan_value w, plan_value bias) {
  plan_value padded = plan_pad(plan_pad(x, 2, 1, 1, 0), 3, 1, 1, 0);
  plan_value patches =
      plan_permute(plan_windows(padded, PLAN_SHAPE(3, 3), NULL), PLAN_AXES(0, 2, 3, 4, 5, 1));
  plan_value matrix = plan_flatten(plan_permute(w, PLAN_AXES(2, 3, 1, 0)), 0, 2);
  plan_value y = plan_add(
      plan_matmul(plan_reshape(patches, PLAN_SHAPE(-1, plan_dim(matrix, 0))), matrix), bias);
  y = plan_reshape(y, PLAN_SHAPE(plan_dim(x, 0), plan_dim(x, 2), plan_dim(x, 3), -1));
  return plan_permute(y, PLAN_AXES(0, 3, 1, 2));
}

TEST_COMPILED(a_convolution_is_one_group_however_it_is_written) {
  plan_value x = floats(PLAN_SHAPE(64, 16, 14, 14)), w = floats(PLAN_SHAPE(32, 16, 3, 3)),
             bias = floats(PLAN_SHAPE(32));
  plan_value ways[] = {
      plan_conv_with(x, w, bias, &(plan_conv_options){.padding = PLAN_SHAPE(1)}),
      conv_by_im2col(x, w, bias, &(plan_window_options){.padding = PLAN_SHAPE(1)}, 14),
      conv_by_rows(x, w, bias)};
  for (int i = 0; i < 3; i++) {
    compiled c = COMPILE(ways[i]);
    ASSERT_GROUPS(c, 1);
    ASSERT_CONTAINS(c.description, "conv + bias");
  }
}

TEST_COMPILED(the_gradient_of_a_raised_convolution_unfolds_nothing) {
  plan_value x = floats(PLAN_SHAPE(3, 5, 11, 9)), w = floats(PLAN_SHAPE(7, 5, 3, 2)),
             bias = floats(PLAN_SHAPE(7));
  plan_window_options options = {
      .stride = PLAN_SHAPE(2, 1), .padding = PLAN_SHAPE(1, 2), .dilation = PLAN_SHAPE(1, 2)};
  plan_conv_options same = {
      .stride = options.stride, .padding = options.padding, .dilation = options.dilation};
  plan_value wrt[] = {x, w}, raised[2], direct[2];
  plan_grad(plan_sum(plan_sin(conv_by_im2col(x, w, bias, &options, 6))), wrt, 2, raised);
  plan_grad(plan_sum(plan_sin(plan_conv_with(x, w, bias, &same))), wrt, 2, direct);
  ASSERT_LACKS(COMPILE(raised[0], raised[1]).graph, "fold");
  for (int i = 0; i < 2; i++) ASSERT_CLOSE(test_eval(raised[i]), test_eval(direct[i]), 1e-4);
}

TEST_COMPILED(raising_copes_with_axes_of_size_one) {
  for (int ones = 0; ones < 16; ones++) {
    plan_value x = floats(PLAN_SHAPE(ones & 1 ? 1 : 2, ones & 2 ? 1 : 3, 4, ones & 4 ? 1 : 5));
    plan_value w = floats(PLAN_SHAPE(ones & 8 ? 1 : 4, plan_dim(x, 1), 3, 3));
    COMPILE(conv_by_rows(x, w, floats(PLAN_SHAPE(plan_dim(w, 0)))));
    test_reset();
  }
}

// ---- Normalization ----

static plan_value batch_norm_written_out(plan_value x, plan_value weight, plan_value bias,
                                         int way) {
  plan_value mean = way % 2 ? plan_mean_over(x, PLAN_AXES(0), false)
                            : plan_div(plan_sum_over(x, PLAN_AXES(0), true), number(256));
  plan_value centred = plan_sub(x, mean);
  plan_value variance =
      way == 0   ? plan_mean_over(plan_mul(centred, plan_sub(x, mean)), PLAN_AXES(0), true)
      : way == 1 ? plan_variance_over(x, PLAN_AXES(0), false, 0)
      : way == 2 ? plan_mean_over(plan_pow(centred, number(2)), PLAN_AXES(0), false)
                 : plan_sub(plan_mean_over(plan_square(x), PLAN_AXES(0), false), plan_square(mean));
  variance = plan_add(variance, number(1e-5));
  if (way < 2) return plan_add(plan_mul(plan_mul(centred, plan_rsqrt(variance)), weight), bias);
  return plan_add(plan_div(plan_mul(weight, centred), plan_sqrt(variance)), bias);
}

TEST_COMPILED(a_batch_norm_is_one_group_however_it_is_written) {
  plan_value x = floats(PLAN_SHAPE(256, 512)), weight = floats(PLAN_SHAPE(512)),
             bias = floats(PLAN_SHAPE(512));
  for (int way = 0; way < 6; way++) {
    compiled c =
        COMPILE(way == 5   ? plan_batch_norm(x, "norm", true, NULL)
                : way == 4 ? plan_batch_norm_with(x, PLAN_NONE, PLAN_NONE, weight, bias, 1e-5)
                           : batch_norm_written_out(x, weight, bias, way));
    ASSERT_GROUPS(c, 1);
    ASSERT_CONTAINS(c.description, "batch-norm");
  }
}

TEST_COMPILED(a_batch_norm_of_several_kernels_is_still_one_group) {
  ASSERT_GROUPS(COMPILE(plan_batch_norm(floats(PLAN_SHAPE(4000, 24)), "norm", true, NULL)), 1);
}

TEST_COMPILED(a_mean_over_other_axes_is_no_normalization) {
  plan_value x = floats(PLAN_SHAPE(6, 6)),
             centred = plan_sub(x, plan_mean_over(x, PLAN_AXES(1), false));
  plan_value variance = plan_mean_over(plan_square(centred), PLAN_AXES(0), false);
  ASSERT_LACKS(COMPILE(plan_div(centred, plan_sqrt(plan_add(variance, number(1e-5))))).description,
               "-norm");
}

TEST_COMPILED(softmax_and_gelu_are_raised) {
  plan_value x = floats(PLAN_SHAPE(5, 33));
  plan_value shifted = plan_sub(x, plan_stop_gradient(plan_max_over(x, PLAN_AXES(1), true))),
             e = plan_exp(shifted);
  plan_value sum = plan_sum_over(e, PLAN_AXES(1), true);
  ASSERT_CONTAINS(COMPILE(plan_div(e, sum)).description, " softmax");
  ASSERT_CONTAINS(COMPILE(plan_sub(shifted, plan_log(sum))).description, "log_softmax");
  plan_value half = plan_mul(number(0.5), x);
  ASSERT_CONTAINS(
      COMPILE(plan_mul(half, plan_add(number(1), plan_erf(plan_div(x, number(sqrt(2)))))))
          .description,
      "gelu");
  plan_value tail = plan_erfc(plan_mul(plan_neg(x), number(M_SQRT1_2)));
  ASSERT_CONTAINS(COMPILE(plan_mul(half, tail)).description, "gelu");
  ASSERT_LACKS(COMPILE(plan_mul(half, plan_erfc(plan_mul(x, number(M_SQRT1_2))))).description,
               "gelu");
  plan_value inner = plan_mul(number(sqrt(2 / M_PI)),
                              plan_add(x, plan_mul(number(0.044715), plan_pow(x, number(3)))));
  ASSERT_CONTAINS(COMPILE(plan_mul(half, plan_add(plan_tanh(inner), number(1)))).description,
                  "gelu_tanh");
  ASSERT_LACKS(COMPILE(plan_mul(half, plan_add(number(1), plan_erf(plan_div(x, number(1.414))))))
                   .description,
               "gelu");
}

// ---- Neighbours ----

TEST_COMPILED(inference_takes_bias_norm_residual_and_activation_into_the_convolution) {
  plan_value x = floats(PLAN_SHAPE(2, 16, 9, 9));
  plan_value y =
      plan_conv(x, "conv", 16, PLAN_SHAPE(3), &(plan_conv_options){.padding = PLAN_SHAPE(1)});
  compiled c = COMPILE(plan_relu(plan_add(plan_batch_norm(y, "norm", false, NULL), x)));
  ASSERT_GROUPS(c, 1);
  ASSERT_CONTAINS(c.description, "(prepare)");
}

TEST_COMPILED(training_fuses_conv_norm_relu_and_pool_both_ways) {
  plan_value x = tied(PLAN_SHAPE(8, 3, 20, 20)), w = tied(PLAN_SHAPE(16, 3, 3, 3));
  plan_value y = plan_conv_with(x, w, PLAN_NONE, &(plan_conv_options){.padding = PLAN_SHAPE(1)});
  y = plan_batch_norm_with(y, PLAN_NONE, PLAN_NONE, floats(PLAN_SHAPE(16)), floats(PLAN_SHAPE(16)),
                           1e-5);
  y = plan_max_pool(plan_relu(y), PLAN_SHAPE(2), NULL);
  compiled c = COMPILE(y, gradient(y, w));
  ASSERT_CONTAINS(c.description, "conv + batch statistics");
  ASSERT_CONTAINS(c.description, "batch-norm + relu + max_pool");
  ASSERT_CONTAINS(c.description, "max_pool backward");
  // The convolution's result and its gradient are the only large values.
  ck_assert_int_lt(c.stats.arena_bytes, 3 * 8 * 16 * 20 * 20 * (int64_t)sizeof(float));
}

// ---- Groups of channels ----

TEST_ROWS_COMPILED(a_group_norm_leaves_the_channels_last, 3) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(2 - row % 2, 5, 7, 12), 99, 101);
  plan_value y = plan_permute(x, PLAN_AXES(0, 3, 1, 2)), weight = floats(PLAN_SHAPE(12));
  y = plan_group_norm_with(y, 1 + row, weight, floats(PLAN_SHAPE(12)), 1e-5);
  ASSERT_LACKS(COMPILE(y).graph, test_printf(",%d,%d]", 1 + row, 420 / (1 + row)));
  COMPILE(gradient(y, x), gradient(y, weight));
}
