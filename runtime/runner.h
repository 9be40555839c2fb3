// The inside of a runner: the memory of one run at a time, bound to a state.
#ifndef RUNTIME_RUNNER_H
#define RUNTIME_RUNNER_H

#include "runtime/plan.h"
#include "runtime/state/state.h"

// The addresses that a feed or a fetch covers.
typedef struct runner_span {
  uintptr_t begin, end;
  const char *name;
  bool written;
} runner_span;

// All that a runner of several sizes has besides its plan.
typedef struct size_runners {
  int count, latest; // the size of the last run
  void *padding;     // room for it, or NULL
  plan_runner *runners[];
} size_runners;

struct plan_runner {
  const plan_t *plan;
  size_runners *sizes; // or NULL
  plan_state *state;
  uint64_t bound_id;  // the state that `tensors` were found in
  int64_t bound_size; // how many tensors it and its parents had then

  void **addresses;                 // by buffer
  void **step_args;                 // the current step's
  state_tensor **tensors;           // by variable
  struct state_prepared **prepared; // by preparation
  uint64_t prepared_from;           // 1 + the sum of the versions that those were last found to fit
  image_range preparing;            // the steps that a device is asked to prepare with

  struct workspace *workspace;            // NULL on a device, and if each run takes a spare
  int64_t workspace_bytes, touched_bytes; // that it needs of one, and touches ahead
  char *placed_in;                        // the workspace's memory that these three point into
  char *arena, *scratch;
  char **unfetched; // by output: where it goes when the caller doesn't want it
  int64_t *status;
  runner_span *spans;
  void **places;         // of the last run's inputs and outputs
  bool places_are_apart; // they were found not to overlap
  bool has_repeats;      // an output is fetched twice

  struct pool_team *team; // for this run, from its first parallel step
  bool in_group;          // the run has joined the other ranks, whose collectives it must move on
  bool profiling;
  plan_kernel_time *times;
  struct profile_timeline *timeline; // or NULL

  struct device_runner *on_device; // what the plan's device keeps for this runner
  unsigned char *flags;            // by block, in the plan's memory: the result of a while's test
  void *stream;                    // the caller's, or NULL
  bool is_under_way;               // runs have started there, and keep the state's lock
  const char *why_no_graph;        // as plan_runner_why_not_replayed gives it
};

// Cuts one allocation into aligned parts.
typedef struct carving {
  char *base; // NULL while measuring
  int64_t used;
} carving;

static inline void *carve(carving *c, int64_t count, size_t item_size) {
  int64_t at = c->used;
  c->used += round_up(count * (int64_t)item_size, MEM_ALIGNMENT);
  return c->base ? c->base + at : NULL;
}

// runtime/bind.c: checks the caller's buffers and points the plan's at them.
plan_status runner_bind_io(plan_runner *r, const run_buffers *buffers, plan_error *err);
// The one of `tensors` that has this name, or NULL. The search starts at `hint`.
const image_tensor *runner_find_tensor(const plan_t *plan, const image_tensor *tensors,
                                       int64_t count, const char *name, size_t hint);
// Copies each output that was asked for twice from its first buffer to the others.
void runner_fill_repeats(plan_runner *r, const plan_fetch *fetches, size_t fetch_count);
// Points the plan's buffers at the variables. The state is locked.
plan_status runner_bind_state(plan_runner *r, plan_error *err);

// runtime/prepare.c: then points them at what is prepared, and makes what is missing or stale.
plan_status runner_prepare(plan_runner *r, plan_error *err);

// runtime/execute.c: runs a range of the image's steps, and gives the pool back after a run's last.
plan_status runner_execute(plan_runner *r, image_range steps, plan_error *err);
// Some of the tasks of a kernel that cannot fail.
void runner_execute_tasks(plan_runner *r, const image_step *step, int64_t first, int64_t count);
void runner_leave_pool(plan_runner *r);
// The error that the runner's status words tell of, if any. Clears them.
plan_status runner_take_status(plan_runner *r, plan_error *err);

#endif
