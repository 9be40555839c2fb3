// The model that the tests train.
#include "tests/mpi/ranks.h"

enum { SIDE = 8, CLASSES = 5, PIXELS = 2 * SIDE * SIDE };

// The first norm's statistics take one pass, in f64, and the second's take two.
model model_record(int64_t batch, bool norms) {
  plan_graph *g = test_graph();
  model m = {plan_entry_new(g), plan_input(g, "x", PLAN_F32, PLAN_SHAPE(batch, 2, SIDE, SIDE)),
             .batch = batch};
  plan_value y =
      plan_conv(m.x, "conv", 4, PLAN_SHAPE(3, 3), &(plan_conv_options){.padding = PLAN_SHAPE(1)});
  if (norms) y = plan_batch_norm(y, "conv_norm", true, NULL);
  y = plan_max_pool(plan_relu(y), PLAN_SHAPE(2), NULL);
  y = plan_linear(plan_flatten(y, 1, -1), "hidden", 7, NULL);
  if (norms) y = plan_batch_norm(y, "hidden_norm", true, NULL);
  y = plan_linear(plan_tanh(y), "head", CLASSES, NULL);
  m.loss = plan_cross_entropy(y, plan_input(g, "labels", PLAN_I64, PLAN_SHAPE(batch)), NULL);
  plan_output(m.entry, "loss", m.loss);
  plan_input(g, "rate", PLAN_F32, PLAN_SCALAR);
  return m;
}

plan_status model_step(const model *m, const plan_t *plan, plan_state *state, int step) {
  float x[WHOLE_BATCH][PIXELS];
  int64_t labels[WHOLE_BATCH], first = m->batch < WHOLE_BATCH ? rank * m->batch : 0;
  test_seed((uint64_t)step);
  for (int i = 0; i < WHOLE_BATCH; i++) {
    labels[i] = test_integer(0, CLASSES - 1);
    for (int j = 0; j < PIXELS; j++) x[i][j] = (float)test_uniform(-1, 0.1 * i); // shards differ
  }
  float rate = first == 0 ? 0.1F : 7; // rank 0's counts
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, plan_value_shape(m->x), x[first]),
                       plan_feed_of("labels", PLAN_I64, PLAN_SHAPE(m->batch), labels + first),
                       plan_feed_of("rate", PLAN_F32, PLAN_SCALAR, &rate)};
  return plan_run(plan, state, feeds, 3, NULL, 0, &err);
}

void assert_states_close(const plan_state *actual, const plan_state *expected) {
  ck_assert_uint_eq(plan_state_count(actual), plan_state_count(expected));
  for (size_t i = 0; i < plan_state_count(expected); i++) {
    const char *name = plan_state_info(expected, i).name;
    ASSERT_CLOSE(state_tensor_named(actual, name), state_tensor_named(expected, name), 2e-5);
  }
}
