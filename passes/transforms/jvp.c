// The forward sweep. It has no rules of its own: a node's tangent is the transpose of its reverse
// rule. Only control nodes differ, by computing tangents beside the values, so that a loop stores
// nothing and needs no known number of turns.
#include "passes/transforms/jvp.h"

#include "passes/transforms/flow.h"
#include "passes/transforms/vjp.h"

static ir_node *sum_of(ir_node *a, ir_node *b) { return a && b ? ir_add(a, b) : a ? a : b; }

// A node's reverse rule is a linear map u -> J' u. The reverse derivative of that, at any u, is the
// map t -> J t.
static ir_nodes transpose_rule(arena *a, const ir_node *node, ir_nodes tangents) {
  ir_graph *g = node->graph;
  const bool *moving = nodes_present(a, tangents);
  ir_nodes xs = nodes_join(a, nodes_operands(node), (ir_nodes){0});
  for (int i = 0; i < xs.count; i++)
    if (moving[i]) xs.items[i] = vjp_alias(xs.items[i]);
  ir_node *copy = ir_clone(g, node, xs.items);
  ir_nodes ys = node->result_count ? body_results(a, copy) : nodes_one(a, copy);
  ir_nodes us = nodes_or_zeros(a, nodes_new(a, ys.count), ys);
  ir_nodes dxs = vjp_record(a, g, ys, us, nodes_pick(a, xs, moving));
  const bool *nonzero = nodes_present(a, dxs);
  return vjp_record(a, g, nodes_pick(a, dxs, nonzero),
                    nodes_pick(a, nodes_pick(a, tangents, moving), nonzero), us);
}

// ---- Control nodes ----

// Each value, followed by its tangent if it is flagged. Carried values thus stay first.
static ir_nodes interleave(arena *a, ir_nodes values, ir_nodes tangents, const bool *flags) {
  ir_nodes both = {0};
  for (int i = 0; i < values.count; i++) {
    VEC_PUSH(a, both, values.items[i]);
    if (!flags[i]) continue;
    VEC_PUSH(a, both, tangents.items[i] ? tangents.items[i] : ir_like(values.items[i], 0));
  }
  return both;
}

static int64_t interleaved_count(const bool *flags, int64_t count) {
  int64_t total = count;
  for (int i = 0; i < count; i++) total += flags[i];
  return total;
}

static const ir_graph *body_with_tangents(arena *a, const ir_graph *body, const bool *moving_args,
                                          const bool *moving_outputs) {
  ir_graph *draft = body_draft(body);
  ir_nodes args, outputs = body_open(a, draft, body, &args);
  ir_nodes wrt = nodes_pick(a, args, moving_args), seeds = body_args_like(a, draft, wrt);
  ir_nodes tangents = jvp_record(a, draft, outputs, wrt, seeds);
  args = interleave(a, args, nodes_spread(a, seeds, moving_args, args.count), moving_args);
  return body_cut(a, draft, args, interleave(a, outputs, tangents, moving_outputs));
}

static ir_nodes control_rule(arena *a, const ir_node *node, ir_nodes tangents) {
  ir_attrs attrs = *node->attrs;
  if (node->op == OP_HOST || (node->op == OP_CALL && attrs.body[1]))
    return transpose_rule(a, node, tangents);
  bool *moving = nodes_present(a, tangents);
  const bool *results = flow_through_control(a, FLOW_DERIVATIVE, node, moving);
  for (int i = 0; i < 2 && attrs.body[i]; i++)
    attrs.body[i] = body_with_tangents(a, attrs.body[i], moving + body_first_operand(node),
                                       i == 1 && node->op == OP_WHILE ? (bool[]){false} : results);
  attrs.scanned = interleaved_count(moving + attrs.carried, attrs.scanned);
  attrs.carried = interleaved_count(moving, attrs.carried);
  ir_nodes both = body_record(a, node->graph, node->op, &attrs,
                              interleave(a, nodes_operands(node), tangents, moving));
  ir_nodes outputs = nodes_new(a, node->result_count);
  for (int i = 0, at = 0; i < outputs.count; i++, at++)
    if (results[i]) outputs.items[i] = both.items[++at];
  return outputs;
}

// ---- The sweep ----

typedef struct sweep {
  arena *scratch;
  flow active;
  ir_nodes *tangents; // by id from active.first: one, or one for each result; or none
} sweep;

static ir_node *tangent_of(const sweep *s, const ir_node *node, int64_t result) {
  if (node->id < s->active.first) return NULL;
  ir_nodes known = s->tangents[node->id - s->active.first];
  return known.count ? known.items[result] : NULL;
}

static void add_tangent(sweep *s, const ir_node *node, ir_node *tangent) {
  s->tangents[node->id - s->active.first] =
      nodes_one(s->scratch, sum_of(tangent_of(s, node, 0), tangent));
}

static void visit(sweep *s, ir_node *node) {
  if (node->op == OP_RESULT) {
    add_tangent(s, node, tangent_of(s, node->inputs[0], node->attrs->count));
    return;
  }
  ir_nodes tangents = nodes_new(s->scratch, node->input_count);
  int followed =
      node->result_count ? node->input_count : flow_followed_operands(FLOW_DERIVATIVE, node);
  bool moves = false;
  for (int i = 0; i < followed; i++) {
    tangents.items[i] = tangent_of(s, node->inputs[i], 0);
    moves |= tangents.items[i] != NULL;
  }
  if (!moves) return;
  ir_class class = ir_class_of(node);
  if (class == CLASS_CONTROL) {
    s->tangents[node->id - s->active.first] = control_rule(s->scratch, node, tangents);
  } else if (class == CLASS_MARK ||
             (class == CLASS_ELEMENTWISE && node->op != OP_CAST && !vjp_needs_f32(node))) {
    for (int i = 0; i < followed; i++) // a diagonal Jacobian is its own transpose
      if (tangents.items[i]) add_tangent(s, node, vjp_rule(node, tangents.items[i], i));
  } else {
    add_tangent(s, node, transpose_rule(s->scratch, node, tangents).items[0]);
  }
}

// The active nodes that `ys` are computed from, by id from active.first up to `end`.
static const bool *find_needed(sweep *s, const ir_graph *g, ir_nodes ys, int end) {
  int first = s->active.first;
  bool *needed = ARENA_NEW(s->scratch, bool, end - first);
  VEC_EACH (y, ys)
    if (flow_reaches(&s->active, *y)) needed[(*y)->id - first] = true;
  for (int id = end - 1; id >= first; id--) {
    const ir_node *node = g->nodes.items[id];
    for (int i = 0; needed[id - first] && i < node->input_count; i++)
      if (flow_reaches(&s->active, node->inputs[i])) needed[node->inputs[i]->id - first] = true;
  }
  return needed;
}

ir_nodes jvp_record(arena *a, ir_graph *g, ir_nodes ys, ir_nodes wrt, ir_nodes tangents) {
  vjp_check_detours(a, g, ys, wrt);
  sweep s = {a, flow_new(a, FLOW_DERIVATIVE, g, wrt)};
  int first = s.active.first, end = g->nodes.count;
  s.tangents = ARENA_NEW(a, ir_nodes, end - first);
  for (int i = 0; i < wrt.count; i++) add_tangent(&s, wrt.items[i], tangents.items[i]);
  const bool *needed = find_needed(&s, g, ys, end);
  for (int id = first; id < end; id++) {
    if (needed[id - first]) visit(&s, g->nodes.items[id]);
    body_check(g);
  }
  ir_nodes results = {0};
  VEC_EACH (y, ys) VEC_PUSH(a, results, tangent_of(&s, *y, 0));
  return results;
}
