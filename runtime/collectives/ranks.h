// A plan's part in a group: its collective steps, and what the ranks do before and after its steps.
#ifndef RUNTIME_COLLECTIVES_RANKS_H
#define RUNTIME_COLLECTIVES_RANKS_H

#include "ir/schedule.h"
#include "runtime/runner.h"

#include <gradplan/distributed.h>

// The places in a run where ranks vote. A collective step's is PLACE_STEPS plus its number.
enum { PLACE_BEGIN, PLACE_VARIABLE, PLACE_CONNECT, PLACE_END, PLACE_STEPS };

// A tensor's old values, kept until the run that replaced them with rank 0's has succeeded.
typedef struct displaced {
  struct displaced *next;
  state_tensor *tensor;
  void *data;
} displaced;

// The executor calls through the pointers, so that it links without this folder. The group's turn
// guards `displaced`.
typedef struct plan_ranks {
  // Around a run. If `enter` succeeds, `leave` takes the run's outcome, whenever it ended, and
  // gives the one that all ranks share. Their `err` is never NULL.
  plan_status (*enter)(const plan_t *plan, plan_error *err);
  plan_status (*leave)(const plan_t *plan, plan_status status, plan_error *err);
  // Around its steps, with the state locked and bound.
  plan_status (*join)(plan_runner *r, plan_error *err);
  void (*part)(plan_runner *r, bool succeeded);
  // After each step.
  void (*poll)(plan_group *group);

  plan_group *group;
  uint64_t fingerprint;     // the same on ranks whose plans are
  bool replicates;          // its variables are the same on all ranks
  const char *local_prefix; // but for those with this in front, if it is not NULL
  displaced *displaced;
} plan_ranks;

// Makes the runs of an assembled plan the group's. `parallel` may be NULL. Needs the plan's guard.
void ranks_attach(plan_t *plan, plan_group *group, uint64_t fingerprint,
                  const plan_data_parallel_options *parallel);

// The context of a collective step's host call.
typedef struct ranks_step {
  const plan_t *plan;
  sched_collective what;
  uint64_t place;
} ranks_step;

// `number` is different for each of the plan's steps.
host_call ranks_host_call(plan_t *plan, const sched_collective *what, int number);
bool ranks_is_step(const host_call *call);

// Waits until every rank is at this place, or one has failed.
plan_status ranks_vote(const plan_t *plan, uint64_t place, plan_error *err);

// ---- replicate.c ----

// Whether the variable of this number is kept the same on all ranks.
bool ranks_is_replicated(const plan_t *plan, int variable);

// `join` and `part`.
plan_status ranks_join(plan_runner *r, plan_error *err);
void ranks_part(plan_runner *r, bool succeeded);

#endif
