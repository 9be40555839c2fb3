// plan_mixed_precision, against casts that are written out, and its scaling of the loss.
#include "tests/support/support.h"

#include <string.h>

static plan_value product(int kind, plan_value x, plan_value w, plan_value third) {
  if (kind == 0) return plan_matmul(x, plan_transpose(w, 1, 2));
  if (kind == 1) return plan_linear_with(x, plan_reshape(w, PLAN_SHAPE(-1, 16)), PLAN_NONE);
  if (kind == 2) return plan_conv_with(x, plan_slice(w, 2, 0, 3, 1), third, NULL);
  return plan_attention(x, w, third, NULL);
}

TEST_ROWS_BACKENDS(products_are_those_of_rounded_operands, 8) {
  plan_dtype narrow = row / 4 ? PLAN_F16 : PLAN_BF16;
  plan_value wrt[2], y[2], values[6];
  for (int i = 0; i < 2; i++) wrt[i] = test_random(PLAN_F32, PLAN_SHAPE(2, 9, 16), -1, 1);
  plan_value third =
      test_random(PLAN_F32, row % 4 == 2 ? PLAN_SHAPE(2) : PLAN_SHAPE(2, 9, 16), -1, 1);
  y[0] = plan_cast(product(row % 4, plan_cast(wrt[0], narrow), plan_cast(wrt[1], narrow),
                           plan_cast(third, narrow)),
                   PLAN_F32);
  ck_assert_int_eq(plan_mixed_precision(test_graph(), narrow), PLAN_OK);
  y[1] = product(row % 4, wrt[0], wrt[1], third);
  ck_assert_int_eq(plan_value_dtype(y[1]), PLAN_F32);
  for (int i = 0; i < 2; i++) {
    values[3 * i] = y[i];
    plan_grad(plan_sum(plan_square(y[i])), wrt, 2, &values[3 * i + 1]);
  }
  test_tensor got[6];
  test_eval_all(values, 6, got);
  for (int i = 0; i < 3; i++) ASSERT_CLOSE(got[3 + i], got[i], 0);
}

TEST(f32_turns_it_off_and_a_quantized_weight_stays_as_it_is) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(3, 32), -1, 1);
  plan_value w = plan_dequantize(test_random(PLAN_U8, PLAN_SHAPE(4, 34), 0, 50), PLAN_Q8_0);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_mixed_precision(test_graph(), PLAN_BF16);
  plan_output(entry, "quantized", plan_linear_with(x, w, PLAN_NONE));
  plan_mixed_precision(test_graph(), PLAN_F32);
  plan_output(entry, "plain", plan_linear_with(x, x, PLAN_NONE));
  char *graph = plan_stage_text(entry, PLAN_STAGE_GRAPH, NULL, NULL);
  ck_assert(!strstr(graph, "bf16"));
  plan_text_free(graph);
  ck_assert_int_eq(plan_mixed_precision(test_graph(), PLAN_F64), PLAN_BAD_DTYPE);
}

static float scalar_in(const plan_state *state, const char *name, plan_shape shape) {
  float x = 0;
  plan_error err;
  ASSERT_OK(plan_state_read(state, name, PLAN_F32, shape, &x, &err), err);
  return x;
}

// The loss is gain * x * w, with x = 1. Unscaled, a gain of 2^-30 is 0 in f16; scaled, one of 2
// overflows until the scale is 2^14.
TEST_BACKENDS(a_scaled_loss_keeps_small_gradients_and_skips_overflows) {
  plan_graph *g = test_graph();
  plan_shape one = PLAN_SHAPE(1, 1);
  plan_mixed_precision(g, PLAN_F16);
  plan_value w = plan_param(g, "w", PLAN_F32, one, (plan_init){0});
  plan_value y = plan_matmul(plan_input(g, "x", PLAN_F32, one), w);
  plan_entry *step = plan_entry_new(g);
  plan_sgd(step, plan_sum(plan_mul(y, plan_input(g, "gain", PLAN_F32, one))), plan_scalar(g, 1),
           NULL);
  plan_error err;
  plan_options options = test_options();
  plan_t *plan = plan_lower(step, &options, &err);
  plan_state *state = plan_state_new(g, 0, &err);
  float gain = 0;
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, one, &(float){1}),
                       plan_feed_of("gain", PLAN_F32, one, &gain)};
  const struct {
    float gain;
    int runs;
    float w, scale;
  } stages[] = {{0x1p-30F, 1, -0x1p-30F, 65536},
                {2, 1, -0x1p-30F, 32768},
                {2, 1, -0x1p-30F, 16384},
                {2, 1, -2, 16384},
                {0, 1998, -2, 16384},
                {0, 1, -2, 32768}};
  for (size_t i = 0; i < sizeof stages / sizeof *stages; i++) {
    gain = stages[i].gain;
    for (int run = 0; run < stages[i].runs; run++)
      ASSERT_OK(plan_run(plan, state, feeds, 2, NULL, 0, &err), err);
    ck_assert_float_eq(scalar_in(state, "w", one), stages[i].w);
    ck_assert_float_eq(scalar_in(state, "optimizer.loss_scale", PLAN_SCALAR), stages[i].scale);
  }
  plan_state_free(state), plan_free(plan);
}
