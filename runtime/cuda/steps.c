// Puts one step on a runner's stream, times it if asked, and waits where the host needs a result.
#include "runtime/cuda/nccl.h"
#include "runtime/cuda/run.h"
#include "runtime/profile.h"

// ---- Waiting ----

plan_status cuda_send_status(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device;
  int64_t bytes = d->loaded->reports_status ? cuda_status_bytes(r->plan) : 0;
  return cuda_copy(r->status, d->status, bytes, COPY_TO_HOST, d->stream, err);
}

plan_status cuda_wait(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device;
  plan_status status = cuda_send_status(r, err);
  if (status == PLAN_OK)
    status = r->in_group ? nccl_wait(r, err) : CUDA_CALL(err, StreamSynchronize, d->stream);
  return status == PLAN_OK ? runner_take_status(r, err) : status;
}

plan_status cuda_read_flag(plan_runner *r, const void *flag, bool *out_value, plan_error *err) {
  cuda_runner *d = r->on_device;
  plan_status status = cuda_copy(d->flag, flag, 1, COPY_TO_HOST, d->stream, err);
  if (status == PLAN_OK) status = cuda_wait(r, err);
  if (status == PLAN_OK) *out_value = *d->flag;
  return status;
}

// ---- Steps ----

plan_status cuda_step_copy(plan_runner *r, void *to, const void *from, int64_t bytes,
                           plan_error *err) {
  return cuda_copy(to, from, bytes, COPY_ON_DEVICE, r->on_device->stream, err);
}

// The function sees the caller's own context, as it would in a plan on the host.
static plan_status call_host(plan_runner *r, const host_call *call, plan_error *err) {
  plan_status status = cuda_leave(PLAN_OK, err);
  if (status != PLAN_OK) return status;
  status = call->run(call->context, r->step_args, err);
  plan_status entered = cuda_enter(r->on_device->loaded->device, status == PLAN_OK ? err : NULL);
  r->on_device->has_context = entered == PLAN_OK;
  return status == PLAN_OK ? entered : status;
}

// The operands come to the host, and the results go back. The stream orders the next use of the
// host's memory after that.
static plan_status run_on_host(plan_runner *r, const image_step *step, plan_error *err) {
  cuda_runner *d = r->on_device;
  const plan_t *plan = r->plan;
  const int32_t *buffers = plan->lists + step->buffers.first;
  plan_status status = PLAN_OK;
  char *next = d->host_step_memory;
  for (int i = 0; status == PLAN_OK && i < step->buffers.count; i++) {
    int64_t bytes = plan->buffers[buffers[i]].bytes;
    if (i < step->count)
      status = cuda_copy(next, r->step_args[i], bytes, COPY_TO_HOST, d->stream, err);
    r->step_args[i] = next;
    next += round_up(bytes, MEM_ALIGNMENT);
  }
  if (status == PLAN_OK) status = cuda_wait(r, err);
  if (status == PLAN_OK) status = call_host(r, &plan->hosts[step->code], err);
  for (int64_t i = step->count; status == PLAN_OK && i < step->buffers.count; i++)
    status = cuda_copy(r->addresses[buffers[i]], r->step_args[i], plan->buffers[buffers[i]].bytes,
                       COPY_TO_DEVICE, d->stream, err);
  return status;
}

static plan_status launch_kernel(cuda_runner *d, const image_step *step, plan_error *err) {
  if (step->count == 0) return PLAN_OK;
  return CUDA_CALL(err, LaunchKernel, d->loaded->kernels[step->code], (unsigned)step->count, 1, 1,
                   (unsigned)step->threads, 1, 1, (unsigned)step->shared_bytes, d->stream,
                   d->parameters, NULL);
}

plan_status cuda_undo(plan_runner *r, plan_error *err) {
  const plan_t *plan = r->plan;
  plan_status status = PLAN_OK;
  for (int32_t i = r->on_device->undoable_end - 1; status == PLAN_OK && i >= 0; i--) {
    const image_step *step = &plan->steps[i];
    if (step->kind != RUN_KERNEL || !step->undoes) continue;
    for (int j = 0; j < step->buffers.count; j++)
      r->step_args[j] = r->addresses[plan->lists[step->buffers.first + j]];
    status = launch_kernel(r->on_device, step, err);
  }
  return status;
}

static plan_status launch(plan_runner *r, const image_step *step, plan_error *err) {
  cuda_runner *d = r->on_device;
  const plan_t *plan = r->plan;
  if (step->kind == RUN_KERNEL && !step->undoes) return launch_kernel(d, step, err);
  if (step->kind == RUN_KERNEL) {
    d->undoable_end = (int32_t)(step - plan->steps) + 1;
    return PLAN_OK;
  }
  if (step->kind == RUN_PRODUCT)
    return cuda_product(d, &plan->products[step->code], r->step_args, err);
  if (step->kind == RUN_COPY)
    return cuda_step_copy(r, r->step_args[1], r->step_args[0],
                          plan->buffers[plan->lists[step->buffers.first]].bytes, err);
  const host_call *call = &plan->hosts[step->code];
  return call->enqueue ? call->enqueue(call->context, r->step_args, d->stream, err)
                       : run_on_host(r, step, err);
}

// ---- Timing ----

plan_status cuda_read_timings(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device;
  const cuda_timing *end = d->timings + d->timing_count;
  d->timing_count = 0;
  for (const cuda_timing *timing = d->timings; timing < end; timing++) {
    float milliseconds = 0;
    plan_status status =
        CUDA_CALL(err, EventElapsedTime, &milliseconds, timing->start, timing->end);
    if (status != PLAN_OK) return status;
    profile_add(r, timing->report, PROFILE_AFTER_LAST, 1e-3 * milliseconds);
  }
  return PLAN_OK;
}

// Makes the event at its first use.
static plan_status record(cu_event *event, cu_stream stream, plan_error *err) {
  cu_event made = *event;
  plan_status status = made ? PLAN_OK : CUDA_CALL(err, EventCreate, &made, NV_CU_EVENT_DEFAULT);
  if (status != PLAN_OK) return status;
  *event = made;
  return CUDA_CALL(err, EventRecord, made, stream);
}

plan_status cuda_step(plan_runner *r, const image_step *step, bool first_of_report,
                      plan_error *err) {
  if (!r->profiling || step->report < 0) return launch(r, step, err);
  cuda_runner *d = r->on_device;
  cuda_timing *timing = &d->timings[d->timing_count];
  timing->report = step->report;
  r->times[step->report].calls += first_of_report;
  plan_status status = record(&timing->start, d->stream, err);
  if (status == PLAN_OK) status = launch(r, step, err);
  if (status == PLAN_OK) status = record(&timing->end, d->stream, err);
  if (status != PLAN_OK || ++d->timing_count < CUDA_TIMED_STEPS) return status;
  status = CUDA_CALL(err, StreamSynchronize, d->stream);
  return status == PLAN_OK ? cuda_read_timings(r, err) : status;
}
