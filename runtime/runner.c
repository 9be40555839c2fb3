#include "runtime/runner.h"

#include "ir/base/float_mode.h"
#include "runtime/collectives/ranks.h"
#include "runtime/padding.h"
#include "runtime/profile.h"
#include "runtime/state/replica.h"
#include "runtime/workspace.h"

#include <stdatomic.h>
#include <string.h>

// With a workspace of up to this size, plan_run keeps one for each plan, and takes no lock.
#define MOST_UNSHARED_BYTES (16 << 10)

plan_feed plan_feed_of(const char *name, plan_dtype dtype, plan_shape shape, const void *data) {
  return (plan_feed){name, dtype, shape, data};
}

plan_fetch plan_fetch_of(const char *name, plan_dtype dtype, plan_shape shape, void *data) {
  return (plan_fetch){name, dtype, shape, data};
}

// ---- Memory: the runner's own, and a workspace, each cut into parts ----

static void carve_runner(carving *c, const plan_t *plan, plan_runner *r) {
  const image *whole = plan->image;
  carve(c, 1, sizeof *r);
  r->addresses = carve(c, whole->buffers.count, sizeof(void *));
  r->step_args = carve(c, whole->widest_step + 1, sizeof(void *)); // and a kernel's table
  r->tensors = carve(c, whole->variables.count, sizeof(state_tensor *));
  r->prepared = carve(c, plan->preparation_count, sizeof(struct state_prepared *));
  r->unfetched = carve(c, whole->outputs.count, sizeof(char *));
  r->status = carve(c, 1 + whole->checks.count, sizeof *r->status);
  r->spans = carve(c, whole->inputs.count + whole->outputs.count, sizeof *r->spans);
  r->places = carve(c, whole->inputs.count + whole->outputs.count, sizeof(void *));
  r->times = carve(c, whole->reports.count, sizeof *r->times);
  r->flags = carve(c, whole->blocks.count, 1);
}

// Returns how much to touch ahead of a run: what one thread uses, but not the outputs that nobody
// fetches. Several threads touch their own parts, which puts those in their own NUMA nodes.
static int64_t carve_workspace(carving *c, const plan_t *plan, plan_runner *r) {
  const image *whole = plan->image;
  r->scratch = carve(c, plan->stats.threads, (size_t)whole->scratch_bytes);
  r->arena = carve(c, whole->arena_bytes, 1);
  int64_t touched = plan->stats.threads == 1 ? c->used : 0;
  for (int i = 0; i < whole->outputs.count; i++) {
    char *place = carve(c, plan->buffers[plan->outputs[i].buffer].bytes + 1, 1);
    if (c->base) r->unfetched[i] = place;
  }
  return touched;
}

static void place_on_host(plan_runner *r, const workspace *w) {
  const plan_t *plan = r->plan;
  if (r->placed_in == (char *)w->blob->bytes) return;
  r->placed_in = (char *)w->blob->bytes;
  carve_workspace(&(carving){r->placed_in}, plan, r);
  for (int i = 0; i < plan->image->buffers.count; i++) {
    const image_buffer *buffer = &plan->buffers[i];
    if (buffer->space == SPACE_ARENA) r->addresses[i] = r->arena + buffer->offset;
    if (buffer->space == SPACE_CONSTANT) r->addresses[i] = plan->blobs[buffer->offset]->bytes;
    if (buffer->space == SPACE_STATUS) r->addresses[i] = r->status;
  }
}

static plan_status open_on_host(plan_runner *r, bool is_spare, plan_error *err) {
  carving c = {0};
  r->touched_bytes = carve_workspace(&c, r->plan, r);
  r->workspace_bytes = c.used;
  if (is_spare && c.used > MOST_UNSHARED_BYTES) return PLAN_OK;
  r->workspace = workspace_new();
  if (!r->workspace || !workspace_reserve(r->workspace, c.used, r->touched_bytes))
    return error_out_of_memory(err, (size_t)c.used);
  place_on_host(r, r->workspace);
  return PLAN_OK;
}

// Sets `out_runner` only if it succeeds.
static plan_status allocate_runner(const plan_t *plan, bool is_spare, plan_runner **out_runner,
                                   plan_error *err) {
  carving c = {0};
  carve_runner(&c, plan, &(plan_runner){0});
  plan_runner *r = mem_alloc((size_t)c.used);
  if (!r) return error_out_of_memory(err, (size_t)c.used);
  memset(r, 0, (size_t)c.used);
  carve_runner(&(carving){(char *)r}, plan, r);
  r->plan = plan;
  r->bound_size = -1;
  r->why_no_graph = plan->device ? "nothing has run yet" : "the plan runs on the host";
  plan_runner_set_profiling(r, false);
  plan_status status = plan->device ? plan->device->open(r, err) : open_on_host(r, is_spare, err);
  if (status == PLAN_OK)
    *out_runner = r;
  else
    plan_runner_free(r);
  return status;
}

