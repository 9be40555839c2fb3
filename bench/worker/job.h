// One case on one of Gradplan's backends: its plan, state and buffers, ready to run.
#ifndef BENCH_WORKER_JOB_H
#define BENCH_WORKER_JOB_H

#include "recording.h"
#include "tensors.h"

typedef struct job {
  recording recorded;
  plan_t *plan;
  plan_state *state;
  plan_runner *runner;
  plan_feed feeds[MAX_INPUTS];
  plan_fetch *fetches;
  size_t fetch_count;
  bool on_gpu; // where the feeds and fetches are
  double compile_seconds;
  plan_error error; // why the last call that returned false did so
} job;

// Records and compiles the case, and makes its data. Call job_clear afterwards, even on failure.
bool job_prepare(job *j, const bench_case *row, bool small, const plan_options *options);
void job_clear(job *j);

bool job_run(job *j, int64_t times);

// The inputs, params and buffers for the peers. Call it before the interpreter's first run.
bool job_list_data(job *j, tensor_list *out_list);
// Makes the first run, and lists what it gave. For a training step that is also each param's
// gradient, as Adam's first moment, and the loss of a second step, which shows the update.
bool job_list_results(job *j, tensor_list *out_list);

#endif
