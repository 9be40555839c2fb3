// The tracer: a bounded cache of plans, by the types of their inputs.
#include "frontend/record.h"
#include "runtime/system/fork.h"

#include <gradplan/state.h>
#include <gradplan/trace.h>
#include <string.h>

// Enough for a few batch sizes or length buckets, without hoarding code and arenas.
#define DEFAULT_CAPACITY 16

typedef struct traced {
  struct traced *next; // less recently used
  plan_t *plan;
  int users; // calls in progress, and one for being in the cache
  ir_type signature[];
} traced;

struct plan_tracer {
  plan_entry_recorder *record;
  void *context;
  plan_tracer_options options;
  fork_mutex cache_lock;   // guards `recent` and each plan's `next` and `users`
  fork_mutex compile_lock; // apart, so that compiling one plan holds up no run of another
  traced *recent;
  size_t input_count;
  char *input_names[];
};

plan_tracer_options plan_tracer_options_default(void) {
  return (plan_tracer_options){plan_options_default(), DEFAULT_CAPACITY};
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
  if (options && USES_RESERVED(options)) {
    error_set(err, PLAN_INVALID_ARGUMENT, "tracer: " RESERVED_MESSAGE("the options"));
    return NULL;
  }
  size_t bytes = sizeof(plan_tracer) + count * sizeof(char *);
  plan_tracer *tracer = mem_alloc_zero(bytes);
  bool complete = tracer;
  if (tracer) {
    *tracer = (plan_tracer){record, context, options ? *options : plan_tracer_options_default(),
                            .input_count = count};
    if (tracer->options.capacity == 0) tracer->options.capacity = DEFAULT_CAPACITY;
  }
  for (size_t i = 0; complete && i < count; i++)
    complete = (tracer->input_names[i] = mem_strdup(input_names[i]));
  if (complete) return tracer;
  plan_tracer_free(tracer);
  error_out_of_memory(err, bytes);
  return NULL;
}

static void traced_free(traced *entry) {
  plan_free(entry->plan);
  mem_free(entry);
}

void plan_tracer_free(plan_tracer *tracer) {
  if (!tracer) return;
  for (traced *entry = tracer->recent, *next; entry; entry = next) {
    next = entry->next;
    traced_free(entry);
  }
  for (size_t i = 0; i < tracer->input_count; i++) mem_free(tracer->input_names[i]);
  mem_free(tracer);
}

// ---- Signatures ----

typedef struct feed_list {
  const plan_feed *items;
  size_t count;
} feed_list;

static const plan_feed *feed_named(feed_list feeds, const char *name) {
  for (size_t i = 0; feeds.items && i < feeds.count; i++)
    if (feeds.items[i].name && strcmp(feeds.items[i].name, name) == 0) return &feeds.items[i];
  return NULL;
}

// Every input has a feed, by check_feeds.
static ir_type fed_type(const plan_tracer *tracer, feed_list feeds, size_t input) {
  const plan_feed *feed = feed_named(feeds, tracer->input_names[input]);
  return feed ? (ir_type){feed->dtype, feed->shape} : (ir_type){0};
}

static plan_status check_feeds(const plan_tracer *tracer, feed_list feeds, plan_error *err) {
  for (size_t i = 0; i < tracer->input_count; i++)
    if (!feed_named(feeds, tracer->input_names[i]))
      return error_set(err, PLAN_BAD_NAME, "tracer: input \"%s\" has no feed",
                       tracer->input_names[i]);
  return PLAN_OK;
}

static bool fits(const plan_tracer *tracer, const traced *entry, feed_list feeds) {
  for (size_t i = 0; i < tracer->input_count; i++) {
    ir_type type = fed_type(tracer, feeds, i);
    if (!ir_type_equal(&entry->signature[i], &type)) return false;
  }
  return true;
}

// ---- The cache ----

// The plan for these feeds, now the most recent and with one more user; or NULL.
static traced *cache_find(plan_tracer *tracer, feed_list feeds) {
  fork_mutex_lock(&tracer->cache_lock);
  traced **link = &tracer->recent;
  while (*link && !fits(tracer, *link, feeds)) link = &(*link)->next;
  traced *found = *link;
  if (found) {
    *link = found->next;
    found->next = tracer->recent;
    tracer->recent = found;
    found->users++;
  }
  fork_mutex_unlock(&tracer->cache_lock);
  return found;
}

static void release(plan_tracer *tracer, traced *entry) {
  fork_mutex_lock(&tracer->cache_lock);
  bool unused = --entry->users == 0;
  fork_mutex_unlock(&tracer->cache_lock);
  if (unused) traced_free(entry);
}

