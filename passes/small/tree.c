#include "passes/small/tree.h"

// A literal of more steps than this is treated as any other value.
#define MOST_LITERAL_STEPS 48

static bool is_literal(const ir_node *node, int *budget) {
  if (--*budget < 0 || node->op == OP_CHECK || !op_class_info(node->op).inlinable) return false;
  for (int i = 0; i < node->input_count; i++)
    if (!is_literal(node->inputs[i], budget)) return false;
  return true;
}

bool tree_is_literal(const ir_node *node) { return is_literal(node, &(int){MOST_LITERAL_STEPS}); }

static void add_value(tree *t, small_value *v, small_body *body, const ir_node *node,
                      const ir_type *type) {
  *v = (small_value){node, type, body, t->values.count, .packed = -1, .origin = -1};
  VEC_PUSH(t->arena, t->values, v);
}

static void add_link(tree *t, small_value *from, small_value *to) {
  VEC_PUSH(t->arena, t->links, (tree_link){from, to});
}

static void link_body(tree *t, small_value *control, int which) {
  const ir_node *node = control->node;
  const small_body *body = control->bodies[which], *step = control->bodies[0];
  for (int i = 0; i < body->args.count; i++) {
    small_value *arg = small_value_of(body, body->args.items[i]);
    add_link(t, &control->operands[i + (node->op == OP_COND)], arg);
    if (i < node->attrs->carried) add_link(t, small_value_of(step, step->outputs.items[i]), arg);
  }
  for (int i = 0; i < node->result_count && (which == 0 || node->op == OP_COND); i++)
    add_link(t, small_value_of(body, body->outputs.items[i]), &control->results[i]);
}

static void open_control(tree *t, small_value *v) {
  const ir_node *node = v->node;
  v->operands = ARENA_NEW(t->arena, small_value, node->input_count);
  v->results = ARENA_NEW(t->arena, small_value, node->result_count);
  for (int i = 0; i < node->input_count; i++) {
    add_value(t, &v->operands[i], v->body, NULL, node->inputs[i]->type);
    if (v->body) add_link(t, small_input(v, i), &v->operands[i]);
  }
  for (int i = 0; i < 2 && node->attrs->body[i]; i++)
    v->bodies[i] = tree_add_graph(t, node->attrs->body[i], true);
  for (int i = 0; i < node->result_count; i++)
    add_value(t, &v->results[i], v->body, NULL, &node->type[i]);
  for (int i = 0; i < 2 && v->bodies[i]; i++) link_body(t, v, i);
  for (int i = 0; i < node->attrs->carried; i++) add_link(t, &v->operands[i], &v->results[i]);
}

small_body *tree_add_graph(tree *t, const ir_graph *g, bool nested) {
  arena *a = t->arena;
  small_body *body = ARENA_NEW(a, small_body, 1);
  *body = (small_body){g, ARENA_NEW(a, small_value, g->nodes.count), ir_find_all(a, g, OP_ARG),
                       ir_find_all(a, g, OP_OUTPUT)};
  VEC_EACH (each, g->nodes) {
    const ir_node *node = *each;
    small_value *v = small_value_of(body, node);
    add_value(t, v, body, node, node->type);
    bool may_be_literal = true;
    for (int i = 0; i < node->input_count; i++) may_be_literal &= small_input(v, i)->literal;
    v->literal = may_be_literal && tree_is_literal(node);
    if (nested && node->result_count) open_control(t, v);
    if (nested && node->op == OP_RESULT)
      add_link(t, &small_input(v, 0)->results[node->attrs->count], v);
  }
  return body;
}

small_value *tree_add_control(tree *t, const ir_node *control) {
  small_value *v = ARENA_NEW(t->arena, small_value, 1);
  add_value(t, v, NULL, control, control->type);
  open_control(t, v);
  return v;
}

static bool pass_on(bool *flags, const small_value *from, const small_value *to) {
  bool is_new = flags[from->number] && !flags[to->number];
  flags[to->number] |= is_new;
  return is_new;
}

bool tree_spread(const tree *t, bool *flags) {
  for (bool grew = false;; grew = true) {
    bool grows = false;
    VEC_EACH (link, t->links) grows |= pass_on(flags, link->from, link->to);
    VEC_EACH (v, t->values)
      for (int i = 0; (*v)->node && i < tree_operand_count((*v)->node); i++)
        grows |= pass_on(flags, small_input(*v, i), *v);
    if (!grows) return grew;
  }
}
