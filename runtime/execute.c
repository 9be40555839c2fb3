// The executor: walks an image's steps, and spreads each kernel's tasks over the pool.
#include "runtime/interp/interp.h"
#include "runtime/pool.h"
#include "runtime/runner.h"

#include <string.h>
#include <time.h>

// ---- Kernels, host calls and copies ----

typedef struct launch {
  image_kernel *kernel;
  void *const *args;
  char *scratch;
  int64_t scratch_bytes;
} launch;

static void run_tasks(void *context, int thread, int64_t begin, int64_t end) {
  const launch *l = context;
  l->kernel(l->args, l->scratch + thread * l->scratch_bytes, begin, end);
}

// The pool is taken at a run's first parallel step.
static void spread(plan_runner *r, pool_work *work, void *context, int64_t tasks) {
  if (tasks > 1 && r->threads == 0) r->threads = pool_enter(r->plan->stats.threads);
  if (tasks > 1 && r->threads > 1)
    pool_run(work, context, tasks);
  else
    work(context, 0, 0, tasks);
}

static plan_status run_kernel(plan_runner *r, const image_step *step, plan_error *err) {
  const plan_t *plan = r->plan;
  launch l = {plan->kernels[step->code], r->step_args, r->scratch, plan->image->scratch_bytes};
  spread(r, run_tasks, &l, step->count);

  if (!step->checks || r->status[0] == 0) return PLAN_OK;
  int64_t failed = r->status[0];
  const image_check *check = &plan->checks[failed - 1];
  r->status[0] = 0;
  return interp_check_failed(plan->strings + check->name, r->status[failed], check->count, err);
}

void runner_leave_pool(plan_runner *r) {
  if (r->threads > 1) pool_leave();
  r->threads = 0;
}

// A task's share of a copy.
#define COPY_TASK_BYTES (128 << 10)

typedef struct copying {
  char *to;
  const char *from;
  int64_t bytes;
} copying;

static void copy_part(void *context, int thread, int64_t begin, int64_t end) {
  (void)thread;
  const copying *c = context;
  int64_t first = begin * COPY_TASK_BYTES;
  memcpy(c->to + first, c->from + first,
         (size_t)(min_i64(end * COPY_TASK_BYTES, c->bytes) - first));
}

static void copy(plan_runner *r, void *to, const void *from, int64_t bytes) {
  if (to != from)
    spread(r, copy_part, &(copying){to, from, bytes}, ceil_div(bytes, COPY_TASK_BYTES));
}

static plan_status run_plain(plan_runner *r, const image_step *step, plan_error *err) {
  const int32_t *buffers = r->plan->lists + step->buffers.first;
  for (int i = 0; i < step->buffers.count; i++) r->step_args[i] = r->addresses[buffers[i]];
  if (step->kind == RUN_KERNEL) return run_kernel(r, step, err);
  if (step->kind == RUN_COPY) {
    copy(r, r->step_args[1], r->step_args[0], r->plan->buffers[buffers[0]].bytes);
    return PLAN_OK;
  }
  const host_call *call = &r->plan->hosts[step->code];
  if (call->own_threads && r->threads > 1) pool_rest();
  return call->run(call->context, r->step_args, err);
}

static double now_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static plan_status run_timed(plan_runner *r, const image_step *step, bool first, plan_error *err) {
  double start = now_seconds();
  plan_status status = run_plain(r, step, err);
  r->times[step->report].seconds += now_seconds() - start;
  r->times[step->report].calls += first;
  return status;
}

// ---- Control flow. Nothing is copied into or out of a body: its ports are pointed at memory. ----

typedef struct control {
  plan_runner *runner;
  const image_step *step;
  const image_block *body;
  const int32_t *operands, *results, *spares; // the step's buffers
  const int32_t *args, *outputs;              // the body's ports
} control;

