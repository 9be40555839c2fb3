#include "frontend/tracer/tracer.h"

#include "frontend/lower/graph_key.h"
#include "frontend/lower/lower.h"

#include <gradplan/state.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static bool has_failed(const tracer_call *c) { return c->arena.error.code != PLAN_OK; }

static void fail(tracer_call *c, const plan_error *err) {
  if (!has_failed(c)) c->arena.error = *err;
}

// ---- Keys ----

static digest key_after(const digest *before, const void *bytes, size_t size) {
  digest both[] = {*before, digest_of(bytes, size)};
  return digest_of(both, sizeof both);
}

// The sum of a digest for each feed, so that their order does not count.
static digest key_of_feeds(const plan_feed *feeds, size_t count) {
  digest sum = {0};
  for (const plan_feed *feed = feeds; count && feed < feeds + count; feed++) {
    uint64_t words[3 + PLAN_MAX_RANK] = {feed->name ? hash_string(feed->name) : 0, feed->dtype,
                                         (uint64_t)feed->shape.rank};
    for (int i = 0; i < feed->shape.rank && i < PLAN_MAX_RANK; i++)
      words[3 + i] = (uint64_t)feed->shape.dims[i];
    digest own = digest_of(words, sizeof words);
    for (size_t i = 0; i < sizeof sum.bytes; i++) sum.bytes[i] += own.bytes[i];
  }
  return sum;
}

// Many stages are the same graph: the turns of a loop, or those of two calls that differ only in
// an earlier size. False for a graph with a host function or a group, which its key would not tell.
static bool key_of_graph(arena *scratch, const plan_entry *entry, digest *out_key) {
  wire bytes = {.arena = scratch};
  bundle_common common = {0};
  graph_key_put_locally(&bytes, &entry->graph->ir, &common);
  VEC_EACH (output, entry->outputs) {
    wire_put_string(&bytes, output->name);
    wire_put(&bytes, output->value->id);
  }
  VEC_EACH (assignment, entry->assignments) {
    wire_put(&bytes, assignment->variable->id);
    wire_put(&bytes, assignment->value->id);
  }
  *out_key = digest_of(bytes.bytes, bytes.size);
  VEC_EACH (attrs, common.attrs)
    if ((*attrs)->host.run) return false;
  return !entry->group;
}

// ---- Finding a stage ----

static void let_go(tracer_call *c) {
  if (c->owner != c->stage) shelf_give_back(&c->tracer->shelf, c->owner);
  shelf_give_back(&c->tracer->shelf, c->stage);
  c->stage = c->owner = NULL;
}

static bool find_stage(tracer_call *c) {
  shelf *s = &c->tracer->shelf;
  c->stage = shelf_take(s, &c->key);
  if (c->stage) c->owner = c->stage->plan ? c->stage : shelf_take(s, &c->stage->plan_key);
  if (!c->owner) let_go(c);
  return c->stage;
}

// ---- Running a stage ----

// A host function that calls a tracer must not wait for the run that it is a part of.
static _Thread_local int runs_on_this_thread;

static plan_status extend_state(tracer_call *c, plan_error *err) {
  plan_tracer *tracer = c->tracer;
  bool may_wait = !runs_on_this_thread && tracer->process == getpid();
  if (may_wait) fork_mutex_lock(&tracer->gate);
  plan_status status;
  for (;; sched_yield()) {
    bool others_run = may_wait && atomic_load(&tracer->running) > 0;
    status = plan_state_extend_for_plan(c->state, c->owner->plan, err);
    if (status != PLAN_BUSY || !others_run) break;
  }
  if (may_wait) fork_mutex_unlock(&tracer->gate);
  return status;
}

static plan_status run_once(tracer_call *c, const run_buffers *io, plan_error *err) {
  plan_tracer *tracer = c->tracer;
  bool may_wait = runs_on_this_thread++ == 0;
  if (may_wait) fork_mutex_lock(&tracer->gate);
  atomic_fetch_add(&tracer->running, 1);
  if (may_wait) fork_mutex_unlock(&tracer->gate);
  plan_status status = plan_run(c->owner->plan, c->state, io->feeds, io->feed_count, io->fetches,
                                io->fetch_count, err);
  atomic_fetch_sub(&tracer->running, 1);
  runs_on_this_thread--;
  return status;
}

static void run_plan(tracer_call *c, const run_buffers *io) {
  plan_error err;
  plan_status status = run_once(c, io, &err);
  if (status == PLAN_BAD_NAME && (status = extend_state(c, &err)) == PLAN_OK)
    status = run_once(c, io, &err);
  if (status != PLAN_OK) fail(c, &err);
}

static bool takes_input(const plan_t *plan, const char *name) {
  for (size_t i = 0; name && i < plan_input_count(plan); i++)
    if (strcmp(plan_input_info(plan, i).name, name) == 0) return true;
  return false;
}

