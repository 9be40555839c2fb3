#include "passes/transforms/flow.h"

// Sets the flags that are set in `more`, and says whether any was new.
static bool widen(bool *flags, const bool *more, int64_t count) {
  bool grew = false;
  for (int i = 0; i < count; i++) {
    grew |= more[i] && !flags[i];
    flags[i] |= more[i];
  }
  return grew;
}

static bool any(const bool *flags, int count) {
  for (int i = 0; i < count; i++)
    if (flags[i]) return true;
  return false;
}

// ---- Forwards ----

static flow_mark *mark_of(flow *f, int id) {
  while (f->first + f->marks.count <= id) VEC_PUSH(f->scratch, f->marks, (flow_mark){0});
  return &f->marks.items[id - f->first];
}

flow flow_new(arena *a, flow_kind kind, const ir_graph *g, ir_nodes seeds) {
  body_check(g);
  flow f = {.scratch = a, .graph = g, .kind = kind, .first = g->nodes.count};
  VEC_EACH (seed, seeds) f.first = (int)min_i64(f.first, (*seed)->id);
  f.known = f.first;
  VEC_EACH (seed, seeds) mark_of(&f, (*seed)->id)->reached = true;
  return f;
}

int flow_followed_operands(flow_kind kind, const ir_node *node) {
  if (kind == FLOW_DERIVATIVE && (ir_ops[node->op].flat || !dtype_is_float(ir_dtype(node))))
    return 0;
  if (kind == FLOW_RANK && ir_class_of(node) == CLASS_COLLECTIVE) return 0;
  return ir_class_of(node) == CLASS_MARK ? 1 : node->input_count;
}

// The node's operands are settled, so this never recurses past them.
static flow_mark settle(flow *f, const ir_node *node) {
  flow_mark mark = {0};
  if (ir_class_of(node) == CLASS_CONTROL) {
    bool *operands = flow_flags(f, nodes_operands(node));
    if (!any(operands, node->input_count)) return mark;
    mark.results = flow_through_control(f->scratch, f->kind, node, operands);
    mark.reached = any(mark.results, node->result_count);
    return mark;
  }
  for (int i = 0; i < flow_followed_operands(f->kind, node); i++)
    mark.reached |= flow_reaches(f, node->inputs[i]);
  if (mark.reached && node->op == OP_RESULT)
    mark.reached = mark_of(f, node->inputs[0]->id)->results[node->attrs->count];
  return mark;
}

bool flow_reaches(flow *f, const ir_node *node) {
  body_check(f->graph);
  for (; f->known <= node->id; f->known++) {
    if (mark_of(f, f->known)->reached) continue; // a seed
    flow_mark mark = settle(f, f->graph->nodes.items[f->known]);
    *mark_of(f, f->known) = mark;
  }
  return node->id >= f->first && mark_of(f, node->id)->reached;
}

bool *flow_flags(flow *f, ir_nodes nodes) {
  bool *flags = ARENA_NEW(f->scratch, bool, nodes.count);
  for (int i = 0; i < nodes.count; i++) flags[i] = flow_reaches(f, nodes.items[i]);
  return flags;
}

bool *flow_through_body(arena *a, flow_kind kind, const ir_graph *body, const bool *args) {
  flow f = flow_new(a, kind, body, nodes_pick(a, ir_find_all(a, body, OP_ARG), args));
  return flow_flags(&f, ir_find_all(a, body, OP_OUTPUT));
}

// Whether every result depends on the flagged operands, whatever body[0] does with them.
static bool reaches_all(arena *a, flow_kind kind, const ir_node *control, const bool *operands) {
  const ir_attrs *attrs = control->attrs;
  switch (control->op) {
  case OP_HOST: return any(operands, control->input_count);
  case OP_CALL: return attrs->body[1] && any(operands, control->input_count);
  case OP_COND: return operands[0];
  case OP_WHILE: return flow_through_body(a, kind, attrs->body[1], operands)[0];
  default: return false;
  }
}

const bool *flow_through_control(arena *a, flow_kind kind, const ir_node *control, bool *operands) {
  const ir_attrs *attrs = control->attrs;
  bool *results = ARENA_NEW(a, bool, control->result_count);
  widen(results, operands, attrs->carried); // there may be no turn at all
  const bool *args = operands + body_first_operand(control);
  int bodies = control->op == OP_COND ? 2 : control->op != OP_HOST;
  for (int i = 0; i < bodies; i++) {
    do widen(results, flow_through_body(a, kind, attrs->body[i], args), control->result_count);
    while (widen(operands, results, attrs->carried));
  }
  if (!reaches_all(a, kind, control, operands)) return results;
  for (int i = 0; i < control->result_count; i++)
    results[i] = kind != FLOW_DERIVATIVE || dtype_is_float(control->type[i].dtype);
  widen(operands, results, attrs->carried);
  return results;
}

// ---- Backwards ----

static void need_through_control(arena *a, const ir_node *control, flow_need *need);

flow_need *flow_back(arena *a, const ir_graph *g, const bool *outputs) {
  flow_need *needs = ARENA_NEW(a, flow_need, g->nodes.count);
  int sinks = 0;
  VEC_EACH (node, g->nodes) {
    flow_need *need = &needs[(*node)->id];
    if (ir_class_of(*node) == CLASS_SINK) need->live = !outputs || outputs[sinks++];
    if ((*node)->result_count) need->results = ARENA_NEW(a, bool, (*node)->result_count);
  }
  for (int id = g->nodes.count - 1; id >= 0; id--) {
    const ir_node *node = g->nodes.items[id];
    if (!needs[id].live) continue;
    if (node->op == OP_RESULT) needs[node->inputs[0]->id].results[node->attrs->count] = true;
    if (flow_sees_into(node)) need_through_control(a, node, &needs[id]);
    const bool *operands = needs[id].operands;
    for (int i = 0; i < node->input_count; i++)
      needs[node->inputs[i]->id].live |= !operands || operands[i];
  }
  return needs;
}

static flow_need *mark_needed_args(arena *a, const ir_graph *body, const bool *outputs,
                                   bool *args) {
  flow_need *needs = flow_back(a, body, outputs);
  VEC_EACH (node, body->nodes)
    if ((*node)->op == OP_ARG) *args++ |= needs[(*node)->id].live;
  return needs;
}

static void need_through_control(arena *a, const ir_node *control, flow_need *need) {
  const ir_attrs *attrs = control->attrs;
  bool *results = need->results,
       *operands = need->operands = ARENA_NEW(a, bool, control->input_count);
  bool *args = operands + body_first_operand(control);
  if (control->op == OP_COND) operands[0] = true;
  if (attrs->body[1])
    need->bodies[1] =
        mark_needed_args(a, attrs->body[1], control->op == OP_COND ? results : NULL, args);
  do need->bodies[0] = mark_needed_args(a, attrs->body[0], results, args);
  while (widen(results, operands, attrs->carried));
  widen(operands, results, attrs->carried);
}

bool *flow_back_through_control(arena *a, const ir_node *control, bool *results) {
  flow_need need = {true};
  need.results = results;
  need_through_control(a, control, &need);
  return need.operands;
}
