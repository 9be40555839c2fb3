// Entries: the outputs and assignments that make one function of a graph.
#include "frontend/record.h"
#include "ir/infer.h"

#include <string.h>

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

static void add_output(plan_entry *entry, const char *name, plan_value x) {
  if (!entry || !belongs(entry, "output", node_of(x))) return;
  if (!name || !*name)
    ir_fail(&entry->graph->ir, PLAN_BAD_NAME, "output: the name is NULL or empty");
  else
    arena_guard(&entry->graph->arena, add_to_entry, &(addition){entry, name, NULL, node_of(x)});
}

static void add_assignment(plan_entry *entry, plan_value variable, plan_value value) {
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

plan_status plan_output(plan_entry *entry, const char *name, plan_value x) {
  add_output(entry, name, x);
  return plan_graph_status(entry ? entry->graph : NULL, NULL);
}

plan_status plan_assign(plan_entry *entry, plan_value variable, plan_value value) {
  add_assignment(entry, variable, value);
  return plan_graph_status(entry ? entry->graph : NULL, NULL);
}

const char *plan_entry_output_name(const plan_entry *entry, size_t index) {
  return entry && index < (size_t)entry->outputs.count ? entry->outputs.items[index].name : NULL;
}

plan_value plan_find_output(const plan_entry *entry, const char *name) {
  return value_of(entry && name ? map_get_name(&entry->output_names, name) : NULL);
}

static void add_input(void *context) {
  const addition *job = context;
  arena *a = &job->entry->graph->arena;
  entry_input input = {arena_strdup(a, job->name), job->value};
  VEC_PUSH(a, job->entry->inputs, input);
}

void entry_add_input(plan_entry *entry, const char *name, ir_node *value) {
  if (!ir_failed(&entry->graph->ir))
    arena_guard(&entry->graph->arena, add_input, &(addition){entry, name, NULL, value});
}

void entry_mark_live(const plan_entry *entry, bool *out_live) {
  VEC_EACH (output, entry->outputs) out_live[output->value->id] = true;
  VEC_EACH (assignment, entry->assignments)
    out_live[assignment->variable->id] = out_live[assignment->value->id] = true;
  ir_mark_operands(&entry->graph->ir, out_live);
}

plan_value plan_find_input(const plan_entry *entry, const char *name) {
  if (!entry || !name) return PLAN_NONE;
  VEC_EACH (input, entry->inputs)
    if (strcmp(input->name, name) == 0) return value_of(input->value);
  // Other entries of the graph may have inputs of the same name.
  ir_graph *g = &entry->graph->ir;
  bool *live = record_alloc(g, (size_t)g->nodes.count, sizeof *live);
  if (!live) return value_of(&g->poison);
  entry_mark_live(entry, live);
  VEC_EACH (node, g->nodes)
    if (live[(*node)->id] && (*node)->op == OP_INPUT && strcmp((*node)->attrs->name, name) == 0)
      return value_of(*node);
  return PLAN_NONE;
}
