// Before a run: finds what the plan's preparations make, and makes those that are missing, or whose
// weights have changed.
#include "runtime/runner.h"
#include "runtime/state/tensor.h"
#include "runtime/system/pool.h"
#include "runtime/weights.h"

// How much of a mapped weight is resident at once while it is packed.
#define PIECE_BYTES (4 << 20)
// A slab's huge pages are touched this far ahead, or a 16th of it if that is less. Further keeps
// more threads busy; nearer adds less to the peak while plain weights are being freed.
#define TOUCHED_AHEAD_BYTES (16 << 20)
#define HUGE_PAGE_BYTES (2 << 20)

typedef struct preparing {
  plan_runner *runner;
  // New ones lie together, so that they get huge pages.
  mem_blob *slab;
  int64_t slab_used, slab_touched;
} preparing;

static int variable_of(const plan_t *plan, const image_preparation *p, int i) {
  return plan->preparation_lists[p->variables.first + i];
}

// A tensor that it reads, of the nearest state that owns one: that state's children share it.
static state_tensor *keeper_of(const plan_runner *r, const image_preparation *p) {
  for (const plan_state *state = r->state; state; state = state->parent) {
    for (int i = 0; i < p->variables.count; i++) {
      state_tensor *tensor = r->tensors[variable_of(r->plan, p, i)];
      if (tensor->owner == state) return tensor;
    }
  }
  return NULL;
}

static void sweep_states(const plan_runner *r) {
  for (plan_state *state = r->state; state; state = state->parent) prepared_sweep(state);
}

static plan_status claim_all(plan_runner *r, plan_error *err) {
  const plan_t *plan = r->plan;
  plan_status status = PLAN_OK;
  for (int i = 0; status == PLAN_OK && i < plan->preparation_count; i++) {
    plan_prepared *own = &plan->prepared[i];
    prepared_request request = {
        plan->token, i, plan->preparation_count, &own->key, plan->preparations[i].bytes,
        plan->device};
    state_tensor *keeper = keeper_of(r, &plan->preparations[i]);
    r->prepared[i] = &own->own;
    if (keeper || own->constant) status = prepared_claim(keeper, &request, &r->prepared[i], err);
  }
  sweep_states(r);
  return status;
}

// ---- Making one, under its mutex ----

static void touch_pages(void *first, int thread, int64_t begin, int64_t end) {
  (void)thread;
  for (int64_t page = begin; page < end; page++)
    ((volatile char *)first)[page * HUGE_PAGE_BYTES] = 0;
}

// Threads that first write to one huge page together each clear one, and all but one are thrown
// away. So each gets pages of its own to touch, a little ahead of their use.
static void touch_slab(preparing *job) {
  int64_t skipped = (int64_t)(-(uintptr_t)job->slab->bytes % HUGE_PAGE_BYTES);
  int64_t first = max_i64(job->slab_touched, skipped);
  int64_t size = (int64_t)job->slab->size;
  int64_t end = min_i64(job->slab_used + min_i64(TOUCHED_AHEAD_BYTES, size / 16), size);
  if (first >= job->slab_used) return;
  int64_t pages = ceil_div(end - first, HUGE_PAGE_BYTES);
  pool_run(job->runner->team, touch_pages, (char *)job->slab->bytes + first, pages);
  job->slab_touched = first + pages * HUGE_PAGE_BYTES;
}

static plan_status allocate(preparing *job, int index, plan_error *err) {
  const plan_runner *r = job->runner;
  const plan_t *plan = r->plan;
  state_prepared *prepared = r->prepared[index];
  size_t bytes = (size_t)plan->preparations[index].bytes, total = 0;
  void *data = NULL;
  if (plan->device) {
    plan_status status = plan->device->allocate(plan->device, bytes, &data, err);
    if (status != PLAN_OK) return status;
    if (!prepared->device) prepared->device = plan->device; // one of the plan's own
  } else {
    for (int i = index; !job->slab && i < plan->preparation_count; i++)
      if (!atomic_load(&r->prepared[i]->data)) total += (size_t)plan->preparations[i].bytes;
    if (!job->slab && !(job->slab = mem_blob_new(NULL, total)))
      return error_out_of_memory(err, total);
    data = job->slab->bytes + job->slab_used;
    if (!(prepared->blob = mem_blob_part(job->slab, data, bytes)))
      return error_out_of_memory(err, sizeof(mem_blob));
    job->slab_used += (int64_t)bytes;
    touch_slab(job);
  }
  atomic_store(&prepared->data, data);
  return PLAN_OK;
}