void plan_runner_free(plan_runner *runner) {
  if (!runner) return;
  if (runner->sizes) {
    for (int i = 0; i < runner->sizes->count; i++) plan_runner_free(runner->sizes->runners[i]);
    mem_free(runner->sizes->padding);
    mem_free(runner->sizes);
  }
  plan_runner_wait(runner, NULL);
  if (runner->on_device) runner->plan->device->close(runner);
  workspace_release(runner->workspace);
  mem_free(runner->timeline);
  mem_free(runner);
}

// ---- Running ----

static plan_status execute(plan_runner *r, const run_buffers *buffers, plan_error *err) {
  const plan_t *plan = r->plan;
  if (plan->device) return plan->device->run(r, buffers, err);
  plan_status status = runner_execute(r, plan->blocks[0].steps, err);
  if (status == PLAN_OK && r->has_repeats)
    runner_fill_repeats(r, buffers->fetches, buffers->fetch_count);
  return status;
}

static void mark_assigned(plan_runner *r) {
  uint64_t version = state_next_version();
  for (int i = 0; i < r->plan->image->variables.count; i++)
    if (r->plan->variables[i].assigned) replica_written(r->tensors[i], r->plan->device, version);
}

// The caller may look at borrowed memory at any time, so a device's new values go there at once.
static plan_status update_loans(plan_runner *r, plan_error *err) {
  plan_status status = PLAN_OK;
  for (int i = 0; status == PLAN_OK && i < r->plan->image->variables.count; i++)
    if (r->plan->variables[i].assigned && r->tensors[i]->values->kind == MEM_LENT)
      status = replica_to_host(r->tensors[i], err);
  return status;
}

// Binds the state and prepares; with `buffers`, does the run as well.
static plan_status use_state(plan_runner *r, const run_buffers *buffers, plan_error *err) {
  bool writes = buffers && r->plan->assigns;
  const plan_ranks *ranks = buffers ? r->plan->ranks : NULL;
  plan_status status = r->is_under_way ? PLAN_OK : state_lock(r->state, writes, err);
  if (status != PLAN_OK) return status;
  float_mode host_mode = float_mode_enter();
  if (r->timeline) profile_begin_run(r->timeline);
  status = runner_bind_state(r, err);
  if (status == PLAN_OK && ranks) status = ranks->join(r, err);
  if (status == PLAN_OK) status = runner_prepare(r, err);
  if (status == PLAN_OK && buffers) status = execute(r, buffers, err);
  r->is_under_way |= status == PLAN_OK && buffers && buffers->only_start;
  if (status == PLAN_OK && writes) mark_assigned(r);
  if (status == PLAN_OK && writes && r->plan->device && !r->is_under_way)
    status = update_loans(r, err);
  if (ranks) ranks->part(r, status == PLAN_OK);
  runner_leave_pool(r);
  if (r->timeline) profile_end_run(r->timeline);
  float_mode_leave(host_mode);
  if (!r->is_under_way) state_unlock(r->state, writes);
  return status;
}

static plan_status null_plan(plan_error *err) {
  return error_set(err, PLAN_INVALID_ARGUMENT,
                   "run: the plan or runner is NULL (did making it fail?)");
}

static plan_status add_size_runners(plan_runner *r, plan_state *state, plan_error *err) {
  const plan_sizes *sizes = r->plan->sizes;
  size_t bytes = sizeof *r->sizes + (size_t)sizes->plans.count * sizeof(plan_runner *), room = 0;
  if (!(r->sizes = mem_alloc_zero(bytes))) return error_out_of_memory(err, bytes);
  VEC_EACH (size, sizes->plans) {
    r->sizes->latest = r->sizes->count++;
    plan_runner *own = r->sizes->runners[r->sizes->latest] = plan_runner_new(*size, state, err);
    if (!own || plan_runner_share_arena(own, r->sizes->runners[0], err) != PLAN_OK)
      return err->code;
    if (sizes->pads && padding_bytes(*size) > room) room = padding_bytes(*size);
  }
  if (!(r->sizes->padding = mem_alloc(room))) return error_out_of_memory(err, room);
  memset(r->sizes->padding, 0, room);
  return PLAN_OK;
}

