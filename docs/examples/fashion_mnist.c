// Trains a small convolutional network on Fashion-MNIST for two epochs.
//
//   fashion_mnist [--quick] [FOLDER]
//
// FOLDER holds the four IDX files. With --quick it trains briefly, as a test. The network
// is in fashion_mnist/network.c.
#include "example.h"
#include "fashion_mnist/training.h"

#include <time.h>
#include <unistd.h>

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

// The fastest of `runs` training steps, on weights of their own.
static double time_step(const plan_t *plan, const dataset *data, int runs) {
  plan_state *scratch = plan_state_new_for_plan(plan, 1, &err);
  check(scratch);
  double best = 0;
  for (int run = 0; run < runs; run++) {
    double start = milliseconds();
    train_step(plan, scratch, data, NULL, run * BATCH);
    double time = milliseconds() - start;
    if (run == 0 || time < best) best = time;
  }
  plan_state_free(scratch);
  return best;
}

int main(int argc, char **argv) {
  bool quick = is_quick(argc, argv);
  const char *folder = argc > 1 + quick ? argv[1 + quick] : DEBIAN_FOLDER;
  if (argc > 2 + quick || folder[0] == '-') {
    fprintf(stderr, "usage: %s [--quick] [FOLDER]\n", argv[0]);
    return 2;
  }
  if (quick && (access(folder, R_OK) != 0 || !plan_backend_available(PLAN_CPU, NULL))) return 77;
  dataset training, test;
  if (!dataset_read(folder, "train", &training) || !dataset_read(folder, "t10k", &test)) exit(1);
  int steps = quick ? QUICK_STEPS : EPOCHS * ((training.count + BATCH - 1) / BATCH);

  // Record once, and compile. The plans and the state outlive the graph.
  plan_graph *g = plan_graph_new();
  plan_entry *step = record_training(g, steps);
  plan_t *fused = compile(step, PLAN_CPU), *interpreted = compile(step, PLAN_INTERP);
  plan_t *guess = compile(record_guessing(g), PLAN_CPU);
  plan_state *state = plan_state_new(g, /*seed*/ 1, &err);
  check(state);
  plan_graph_free(g);

  puts(plan_describe(fused));
  train(fused, state, &training, steps);
  double slow = time_step(interpreted, &training, quick ? 1 : 3);
  double fast = time_step(fused, &training, quick ? 1 : 50);
  printf("one step: %.1f ms interpreted, %.2f ms fused (%.0fx)\n", slow, fast, slow / fast);
  double score = accuracy(guess, state, &test, quick && test.count > 640 ? 640 : test.count);
  printf("test accuracy: %.4f\n", score);

  plan_state_free(state);
  plan_free(fused);
  plan_free(interpreted);
  plan_free(guess);
  dataset_free(&training);
  dataset_free(&test);
  return quick && score < 0.6;
}
