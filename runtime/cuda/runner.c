// A runner on a GPU: its memory, and the course of a run.
#include "runtime/cuda/nccl.h"
#include "runtime/cuda/run.h"
#include "runtime/state/replica.h"

// A copy into pageable memory makes the host wait. Fetches up to this size pass through page-locked
// memory instead, so that a run waits once; a larger one would lose more by the second copy.
#define MOST_PINNED_FETCH_BYTES (64 << 10)

// ---- Memory ----

static void allocate_on_host(void *context) {
  plan_runner *r = context;
  cuda_runner *d = r->on_device;
  const image *whole = r->plan->image;
  d->ports = ARENA_NEW(&d->arena, cuda_port, whole->inputs.count + whole->outputs.count);
  d->parameters = ARENA_NEW(&d->arena, void *, whole->widest_step);
  for (int i = 0; i < whole->widest_step; i++) d->parameters[i] = (void *)&r->step_args[i];
  char *memory = arena_alloc(&d->arena, (size_t)d->loaded->host_step_bytes + MEM_ALIGNMENT);
  d->host_step_memory = memory + -(uintptr_t)memory % MEM_ALIGNMENT;
  cuda_graphs_allocate(r);
}

// Cuts the device's allocation and the pinned one into their parts, or measures them.
static void carve_memory(plan_runner *r, carving *device, carving *pinned) {
  cuda_runner *d = r->on_device;
  const plan_t *plan = r->plan;
  const image *whole = plan->image;
  d->workspace = carve(device, d->loaded->workspace_bytes, 1); // first, for its alignment
  r->arena = carve(device, whole->arena_bytes, 1);
  d->status = carve(device, cuda_status_bytes(plan), 1);
  r->flags = carve(device, whole->blocks.count, 1);
  r->status = carve(pinned, cuda_status_bytes(plan), 1);
  d->flag = carve(pinned, 1, 1);
  cuda_port *port = d->ports;
  for (int i = 0; i < whole->inputs.count; i++, port++)
    port->staging = carve(device, plan->buffers[plan->inputs[i].buffer].bytes + 1, 1);
  for (int i = 0; i < whole->outputs.count; i++, port++) {
    int64_t bytes = plan->buffers[plan->outputs[i].buffer].bytes;
    port->staging = r->unfetched[i] = carve(device, bytes + 1, 1);
    if (bytes <= MOST_PINNED_FETCH_BYTES) port->pinned = carve(pinned, bytes, 1);
  }
}

static plan_status allocate_on_device(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device;
  const plan_t *plan = r->plan;
  carving device = {0}, pinned = {0};
  carve_memory(r, &device, &pinned);
  void *pinned_memory = NULL;
  plan_status status = cuda_allocate((size_t)device.used, &d->memory, err);
  if (status == PLAN_OK) status = CUDA_CALL(err, MemAllocHost, &pinned_memory, (size_t)pinned.used);
  if (status != PLAN_OK) return status;
  d->pinned = pinned_memory;
  carve_memory(r, &(carving){d->memory}, &(carving){d->pinned});
  r->status[0] = 0;
  for (int i = 0; i < plan->image->buffers.count; i++) {
    const image_buffer *buffer = &plan->buffers[i];
    if (buffer->space == SPACE_ARENA) r->addresses[i] = r->arena + buffer->offset;
    if (buffer->space == SPACE_CONSTANT) r->addresses[i] = d->loaded->constants[i];
    if (buffer->space == SPACE_STATUS) r->addresses[i] = d->status;
  }
  return PLAN_OK;
}

plan_status cuda_runner_open(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device = mem_alloc_zero(sizeof *d);
  if (!d) return error_out_of_memory(err, sizeof *d);
  d->loaded = r->plan->loaded;
  if (!arena_guard(&d->arena, allocate_on_host, r)) return error_copy(err, &d->arena.error);
  plan_status status = cuda_enter(d->loaded->device, err);
  if (status != PLAN_OK) return status;
  status = allocate_on_device(r, err);
  if (status == PLAN_OK && d->loaded->workspace_bytes) status = cuda_products_open(d, err);
  return cuda_leave(status, err);
}

