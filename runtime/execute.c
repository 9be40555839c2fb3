// The executor: walks an image's steps, and spreads each kernel's tasks over the pool, or hands
// the steps to the plan's device.
#include "runtime/collectives/ranks.h"
#include "runtime/interp/interp.h"
#include "runtime/profile.h"
#include "runtime/system/pool.h"

#include <string.h>

// ---- Kernels, host calls and copies ----

typedef struct launch {
  image_kernel *kernel;
  void *const *args;
  char *scratch;
  int64_t scratch_bytes, first_task;
} launch;

static void run_tasks(void *context, int thread, int64_t begin, int64_t end) {
  const launch *l = context;
  l->kernel(l->args, l->scratch + thread * l->scratch_bytes, l->first_task + begin,
            l->first_task + end);
}

// A run gets its team at its first parallel step.
static void spread(plan_runner *r, pool_work *work, void *context, int64_t tasks) {
  if (tasks > 1 && !r->team) r->team = pool_enter(r->plan->stats.threads);
  pool_run(r->team, work, context, tasks);
}

plan_status runner_take_status(plan_runner *r, plan_error *err) {
  int64_t failed = r->status[0];
  if (failed == 0) return PLAN_OK;
  r->status[0] = 0;
  const image_check *check = &r->plan->checks[failed - 1];
  return interp_check_failed(r->plan->strings + check->name, r->status[failed], check->count, err);
}

static void run_kernel(plan_runner *r, const image_step *step, int64_t first, int64_t count) {
  const plan_t *plan = r->plan;
  if (plan->tables) r->step_args[step->buffers.count] = plan->tables[step->code];
  launch l = {plan->kernels[step->code], r->step_args, r->scratch, plan->image->scratch_bytes,
              first};
  spread(r, run_tasks, &l, count);
}

void runner_leave_pool(plan_runner *r) {
  pool_leave(r->team);
  r->team = NULL;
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

static plan_status copy(plan_runner *r, void *to, const void *from, int64_t bytes,
                        plan_error *err) {
  if (to == from) return PLAN_OK;
  if (r->plan->device) return r->plan->device->copy(r, to, from, bytes, err);
  spread(r, copy_part, &(copying){to, from, bytes}, ceil_div(bytes, COPY_TASK_BYTES));
  return PLAN_OK;
}

static const int32_t *gather_args(plan_runner *r, const image_step *step) {
  const int32_t *buffers = r->plan->lists + step->buffers.first;
  for (int i = 0; i < step->buffers.count; i++) r->step_args[i] = r->addresses[buffers[i]];
  return buffers;
}

void runner_execute_tasks(plan_runner *r, const image_step *step, int64_t first, int64_t count) {
  gather_args(r, step);
  run_kernel(r, step, first, count);
}

static plan_status run_on_device(plan_runner *r, const image_step *step, bool first,
                                 plan_error *err) {
  gather_args(r, step);
  return r->plan->device->step(r, step, first, err);
}

static plan_status run_plain(plan_runner *r, const image_step *step, plan_error *err) {
  const int32_t *buffers = gather_args(r, step);
  if (step->kind == RUN_KERNEL) {
    if (step->undoes) return PLAN_OK;
    run_kernel(r, step, 0, step->count);
    return step->checks ? runner_take_status(r, err) : PLAN_OK;
  }
  if (step->kind == RUN_COPY)
    return copy(r, r->step_args[1], r->step_args[0], r->plan->buffers[buffers[0]].bytes, err);
  const host_call *call = &r->plan->hosts[step->code];
  if (call->own_threads) pool_rest(r->team);
  return call->run(call->context, r->step_args, err);
}

static plan_status run_timed(plan_runner *r, const image_step *step, bool first, plan_error *err) {
  double start = profile_now();
  plan_status status = run_plain(r, step, err);
  profile_add(r, step->report, start, profile_now() - start);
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

static plan_status deliver_carried(const control *c, plan_error *err) {
  void **at = c->runner->addresses;
  plan_status status = PLAN_OK;
  for (int i = 0; status == PLAN_OK && i < c->step->carried; i++)
    status = copy(c->runner, at[c->results[i]], at[c->args[i]],
                  c->runner->plan->buffers[c->args[i]].bytes, err);
  return status;
}

static plan_status read_flag(plan_runner *r, const void *flag, bool *out_value, plan_error *err) {
  if (r->plan->device) return r->plan->device->read_flag(r, flag, out_value, err);
  *out_value = *(const unsigned char *)flag;
  return PLAN_OK;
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
  return status == PLAN_OK ? deliver_carried(&c, err) : status;
}

static plan_status run_while(plan_runner *r, const image_step *step, plan_error *err) {
  control c = open_body(r, step, 0, 0), test = open_body(r, step, 1, 0);
  void *flag = r->addresses[test.outputs[0]] = r->flags + step->body[1];
  plan_status status = runner_execute(r, test.body->prepare, err);
  if (status == PLAN_OK) status = runner_execute(r, c.body->prepare, err);
  for (bool into_spares = false; status == PLAN_OK; into_spares = !into_spares) {
    for (int i = 0; i < step->carried; i++) r->addresses[test.args[i]] = r->addresses[c.args[i]];
    status = runner_execute(r, test.body->steps, err);
    bool again = false;
    if (status == PLAN_OK) status = read_flag(r, flag, &again, err);
    if (status != PLAN_OK || !again) break;
    status = take_turn(&c, into_spares, err);
  }
  return status == PLAN_OK ? deliver_carried(&c, err) : status;
}

static plan_status run_cond(plan_runner *r, const image_step *step, plan_error *err) {
  bool condition = false;
  plan_status status =
      read_flag(r, r->addresses[r->plan->lists[step->buffers.first]], &condition, err);
  if (status != PLAN_OK) return status;
  control c = open_body(r, step, condition ? 0 : 1, 1);
  status = runner_execute(r, c.body->prepare, err);
  return status == PLAN_OK ? runner_execute(r, c.body->steps, err) : status;
}

// Takes back what the steps from `first` to before `end` wrote to variables.
static void undo(plan_runner *r, const image_step *first, const image_step *end) {
  while (end != first) {
    end--;
    if (end->kind == RUN_KERNEL && end->undoes) runner_execute_tasks(r, end, 0, end->count);
  }
}

plan_status runner_execute(plan_runner *r, image_range steps, plan_error *err) {
  plan_status status = PLAN_OK;
  const image_step *first = r->plan->steps + steps.first, *step = first;
  for (; status == PLAN_OK && step < first + steps.count; step++) {
    if (step->kind == RUN_SCAN)
      status = run_scan(r, step, err);
    else if (step->kind == RUN_WHILE)
      status = run_while(r, step, err);
    else if (step->kind == RUN_COND)
      status = run_cond(r, step, err);
    else if (r->plan->device)
      status = run_on_device(r, step, step == first || step[-1].report != step->report, err);
    else if (r->profiling && step->report >= 0)
      status = run_timed(r, step, step == first || step[-1].report != step->report, err);
    else
      status = run_plain(r, step, err);
    if (r->in_group) r->plan->ranks->poll(r->plan->ranks->group);
  }
  if (status != PLAN_OK && !r->plan->device) undo(r, first, step); // a device learns of it later
  return status;
}
