// Training a CNN on the device follows the interpreter step by step, in whatever order the threads
// take their turns.
#include "tests/cuda/standin/standin.h"
#include "tests/support/support.h"

#define STEPS 5
#define BATCH 6

// Plain momentum, since Adam would blow the rounding in a gradient near 0 up to a whole step.
static plan_entry *record_step(void) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(BATCH, 1, 28, 28), 0, 1);
  for (int i = 0; i < 2; i++) {
    x = plan_conv(x, test_printf("conv%d", i), 8 << i, PLAN_SHAPE(3),
                  &(plan_conv_options){.padding = PLAN_SHAPE(1)});
    x = plan_relu(plan_batch_norm(x, test_printf("norm%d", i), true, NULL));
    x = plan_max_pool(x, PLAN_SHAPE(2), NULL);
  }
  x = plan_linear(plan_dropout(plan_flatten(x, 1, -1), "dropout", 0.1), "head", 10, NULL);
  plan_value loss = plan_cross_entropy(x, test_random(PLAN_I64, PLAN_SHAPE(BATCH), 0, 10), NULL);
  plan_entry *step = plan_entry_new(test_graph());
  plan_output(step, "loss", loss);
  plan_sgd_options options = plan_sgd_options_default();
  options.momentum = 0.9;
  plan_sgd(step, loss, plan_scalar(test_graph(), 0.005), &options);
  return step;
}

typedef struct training {
  test_tensor losses[STEPS], *variables;
  size_t variable_count;
} training;

static training train(const plan_t *plan) {
  training t;
  plan_error err;
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  for (int i = 0; i < STEPS; i++) ASSERT_OK(test_run(plan, state, &t.losses[i], &err), err);
  t.variable_count = plan_state_count(state);
  t.variables = test_alloc(t.variable_count * sizeof *t.variables);
  for (size_t i = 0; i < t.variable_count; i++) {
    plan_tensor_info info = plan_state_info(state, i);
    int64_t count = plan_shape_count(info.shape);
    void *data = test_alloc((size_t)count * plan_dtype_size(info.dtype));
    ASSERT_OK(plan_state_read(state, info.name, info.dtype, info.shape, data, &err), err);
    t.variables[i] = (test_tensor){info.dtype, info.shape, count, data};
  }
  plan_state_free(state);
  return t;
}

static void assert_same(training actual, training expected, double tolerance) {
  for (int i = 0; i < STEPS; i++) ASSERT_CLOSE(actual.losses[i], expected.losses[i], tolerance);
  for (size_t i = 0; i < expected.variable_count; i++)
    ASSERT_CLOSE(actual.variables[i], expected.variables[i], tolerance);
}

TEST(training_matches_the_interpreter_in_every_order) {
  plan_entry *step = record_step();
  plan_error err;
  plan_t *interpreted = plan_lower(step, &(plan_options){PLAN_INTERP}, &err);
  plan_t *on_device = plan_lower(step, &(plan_options){PLAN_CUDA}, &err);
  ck_assert_msg(interpreted && on_device, "%s", err.message);

  training expected = train(interpreted), shuffled = train(on_device);
  ck_assert_double_lt(test_at(expected.losses[STEPS - 1], 0), test_at(expected.losses[0], 0) / 2);
  assert_same(shuffled, expected, 1e-4);
  ck_assert_int_eq(standin()->graph_launches, STEPS);
  for (standin_order order = STANDIN_FORWARD; order <= STANDIN_REVERSE; order++) {
    standin()->order = order;
    assert_same(train(on_device), shuffled, 0);
  }
  plan_free(interpreted);
  plan_free(on_device);
  ck_assert_uint_eq(standin()->live_bytes, 0);
}