// `skipped` operands come before those that the body takes.
static control open_body(plan_runner *r, const image_step *step, int which, int skipped) {
  const plan_t *plan = r->plan;
  const image_block *body = &plan->blocks[step->body[which]];
  control c = {r, step, body, .operands = plan->lists + step->buffers.first + skipped};
  c.results = c.operands + body->args.count;
  c.spares = c.results + body->outputs.count;
  c.args = plan->lists + body->args.first;
  c.outputs = plan->lists + body->outputs.first;
  for (int i = 0; i < body->args.count; i++) r->addresses[c.args[i]] = r->addresses[c.operands[i]];
  for (int i = 0; i < body->outputs.count; i++)
    r->addresses[c.outputs[i]] = r->addresses[c.results[i]];
  return c;
}

// A carried value goes back and forth between its result's buffer and a spare.
static plan_status take_turn(const control *c, bool into_spares, plan_error *err) {
  void **at = c->runner->addresses;
  for (int i = 0; i < c->step->carried; i++)
    at[c->outputs[i]] = at[(into_spares ? c->spares : c->results)[i]];
  plan_status status = runner_execute(c->runner, c->body->steps, err);
  for (int i = 0; i < c->step->carried; i++) at[c->args[i]] = at[c->outputs[i]];
  return status;
}

static void deliver_carried(const control *c) {
  void **at = c->runner->addresses;
  for (int i = 0; i < c->step->carried; i++)
    copy(c->runner, at[c->results[i]], at[c->args[i]], c->runner->plan->buffers[c->args[i]].bytes);
}

static void point_at_slices(plan_runner *r, const int32_t *ports, const int32_t *stacks, int first,
                            int end, int64_t index) {
  for (int i = first; i < end; i++)
    r->addresses[ports[i]] =
        (char *)r->addresses[stacks[i]] + index * r->plan->buffers[ports[i]].bytes;
}

static plan_status run_scan(plan_runner *r, const image_step *step, plan_error *err) {
  control c = open_body(r, step, 0, 0);
  plan_status status = runner_execute(r, c.body->prepare, err);
  for (int64_t turn = 0; status == PLAN_OK && turn < step->count; turn++) {
    int64_t left = step->count - 1 - turn, index = step->reverse ? left : turn;
    point_at_slices(r, c.args, c.operands, step->carried, step->carried + step->scanned, index);
    point_at_slices(r, c.outputs, c.results, step->carried, c.body->outputs.count, index);
    status = take_turn(&c, left % 2, err);
  }
  deliver_carried(&c);
  return status;
}

static plan_status run_while(plan_runner *r, const image_step *step, plan_error *err) {
  control c = open_body(r, step, 0, 0), test = open_body(r, step, 1, 0);
  unsigned char again = 0;
  r->addresses[test.outputs[0]] = &again;
  plan_status status = runner_execute(r, test.body->prepare, err);
  if (status == PLAN_OK) status = runner_execute(r, c.body->prepare, err);
  for (bool into_spares = false; status == PLAN_OK; into_spares = !into_spares) {
    for (int i = 0; i < step->carried; i++) r->addresses[test.args[i]] = r->addresses[c.args[i]];
    status = runner_execute(r, test.body->steps, err);
    if (status != PLAN_OK || !again) break;
    status = take_turn(&c, into_spares, err);
  }
  r->addresses[test.outputs[0]] = NULL;
  deliver_carried(&c);
  return status;
}

static plan_status run_cond(plan_runner *r, const image_step *step, plan_error *err) {
  const unsigned char *condition = r->addresses[r->plan->lists[step->buffers.first]];
  control c = open_body(r, step, *condition ? 0 : 1, 1);
  plan_status status = runner_execute(r, c.body->prepare, err);
  return status == PLAN_OK ? runner_execute(r, c.body->steps, err) : status;
}

plan_status runner_execute(plan_runner *r, image_range steps, plan_error *err) {
  plan_status status = PLAN_OK;
  const image_step *first = r->plan->steps + steps.first;
  for (const image_step *step = first; status == PLAN_OK && step < first + steps.count; step++) {
    if (step->kind == RUN_SCAN)
      status = run_scan(r, step, err);
    else if (step->kind == RUN_WHILE)
      status = run_while(r, step, err);
    else if (step->kind == RUN_COND)
      status = run_cond(r, step, err);
    else if (r->profiling && step->report >= 0)
      status = run_timed(r, step, step == first || step[-1].report != step->report, err);
    else
      status = run_plain(r, step, err);
  }
  return status;
}
