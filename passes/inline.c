// Replaces each call by its body, from the outside in, so that a node is copied once however deeply
// its calls nest. With the derivatives recorded, stop_gradient has done its work too.
#include "passes/rules.h"

// Nodes that shared a body go on sharing it, so that they can still be found equal.
typedef struct inlined_body {
  const ir_graph *from, *to;
} inlined_body;

static bool is_made_from(const void *item, const void *body) {
  return ((const inlined_body *)item)->from == body;
}

static ir_nodes copy_nodes(map *bodies, ir_graph *to, const ir_graph *from, ir_node *const *args);

static const ir_graph *inline_body(map *bodies, const ir_graph *body) {
  arena *a = body->arena;
  uint64_t hash = hash_mix(0, (uintptr_t)body);
  const inlined_body *known = map_find(bodies, hash, is_made_from, body);
  if (known) return known->to;
  ir_graph *to = ir_graph_new(a, true);
  copy_nodes(bodies, to, body, NULL);
  map_add(a, bodies, hash, arena_copy(a, &(inlined_body){body, to}, sizeof *known));
  return to;
}

static ir_node *copy_node(map *bodies, ir_graph *to, const ir_node *node, ir_node *const *inputs) {
  ir_node pattern = *node;
  if (node->attrs->body[0]) {
    ir_attrs *attrs = arena_copy(to->arena, node->attrs, sizeof *attrs);
    for (int i = 0; i < 2 && attrs->body[i]; i++)
      attrs->body[i] = inline_body(bodies, attrs->body[i]);
    pattern.attrs = attrs;
  }
  return ir_clone(to, &pattern, inputs);
}

// With `args`, the graph is a call's body, and the values of its outputs are returned.
static ir_nodes copy_nodes(map *bodies, ir_graph *to, const ir_graph *from, ir_node *const *args) {
  arena *a = to->arena;
  const bool *live = ir_find_live(a, from);
  ir_node **copies = ARENA_NEW(a, ir_node *, from->nodes.count);
  ir_node ***results = ARENA_NEW(a, ir_node **, from->nodes.count); // of calls
  ir_nodes inputs = {0}, outputs = {0};
  VEC_EACH (each, from->nodes) {
    const ir_node *node = *each;
    if (!live[node->id]) continue;
    inputs.count = 0;
    for (int i = 0; i < node->input_count; i++) VEC_PUSH(a, inputs, copies[node->inputs[i]->id]);
    VEC_PUSH(a, inputs, NULL); // so that a call without operands still has a list
    if (args && node->op == OP_ARG)
      copies[node->id] = *args++;
    else if (args && node->op == OP_OUTPUT)
      VEC_PUSH(a, outputs, inputs.items[0]);
    else if (node->op == OP_STOP_GRADIENT)
      copies[node->id] = inputs.items[0];
    else if (node->op == OP_CALL)
      results[node->id] = copy_nodes(bodies, to, node->attrs->body[0], inputs.items).items;
    else if (node->op == OP_RESULT && results[node->inputs[0]->id])
      copies[node->id] = results[node->inputs[0]->id][node->attrs->count];
    else
      copies[node->id] = copy_node(bodies, to, node, inputs.items);
  }
  return outputs;
}

ir_graph *pass_inline(ir_graph *g, const pass_options *options) {
  (void)options;
  return (ir_graph *)inline_body(&(map){0}, g);
}
