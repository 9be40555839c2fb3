// What a plan and a runner keep on a GPU, and the parts of a run.
#ifndef RUNTIME_CUDA_RUN_H
#define RUNTIME_CUDA_RUN_H

#include "runtime/cuda/device.h"
#include "runtime/runner.h"

// How many graphs a runner keeps. A graph holds addresses, so each state and each set of the
// caller's device buffers needs its own.
#define CUDA_KEPT_GRAPHS 4
// How many steps are timed before the host waits to read their events.
#define CUDA_TIMED_STEPS 128

typedef struct device_plan {
  const cuda_device *device;
  cu_module *modules;
  int module_count;
  cu_function *kernels; // by number
  void *constant_memory;
  void **constants;         // by buffer
  int64_t workspace_bytes;  // for cuBLAS; 0 if the plan has no products
  int64_t host_step_bytes;  // the most that a host step reads and writes
  bool reports_status;      // a step may set the status word
  const char *why_no_graph; // NULL if the entry's steps are worth a graph, and can be one
  int32_t
      steps_before_writes; // those of the entry that leave the variables alone, or can be undone
  int32_t undoable_end;    // a runner's, once it has started every step
} cuda_plan;

// Where a feed or a fetch meets the device.
typedef struct cuda_port {
  void *staging;       // device memory, for when the caller's can't be used in place
  void *pinned;        // host memory that a small fetch passes through, or NULL
  void *destination;   // the caller's, while what is on its way through there is not delivered
  const void *checked; // the caller's last buffer
  bool checked_on_device;
  int moves; // how often that has changed
} cuda_port;

typedef struct cuda_graph {
  cu_graph_exec exec; // or NULL
  void **addresses;   // what it was captured with
} cuda_graph;

typedef struct cuda_timing {
  cu_event start, end;
  int32_t report;
} cuda_timing;

typedef struct cuda_blas {
  cublas_handle handle;
  struct cuda_blas *next; // while no runner has it
} cuda_blas;

typedef struct device_runner {
  arena arena; // the host memory
  const cuda_plan *loaded;
  void *memory,
      *pinned;         // one allocation on the device and one of page-locked host memory, in parts
  int64_t *status;     // the device's words. The runner's own are their pinned copy
  unsigned char *flag; // pinned
  void **parameters;   // the address of each of the runner's `step_args`
  char *host_step_memory;
  cuda_port *ports; // the inputs', then the outputs'

  cu_stream stream;      // where work goes now
  cu_event finished;     // follows the last run that was only started
  bool has_context;      // false if it could not be made current again after a host step
  bool status_is_clear;  // on the device
  bool may_have_written; // this run has started steps that write variables for good
  int32_t undoable_end;  // the steps of this run that undo are before this one of the plan's; or 0

  cuda_blas *blas;
  cu_stream blas_stream;
  void *workspace;

  cu_stream capture_stream;
  cuda_graph graphs[CUDA_KEPT_GRAPHS];
  void **addresses, **last_missed; // this run's, and those of the last run that found no graph
  int next_graph, failed_captures;
  plan_error capture_failure; // the latest

  cuda_timing timings[CUDA_TIMED_STEPS];
  int timing_count; // of those that have not been read
} cuda_runner;

static inline int64_t cuda_status_bytes(const plan_t *plan) {
  return (1 + plan->image->checks.count) * (int64_t)sizeof(int64_t);
}

// survey.c: fills in `loaded` from `host_step_bytes` on. Needs the guard of the plan's arena.
void cuda_survey_steps(plan_t *plan, cuda_plan *loaded);

// Apart from the accelerator's own operations, the rest need the device's context current.

// runner.c: the accelerator's `open`, `close`, `run`, `can_queue` and `wait`.
plan_status cuda_runner_open(plan_runner *r, plan_error *err);
void cuda_runner_close(plan_runner *r);
plan_status cuda_run(plan_runner *r, const run_buffers *buffers, plan_error *err);
bool cuda_can_queue(const plan_runner *r);
plan_status cuda_finish(plan_runner *r, plan_error *err);

// steps.c: its `step`, `copy` and `read_flag`.
plan_status cuda_step(plan_runner *r, const image_step *step, bool first_of_report,
                      plan_error *err);
plan_status cuda_step_copy(plan_runner *r, void *to, const void *from, int64_t bytes,
                           plan_error *err);
plan_status cuda_read_flag(plan_runner *r, const void *flag, bool *out_value, plan_error *err);
// After a failure: starts the steps that take back what the run has written.
plan_status cuda_undo(plan_runner *r, plan_error *err);
// Adds the times of the steps so far, which have finished, to the profile.
plan_status cuda_read_timings(plan_runner *r, plan_error *err);
// Starts the status words on their way to the runner's own.
plan_status cuda_send_status(plan_runner *r, plan_error *err);
// Waits for the work so far, and reports a check that failed in it.
plan_status cuda_wait(plan_runner *r, plan_error *err);

// ports.c: before the steps, points the plan at device memory for each feed and fetch, and sends
// the feeds. After them, starts the fetches on their way; and after the wait, delivers the last, if
// they have `arrived`.
plan_status cuda_ports_send(plan_runner *r, const run_buffers *buffers, plan_error *err);
plan_status cuda_ports_receive(plan_runner *r, const run_buffers *buffers, plan_error *err);
void cuda_ports_deliver(plan_runner *r, bool arrived);

// graph.c: a graph of the entry's steps on this run's addresses, or NULL to launch them one by one.
// Sets the runner's `why_no_graph`.
cu_graph_exec cuda_graph_for_run(plan_runner *r);
// Needs the guard of the runner's arena, and no context.
void cuda_graphs_allocate(plan_runner *r);
void cuda_graphs_close(cuda_runner *d);

// product.c
plan_status cuda_products_open(cuda_runner *d, plan_error *err);
void cuda_products_close(cuda_runner *d);
plan_status cuda_product(cuda_runner *d, const image_product *product, void *const *buffers,
                         plan_error *err);

#endif