// The caller's feeds that the stage takes, and the slots that it reads.
static run_buffers stage_feeds(tracer_call *c) {
  VEC(plan_feed) feeds = {0};
  for (size_t i = 0; i < c->feed_count; i++)
    if (takes_input(c->owner->plan, c->feeds[i].name)) VEC_PUSH(&c->arena, feeds, c->feeds[i]);
  for (int i = 0; i < c->stage->read_count; i++) {
    const call_tensor *slot = &c->slots.items[c->stage->slots[i]];
    VEC_PUSH(&c->arena, feeds,
             plan_feed_of(cut_name(&c->arena, i), slot->type.dtype, slot->type.shape, slot->data));
  }
  return (run_buffers){feeds.items, .feed_count = (size_t)feeds.count};
}

// Result 0 of a stage is an answer, and the others are slots.
static plan_fetch new_result(tracer_call *c, size_t index) {
  plan_tensor_info info = plan_output_info(c->owner->plan, index);
  call_tensor tensor = {{info.dtype, info.shape}};
  size_t bytes = (size_t)ir_type_bytes(&tensor.type);
  if (index == 0) {
    tensor.data = arena_alloc(&c->arena, bytes);
    VEC_PUSH(&c->arena, c->answers, tensor);
  } else {
    VEC_PUSH(&c->arena, c->slots, tensor);
    tensor.data = VEC_LAST(c->slots).data = mem_alloc(bytes);
    if (!tensor.data)
      arena_fail(&c->arena, PLAN_OUT_OF_MEMORY, "out of memory: could not allocate %zu bytes",
                 bytes);
  }
  return plan_fetch_of(info.name, info.dtype, info.shape, tensor.data);
}

static void run_to_cut(void *context) {
  tracer_call *c = context;
  run_buffers io = stage_feeds(c);
  io.fetch_count = plan_output_count(c->owner->plan);
  plan_fetch *fetches = ARENA_NEW(&c->arena, plan_fetch, io.fetch_count);
  for (size_t i = 0; i < io.fetch_count; i++) fetches[i] = new_result(c, i);
  io.fetches = fetches;
  run_plan(c, &io);
  if (has_failed(c)) return;
  for (int i = 0; i < c->stage->drop_count; i++) {
    call_tensor *slot = &c->slots.items[c->stage->slots[c->stage->read_count + i]];
    mem_free(slot->data);
    slot->data = NULL;
  }
  const call_tensor *answer = &VEC_LAST(c->answers);
  c->key = key_after(&c->key, answer->data, (size_t)ir_type_bytes(&answer->type));
  let_go(c);
}

// ---- Making a stage ----

// Puts `sketch` on the shelf, with these slots. If that fails, its plan is freed.
static stage *shelve(tracer_call *c, const stage *sketch, slot_list reads, slot_list drops) {
  size_t bytes = sizeof(stage) + (size_t)(reads.count + drops.count) * sizeof(int);
  stage *made = mem_alloc(bytes);
  if (!made) {
    plan_free(sketch->plan);
    error_out_of_memory(&c->arena.error, bytes);
    return NULL;
  }
  *made = *sketch;
  VEC_EACH (slot, reads) made->slots[made->read_count++] = *slot;
  VEC_EACH (slot, drops) made->slots[reads.count + made->drop_count++] = *slot;
  shelf_add(&c->tracer->shelf, made);
  return made;
}

static plan_t *compile(tracer_call *c, const plan_entry *entry) {
  plan_error err;
  bool is_alone = c->tracer->has_one_size && c->cutter->walks == 0;
  plan_t *plan = lower_sharing(entry, &c->tracer->options, is_alone ? NULL : c->tracer->code, &err);
  if (plan)
    atomic_fetch_add(&c->tracer->compiles, 1);
  else
    fail(c, &err);
  return plan;
}

typedef struct cutting {
  tracer_call *call;
  ir_node *asked; // or NULL, for the last stage of `entry`
  ir_nodes kept;
  const plan_entry *entry;
  plan_graph *graph; // of the stage alone
  digest graph_key;
  bool is_shared;
} cutting;

static void find_graph_key(void *context) {
  cutting *job = context;
  job->is_shared = key_of_graph(&job->graph->arena, job->entry, &job->graph_key);
}

static void make_stage(cutting *job, const cut *part) {
  tracer_call *c = job->call;
  job->graph = plan_graph_new();
  if (!job->graph) arena_fail(&c->arena, PLAN_OUT_OF_MEMORY, "out of memory for a stage");
  job->entry = cut_record(c->cutter, part, job->graph);
  if (ir_failed(&job->graph->ir) || !arena_guard(&job->graph->arena, find_graph_key, job))
    arena_fail_with(&c->arena, &job->graph->arena.error);
  stage sketch = {c->key, .plan_key = job->graph_key, .is_last = !job->asked};
  if (job->is_shared) c->owner = shelf_take(&c->tracer->shelf, &job->graph_key);
  plan_t *plan = c->owner ? NULL : compile(c, job->entry);
  if (!job->is_shared)
    sketch.plan = plan;
  else if (plan)
    c->owner = shelve(c, &(stage){job->graph_key, plan}, (slot_list){0}, (slot_list){0});
  if (!has_failed(c)) c->stage = shelve(c, &sketch, part->reads, part->drops);
  if (!c->owner) c->owner = c->stage;
}

