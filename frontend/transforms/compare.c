// Running an entry interpreted and compiled, and finding where they part.
#include "frontend/extract.h"
#include "frontend/transforms/checker.h"

#include <gradplan/state.h>

typedef struct comparison {
  checker checker;
  const plan_entry *entry;
} comparison;

typedef struct outcome {
  const plan_fetch *outputs;
  plan_state *state;
} outcome;

static outcome run_entry(checker *c, const plan_entry *entry, bool interpreted) {
  plan_options options = c->options.plan;
  if (interpreted) options.backend = PLAN_INTERP;
  const plan_t *plan = checker_lower(c, entry, &options);
  outcome result = {checker_fetches(c, plan)};
  result.state = checker_keep(c, checker_state(c, plan));
  plan_error err;
  checker_require(c,
                  plan_run(plan, result.state, c->feeds, c->feed_count, result.outputs,
                           plan_output_count(plan), &err),
                  &err);
  return result;
}

static bool differs(checker *c, const char *what, const plan_fetch *actual,
                    const plan_fetch *expected) {
  int64_t i = checker_difference(actual, expected, c->options.tolerance, 1).first;
  if (i < 0) return false;
  plan_mismatch pair = {
      .index = i, .expected = checker_load(expected, i), .actual = checker_load(actual, i)};
  checker_report(c, what, &actual->shape, pair, "compiled", "interpreted");
  return true;
}

static plan_fetch read_variable(checker *c, const plan_state *state, const ir_node *variable) {
  plan_fetch tensor = checker_buffer(
      c, (plan_tensor_info){variable->attrs->name, ir_dtype(variable), *ir_shape(variable)});
  plan_error err;
  checker_require(
      c, plan_state_read(state, tensor.name, tensor.dtype, tensor.shape, tensor.data, &err), &err);
  return tensor;
}

static bool results_differ(checker *c, const plan_entry *entry, const ir_graph *recorded) {
  outcome expected = run_entry(c, entry, true), actual = run_entry(c, entry, false);
  for (int i = 0; i < entry->outputs.count; i++) {
    const char *what = arena_printf(&c->arena, "output \"%s\"", actual.outputs[i].name);
    if (differs(c, what, &actual.outputs[i], &expected.outputs[i])) return true;
  }
  ir_nodes assignments = ir_find_all(&c->arena, recorded, OP_ASSIGN);
  VEC_EACH (assignment, assignments) {
    const ir_node *variable = (*assignment)->inputs[0];
    plan_fetch left = read_variable(c, actual.state, variable);
    plan_fetch right = read_variable(c, expected.state, variable);
    if (differs(c, arena_printf(&c->arena, "variable \"%s\"", left.name), &left, &right))
      return true;
  }
  return false;
}

static void free_graph(void *g) { plan_graph_free(g); }

// Repeats and reshapes cannot be the first to differ, and could be large.
static bool is_worth_probing(const ir_node *node) {
  ir_class class = ir_class_of(node);
  return class != CLASS_SOURCE && class != CLASS_LITERAL && class != CLASS_CONTROL &&
         class != CLASS_SINK && node->op != OP_EXPAND && node->op != OP_RESHAPE;
}

// An entry whose outputs are the `probed` nodes of `recorded`, in a graph of its own. That also
// gets every input of the caller's graph, so that the same feeds are ignored.
static const plan_entry *probe_of(checker *c, const ir_graph *recorded, ir_nodes probed) {
  arena *a = &c->arena;
  plan_graph *g = plan_graph_new();
  arena_defer(a, free_graph, g);
  plan_entry *probe = plan_entry_new(g);
  ir_node **copies = ARENA_NEW(a, ir_node *, recorded->nodes.count);
  ir_nodes inputs = {0};
  VEC_EACH (node, recorded->nodes) {
    inputs.count = 0;
    for (int i = 0; i < (*node)->input_count; i++)
      VEC_PUSH(a, inputs, copies[(*node)->inputs[i]->id]);
    copies[(*node)->id] = ir_clone(graph_of(g), *node, inputs.items);
  }
  VEC_EACH (node, probed)
    plan_output(probe, arena_printf(a, "%d", (*node)->id), value_of(copies[(*node)->id]));
  VEC_EACH (node, c->graph->ir.nodes)
    if ((*node)->op == OP_INPUT) ir_clone(graph_of(g), *node, NULL);
  return probe;
}

static const char *describe_value(arena *a, const ir_node *x) {
  const ir_node *maker = x->op == OP_RESULT ? x->inputs[0] : x;
  const char *name = maker->attrs->name ? arena_printf(a, " \"%s\"", maker->attrs->name) : "";
  return arena_printf(a, "%%%d (%s%s, %s)", x->id, ir_ops[maker->op].name, name,
                      ir_type_text(x->type).text);
}

static void compare(void *context) {
  comparison *job = context;
  checker *c = &job->checker;
  const ir_graph *recorded = entry_extract(&c->arena, job->entry);
  if (!results_differ(c, job->entry, recorded)) return;
  ir_nodes probed = {0};
  VEC_EACH (node, recorded->nodes)
    if (is_worth_probing(*node)) VEC_PUSH(&c->arena, probed, *node);
  const plan_entry *probe = probe_of(c, recorded, probed);
  outcome expected = run_entry(c, probe, true), actual = run_entry(c, probe, false);
  for (int i = 0; i < probed.count; i++)
    if (differs(c, describe_value(&c->arena, probed.items[i]), &actual.outputs[i],
                &expected.outputs[i]))
      return;
}

plan_status plan_compare(const plan_entry *entry, const plan_state *state, const plan_feed *feeds,
                         size_t feed_count, const plan_check_options *options,
                         plan_mismatch *out_mismatch, plan_error *err) {
  checker c = {.graph = entry ? entry->graph : NULL,
               options ? *options : plan_check_options_default(),
               state,
               feeds,
               feed_count};
  comparison job = {c, entry};
  return checker_finish(&job.checker, "compare", compare, &job, out_mismatch, err);
}
