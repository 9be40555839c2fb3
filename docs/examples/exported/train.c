// Trains on Fashion-MNIST with exported plans. It links libgradplan_rt, and so no LLVM.
//
//   fashion_mnist_exported [--quick] [CHECKPOINT]
//
// With a CHECKPOINT, it resumes from that file if there is one, and saves to it at the end.
#include "../example.h"
#include "../fashion_mnist/training.h"
#include "classifier.h"
#include "training_step.h"

#include <unistd.h>

static int steps_taken(const plan_state *state) {
  int64_t steps;
  check(plan_state_read(state, "optimizer.step", PLAN_I64, PLAN_SCALAR, &steps, &err) == PLAN_OK);
  return (int)steps;
}

int main(int argc, char **argv) {
  bool quick = is_quick(argc, argv);
  const char *checkpoint = argc > 1 + quick ? argv[1 + quick] : NULL;
  if (quick && access(DEBIAN_FOLDER, R_OK) != 0) return 77;
  dataset training, test;
  if (!dataset_read(DEBIAN_FOLDER, "train", &training) ||
      !dataset_read(DEBIAN_FOLDER, "t10k", &test))
    exit(1);

  plan_t *step = plan_from_export(&training_step, NULL, 0, NULL, &err);
  check(step);
  plan_t *guess = plan_from_export(&classifier, NULL, 0, NULL, &err);
  check(guess);
  plan_state *state = plan_state_new_for_plan(step, /*seed*/ 1, &err);
  check(state);
  if (checkpoint && access(checkpoint, F_OK) == 0)
    check(plan_state_load(state, checkpoint, NULL, &err) == PLAN_OK);

  int left = EPOCHS * ((training.count + BATCH - 1) / BATCH) - steps_taken(state);
  train(step, state, &training, quick ? QUICK_STEPS : left);
  if (checkpoint) check(plan_state_save(state, checkpoint, NULL, &err) == PLAN_OK);
  double score = accuracy(guess, state, &test, quick ? 640 : test.count);
  printf("test accuracy after %d steps: %.4f\n", steps_taken(state), score);

  plan_state_free(state);
  plan_free(step);
  plan_free(guess);
  dataset_free(&training);
  dataset_free(&test);
  return quick && score < 0.6;
}
