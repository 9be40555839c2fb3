// Runs the export `model` on the tensors of a file, which it takes in the order of its inputs, and
// prints each run's first number.
//
//   player INPUTS RUNS CHECKPOINT
#include "model.h"

#include <gradplan.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_INPUTS = 4, MAX_ELEMENTS = 1024 };
static plan_error err;

static void check(bool ok) {
  if (ok) return;
  fprintf(stderr, "%s\n", err.message);
  exit(1);
}

int main(int argc, char **argv) {
  static double data[MAX_INPUTS][MAX_ELEMENTS];
  static float output[MAX_ELEMENTS];
  plan_t *plan = argc == 4 ? plan_from_export(&model, NULL, 0, NULL, &err) : NULL;
  plan_file *file = plan ? plan_file_open(argv[1], &err) : NULL;
  plan_state *state = file ? plan_state_new_for_plan(plan, 1, &err) : NULL;
  check(state && plan_input_count(plan) == plan_file_count(file));
  plan_feed feeds[MAX_INPUTS];
  for (size_t i = 0; i < plan_input_count(plan); i++) {
    plan_tensor_info x = plan_input_info(plan, i);
    check(!plan_file_read(file, plan_file_info(file, i).name, x.dtype, x.shape, data[i], &err));
    feeds[i] = plan_feed_of(x.name, x.dtype, x.shape, data[i]);
  }
  plan_tensor_info y = plan_output_info(plan, 0);
  plan_fetch fetch = plan_fetch_of(y.name, PLAN_F32, y.shape, output);
  for (long run = strtol(argv[2], NULL, 10); run > 0; run--) {
    check(!plan_run(plan, state, feeds, plan_input_count(plan), &fetch, 1, &err));
    printf("%.9g\n", (double)output[0]);
  }
  check(!plan_state_save(state, argv[3], NULL, &err));
}
