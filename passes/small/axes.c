#include "passes/small/axes.h"

// ---- One op ----

static int source_in_reshape(const tree *t, const plan_shape *shape, int axis,
                             const plan_shape *from) {
  int64_t outer = shape_count_over(shape, axes_all(axis)), size = shape->dims[axis];
  for (int i = 0; i < from->rank; i++) {
    int64_t other = from->dims[i];
    bool is_factor = t->joins_factors && other > 1 && (other % size == 0 || size % other == 0);
    if ((other == size || is_factor) && shape_count_over(from, axes_all(i)) == outer) return i;
  }
  return AXIS_MIXED;
}

int axes_source(const tree *t, const ir_node *node, int operand, int axis) {
  const ir_node *x = node->inputs[operand];
  const ir_attrs *attrs = node->attrs;
  bool is_own_axis = axis == attrs->axis;
  switch (node->op) {
  case OP_RESHAPE: return source_in_reshape(t, ir_shape(node), axis, ir_shape(x));
  case OP_PERMUTE: return (int)attrs->order[axis];
  case OP_EXPAND: return ir_dim(x, axis) == 1 ? AXIS_REPEATED : axis;
  case OP_SLICE:
  case OP_PAD:
    return ir_dim(x, axis) == ir_dim(node, axis) && attrs->start[axis] == 0 &&
                   attrs->step[axis] == 1
               ? axis
               : AXIS_MIXED;
  case OP_GATHER: return is_own_axis && operand == 0 ? AXIS_REPEATED : axis;
  case OP_SLICE_AT:
  case OP_UPDATE_AT: return is_own_axis ? AXIS_MIXED : operand == 1 ? AXIS_REPEATED : axis;
  case OP_MATMUL: return axis == ir_rank(node) - 1 - operand ? AXIS_REPEATED : axis;
  case OP_BARRIER:
  case OP_OUTPUT: return axis;
  default: break;
  }
  if (node->op == OP_CONCAT || ir_class_of(node) == CLASS_SERIAL)
    return is_own_axis ? AXIS_MIXED : axis;
  return ir_class_of(node) == CLASS_ELEMENTWISE || ir_class_of(node) == CLASS_REDUCE ? axis
                                                                                     : AXIS_MIXED;
}

ir_axes axes_consumed(const tree *t, const ir_node *node, int operand) {
  const ir_node *x = node->inputs[operand];
  ir_axes consumed = 0;
  for (int i = 0; i < ir_rank(x); i++)
    if (ir_dim(x, i) > 1) consumed |= axes_one(i);
  for (int i = 0; i < ir_rank(node); i++)
    if (ir_dim(node, i) > 1) consumed &= ~axes_one(axes_source(t, node, operand, i));
  return consumed;
}

// ---- Maps ----

static int count_uses(const ir_graph *g, const ir_node *x) {
  int uses = 0;
  VEC_EACH (node, g->nodes)
    for (int i = 0; i < (*node)->input_count; i++) uses += (*node)->inputs[i] == x;
  return uses;
}

bool axes_is_map(const ir_node *node) {
  if (node->op != OP_SCAN) return false;
  const ir_graph *body = node->attrs->body[0];
  ir_nodes args = ir_find_all(body->arena, body, OP_ARG),
           outputs = ir_find_all(body->arena, body, OP_OUTPUT);
  for (int i = 0; i < node->attrs->carried; i++) {
    const ir_node *total = args.items[i], *next = outputs.items[i]->inputs[0];
    if (next->op != OP_ADD || (next->inputs[0] != total && next->inputs[1] != total) ||
        count_uses(body, total) > 1 || count_uses(body, next) > 1)
      return false;
  }
  return true;
}

// ---- Classes, by union and find ----

int axes_class(const tree *t, const small_value *v, int axis) {
  int *parents = t->classes, at = v->number * (AXIS_INNER + 1) + axis;
  while (parents[at] != at) at = parents[at] = parents[parents[at]];
  return at;
}

static void join(const tree *t, const small_value *a, int i, const small_value *b, int j) {
  if (a->literal || b->literal) return;
  int one = axes_class(t, a, i), other = axes_class(t, b, j);
  t->classes[max_i64(one, other)] = (int)min_i64(one, other);
}

static void join_operands(const tree *t, const small_value *v) {
  const ir_node *node = v->node;
  for (int i = 0; i < tree_operand_count(node); i++) {
    for (int axis = 0; axis < ir_rank(node); axis++) {
      int source = ir_dim(node, axis) > 1 ? axes_source(t, node, i, axis) : AXIS_REPEATED;
      if (source >= 0) join(t, v, axis, small_input(v, i), source);
    }
    if (node->op == OP_MATMUL) join(t, v, AXIS_INNER, small_input(v, i), ir_rank(node) - 1 - i);
  }
}

// A scan's stacks share their first axis.
static void join_turns(const tree *t, const small_value *scan) {
  const ir_attrs *attrs = scan->node->attrs;
  for (int64_t i = attrs->carried; i < attrs->carried + attrs->scanned; i++)
    join(t, scan, AXIS_INNER, &scan->operands[i], 0);
  for (int64_t i = attrs->carried; i < scan->node->result_count; i++)
    join(t, scan, AXIS_INNER, &scan->results[i], 0);
}

void axes_find(tree *t) {
  t->classes = ARENA_NEW(t->arena, int, axes_class_limit(t));
  for (int i = 0; i < axes_class_limit(t); i++) t->classes[i] = i;
  VEC_EACH (v, t->values) {
    if (!(*v)->node) continue;
    join_operands(t, *v);
    if ((*v)->operands && (*v)->node->op == OP_SCAN) join_turns(t, *v);
  }
  VEC_EACH (link, t->links)
    for (int i = tree_rank(link->from) - 1, j = tree_rank(link->to) - 1; i >= 0 && j >= 0; i--, j--)
      join(t, link->from, i, link->to, j);
}

ir_axes axes_mixed(const tree *t, const small_value *v) {
  ir_axes mixed = 0;
  for (int axis = 0; axis < tree_rank(v); axis++) {
    if (v->type->shape.dims[axis] == 1) continue;
    for (int i = 0; v->node && i < tree_operand_count(v->node); i++)
      if (axes_source(t, v->node, i, axis) == AXIS_MIXED) mixed |= axes_one(axis);
    for (int other = 0; other < tree_rank(v); other++)
      if (other != axis && axes_class(t, v, other) == axes_class(t, v, axis))
        mixed |= axes_one(axis);
  }
  return mixed;
}

bool axes_has_class(const tree *t, const small_value *v, int class) {
  for (int axis = 0; axis < tree_rank(v); axis++)
    if (axes_class(t, v, axis) == class) return true;
  return false;
}
