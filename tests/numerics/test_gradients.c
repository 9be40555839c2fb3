// Gradients at ties, kinks and extremes, where a formula alone doesn't settle the answer. The
// conventions are PyTorch's. Each gradient is of the sum.
#include "tests/numerics/shorthand.h"

static plan_value grad_of(plan_value y, plan_value x) {
  plan_value grad;
  plan_grad(plan_sum(y), &x, 1, &grad);
  return grad;
}

static test_tensor gradient(plan_value y, plan_value x) { return test_eval(grad_of(y, x)); }
static plan_value ones(plan_shape shape) { return test_random(PLAN_F32, shape, 1, 1); }

TEST_BACKENDS(tied_extremes_share) {
  plan_value x = F32(3, 7, 7, 7, 7), y = INPUT(PLAN_F32, PLAN_SHAPE(3, 2), 1, 5, 1, 4, 2, 6);
  ASSERT_VALUES(gradient(plan_max_over(x, PLAN_ALL_AXES, false), x), 0, 0.25, 0.25, 0.25, 0.25);
  ASSERT_VALUES(gradient(plan_min_over(y, PLAN_AXES(0), false), y), 0.5, 0, 0.5, 1, 0, 0);
}

// Recomputing the argument with other rounding would find no element equal to the maximum.
TEST_BACKENDS(the_maximum_of_rounded_values_has_a_winner) {
  plan_shape shape = PLAN_SHAPE(33, 37);
  plan_value x = test_random(PLAN_F32, shape, -1, 1), shift = test_random(PLAN_F32, shape, -1, 1);
  plan_value y = plan_add(plan_mul(plan_tanh(x), plan_exp(x)), shift);
  plan_value winners = grad_of(plan_max_over(y, PLAN_AXES(1), false), shift);
  ASSERT_CLOSE(test_eval(plan_sum_over(winners, PLAN_AXES(1), false)),
               test_eval(ones(PLAN_SHAPE(33))), 0);
}

TEST_BACKENDS(the_first_winner_of_a_pool_takes_all) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(1, 1, 2, 2), 3, 7, 7, 7);
  ASSERT_VALUES(gradient(plan_max_pool(x, PLAN_SHAPE(2), NULL), x), 0, 1, 0, 0);

  plan_pool_options sliding = {.stride = PLAN_SHAPE(1), .padding = PLAN_SHAPE(1)};
  plan_value low = INPUT(PLAN_F32, PLAN_SHAPE(1, 1, 3), -INFINITY, -INFINITY, -INFINITY);
  ASSERT_VALUES(gradient(plan_max_pool(low, PLAN_SHAPE(3), &sliding), low), 2, 1, 0);
}

TEST_BACKENDS(kinks) {
  plan_value x = F32(-1, 0, 2, 3);
  ASSERT_VALUES(gradient(plan_maximum(x, number(2)), x), 0, 0, 0.5, 1);
  ASSERT_VALUES(gradient(plan_minimum(number(2), x), x), 1, 1, 0.5, 0);
  ASSERT_VALUES(gradient(plan_maximum(x, x), x), 1, 1, 1, 1);
  ASSERT_VALUES(gradient(plan_relu(x), x), 0, 0, 1, 1);
  ASSERT_VALUES(gradient(plan_abs(x), x), -1, 0, 1, 1);
  ASSERT_VALUES(gradient(plan_clamp(x, number(0), number(2)), x), 0, 1, 1, 0);
  ASSERT_VALUES(gradient(plan_leaky_relu(x, 0.25), x), 0.25, 0.25, 1, 1);
}

TEST_BACKENDS(powers_of_zero_and_negatives) {
  plan_value b = F32(2, 2), x = F32(0, -2);
  ASSERT_VALUES(gradient(plan_pow(F32(0, 3), b), b), 0, 9.88751);
  ASSERT_VALUES(gradient(plan_pow(x, F32(0, 3)), x), 0, 12);
  ASSERT_VALUES(gradient(plan_pow(x, number(0)), x), 0, 0);
  ASSERT_VALUES(gradient(plan_pow(x, number(1)), x), 1, 1);
  ASSERT_VALUES(gradient(plan_pow(x, number(3)), x), 0, 12);
}