static plan_runner *runner_of_sizes(const plan_t *plan, plan_state *state, plan_error *err) {
  plan_runner *r = mem_alloc_zero(sizeof *r);
  plan_error cause;
  if (r) *r = (plan_runner){plan, .why_no_graph = "the plan runs on the host"};
  if ((r ? add_size_runners(r, state, &cause) : error_out_of_memory(&cause, sizeof *r)) == PLAN_OK)
    return r;
  error_copy(err, &cause);
  plan_runner_free(r);
  return NULL;
}

static plan_status arena_is_busy(plan_error *err) {
  return error_set(err, PLAN_BUSY, "run: another runner is using the arena that this one shares");
}

plan_runner *plan_runner_new(const plan_t *plan, plan_state *state, plan_error *err) {
  if (plan && plan->sizes) return runner_of_sizes(plan, state, err);
  if (!plan) null_plan(err);
  plan_runner *r = NULL;
  if (plan) allocate_runner(plan, false, &r, err);
  if (!r) return NULL;
  r->state = state;
  if (use_state(r, NULL, err) == PLAN_OK) return r;
  plan_runner_free(r);
  return NULL;
}

plan_status plan_runner_share_arena(plan_runner *runner, plan_runner *other, plan_error *err) {
  if (!runner || !other) return null_plan(err);
  if (other->sizes) other = other->sizes->runners[0];
  if (runner->sizes) {
    plan_status status = PLAN_OK;
    for (int i = 0; status == PLAN_OK && i < runner->sizes->count; i++)
      status = plan_runner_share_arena(runner->sizes->runners[i], other, err);
    return status;
  }
  if (runner->plan->device || other->plan->device)
    return error_set(err, PLAN_UNSUPPORTED, "run: runners on a GPU cannot share an arena");
  workspace *w = other->workspace;
  if (atomic_exchange(&w->busy, true)) return arena_is_busy(err);
  bool fits = workspace_reserve(w, runner->workspace_bytes, runner->workspace_bytes);
  if (fits) {
    atomic_fetch_add(&w->runners, 1);
    workspace_release(runner->workspace);
    runner->workspace = w;
  }
  atomic_store(&w->busy, false);
  return fits ? PLAN_OK : error_out_of_memory(err, (size_t)runner->workspace_bytes);
}

static plan_status run_in(plan_runner *r, const workspace *w, const run_buffers *buffers,
                          plan_error *err) {
  if (w) place_on_host(r, w);
  plan_status status = runner_bind_io(r, buffers, err);
  return status == PLAN_OK ? use_state(r, buffers, err) : status;
}

static plan_status run_on(plan_runner *r, const run_buffers *buffers, plan_error *err) {
  workspace *w = r->workspace;
  if (r->plan->device || (w && atomic_load(&w->runners) == 1)) return run_in(r, w, buffers, err);
  if (w && atomic_exchange(&w->busy, true)) return arena_is_busy(err);
  if (!w && !(w = workspace_take(r->plan, r->workspace_bytes, r->touched_bytes)))
    return error_out_of_memory(err, (size_t)r->workspace_bytes);
  plan_status status = run_in(r, w, buffers, err);
  if (r->workspace)
    atomic_store(&w->busy, false);
  else
    workspace_give_back(w);
  return status;
}

static plan_status run_on_spare(const plan_t *plan, plan_state *state, const run_buffers *buffers,
                                plan_error *err) {
  _Atomic(plan_runner *) *spare = ((plan_t *)plan)->spare;
  plan_runner *r = NULL;
  for (int i = 0; !r && i < PLAN_SPARE_RUNNERS; i++) r = atomic_exchange(&spare[i], NULL);
  plan_status status = r ? PLAN_OK : allocate_runner(plan, true, &r, err);
  if (!r) return status;

  r->state = state;
  status = run_on(r, buffers, err);
  for (int i = 0; r && i < PLAN_SPARE_RUNNERS; i++) r = atomic_exchange(&spare[i], r);
  if (r) plan_runner_free(r);
  return status;
}

// With the runner if there is one. In a group, however the run ends, the other ranks hear of it.
static plan_status run(const plan_t *plan, plan_runner *r, plan_state *state,
                       const run_buffers *buffers, plan_error *err) {
  plan_error unwanted;
  if (plan->ranks && !err) err = &unwanted;
  plan_status status = plan->ranks ? plan->ranks->enter(plan, err) : PLAN_OK;
  if (status != PLAN_OK) return status;
  status = r ? run_on(r, buffers, err) : run_on_spare(plan, state, buffers, err);
  return plan->ranks ? plan->ranks->leave(plan, status, err) : status;
}