static void point_at(plan_runner *r, int index) {
  const plan_t *plan = r->plan;
  const image_preparation *p = &plan->preparations[index];
  char *data = atomic_load(&r->prepared[index]->data);
  for (int i = 0; i < p->buffers.count; i++) {
    int buffer = plan->preparation_lists[p->buffers.first + i];
    r->addresses[buffer] = data + (plan->buffers[buffer].offset - p->offset);
  }
}

// A packing kernel's tasks follow the order of its source.
static void pack_in_pieces(plan_runner *r, const image_step *step, const mem_blob *source) {
  int64_t share = ceil_div(step->count, ceil_div((int64_t)source->size, PIECE_BYTES));
  for (int64_t first = 0; first < step->count; first += share) {
    runner_execute_tasks(r, step, first, min_i64(share, step->count - first));
    mem_blob_evict(source);
  }
}

// The state need not have a plain form of a variable that only a preparation of its own reads.
static plan_status execute_on_one(plan_runner *r, int index, plan_error *err) {
  const image_preparation *p = &r->plan->preparations[index];
  int variable = variable_of(r->plan, p, 0);
  void **address = &r->addresses[r->plan->variables[variable].buffer], *bound = *address;
  mem_blob *source;
  plan_status status =
      tensor_hold(r->tensors[variable], r->plan->prepared[index].use, &source, err);
  if (status != PLAN_OK) return status;
  *address = source->bytes;
  if (source->kind == MEM_MAPPED && source->size > PIECE_BYTES && p->layout.rank &&
      p->steps.count == 1)
    pack_in_pieces(r, &r->plan->steps[p->steps.first], source);
  else
    status = runner_execute(r, p->steps, err);
  *address = bound;
  mem_blob_evict(source);
  mem_blob_discard(source);
  return status;
}

static plan_status make(preparing *job, int index, plan_error *err) {
  plan_runner *r = job->runner;
  const image_preparation *p = &r->plan->preparations[index];
  plan_status status = atomic_load(&r->prepared[index]->data) ? PLAN_OK : allocate(job, index, err);
  if (status != PLAN_OK) return status;
  point_at(r, index);
  state_tensor *keeper = keeper_of(r, p);
  if (keeper) atomic_fetch_add(&keeper->owner->bytes_packed, p->bytes);
  r->preparing = p->steps;
  if (r->plan->device) return r->plan->device->run(r, NULL, err);
  if (p->variables.count == 1) return execute_on_one(r, index, err);
  status = runner_execute(r, p->steps, err);
  if (!keeper && r->plan->prepared[index].constant)
    mem_blob_evict(r->plan->prepared[index].constant);
  return status;
}

// Of several readers that find it stale, one does the work.
static plan_status refresh(preparing *job, int index, plan_error *err) {
  plan_runner *r = job->runner;
  const image_preparation *p = &r->plan->preparations[index];
  state_prepared *prepared = r->prepared[index];
  uint64_t stamp = 1;
  for (int i = 0; i < p->variables.count; i++)
    stamp += r->tensors[variable_of(r->plan, p, i)]->version;
  plan_status status = PLAN_OK;
  if (atomic_load(&prepared->stamp) != stamp) {
    fork_mutex_lock(&prepared->filling);
    if (atomic_load(&prepared->stamp) != stamp) status = make(job, index, err);
    if (status == PLAN_OK) atomic_store(&prepared->stamp, stamp);
    fork_mutex_unlock(&prepared->filling);
  }
  if (status == PLAN_OK) point_at(r, index);
  return status;
}

// Only the first time on a state is anything allocated or freed.
plan_status runner_prepare(plan_runner *r, plan_error *err) {
  const plan_t *plan = r->plan;
  if (plan->preparation_count == 0) return PLAN_OK;
  uint64_t versions = 1;
  for (int i = 0; i < plan->image->variables.count; i++)
    if (plan->variables[i].prepared) versions += r->tensors[i]->version;
  if (versions == r->prepared_from) return PLAN_OK;

  bool is_first = r->prepared_from == 0;
  preparing job = {r};
  plan_status status = is_first ? claim_all(r, err) : PLAN_OK;
  for (int i = 0; status == PLAN_OK && i < plan->preparation_count; i++) {
    const image_preparation *p = &plan->preparations[i];
    status = refresh(&job, i, err);
    if (status == PLAN_OK && is_first && p->layout.rank)
      prepared_offer(keeper_of(r, p), r->prepared[i], &p->layout);
  }
  mem_blob_release(job.slab);
  if (job.slab) sweep_states(r); // for those that tensors have just moved out of
  if (status == PLAN_OK) r->prepared_from = versions;
  return status;
}
