// What the tests of several ranks share. Every rank runs every test, in one process.
#ifndef TESTS_MPI_RANKS_H
#define TESTS_MPI_RANKS_H

#include "tests/support/support.h"

#include <gradplan_mpi.h>

extern plan_error err;
extern int rank, ranks;

// Begins a test: sets `rank` and `ranks`, and makes a group of them all. The next call frees it,
// with the plans and states below, and so ends the runs of ranks that a failed test left behind.
plan_group *ranks_begin(void);
void ranks_leave_group(void);

// On the test's backend; each rank has a GPU of its own.
plan_options ranks_options(void);
plan_t *ranks_lower(const plan_entry *entry);
plan_t *ranks_lower_with(const plan_entry *entry, plan_options options);
// A state of the test's graph.
plan_state *ranks_state(uint64_t seed);

// Computes values of the test's graph over a group, on the test's inputs.
void ranks_eval(plan_group *over, const plan_value *values, size_t count, test_tensor *out_tensors);

test_tensor state_tensor_named(const plan_state *state, const char *name);
// A hash of all of a state's bits.
uint64_t state_bits(const plan_state *state);
bool same_on_all_ranks(uint64_t number);

// ---- model.c: a small CNN, and batches for it ----

enum { WHOLE_BATCH = 24 };

typedef struct model {
  plan_entry *entry;
  plan_value x, loss; // the entry has no optimizer yet
  int64_t batch;
} model;

// Records it in the test's graph, with or without batch norms.
model model_record(int64_t batch, bool norms);
// Runs a step on the rank's share of batch number `step`, or on all of it. It also feeds "rate".
plan_status model_step(const model *m, const plan_t *plan, plan_state *state, int step);
void assert_states_close(const plan_state *actual, const plan_state *expected);

#endif
