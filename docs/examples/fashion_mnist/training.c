#include "training.h"

#include "../example.h"

#include <unistd.h>

// Runs a plan on the examples order[first], order[first + 1] and so on, wrapping at the end.
static void run_batch(const plan_t *plan, plan_state *state, const dataset *data, const int *order,
                      int first, plan_fetch fetch) {
  uint8_t images[BATCH][SIDE * SIDE], labels[BATCH];
  for (int i = 0; i < BATCH; i++) {
    int example = (first + i) % data->count;
    if (order) example = order[example];
    memcpy(images[i], data->images[example], sizeof images[i]);
    labels[i] = data->labels[example];
  }
  plan_feed feeds[] = {plan_feed_of("images", PLAN_U8, PLAN_SHAPE(BATCH, 1, SIDE, SIDE), images),
                       plan_feed_of("labels", PLAN_U8, PLAN_SHAPE(BATCH), labels)};
  check(plan_run(plan, state, feeds, 2, &fetch, 1, &err) == PLAN_OK);
}

float train_step(const plan_t *plan, plan_state *state, const dataset *data, const int *order,
                 int first) {
  float loss;
  run_batch(plan, state, data, order, first, plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss));
  return loss;
}

// A bar that redraws itself in a terminal, and a few plain lines elsewhere.
static void show_progress(int done, int steps, double loss) {
  enum { WIDTH = 40 };
  bool redraw = isatty(STDOUT_FILENO);
  int updates = redraw ? 200 : 10;
  if (done * updates / steps == (done - 1) * updates / steps) return;
  char bar[WIDTH + 1] = {0};
  for (int i = 0; i < WIDTH; i++) bar[i] = i < done * WIDTH / steps ? '#' : '.';
  printf("[%s] step %d/%d, loss %.3f%c", bar, done, steps, loss,
         redraw && done < steps ? '\r' : '\n');
  fflush(stdout);
}

void train(const plan_t *plan, plan_state *state, const dataset *data, int steps) {
  int *order = calloc((size_t)data->count, sizeof *order);
  if (!order) exit(1);
  unsigned short seed[3] = {1, 2, 3};
  double recent_loss = 0;
  for (int step = 0, first = data->count; step < steps; step++, first += BATCH) {
    if (first >= data->count) { // a new epoch, in a new order
      for (int i = 0; i < data->count; i++) {
        int other = (int)(nrand48(seed) % (i + 1));
        order[i] = order[other];
        order[other] = i;
      }
      first = 0;
    }
    double loss = train_step(plan, state, data, order, first);
    recent_loss += (loss - recent_loss) / (step < 20 ? step + 1 : 20);
    show_progress(step + 1, steps, recent_loss);
  }
  free(order);
}

double accuracy(const plan_t *plan, plan_state *state, const dataset *data, int count) {
  int correct = 0;
  for (int first = 0; first < count; first += BATCH) {
    int64_t guesses[BATCH];
    run_batch(plan, state, data, NULL, first,
              plan_fetch_of("guesses", PLAN_I64, PLAN_SHAPE(BATCH), guesses));
    for (int i = 0; i < BATCH && first + i < count; i++)
      correct += guesses[i] == data->labels[first + i];
  }
  return (double)correct / count;
}