// An evicted plan lives on until the runs that are using it end.
static void cache_add(plan_tracer *tracer, traced *entry) {
  fork_mutex_lock(&tracer->cache_lock);
  entry->users = 2;
  entry->next = tracer->recent;
  tracer->recent = entry;
  traced **link = &tracer->recent;
  for (size_t kept = 0; *link && kept < tracer->options.capacity; kept++) link = &(*link)->next;
  traced *evicted = *link;
  *link = NULL;
  fork_mutex_unlock(&tracer->cache_lock);
  if (evicted) release(tracer, evicted);
}

static plan_t *record_and_lower(const plan_tracer *tracer, const ir_type *signature,
                                plan_error *err) {
  plan_graph *g = plan_graph_new();
  plan_entry *entry = plan_entry_new(g);
  plan_value *inputs = record_alloc(graph_of(g), tracer->input_count, sizeof *inputs);
  for (size_t i = 0; inputs && i < tracer->input_count; i++)
    inputs[i] = plan_input(g, tracer->input_names[i], signature[i].dtype, signature[i].shape);
  if (plan_graph_status(g, NULL) == PLAN_OK) tracer->record(tracer->context, g, entry, inputs);
  plan_t *plan = entry ? plan_lower(entry, &tracer->options.plan, err) : NULL;
  if (!entry) error_out_of_memory(err, sizeof *g);
  plan_graph_free(g);
  return plan;
}

static traced *compile(plan_tracer *tracer, feed_list feeds, plan_error *err) {
  size_t bytes = sizeof(traced) + tracer->input_count * sizeof(ir_type);
  traced *entry = mem_alloc_zero(bytes);
  if (!entry) {
    error_out_of_memory(err, bytes);
    return NULL;
  }
  for (size_t i = 0; i < tracer->input_count; i++) entry->signature[i] = fed_type(tracer, feeds, i);
  entry->plan = record_and_lower(tracer, entry->signature, err);
  if (!entry->plan) {
    mem_free(entry);
    return NULL;
  }
  cache_add(tracer, entry);
  return entry;
}

// The plan for these feeds, to release after use; or NULL, with the reason in `err`.
static traced *acquire(plan_tracer *tracer, feed_list feeds, plan_error *err) {
  if (!tracer) error_set(err, PLAN_INVALID_ARGUMENT, "tracer: the tracer is NULL");
  if (!tracer || check_feeds(tracer, feeds, err) != PLAN_OK) return NULL;
  traced *entry = cache_find(tracer, feeds);
  if (entry) return entry;
  fork_mutex_lock(&tracer->compile_lock);
  entry = cache_find(tracer, feeds); // another thread may have been compiling the same
  if (!entry) entry = compile(tracer, feeds, err);
  fork_mutex_unlock(&tracer->compile_lock);
  return entry;
}

// ---- Using the plans ----

plan_status plan_tracer_run(plan_tracer *tracer, plan_state *state, const plan_feed *feeds,
                            size_t feed_count, const plan_fetch *fetches, size_t fetch_count,
                            plan_error *err) {
  plan_error reason;
  traced *entry = acquire(tracer, (feed_list){feeds, feed_count}, &reason);
  if (!entry) return error_copy(err, &reason);
  plan_status status =
      plan_run(entry->plan, state, feeds, feed_count, fetches, fetch_count, &reason);
  // Extending takes the state for writing, so it waits until a variable is found missing.
  if (status == PLAN_BAD_NAME && state) {
    status = plan_state_extend_for_plan(state, entry->plan, &reason);
    if (status == PLAN_OK)
      status = plan_run(entry->plan, state, feeds, feed_count, fetches, fetch_count, &reason);
  }
  release(tracer, entry);
  return status == PLAN_OK ? PLAN_OK : error_copy(err, &reason);
}

plan_status plan_tracer_output_info(plan_tracer *tracer, const plan_feed *feeds, size_t feed_count,
                                    const char *name, plan_tensor_info *out_info, plan_error *err) {
  if (!name || !out_info)
    return error_set(err, PLAN_INVALID_ARGUMENT, "tracer: `name` or `out_info` is NULL");
  plan_error reason;
  traced *entry = acquire(tracer, (feed_list){feeds, feed_count}, &reason);
  if (!entry) return error_copy(err, &reason);
  bool found = false;
  for (size_t i = 0; !found && i < plan_output_count(entry->plan); i++) {
    plan_tensor_info info = plan_output_info(entry->plan, i);
    found = strcmp(info.name, name) == 0;
    if (found) *out_info = (plan_tensor_info){name, info.dtype, info.shape};
  }
  release(tracer, entry);
  return found ? PLAN_OK : error_set(err, PLAN_BAD_NAME, "tracer: no output is named \"%s\"", name);
}
