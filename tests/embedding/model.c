#include "tests/embedding/model.h"

#include <math.h>

static float images[MODEL_BATCH * MODEL_INPUTS];
static int64_t labels[MODEL_BATCH];

__attribute__((constructor)) static void make_examples(void) {
  for (int i = 0; i < MODEL_BATCH * MODEL_INPUTS; i++) images[i] = (float)(i * 37 % 101 - 50) / 50;
  for (int i = 0; i < MODEL_BATCH; i++) labels[i] = i % MODEL_CLASSES;
}

plan_entry *model_record(plan_graph *g, bool training) {
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(MODEL_BATCH, MODEL_INPUTS));
  plan_value y = plan_input(g, "y", PLAN_I64, PLAN_SHAPE(MODEL_BATCH));
  plan_value h = plan_relu(plan_linear(x, "hidden", MODEL_HIDDEN, NULL));
  plan_value loss = plan_cross_entropy(plan_linear(h, "head", MODEL_CLASSES, NULL), y, NULL);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "loss", loss);
  if (training) plan_adam(entry, loss, plan_scalar(g, 1e-3), NULL);
  return entry;
}

plan_t *model_lower(bool training, int threads) {
  plan_options options = plan_options_default();
  options.threads = threads;
  plan_graph *g = plan_graph_new();
  plan_t *plan = plan_lower(model_record(g, training), &options, NULL);
  plan_graph_free(g);
  return plan;
}

model_batch model_data(void) {
  return (model_batch){{plan_feed_of("x", PLAN_F32, PLAN_SHAPE(MODEL_BATCH, MODEL_INPUTS), images),
                        plan_feed_of("y", PLAN_I64, PLAN_SHAPE(MODEL_BATCH), labels)}};
}

float model_run(const plan_t *plan, plan_state *state) {
  float loss;
  model_batch batch = model_data();
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss);
  return plan_run(plan, state, batch.feeds, 2, &fetch, 1, NULL) == PLAN_OK ? loss : NAN;
}

float model_train(const plan_t *step) {
  plan_state *state = plan_state_new_for_plan(step, 1, NULL);
  float loss = NAN;
  for (int i = 0; i < 3; i++) loss = model_run(step, state);
  plan_state_free(state);
  return loss;
}

float model_lower_and_train(int threads) {
  plan_t *step = model_lower(true, threads);
  float loss = model_train(step);
  plan_free(step);
  return loss;
}
