// An entry of the test's graph, compiled and given a state, for tests that take several runs.
#ifndef TESTS_FRONTEND_NN_STEPPER_H
#define TESTS_FRONTEND_NN_STEPPER_H

#include "tests/support/support.h"

typedef struct stepper {
  plan_t *plan;
  plan_state *state;
} stepper;

// With a new state of seed 1. The entry may have at most one output.
stepper stepper_of(const plan_entry *entry);
stepper stepper_for_value(plan_value x);
void stepper_free(stepper s);

// Runs the plan, and returns its output if it has one.
test_tensor stepper_run(stepper s);
// A variable's tensor in the state.
test_tensor stepper_read(stepper s, const char *name);

#endif
