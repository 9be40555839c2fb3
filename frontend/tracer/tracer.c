#include "frontend/tracer/tracer.h"

#include <gradplan/state.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

// Some hundreds of plans of a transformer.
#define DEFAULT_BYTE_LIMIT ((size_t)32 << 20)

plan_tracer_options plan_tracer_options_default(void) {
  return (plan_tracer_options){plan_options_default()};
}

plan_tracer *tracer_new(tracer_source *record, void *context, void (*release)(void *context),
                        const plan_tracer_options *options, plan_error *err) {
  plan_tracer_options chosen = options ? *options : plan_tracer_options_default();
  plan_tracer *tracer = USES_RESERVED(&chosen) ? NULL : mem_alloc_zero(sizeof *tracer);
  if (!tracer) {
    if (USES_RESERVED(&chosen))
      error_set(err, PLAN_INVALID_ARGUMENT, "tracer: " RESERVED_MESSAGE("the options"));
    else
      error_out_of_memory(err, sizeof *tracer);
    release(context);
    return NULL;
  }
  *tracer = (plan_tracer){
      record, context, release, chosen.plan, plan_state_new(NULL, 0, err), .process = getpid()};
  tracer->shelf.most_plans = chosen.capacity ? chosen.capacity : SIZE_MAX;
  tracer->shelf.most_bytes = chosen.byte_limit ? chosen.byte_limit : DEFAULT_BYTE_LIMIT;
  if (tracer->own_state && !(tracer->code = code_store_new()))
    error_out_of_memory(err, sizeof *tracer);
  if (tracer->code) return tracer;
  plan_tracer_free(tracer);
  return NULL;
}

void plan_tracer_free(plan_tracer *tracer) {
  if (!tracer) return;
  shelf_clear(&tracer->shelf);
  plan_state_free(tracer->own_state);
  if (tracer->code) code_store_free(tracer->code);
  tracer->release(tracer->context);
  mem_free(tracer);
}

plan_tracer_stats plan_tracer_get_stats(plan_tracer *tracer) {
  if (!tracer) return (plan_tracer_stats){0};
  fork_mutex_lock(&tracer->shelf.lock);
  plan_tracer_stats stats = {(int64_t)tracer->shelf.plans, (int64_t)tracer->shelf.bytes,
                             atomic_load(&tracer->recordings), atomic_load(&tracer->compiles)};
  fork_mutex_unlock(&tracer->shelf.lock);
  return stats;
}

// ---- A recorder of the caller's ----

typedef struct recorder {
  plan_entry_recorder *record;
  void *context;
  size_t input_count;
  char *input_names[];
} recorder;

static void free_recorder(void *context) {
  recorder *r = context;
  for (size_t i = 0; i < r->input_count; i++) mem_free(r->input_names[i]);
  mem_free(r);
}

static plan_value fed_input(plan_graph *g, const char *name, const plan_feed *feeds, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (feeds[i].name && strcmp(feeds[i].name, name) == 0)
      return plan_input(g, name, feeds[i].dtype, feeds[i].shape);
  return value_of(ir_fail(&g->ir, PLAN_BAD_NAME, "tracer: input \"%s\" has no feed", name));
}

static plan_entry *call_recorder(void *context, plan_graph *g, const plan_feed *feeds,
                                 size_t feed_count) {
  const recorder *r = context;
  plan_entry *entry = plan_entry_new(g);
  plan_value *inputs = record_alloc(&g->ir, r->input_count, sizeof *inputs);
  for (size_t i = 0; inputs && i < r->input_count; i++)
    inputs[i] = fed_input(g, r->input_names[i], feeds, feed_count);
  if (!ir_failed(&g->ir)) r->record(r->context, g, entry, inputs);
  return entry;
}

static plan_status check_names(const char *const *names, size_t count, plan_error *err) {
  for (size_t i = 0; i < count; i++) {
    if (!names || !names[i] || !*names[i])
      return error_set(err, PLAN_BAD_NAME, "tracer: input name %zu is NULL or empty", i);
    for (size_t j = 0; j < i; j++)
      if (strcmp(names[i], names[j]) == 0)
        return error_set(err, PLAN_BAD_NAME, "tracer: two inputs are named \"%s\"", names[i]);
  }
  return PLAN_OK;
}

plan_tracer *plan_tracer_new(plan_entry_recorder *record, void *context,
                             const char *const *input_names, size_t count,
                             const plan_tracer_options *options, plan_error *err) {
  if (!record) error_set(err, PLAN_INVALID_ARGUMENT, "tracer: the recording function is NULL");
  if (!record || check_names(input_names, count, err) != PLAN_OK) return NULL;
  size_t bytes = sizeof(recorder) + count * sizeof(char *);
  recorder *r = mem_alloc_zero(bytes);
  bool complete = r;
  if (r) *r = (recorder){record, context, count};
  for (size_t i = 0; complete && i < count; i++)
    complete = (r->input_names[i] = mem_strdup(input_names[i]));
  if (complete) return tracer_new(call_recorder, r, free_recorder, options, err);
  if (r) free_recorder(r);
  error_out_of_memory(err, bytes);
  return NULL;
}