// A failure here has nobody to be reported to, and the rest is still freed.
void cuda_runner_close(plan_runner *r) {
  cuda_runner *d = r->on_device;
  if (cuda_enter(d->loaded->device, NULL) == PLAN_OK) {
    cuda_products_close(d);
    cuda_graphs_close(d);
    for (const cuda_timing *timing = d->timings; timing < d->timings + CUDA_TIMED_STEPS; timing++) {
      if (timing->start) cu.EventDestroy(timing->start);
      if (timing->end) cu.EventDestroy(timing->end);
    }
    if (d->finished) cu.EventDestroy(d->finished);
    if (d->pinned) cu.MemFreeHost(d->pinned);
    cuda_release(d->memory);
    cuda_leave(PLAN_OK, NULL);
  }
  arena_free(&d->arena);
  mem_free(d);
}

// ---- Running ----

// Either would fail only once the steps had been launched, and the variables would be given up.
static plan_status check_stream(const cuda_runner *d, plan_error *err) {
  unsigned capture = 0;
  plan_status status = CUDA_CALL(err, StreamIsCapturing, d->stream, &capture);
  if (status == PLAN_OK && capture)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "run: the stream is being captured, and a run can't be part of a graph");
  cu_context context = d->loaded->device->context;
  if (status == PLAN_OK && d->stream != NV_CU_STREAM_PER_THREAD)
    status = CUDA_CALL(err, StreamGetCtx, d->stream, &context);
  if (status == PLAN_OK && context != d->loaded->device->context)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "run: the stream is not of the primary context of device %d",
                     d->loaded->device->ordinal);
  return status;
}

static plan_status launch_steps(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device;
  cu_graph_exec graph = cuda_graph_for_run(r);
  d->undoable_end = 0; // a capture has launched nothing
  if (graph) {
    plan_status status = CUDA_CALL(err, GraphLaunch, graph, d->stream);
    d->may_have_written |= status == PLAN_OK;
    if (status == PLAN_OK) d->undoable_end = d->loaded->undoable_end;
    return status;
  }
  image_range steps = r->plan->blocks[0].steps;
  int32_t before = d->loaded->steps_before_writes;
  plan_status status = runner_execute(r, (image_range){steps.first, before}, err);
  if (status != PLAN_OK) return status;
  d->may_have_written = true;
  return runner_execute(r, (image_range){steps.first + before, steps.count - before}, err);
}

// The status word stays as it is from run to run, so one that fails stops the writes of the rest.
static plan_status leave_under_way(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device;
  plan_status status = cuda_send_status(r, err);
  return status == PLAN_OK ? CUDA_CALL(err, EventRecord, d->finished, d->stream) : status;
}

// The stream may be another than the last run's, if only by being another thread's default.
static plan_status follow_earlier_runs(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device;
  if (r->is_under_way) return CUDA_CALL(err, StreamWaitEvent, d->stream, d->finished, 0);
  cu_event made = d->finished;
  plan_status status =
      made ? PLAN_OK : CUDA_CALL(err, EventCreate, &made, NV_CU_EVENT_DISABLE_TIMING);
  if (status == PLAN_OK) d->finished = made;
  return status;
}

