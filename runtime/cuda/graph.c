// Captures an entry's steps as a CUDA graph, and keeps the graphs by the addresses that they hold.
// New weights at the same addresses need no new graph.
#include "runtime/cuda/run.h"
#include "runtime/state/prepared.h"

#include <string.h>

// A capture can fail through no fault of the plan's, as when another thread synchronizes the whole
// device meanwhile. Nothing has run by then, so the steps are launched one by one, which reports
// any fault of their own. After this many failures in a row, a runner stops trying.
#define MOST_FAILED_CAPTURES 3

// The feeds, the fetches, the variables and the packed weights: all that can move between runs.
static int64_t address_count(const plan_t *plan) {
  return plan->image->inputs.count + plan->image->outputs.count + plan->image->variables.count +
         plan->preparation_count;
}

static void **list_tensors(void **next, const plan_runner *r, const image_tensor *tensors,
                           int64_t count) {
  for (int64_t i = 0; i < count; i++) *next++ = r->addresses[tensors[i].buffer];
  return next;
}

static void list_addresses(const plan_runner *r, void **next) {
  const plan_t *plan = r->plan;
  next = list_tensors(next, r, plan->inputs, plan->image->inputs.count);
  next = list_tensors(next, r, plan->outputs, plan->image->outputs.count);
  next = list_tensors(next, r, plan->variables, plan->image->variables.count);
  for (int i = 0; i < plan->preparation_count; i++) next[i] = r->prepared[i]->data;
}

void cuda_graphs_allocate(plan_runner *r) {
  cuda_runner *d = r->on_device;
  int64_t count = d->loaded->why_no_graph ? 0 : address_count(r->plan);
  d->addresses = ARENA_NEW(&d->arena, void *, count);
  d->last_missed = ARENA_NEW(&d->arena, void *, count);
  for (int i = 0; i < CUDA_KEPT_GRAPHS; i++)
    d->graphs[i].addresses = ARENA_NEW(&d->arena, void *, count);
}

void cuda_graphs_close(cuda_runner *d) {
  for (int i = 0; i < CUDA_KEPT_GRAPHS; i++)
    if (d->graphs[i].exec) cu.GraphExecDestroy(d->graphs[i].exec);
  if (d->capture_stream) cu.StreamDestroy(d->capture_stream);
}

// On a stream of the runner's own, which doesn't block, and in the mode that restricts no other
// thread: so the host's other threads can go on using CUDA, the legacy stream included.
static plan_status capture(plan_runner *r, cu_graph_exec *out_exec, plan_error *err) {
  cuda_runner *d = r->on_device;
  cu_stream run_stream = d->stream, stream = d->capture_stream;
  plan_status status =
      stream ? PLAN_OK : CUDA_CALL(err, StreamCreate, &stream, NV_CU_STREAM_NON_BLOCKING);
  if (status != PLAN_OK) return status;
  d->capture_stream = stream;
  status = CUDA_CALL(err, StreamBeginCapture, stream, NV_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  if (status != PLAN_OK) return status;
  d->stream = stream;
  status = runner_execute(r, r->plan->blocks[0].steps, err);
  d->stream = run_stream;

  cu_graph graph = NULL;
  plan_status ended = CUDA_CALL(status == PLAN_OK ? err : NULL, StreamEndCapture, stream, &graph);
  if (ended != PLAN_OK) return ended;
  if (status == PLAN_OK) status = CUDA_CALL(err, GraphInstantiateWithFlags, out_exec, graph, 0);
  cu.GraphDestroy(graph);
  return status;
}

static cu_graph_exec no_graph(plan_runner *r, const char *why) {
  r->why_no_graph = why;
  return NULL;
}

cu_graph_exec cuda_graph_for_run(plan_runner *r) {
  cuda_runner *d = r->on_device;
  r->why_no_graph = r->profiling ? "profiling is on" : d->loaded->why_no_graph;
  if (r->why_no_graph) return NULL;
  size_t bytes = (size_t)address_count(r->plan) * sizeof(void *);
  list_addresses(r, d->addresses);
  for (const cuda_graph *kept = d->graphs; kept < d->graphs + CUDA_KEPT_GRAPHS; kept++)
    if (kept->exec && memcmp((void *)kept->addresses, (void *)d->addresses, bytes) == 0)
      return kept->exec;

  // Capturing costs more than launching, so the oldest graph gives way only to addresses that
  // recur.
  cuda_graph *slot = &d->graphs[d->next_graph];
  bool recurs = memcmp((void *)d->last_missed, (void *)d->addresses, bytes) == 0;
  memcpy((void *)d->last_missed, (void *)d->addresses, bytes);
  if (slot->exec && !recurs) return no_graph(r, "the state or the device buffers keep changing");

  cu_graph_exec exec = NULL;
  if (d->failed_captures < MOST_FAILED_CAPTURES)
    d->failed_captures =
        capture(r, &exec, &d->capture_failure) == PLAN_OK ? 0 : d->failed_captures + 1;
  if (d->failed_captures) return no_graph(r, d->capture_failure.message);
  if (slot->exec) cu.GraphExecDestroy(slot->exec);
  slot->exec = exec;
  memcpy((void *)slot->addresses, (void *)d->addresses, bytes);
  d->next_graph = (d->next_graph + 1) % CUDA_KEPT_GRAPHS;
  return exec;
}
