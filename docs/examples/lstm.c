// An LSTM learns the adding problem: given a sequence of numbers, of which two are marked, give the
// sum of those two. It has to carry the first across the steps between them.
#include "example.h"

enum { BATCH = 32, TIME = 12, HIDDEN = 24 };

// 1 at a random place in each row, within the half of the time that starts at `first`.
static plan_value marker(plan_graph *g, int first) {
  plan_value place = plan_random_integers(plan_random_key(g, "data"), PLAN_SHAPE(BATCH), TIME / 2);
  return plan_one_hot(plan_add(place, plan_scalar(g, first)), PLAN_F32, TIME);
}

// The squared error on a batch that is drawn anew in each run.
static plan_value record_loss(plan_graph *g) {
  plan_value numbers =
      plan_random_uniform(plan_random_key(g, "data"), PLAN_F32, PLAN_SHAPE(BATCH, TIME));
  plan_value early = marker(g, 0), marks = plan_add(early, marker(g, TIME / 2));
  plan_value sums = plan_sum_over(plan_mul(numbers, marks), PLAN_AXES(1), true);

  plan_value x = plan_stack((plan_value[]){numbers, marks}, 2, -1); // [BATCH, TIME, 2]
  plan_rnn_state last;
  plan_lstm(x, "lstm", HIDDEN, NULL, &last);
  return plan_mse_loss(plan_linear(plan_squeeze(last.hidden, 0), "head", 1, NULL), sums, NULL);
}

int main(int argc, char **argv) {
  int steps = is_quick(argc, argv) ? 500 : 3000, report_every = steps / 10;
  plan_graph *g = plan_graph_new();
  plan_value loss = record_loss(g);
  plan_adam_options adam = plan_adam_options_default();
  adam.common.clip_norm = 1;
  plan_value rate =
      plan_cosine_schedule(plan_scalar(g, 0.03), plan_optimizer_step(g, NULL), steps, 0);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "loss", loss);
  plan_adam(entry, loss, rate, &adam);
  plan_t *plan = compile(entry, PLAN_AUTO);
  plan_state *state = plan_state_new(g, /*seed*/ 1, &err);
  check(state);
  plan_graph_free(g);

  puts("always answering 1 would have an error of 0.167");
  double mean = 0;
  for (int done = 0; done < steps; done += report_every) {
    mean = 0;
    for (int i = 0; i < report_every; i++) {
      float error;
      plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &error);
      check(plan_run(plan, state, NULL, 0, &fetch, 1, &err) == PLAN_OK);
      mean += (double)error / report_every;
    }
    printf("step %4d: squared error %.4f\n", done + report_every, mean);
  }

  plan_state_free(state);
  plan_free(plan);
  return !(mean < 0.02);
}