static void make_cut(void *context) {
  cutting *job = context;
  tracer_call *c = job->call;
  if (!job->asked) {
    cut last = cut_last(c->cutter, job->entry);
    make_stage(job, &last);
    return;
  }
  cut part = cut_before(c->cutter, job->asked, job->kept);
  if (c->cuts == c->answers.count) {
    if (!find_stage(c)) make_stage(job, &part);
    if (!has_failed(c) && !c->stage->is_last) run_to_cut(c);
    if (has_failed(c)) return;
  }
  cut_commit(c->cutter, &part);
  c->cuts++;
}

// Slots are matched by their order, so a recorder must do the same whenever it is told the same.
static void check_repeated(tracer_call *c, bool holds) {
  if (!holds && !has_failed(c))
    error_set(&c->arena.error, PLAN_INVALID_ARGUMENT,
              "tracer: the recorder made other cuts than before, for the same shapes and values");
}

static void cut_here(cutting *job) {
  if (!has_failed(job->call)) arena_guard(&job->call->arena, make_cut, job);
  plan_graph_free(job->graph);
}

const void *call_cut(ir_node *asked, ir_nodes kept) {
  ir_graph *g = asked->graph;
  if (ir_failed(g)) return NULL;
  tracer_call *c = ((plan_graph *)g)->call;
  int index = c->cuts;
  cut_here(&(cutting){c, asked, kept});
  check_repeated(c, index < c->answers.count &&
                        ir_type_equal(&c->answers.items[index].type, asked->type));
  if (!has_failed(c)) return c->answers.items[index].data;
  ir_fail(g, c->arena.error.code, "%s", c->arena.error.message);
  return NULL;
}

// Leaves the call at its last stage.
static void record(tracer_call *c) {
  plan_tracer *tracer = c->tracer;
  plan_graph *g = plan_graph_new();
  if (!g) {
    error_out_of_memory(&c->arena.error, sizeof *g);
    return;
  }
  g->call = c;
  c->cutter = &(cutter){&c->arena, g};
  atomic_fetch_add(&tracer->recordings, 1);
  const plan_entry *entry = tracer->record(tracer->context, g, c->feeds, c->feed_count);
  if (ir_failed(&g->ir) && (!has_failed(c) || g->arena.error.code == c->arena.error.code))
    c->arena.error = g->arena.error; // to which the recorder may have added a place
  check_repeated(c, c->cuts == c->answers.count && c->cutter->slot_count == c->slots.count);
  if (c->cuts) {
    cut_here(&(cutting){c, .entry = entry});
  } else if (!has_failed(c)) {
    stage whole = {c->key, compile(c, entry), .is_last = true};
    if (whole.plan) c->owner = c->stage = shelve(c, &whole, (slot_list){0}, (slot_list){0});
  }
  c->cutter = NULL;
  plan_graph_free(g);
}

// ---- A call ----

static bool takes_turn(const tracer_call *c) {
  return c->tracer && c->tracer->takes_turns && c->state == c->tracer->own_state;
}

const plan_t *call_begin(tracer_call *c) {
  if (c->tracer && !c->state) c->state = c->tracer->own_state;
  if (takes_turn(c)) fork_mutex_lock(&c->tracer->turn);
  if (!c->tracer || (c->feed_count && !c->feeds)) {
    error_set(&c->arena.error, PLAN_INVALID_ARGUMENT, "tracer: the tracer or the feeds are NULL");
    return NULL;
  }
  c->key = key_of_feeds(c->feeds, c->feed_count);
  while (!has_failed(c)) {
    if (!find_stage(c)) {
      fork_mutex_lock(&c->tracer->compile_lock);
      if (!find_stage(c)) record(c); // another thread may have been making the same
      fork_mutex_unlock(&c->tracer->compile_lock);
    }
    if (has_failed(c)) break;
    if (c->stage->is_last) return c->owner->plan;
    arena_guard(&c->arena, run_to_cut, c);
  }
  return NULL;
}

typedef struct last_run {
  tracer_call *call;
  run_buffers io;
} last_run;

static void find_last_feeds(void *context) {
  last_run *job = context;
  job->io = stage_feeds(job->call);
}

void call_run_last(tracer_call *c, const plan_fetch *fetches, size_t fetch_count) {
  last_run job = {c, {c->feeds, .feed_count = c->feed_count}};
  if (c->answers.count && !arena_guard(&c->arena, find_last_feeds, &job)) return;
  job.io.fetches = fetches;
  job.io.fetch_count = fetch_count;
  run_plan(c, &job.io);
}

plan_status call_end(tracer_call *c, plan_error *err) {
  if (c->tracer) let_go(c);
  if (takes_turn(c)) fork_mutex_unlock(&c->tracer->turn);
  VEC_EACH (slot, c->slots) mem_free(slot->data);
  plan_status status = has_failed(c) ? error_copy(err, &c->arena.error) : PLAN_OK;
  arena_free(&c->arena);
  return status;
}
