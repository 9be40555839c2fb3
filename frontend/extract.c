#include "frontend/extract.h"

#include "frontend/data_parallel.h"
#include "ir/rewrite.h"

typedef struct extraction {
  ir_node **current; // by a variable's id: its value after the effects so far, or NULL
  map input_names;
  const plan_data_parallel_options *parallel;
} extraction;

static ir_node *resolve(ir_rewriter *r, const ir_node *old, ir_node *node) {
  extraction *x = r->context;
  arena *a = r->to->arena;
  if (old->op == OP_KEEP) return node->inputs[0];
  if (old->attrs->implicit || old->attrs->synchronized)
    return parallel_resolve(node, x->parallel, r->depth);
  if (r->depth > 0) return node;
  if (old->op == OP_ARG)
    arena_fail(
        a, PLAN_INVALID_ARGUMENT,
        "a value recorded inside a body (of a scan, cond, while or transform) is used outside it");
  if (old->op == OP_INPUT) {
    if (map_get_name(&x->input_names, node->attrs->name))
      arena_fail(a, PLAN_BAD_NAME, "the entry has two inputs named \"%s\"", node->attrs->name);
    map_put_name(a, &x->input_names, node->attrs->name, node);
  }
  if (old->op == OP_LATEST) {
    ir_node *current = x->current[old->inputs[0]->id];
    return current ? current : node->inputs[0];
  }
  if (old->op == OP_EFFECT) {
    x->current[old->inputs[1]->inputs[0]->id] = node->inputs[2];
    return node->inputs[0];
  }
  return node;
}

static ir_graph *extract(arena *a, const plan_entry *entry,
                         const plan_data_parallel_options *parallel) {
  if (!entry) arena_fail(a, PLAN_INVALID_ARGUMENT, "the entry is NULL (did memory run out?)");
  const ir_graph *from = &entry->graph->ir;
  if (ir_failed(from)) arena_fail_with(a, &from->arena->error);

  bool *live = ARENA_NEW(a, bool, from->nodes.count);
  entry_mark_live(entry, live);

  extraction x = {.current = ARENA_NEW(a, ir_node *, from->nodes.count), .parallel = parallel};
  ir_rewriter r = ir_rewriter_new(a, from, resolve, &x);
  ir_rewrite_nodes(&r, live);

  VEC_EACH (output, entry->outputs)
    ir_apply(OP_OUTPUT, r.copies[output->value->id], NULL, &(ir_attrs){.name = output->name}, NULL);
  VEC_EACH (assignment, entry->assignments) // the entry's own assignment overrides a layer's
    x.current[assignment->variable->id] = r.copies[assignment->value->id];
  for (int id = 0; id < from->nodes.count; id++)
    if (x.current[id]) ir_apply(OP_ASSIGN, r.copies[id], x.current[id], NULL, NULL);
  return ir_rewrite(r.to, NULL, NULL); // drops the copies of the nodes that were resolved
}

ir_graph *entry_extract(arena *a, const plan_entry *entry) { return extract(a, entry, NULL); }

ir_graph *entry_extract_for_group(arena *a, const plan_entry *entry) {
  const plan_data_parallel_options *parallel = entry ? entry->parallel : NULL;
  ir_graph *g = extract(a, entry, parallel);
  return parallel ? parallel_replicate(g, parallel) : g;
}
