// The collectives of a CUDA plan, by NCCL on a stream of the group's own.
//
// The ranks' hosts still vote before each one, which costs the device nothing: they run ahead of
// it. So none is ever put on a stream unless all ranks put it there. For the same reason such a
// plan is launched step by step, not as a graph.
#ifndef RUNTIME_CUDA_NCCL_H
#define RUNTIME_CUDA_NCCL_H

#include "runtime/runner.h"

// Makes the collective steps of an assembled plan NCCL's. Needs the guard of the plan's arena.
void nccl_load(plan_t *plan);

// These are for a run in a group, with the device's context current.

// Before its steps. The group's first run makes the communicator.
plan_status nccl_connect(plan_runner *r, plan_error *err);
// Waits for the runner's stream, unless another rank fails meanwhile. The status words are then
// this rank's own.
plan_status nccl_wait(plan_runner *r, plan_error *err);
// After its steps: takes this rank's outcome, and gives the one that all ranks share.
plan_status nccl_finish(plan_runner *r, plan_status status, plan_error *err);

#endif