plan_status plan_tracer_cut(plan_value x, const plan_value *kept, size_t kept_count,
                            void *out_data) {
  ir_node *asked = node_of(x);
  ir_graph *g = asked->graph;
  if (!out_data || (kept_count && !kept) || kept_count > INT32_MAX) {
    ir_fail(g, PLAN_INVALID_ARGUMENT, "tracer_cut: `kept` or `out_data` is NULL");
    return g->arena->error.code;
  }
  if (!ir_failed(g) && !((plan_graph *)g)->call)
    ir_fail(g, PLAN_UNSUPPORTED, "tracer_cut: one plan cannot be cut; record it with a tracer");
  ir_nodes nodes = {record_alloc(g, kept_count, sizeof(ir_node *))};
  for (; nodes.items && (size_t)nodes.count < kept_count; nodes.count++) {
    nodes.items[nodes.count] = node_of(kept[nodes.count]);
    ir_common_graph("tracer_cut", (ir_node *[]){asked, nodes.items[nodes.count]}, 2);
  }
  const void *data = call_cut(asked, nodes);
  if (data) memcpy(out_data, data, (size_t)ir_bytes(asked));
  return g->arena->error.code;
}

// ---- Running ----

plan_status plan_tracer_run(plan_tracer *tracer, plan_state *state, const plan_feed *feeds,
                            size_t feed_count, const plan_fetch *fetches, size_t fetch_count,
                            plan_error *err) {
  tracer_call c = {tracer, state, feeds, feed_count};
  if (call_begin(&c)) call_run_last(&c, fetches, fetch_count);
  return call_end(&c, err);
}

// out_info->name is `name`.
static bool find_output(tracer_call *c, const plan_t *plan, const char *name,
                        plan_tensor_info *out_info) {
  for (size_t i = 0; name && i < plan_output_count(plan); i++) {
    plan_tensor_info info = plan_output_info(plan, i);
    if (strcmp(info.name, name) != 0) continue;
    *out_info = (plan_tensor_info){name, info.dtype, info.shape};
    return true;
  }
  error_set(&c->arena.error, PLAN_BAD_NAME, "tracer: no output is named \"%s\"",
            name ? name : "(NULL)");
  return false;
}

plan_status plan_tracer_output_info(plan_tracer *tracer, const plan_feed *feeds, size_t feed_count,
                                    const char *name, plan_tensor_info *out_info, plan_error *err) {
  if (!name || !out_info)
    return error_set(err, PLAN_INVALID_ARGUMENT, "tracer: `name` or `out_info` is NULL");
  tracer_call c = {tracer, NULL, feeds, feed_count};
  const plan_t *plan = call_begin(&c);
  if (plan) find_output(&c, plan, name, out_info);
  return call_end(&c, err);
}

static bool allocate_fetch(tracer_call *c, const plan_t *plan, plan_fetch *fetch) {
  plan_tensor_info info;
  if (!find_output(c, plan, fetch->name, &info)) return false;
  size_t bytes = (size_t)ir_type_bytes(&(ir_type){info.dtype, info.shape});
  *fetch = plan_fetch_of(fetch->name, info.dtype, info.shape, mem_alloc(bytes));
  if (!fetch->data) error_out_of_memory(&c->arena.error, bytes);
  return fetch->data;
}

plan_status plan_tracer_call(plan_tracer *tracer, plan_state *state, const plan_feed *feeds,
                             size_t feed_count, plan_fetch *fetches, size_t fetch_count,
                             plan_error *err) {
  if (fetch_count && !fetches)
    return error_set(err, PLAN_INVALID_ARGUMENT, "tracer: the fetches are NULL");
  for (size_t i = 0; i < fetch_count; i++) fetches[i].data = NULL;
  tracer_call c = {tracer, state, feeds, feed_count};
  const plan_t *plan = call_begin(&c);
  bool ready = plan;
  for (size_t i = 0; ready && i < fetch_count; i++) ready = allocate_fetch(&c, plan, &fetches[i]);
  if (ready) call_run_last(&c, fetches, fetch_count);
  plan_status status = call_end(&c, err);
  if (status != PLAN_OK) plan_tracer_release(fetches, fetch_count);
  return status;
}

void plan_tracer_release(plan_fetch *fetches, size_t count) {
  for (size_t i = 0; fetches && i < count; i++) {
    mem_free(fetches[i].data);
    fetches[i].data = NULL;
  }
}
