#include "frontend/transforms/transform.h"

ir_graph *transform_graph_of(const plan_value *values, size_t count) {
  for (size_t i = 0; values && i < count; i++)
    if (plan_value_graph(values[i])) return node_of(values[i])->graph;
  return ir_absent_graph();
}

typedef struct guarded {
  transform *transform;
  void (*work)(transform *t, void *context);
  void *context;
} guarded;

static void run_work(void *context) {
  guarded *job = context;
  job->work(job->transform, job->context);
}

static void guard_scratch(void *context) {
  transform *t = ((guarded *)context)->transform;
  if (!arena_guard(&t->scratch, run_work, context))
    arena_fail_with(t->graph->arena, &t->scratch.error);
}

bool transform_guard(transform *t, void (*work)(transform *t, void *context), void *context) {
  if (!ir_failed(t->graph))
    arena_guard(t->graph->arena, guard_scratch, &(guarded){t, work, context});
  return !ir_failed(t->graph);
}

plan_status transform_finish(transform *t, plan_value *out_results, size_t count) {
  if (count && !out_results)
    ir_fail(t->graph, PLAN_INVALID_ARGUMENT, "%s: the list for its results is NULL", t->name);
  for (size_t i = 0; out_results && i < count; i++)
    out_results[i] = value_of(ir_failed(t->graph) ? &t->graph->poison : t->results.items[i]);
  arena_free(&t->scratch);
  return t->graph->arena->error.code;
}

void transform_fail(transform *t, plan_status code, const char *format, ...) {
  plan_error detail;
  va_list args;
  va_start(args, format);
  error_set_list(&detail, code, format, args);
  va_end(args);
  arena_fail(t->graph->arena, code, "%s: %s", t->name, detail.message);
}

ir_nodes transform_nodes(transform *t, const char *what, const plan_value *values, size_t count) {
  if (count && !values) transform_fail(t, PLAN_INVALID_ARGUMENT, "`%s` is NULL", what);
  if (count > TRANSFORM_MAX_LIST)
    transform_fail(t, PLAN_INVALID_ARGUMENT, "`%s` has %zu values, expected at most %d", what,
                   count, TRANSFORM_MAX_LIST);
  ir_nodes nodes = nodes_new(&t->scratch, (int)count);
  for (int i = 0; i < nodes.count; i++) {
    nodes.items[i] = node_of(values[i]);
    if (nodes.items[i]->graph != t->graph)
      transform_fail(t, PLAN_INVALID_ARGUMENT, "%s[%d] is %s", what, i,
                     plan_value_graph(values[i]) ? "a value from another graph"
                                                 : "absent (PLAN_NONE, or never set)");
  }
  return nodes;
}

typedef struct listing {
  const char *what;
  const plan_value *values;
  size_t count;
  ir_nodes nodes;
} listing;

static void list_nodes(transform *t, void *context) {
  listing *job = context;
  job->nodes = transform_nodes(t, job->what, job->values, job->count);
}

ir_nodes transform_list(transform *t, const char *what, const plan_value *values, size_t count) {
  listing job = {what, values, count};
  transform_guard(t, list_nodes, &job);
  return job.nodes;
}

ir_node *transform_match(transform *t, const char *what, int index, ir_node *x,
                         const ir_node *like) {
  if (x->weak && ir_rank(x) == 0)
    x = ir_expand(ir_adapt(t->name, x, ir_dtype(like)), ir_shape(like));
  x = ir_adapt(t->name, x, ir_dtype(like));
  if (!ir_type_equal(x->type, like->type))
    transform_fail(t, ir_dtype(x) == ir_dtype(like) ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
                   "%s[%d] is %s, expected %s", what, index, ir_type_text(x->type).text,
                   ir_type_text(like->type).text);
  return x;
}

ir_node *transform_condition(transform *t, const char *what, ir_node *x) {
  if (ir_dtype(x) != PLAN_BOOL || ir_count(x) != 1)
    transform_fail(t, ir_dtype(x) == PLAN_BOOL ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
                   "%s is %s, expected a bool with one element", what, ir_type_text(x->type).text);
  return ir_reshape(x, &(plan_shape){0});
}