static plan_status run_steps(plan_runner *r, const run_buffers *buffers, plan_error *err) {
  cuda_runner *d = r->on_device;
  bool only_start = buffers && buffers->only_start;
  plan_status status = only_start ? follow_earlier_runs(r, err) : PLAN_OK;
  if (status == PLAN_OK && !d->status_is_clear)
    status = CUDA_CALL(err, MemsetD8Async, (uintptr_t)d->status, 0,
                       (size_t)cuda_status_bytes(r->plan), d->stream);
  if (buffers) {
    if (status == PLAN_OK) status = cuda_ports_send(r, buffers, err);
    if (status == PLAN_OK && r->in_group) status = nccl_connect(r, err);
    if (status == PLAN_OK) status = launch_steps(r, err);
    // Receiving may block, and a rank must hear of another's failure.
    if (status == PLAN_OK && r->in_group) status = cuda_wait(r, err);
    if (status == PLAN_OK) status = cuda_ports_receive(r, buffers, err);
  } else if (status == PLAN_OK) {
    status = runner_execute(r, r->preparing, err);
  }
  if (status == PLAN_OK) status = only_start ? leave_under_way(r, err) : cuda_wait(r, err);
  return status == PLAN_OK ? cuda_read_timings(r, err) : status;
}

// A failed check stops the writes on the device. Nothing stops them when CUDA itself fails.
static void give_up_variables(plan_runner *r) {
  for (int i = 0; i < r->plan->image->variables.count; i++)
    if (r->plan->variables[i].assigned) replica_spoiled(r->tensors[i], r->plan->device);
}

// After a failure. Work that has started must not outlast the call, which lends it the caller's
// buffers. Returns whether all that could be undone has been.
static bool clean_up(plan_runner *r) {
  cuda_runner *d = r->on_device;
  if (!d->has_context) return d->undoable_end == 0;
  plan_status undone = cuda_undo(r, NULL), waited = CUDA_CALL(NULL, StreamSynchronize, d->stream);
  return d->undoable_end == 0 || (undone == PLAN_OK && waited == PLAN_OK);
}

static plan_status enter(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device;
  plan_status status = cuda_enter(d->loaded->device, err);
  d->stream = r->stream ? r->stream : NV_CU_STREAM_PER_THREAD;
  d->has_context = status == PLAN_OK;
  return status;
}

static plan_status leave(plan_runner *r, bool has_stream, plan_status status, plan_error *err) {
  cuda_runner *d = r->on_device;
  d->status_is_clear = status == PLAN_OK;
  bool is_clean = !has_stream || status == PLAN_OK || clean_up(r);
  if (d->has_context) status = cuda_leave(status, err);
  if (!is_clean ||
      (d->may_have_written && (status == PLAN_DEVICE_ERROR || status == PLAN_OUT_OF_MEMORY)))
    give_up_variables(r);
  return status;
}

plan_status cuda_run(plan_runner *r, const run_buffers *buffers, plan_error *err) {
  cuda_runner *d = r->on_device;
  plan_status status = enter(r, err);
  if (status != PLAN_OK) return status;
  d->may_have_written = false;
  d->undoable_end = 0;
  d->timing_count = 0;
  status = check_stream(d, err);
  bool has_stream = status == PLAN_OK;
  if (has_stream) status = run_steps(r, buffers, err);
  if (buffers && r->in_group) status = nccl_finish(r, status, err);
  status = leave(r, has_stream, status, err);
  bool is_left = r->is_under_way || (status == PLAN_OK && buffers && buffers->only_start);
  if (!is_left) cuda_ports_deliver(r, status == PLAN_OK);
  return status;
}

// A second run would overwrite what the first has saved for undoing. And the host may already have
// been sent word of a failure.
bool cuda_can_queue(const plan_runner *r) {
  return r->on_device->loaded->undoable_end == 0 && *(volatile int64_t *)r->status == 0;
}

plan_status cuda_finish(plan_runner *r, plan_error *err) {
  cuda_runner *d = r->on_device;
  plan_status status = enter(r, err);
  d->may_have_written = true;
  if (status == PLAN_OK) status = CUDA_CALL(err, EventSynchronize, d->finished);
  cuda_ports_deliver(r, status == PLAN_OK);
  if (status == PLAN_OK) status = runner_take_status(r, err);
  bool was_clear = d->status_is_clear;
  status = leave(r, d->undoable_end > 0 || status == PLAN_DEVICE_ERROR, status, err);
  d->status_is_clear &= was_clear;
  return status;
}
