// A small classifier and its batch, for tests of the CUDA runtime on the stand-in driver.
#ifndef TESTS_RUNTIME_CUDA_TRAINER_H
#define TESTS_RUNTIME_CUDA_TRAINER_H

#include "tests/cuda/standin/standin.h"
#include "tests/support/support.h"

enum { ROWS = 4, FEATURES = 8, CLASSES = 3 };

typedef struct trainer {
  plan_entry *step;    // checks the labels, gives the loss and updates the weights
  plan_entry *measure; // gives the loss, and has weights to prepare
  float x[ROWS * FEATURES];
  int64_t labels[ROWS];
  plan_feed feeds[2];
} trainer;

trainer *trainer_new(void);
// These fail the test on an error.
plan_t *lower_on(const plan_entry *entry, plan_backend backend, int device);
plan_state *fresh_state(void);
float loss_of(const trainer *t, const plan_t *plan, plan_state *state);

plan_status try_run(const trainer *t, const plan_t *plan, plan_state *state, float *out_loss,
                    plan_error *err);
// Whether every tensor of `expected` can be read from `actual`, and is the same to rounding.
bool states_match(const plan_state *actual, const plan_state *expected);

#define ASSERT_LOSS(actual, expected) ck_assert_float_eq_tol(actual, expected, 1e-4)
#define ASSERT_CUDA(call) ck_assert_int_eq(call, CUDA_SUCCESS)

#endif
