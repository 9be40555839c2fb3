#include "ir/rewrite.h"

ir_rewriter ir_rewriter_new(arena *a, const ir_graph *from, ir_rule *rule, void *context) {
  return (ir_rewriter){.from = from,
                       .to = ir_graph_new(a, true),
                       .copies = ARENA_NEW(a, ir_node *, from->nodes.count),
                       .uses = ARENA_NEW(a, int, from->nodes.count),
                       .rule = rule,
                       .context = context,
                       .bodies = ARENA_NEW(a, map, 1)};
}

static ir_graph *rewrite_whole(ir_rewriter *r) {
  ir_rewrite_nodes(r, ir_find_live(r->to->arena, r->from));
  return r->to;
}

static bool rewrites(const void *rewriter, const void *body) {
  return ((const ir_rewriter *)rewriter)->from == body;
}

// Nodes that shared a body go on sharing it, so that they can still be found equal.
static const ir_graph *rewrite_body(ir_rewriter *r, const ir_graph *body) {
  arena *a = r->to->arena;
  uint64_t hash = hash_mix(0, (uintptr_t)body);
  ir_rewriter *inner = map_find(r->bodies, hash, rewrites, body);
  if (inner) return inner->to;
  inner = ARENA_NEW(a, ir_rewriter, 1);
  *inner = ir_rewriter_new(a, body, r->rule, r->context);
  inner->depth = r->depth + 1;
  inner->bodies = r->bodies;
  map_add(a, r->bodies, hash, inner);
  return rewrite_whole(inner);
}

// The copies of a node's operands, in a list that is reused from node to node.
static ir_node **map_inputs(arena *a, ir_nodes *list, const ir_node *node, ir_node *const *copies) {
  list->count = 0;
  for (int i = 0; i < node->input_count; i++) VEC_PUSH(a, *list, copies[node->inputs[i]->id]);
  return list->items;
}

void ir_rewrite_nodes(ir_rewriter *r, const bool *live) {
  arena *a = r->to->arena;
  VEC_EACH (node, r->from->nodes)
    for (int i = 0; live[(*node)->id] && i < (*node)->input_count; i++)
      r->uses[(*node)->inputs[i]->id]++;

  ir_nodes inputs = {0};
  for (int id = 0; id < r->from->nodes.count; id++) {
    if (!live[id]) continue;
    const ir_node *old = r->from->nodes.items[id];
    ir_node pattern = *old;
    if (old->attrs->body[0]) {
      ir_attrs *attrs = arena_copy(a, old->attrs, sizeof *attrs);
      for (int i = 0; i < 2 && attrs->body[i]; i++)
        attrs->body[i] = rewrite_body(r, attrs->body[i]);
      pattern.attrs = attrs;
    }
    r->to->origin = old->graph->arena == a ? old->origin : NULL;
    ir_node *copy = ir_clone(r->to, &pattern, map_inputs(a, &inputs, old, r->copies));
    r->copies[id] = r->rule ? r->rule(r, old, copy) : copy;
  }
  r->to->origin = NULL;
}

ir_graph *ir_rewrite(const ir_graph *g, ir_rule *rule, void *context) {
  ir_rewriter r = ir_rewriter_new(g->arena, g, rule, context);
  return rewrite_whole(&r);
}

ir_nodes ir_inline(arena *scratch, ir_graph *g, const ir_graph *body, ir_node *const *args) {
  ir_node **copies = ARENA_NEW(scratch, ir_node *, body->nodes.count);
  ir_nodes inputs = {0}, outputs = {0};
  for (int id = 0; id < body->nodes.count; id++) {
    const ir_node *node = body->nodes.items[id];
    if (node->op == OP_ARG)
      copies[id] = *args++;
    else if (node->op == OP_OUTPUT)
      VEC_PUSH(scratch, outputs, copies[node->inputs[0]->id]);
    else
      copies[id] = ir_clone(g, node, map_inputs(scratch, &inputs, node, copies));
  }
  return outputs;
}