// The same for any plan. A runner brings the room for padding, and a run without one borrows it.
static plan_status pick_and_run(const plan_t *plan, plan_runner *r, plan_state *state,
                                const run_buffers *buffers, plan_error *err) {
  const plan_sizes *sizes = plan->sizes;
  if (!sizes) return run(plan, r, state, buffers, err);
  size_choice choice;
  plan_status status = sizes_choose(sizes, buffers->feeds, buffers->feed_count, &choice, err);
  if (status != PLAN_OK) return status;
  const plan_t *size = sizes->plans.items[choice.index];
  plan_runner *own = r ? r->sizes->runners[r->sizes->latest = choice.index] : NULL;
  if (!choice.is_padded) return run(size, own, state, buffers, err);

  void *room = r ? r->sizes->padding : mem_alloc(padding_bytes(size));
  if (!room) return error_out_of_memory(err, padding_bytes(size));
  run_buffers padded;
  status = padding_begin(sizes, size, buffers, room, &padded, err);
  if (status == PLAN_OK) status = run(size, own, state, &padded, err);
  if (status == PLAN_OK) padding_end(buffers, &padded);
  if (!r) mem_free(room);
  return status;
}

plan_status plan_runner_wait(plan_runner *runner, plan_error *err) {
  if (!runner) return null_plan(err);
  if (!runner->plan->device || !runner->is_under_way) return PLAN_OK;
  plan_status status = runner->plan->device->wait(runner, err);
  plan_status updated = update_loans(runner, status == PLAN_OK ? err : NULL);
  runner->is_under_way = false;
  state_unlock(runner->state, runner->plan->assigns);
  return status == PLAN_OK ? updated : status;
}

static plan_status wait_for_earlier(plan_runner *r, plan_error *err) {
  plan_error cause;
  if (plan_runner_wait(r, &cause) == PLAN_OK) return PLAN_OK;
  return error_set(err, cause.code, "an earlier run failed: %s", cause.message);
}

// Ranks vote on how each run ends, and a profile reads each run's events.
plan_status plan_runner_start(plan_runner *runner, const plan_feed *feeds, size_t feed_count,
                              const plan_fetch *fetches, size_t fetch_count, plan_error *err) {
  if (!runner || !runner->plan->device || runner->plan->ranks || runner->profiling)
    return plan_runner_run(runner, feeds, feed_count, fetches, fetch_count, err);
  bool must_wait = runner->is_under_way && !runner->plan->device->can_queue(runner);
  plan_status status = must_wait ? wait_for_earlier(runner, err) : PLAN_OK;
  if (status == PLAN_OK)
    status = run_on(runner, &(run_buffers){feeds, fetches, feed_count, fetch_count, true}, err);
  plan_status earlier = status == PLAN_OK ? PLAN_OK : wait_for_earlier(runner, err);
  return earlier == PLAN_OK ? status : earlier;
}

plan_status plan_runner_run(plan_runner *runner, const plan_feed *feeds, size_t feed_count,
                            const plan_fetch *fetches, size_t fetch_count, plan_error *err) {
  run_buffers buffers = {feeds, fetches, feed_count, fetch_count};
  if (!runner) return null_plan(err);
  plan_status status = runner->is_under_way ? wait_for_earlier(runner, err) : PLAN_OK;
  return status == PLAN_OK ? pick_and_run(runner->plan, runner, NULL, &buffers, err) : status;
}

plan_status plan_run(const plan_t *plan, plan_state *state, const plan_feed *feeds,
                     size_t feed_count, const plan_fetch *fetches, size_t fetch_count,
                     plan_error *err) {
  run_buffers buffers = {feeds, fetches, feed_count, fetch_count};
  return plan ? pick_and_run(plan, NULL, state, &buffers, err) : null_plan(err);
}

plan_status plan_runner_set_stream(plan_runner *runner, void *stream, plan_error *err) {
  if (!runner) return null_plan(err);
  if (stream && !runner->plan->device)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "run: got a stream, but the plan runs on the host");
  runner->stream = stream;
  return PLAN_OK;
}

const char *plan_runner_why_not_replayed(const plan_runner *runner) {
  return runner ? runner->why_no_graph : "the runner is NULL";
}
