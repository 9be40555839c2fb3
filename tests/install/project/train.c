// Trains a small classifier, written as a user would. It is valid C11 and C++17.
#include <gradplan.h>
#include <stdio.h>

static float images[128 * 784];
static int64_t labels[128];

int main(void) {
  for (int i = 0; i < 128; i++) { // one bright pixel gives the class away
    labels[i] = i % 10;
    images[i * 784 + i % 10] = 10;
  }

  plan_graph *g = plan_graph_new();
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(128, 784));
  plan_value y = plan_input(g, "y", PLAN_I64, PLAN_SHAPE(128));
  plan_value h = plan_relu(plan_linear(x, "hidden", 256, NULL)); /* hidden.weight, hidden.bias */
  plan_value loss = plan_cross_entropy(plan_linear(h, "head", 10, NULL), y, NULL);

  plan_entry *step = plan_entry_new(g); /* one callable function of the graph */
  plan_output(step, "loss", loss);
  plan_adam(step, loss, plan_scalar(g, 1e-3), NULL); /* records gradients and updates */

  plan_error err;
  plan_options options = plan_options_default();
  options.backend = PLAN_CPU;
  plan_t *plan = plan_lower(step, &options, &err); /* NULL on failure */
  plan_state *state = plan_state_new(g, /*seed*/ 1, &err);
  plan_graph_free(g); /* plans and states outlive it */
  puts(plan_describe(plan));

  float value = 0, first = 0;
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(128, 784), images),
                       plan_feed_of("y", PLAN_I64, PLAN_SHAPE(128), labels)};
  plan_fetch fetches[] = {plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &value)};
  for (int i = 0; i < 50; i++) {
    if (plan_run(plan, state, feeds, 2, fetches, 1, &err) != PLAN_OK) puts(err.message);
    if (i == 0) first = value;
  }
  printf("the loss went from %g to %g\n", first, value);

  plan_state_free(state);
  plan_free(plan);

  // An untrained network guesses evenly among ten classes, so its loss is near log 10.
  return first > 2.1 && first < 2.5 && value < 0.2 ? 0 : 1;
}
