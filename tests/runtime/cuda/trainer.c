#include "tests/runtime/cuda/trainer.h"

trainer *trainer_new(void) {
  plan_graph *g = test_graph();
  trainer *t = test_alloc(sizeof *t);
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(ROWS, FEATURES));
  plan_value labels = plan_input(g, "labels", PLAN_I64, PLAN_SHAPE(ROWS));
  plan_value logits = plan_linear(x, "head", CLASSES, NULL);
  plan_value weight =
      plan_param(g, "head.weight", PLAN_F32, PLAN_SHAPE(CLASSES, FEATURES), (plan_init){0});
  plan_value loss =
      plan_add(plan_cross_entropy(logits, labels, NULL), plan_sum(plan_mul(weight, weight)));
  t->measure = plan_entry_new(g);
  plan_output(t->measure, "loss", loss);
  t->step = plan_entry_new(g);
  plan_output(t->step, "loss", loss);
  plan_sgd(t->step, loss, plan_scalar(g, 0.1), NULL);

  for (int i = 0; i < ROWS * FEATURES; i++) t->x[i] = (float)test_uniform(-1, 1);
  for (int i = 0; i < ROWS; i++) t->labels[i] = i % CLASSES;
  t->feeds[0] = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(ROWS, FEATURES), t->x);
  t->feeds[1] = plan_feed_of("labels", PLAN_I64, PLAN_SHAPE(ROWS), t->labels);
  return t;
}

plan_t *lower_on(const plan_entry *entry, plan_backend backend, int device) {
  plan_options options = plan_options_default();
  options.backend = backend;
  options.device = device;
  options.threads = 1;
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}

plan_state *fresh_state(void) {
  plan_error err;
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  ck_assert_msg(state, "%s", err.message);
  return state;
}

plan_status try_run(const trainer *t, const plan_t *plan, plan_state *state, float *out_loss,
                    plan_error *err) {
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, out_loss);
  return plan_run(plan, state, t->feeds, 2, &fetch, 1, err);
}

float loss_of(const trainer *t, const plan_t *plan, plan_state *state) {
  float loss = NAN;
  plan_error err;
  ASSERT_OK(try_run(t, plan, state, &loss, &err), err);
  return loss;
}

static bool read_tensor(const plan_state *state, plan_tensor_info info, test_tensor *out_tensor) {
  int64_t count = plan_shape_count(info.shape);
  *out_tensor = (test_tensor){info.dtype, info.shape, count,
                              test_alloc((size_t)count * plan_dtype_size(info.dtype))};
  return plan_state_read(state, info.name, info.dtype, info.shape, out_tensor->data, NULL) ==
         PLAN_OK;
}

bool states_match(const plan_state *actual, const plan_state *expected) {
  for (size_t i = 0; i < plan_state_count(expected); i++) {
    plan_tensor_info info = plan_state_info(expected, i);
    test_tensor got, wanted;
    if (!read_tensor(actual, info, &got) || !read_tensor(expected, info, &wanted)) return false;
    for (int64_t j = 0; j < got.count; j++)
      if (!test_numbers_match(test_at(got, j), test_at(wanted, j), 1e-5)) return false;
  }
  return true;
}
