#include "frontend/entry.h"

#include "frontend/data_parallel.h"
#include "ir/infer.h"
#include "ir/rewrite.h"

// ---- Recording ----

plan_entry *plan_entry_new(plan_graph *g) {
  // A graph that has failed still gets entries: lowering one is how its error is reported.
  plan_entry *entry = g ? arena_try_alloc(&g->arena, sizeof *entry) : NULL;
  if (entry) entry->graph = g;
  return entry;
}

typedef struct addition {
  plan_entry *entry;
  const char *name;
  ir_node *variable, *value; // an output has no variable
} addition;

static void add_to_entry(void *context) {
  addition *job = context;
  plan_entry *entry = job->entry;
  arena *a = &entry->graph->arena;
  map *names = job->variable ? &entry->assigned_names : &entry->output_names;
  if (map_get_name(names, job->name))
    arena_fail(a, PLAN_BAD_NAME, "%s: \"%s\" is %s twice in one entry",
               job->variable ? "assign" : "output", job->name, job->variable ? "assigned" : "used");
  const char *name = arena_strdup(a, job->name);
  map_put_name(a, names, name, job->value);
  if (job->variable)
    VEC_PUSH(a, entry->assignments, (entry_assignment){job->variable, job->value});
  else
    VEC_PUSH(a, entry->outputs, (entry_output){name, job->value});
}

static bool belongs(plan_entry *entry, const char *what, const ir_node *x) {
  ir_graph *g = &entry->graph->ir;
  if (x->graph != g)
    ir_fail(g, PLAN_INVALID_ARGUMENT, "%s: the value is %s", what,
            x->graph == ir_absent_graph() ? "absent, or computed from an absent one (PLAN_NONE)"
                                          : "from another graph");
  return !ir_failed(g);
}

void plan_output(plan_entry *entry, const char *name, plan_value x) {
  if (!entry || !belongs(entry, "output", node_of(x))) return;
  if (!name || !*name)
    ir_fail(&entry->graph->ir, PLAN_BAD_NAME, "output: the name is NULL or empty");
  else
    arena_guard(&entry->graph->arena, add_to_entry, &(addition){entry, name, NULL, node_of(x)});
}

void plan_assign(plan_entry *entry, plan_value variable, plan_value value) {
  ir_node *target = node_of(variable);
  if (!entry || !belongs(entry, "assign", target) || !belongs(entry, "assign", node_of(value)))
    return;
  arena *a = &entry->graph->arena;
  ir_node *adapted = ir_adapt("assign", node_of(value), ir_dtype(target));
  ir_node sketch = {OP_ASSIGN, IR_INPUTS(target, adapted), .attrs = &ir_no_attrs};
  ir_type type;
  if (!ir_failed(target->graph) && ir_infer(&sketch, &type, &a->error) == PLAN_OK)
    arena_guard(a, add_to_entry, &(addition){entry, target->attrs->name, target, adapted});
}

const char *plan_output_name(const plan_entry *entry, size_t index) {
  return entry && index < (size_t)entry->outputs.count ? entry->outputs.items[index].name : NULL;
}

plan_value plan_find_output(const plan_entry *entry, const char *name) {
  return value_of(entry && name ? map_get_name(&entry->output_names, name) : NULL);
}

// ---- Extracting ----

typedef struct extraction {
  ir_node **current; // by a variable's id: its value after the effects so far, or NULL
  map input_names;
  const plan_parallel_options *parallel;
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

static ir_graph *extract(arena *a, const plan_entry *entry, const plan_parallel_options *parallel) {
  if (!entry) arena_fail(a, PLAN_INVALID_ARGUMENT, "the entry is NULL (did memory run out?)");
  const ir_graph *from = &entry->graph->ir;
  if (ir_failed(from)) arena_fail_with(a, &from->arena->error);

  bool *live = ARENA_NEW(a, bool, from->nodes.count);
  VEC_EACH (output, entry->outputs) live[output->value->id] = true;
  VEC_EACH (assignment, entry->assignments)
    live[assignment->variable->id] = live[assignment->value->id] = true;
  ir_mark_operands(from, live);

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
  const plan_parallel_options *parallel = entry ? entry->parallel : NULL;
  ir_graph *g = extract(a, entry, parallel);
  return parallel ? parallel_replicate(g, parallel) : g;
}
