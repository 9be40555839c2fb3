#include "passes/transforms/body.h"

#include "ir/rewrite.h"

void body_check(const ir_graph *g) {
  if (ir_failed(g)) arena_fail_with(g->arena, &g->arena->error);
}

// ---- Lists ----

ir_nodes nodes_new(arena *a, int count) {
  return (ir_nodes){ARENA_NEW(a, ir_node *, count), count, count};
}

ir_nodes nodes_one(arena *a, ir_node *node) {
  ir_nodes list = nodes_new(a, 1);
  list.items[0] = node;
  return list;
}

void nodes_append(arena *a, ir_nodes *list, ir_nodes more) {
  VEC_EACH (node, more) VEC_PUSH(a, *list, *node);
}

ir_nodes nodes_join(arena *a, ir_nodes first, ir_nodes second) {
  ir_nodes both = {0};
  nodes_append(a, &both, first);
  nodes_append(a, &both, second);
  return both;
}

ir_nodes nodes_pick(arena *a, ir_nodes list, const bool *flags) {
  ir_nodes picked = {0};
  for (int i = 0; i < list.count; i++)
    if (flags[i]) VEC_PUSH(a, picked, list.items[i]);
  return picked;
}

ir_nodes nodes_spread(arena *a, ir_nodes picked, const bool *flags, int count) {
  ir_nodes list = nodes_new(a, count);
  for (int i = 0, next = 0; i < count && next < picked.count; i++)
    if (flags[i]) list.items[i] = picked.items[next++];
  return list;
}

bool *nodes_present(arena *a, ir_nodes list) {
  bool *flags = ARENA_NEW(a, bool, list.count);
  for (int i = 0; i < list.count; i++) flags[i] = list.items[i];
  return flags;
}

ir_nodes nodes_or_zeros(arena *a, ir_nodes values, ir_nodes like) {
  ir_nodes list = nodes_new(a, values.count);
  for (int i = 0; i < values.count; i++)
    list.items[i] = values.items[i] ? values.items[i] : ir_like(like.items[i], 0);
  return list;
}

// ---- Bodies ----

ir_graph *body_draft(const ir_graph *g) { return ir_graph_new(g->arena, false); }

ir_node *body_arg(ir_graph *draft, const ir_type *type) {
  return ir_record(draft, &(ir_node){OP_ARG, .type = type});
}

ir_nodes body_args_like(arena *a, ir_graph *draft, ir_nodes values) {
  ir_nodes args = {0};
  VEC_EACH (value, values) VEC_PUSH(a, args, body_arg(draft, (*value)->type));
  return args;
}

ir_nodes body_slices_of(arena *a, ir_graph *draft, ir_nodes stacks) {
  ir_nodes args = {0};
  VEC_EACH (stack, stacks) {
    ir_type slice = *(*stack)->type;
    shape_remove(&slice.shape, 0);
    VEC_PUSH(a, args, body_arg(draft, &slice));
  }
  return args;
}

ir_nodes body_open(arena *a, ir_graph *draft, const ir_graph *body, ir_nodes *out_args) {
  *out_args = body_args_like(a, draft, ir_find_all(a, body, OP_ARG));
  return ir_inline(a, draft, body, out_args->items);
}

const ir_graph *body_cut(arena *a, const ir_graph *draft, ir_nodes args, ir_nodes outputs) {
  body_check(draft);
  ir_graph *body = ir_graph_new(draft->arena, true);
  ir_node **copies = ARENA_NEW(a, ir_node *, draft->nodes.count);
  VEC_EACH (arg, args) copies[(*arg)->id] = body_arg(body, (*arg)->type);

  bool *live = ARENA_NEW(a, bool, draft->nodes.count);
  VEC_EACH (output, outputs) live[(*output)->id] = true;
  for (int id = draft->nodes.count - 1; id >= 0; id--) {
    const ir_node *node = draft->nodes.items[id];
    live[id] &= !copies[id];
    for (int i = 0; live[id] && i < node->input_count; i++) live[node->inputs[i]->id] = true;
  }

  ir_nodes inputs = {0};
  VEC_EACH (node, draft->nodes) {
    if (!live[(*node)->id]) continue;
    inputs.count = 0;
    for (int i = 0; i < (*node)->input_count; i++)
      VEC_PUSH(a, inputs, copies[(*node)->inputs[i]->id]);
    copies[(*node)->id] = ir_clone(body, *node, inputs.items);
  }
  VEC_EACH (output, outputs) ir_unary(OP_OUTPUT, copies[(*output)->id]);
  return body;
}

ir_nodes body_results(arena *a, ir_node *control) {
  ir_nodes results = {0};
  for (int i = 0; i < control->result_count; i++) VEC_PUSH(a, results, ir_result(control, i));
  body_check(control->graph);
  return results;
}

ir_nodes body_record(arena *a, ir_graph *g, ir_op op, const ir_attrs *attrs, ir_nodes operands) {
  ir_nodes outputs = ir_find_all(a, attrs->body[0], OP_OUTPUT);
  if (outputs.count == 0) return outputs;
  ir_type *types = ARENA_NEW(a, ir_type, outputs.count);
  for (int i = 0; i < outputs.count; i++) {
    types[i] = *outputs.items[i]->type;
    if (op == OP_SCAN && i >= attrs->carried) shape_insert(&types[i].shape, 0, attrs->count);
  }
  ir_node sketch = {op,
                    .inputs = operands.items,
                    .input_count = operands.count,
                    .type = types,
                    .result_count = outputs.count,
                    .attrs = attrs};
  return body_results(a, ir_record(g, &sketch));
}