TEST_BACKENDS(zeros_in_norms_and_products) {
  plan_value zeros = F32(0, 0), one_zero = F32(2, 0, 5), two_zeros = F32(0, 3, 0);
  ASSERT_VALUES(gradient(plan_norm_over(zeros, PLAN_ALL_AXES, false), zeros), 0, 0);
  ASSERT_VALUES(gradient(plan_product_over(one_zero, PLAN_ALL_AXES, false), one_zero), 0, 10, 0);
  ASSERT_VALUES(gradient(plan_product_over(two_zeros, PLAN_ALL_AXES, false), two_zeros), 0, 0, 0);
}

TEST_BACKENDS(saturated_activations) {
  plan_value x = F32(120, -120), far = F32(200, -200);
  ASSERT_VALUES(test_eval(plan_sigmoid(x)), 1, 0);
  ASSERT_VALUES(gradient(plan_sigmoid(x), x), 0, 0);
  ASSERT_VALUES(test_eval(plan_softplus(far)), 200, 0);
  ASSERT_VALUES(gradient(plan_softplus(far), far), 1, 0);
  ASSERT_VALUES(gradient(plan_log_sigmoid(far), far), 0, 1);
  ASSERT_VALUES(gradient(plan_tanh(far), far), 0, 0);
  ASSERT_VALUES(gradient(plan_silu(far), far), 1, 0);
  ASSERT_VALUES(gradient(plan_elu(far, 1), far), 1, 0);
  ASSERT_VALUES(gradient(plan_gelu(far), far), 1, 0);
  ASSERT_VALUES(gradient(plan_gelu_tanh(far), far), 1, 0);
  plan_value half = INPUT(PLAN_F16, PLAN_SHAPE(2), 300, -60000); // whose squares overflow
  ASSERT_VALUES(gradient(plan_gelu(half), half), 1, 0);
  ASSERT_VALUES(gradient(plan_gelu_tanh(half), half), 1, 0);
}

TEST_BACKENDS(repeated_indices_add_up) {
  plan_value x = F32(5, 6), index = INPUT(PLAN_I64, PLAN_SHAPE(3), 1, 1, 1);
  ASSERT_VALUES(gradient(plan_mul(plan_gather(x, 0, index), F32(1, 2, 4)), x), 0, 7);
  ASSERT_VALUES(gradient(plan_mul(plan_index_select(x, 0, index), F32(1, 2, 4)), x), 0, 7);
}

TEST_BACKENDS(confidently_wrong_logits) {
  plan_value logits = INPUT(PLAN_F32, PLAN_SHAPE(1, 2), 2000, 0);
  plan_value loss = plan_cross_entropy(logits, INPUT(PLAN_I64, PLAN_SHAPE(1), 1), NULL);
  ASSERT_VALUES(test_eval(loss), 2000);
  ASSERT_VALUES(gradient(loss, logits), 1, -1);
  ASSERT_VALUES(gradient(plan_logsumexp_over(logits, PLAN_ALL_AXES, false), logits), 1, 0);

  plan_value x = F32(2000, -2000);
  plan_value binary = plan_binary_cross_entropy_with_logits(x, F32(0, 1), NULL);
  ASSERT_VALUES(test_eval(binary), 2000);
  ASSERT_VALUES(gradient(binary, x), 0.5, -0.5);
}

static const int64_t channel_counts[] = {1, 3, 8, 17, 64};

TEST_ROWS_BACKENDS(strided_depthwise_weights, COUNT_OF(channel_counts)) {
  int64_t channels = channel_counts[row];
  plan_value w = ones(PLAN_SHAPE(channels, 1, 3, 3));
  plan_conv_options options = {PLAN_SHAPE(2), PLAN_SHAPE(1), .groups = channels};
  plan_value y = plan_conv_with(ones(PLAN_SHAPE(1, channels, 4, 4)), w, PLAN_NONE, &options);
  plan_value expected = INPUT(PLAN_F32, PLAN_SHAPE(3, 3), 1, 2, 2, 2, 4, 4, 2, 4, 4);
  ASSERT_CLOSE(gradient(y, w), test_eval(plan_expand(expected, plan_value_shape(w))), 0);
}

TEST_BACKENDS(a_strided_dilated_convolution_skips_inputs) {
  plan_value x = ones(PLAN_SHAPE(1, 1, 7));
  plan_conv_options options = {.stride = PLAN_SHAPE(2), .dilation = PLAN_SHAPE(3)};
  plan_value y = plan_conv_with(x, ones(PLAN_SHAPE(1, 1, 2)), PLAN_NONE, &options);
  ASSERT_VALUES(gradient(y, x), 1, 0, 1, 1, 0, 1, 0);
}
