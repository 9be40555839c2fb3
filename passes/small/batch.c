#include "passes/small/batch.h"

#include "ir/rewrite.h"
#include "passes/transforms/body.h"

// The terms of a sum that is put off are all stored. They may have this many elements.
#define MOST_TERMS (1 << 22)

// ---- While loops ----

static const ir_node *behind_broadcasts(const ir_node *x) {
  while (x->op == OP_RESHAPE || x->op == OP_EXPAND) x = x->inputs[0];
  return x;
}

// A batched while loop turns while any of its conditions holds, and keeps the old values where one
// does not. Then a position that has stopped stays as it is, and each can turn by itself. Gives
// the node that joins the conditions of such a loop, or NULL.
static const ir_node *joined_conditions(arena *a, const small_value *loop) {
  const ir_node *any = behind_broadcasts(loop->bodies[1]->outputs.items[0]->inputs[0]);
  if (any->op != OP_AMAX) return NULL;
  ir_graph *both = ir_graph_new(a, true); // where equal values are one node
  ir_nodes args, next = body_open(a, both, loop->bodies[0]->graph, &args);
  const ir_node *test = ir_inline(a, both, loop->bodies[1]->graph, args.items).items[0];
  const ir_node *conditions = behind_broadcasts(behind_broadcasts(test)->inputs[0]);
  for (int i = 0; i < next.count; i++) {
    const ir_node *x = next.items[i];
    if (x != args.items[i] && (x->op != OP_SELECT || x->inputs[2] != args.items[i] ||
                               behind_broadcasts(x->inputs[0]) != conditions))
      return NULL;
  }
  return any;
}

// ---- Classes that something mixes ----

typedef struct class_facts {
  bool is_mixed, is_summed;
  int64_t size; // the outer factor that all its axes have
  double elements;
} class_facts;

static int64_t gcd_i64(int64_t a, int64_t b) { return b ? gcd_i64(b, a % b) : a; }

static void note_node(const tree *t, const small_value *v, class_facts *facts) {
  const ir_node *node = v->node;
  for (int i = 0; i < tree_operand_count(node); i++) {
    const small_value *x = small_input(v, i);
    ir_axes consumed = axes_consumed(t, node, i);
    for (int axis = 0; axis < tree_rank(x); axis++) {
      class_facts *class = &facts[axes_class(t, x, axis)];
      if (axes_has(consumed, axis))
        *(node->op == OP_SUM || node->op == OP_MATMUL ? &class->is_summed : &class->is_mixed) =
            true;
    }
  }
}

// A map's turns are a batch, unless a turn sees the whole of that.
static void note_scan(const tree *t, const small_value *scan, class_facts *facts) {
  int class = axes_class(t, scan, AXIS_INNER);
  const small_body *body = scan->bodies[0];
  facts[class].is_mixed |= !axes_is_map(scan->node);
  facts[class].is_summed |= scan->node->attrs->carried > 0;
  VEC_EACH (node, body->graph->nodes)
    facts[class].is_mixed |= axes_has_class(t, small_value_of(body, *node), class);
}

static class_facts *find_facts(const tree *t, bool *out_selects) {
  class_facts *facts = ARENA_NEW(t->arena, class_facts, axes_class_limit(t));
  bool *joins = ARENA_NEW(t->arena, bool, t->values.count);
  VEC_EACH (each, t->values) {
    const small_value *v = *each;
    ir_op op = v->node ? v->node->op : OP_POISON;
    const ir_node *any = op == OP_WHILE ? joined_conditions(t->arena, v) : NULL;
    if (any) out_selects[v->number] = joins[small_value_of(v->bodies[1], any)->number] = true;
    if (op == OP_SCAN) note_scan(t, v, facts);
    if (v->literal || !tree_is_tensor(v)) continue;
    if (v->node && !joins[v->number]) note_node(t, v, facts);
    ir_axes mixed = axes_mixed(t, v);
    for (int axis = 0; axis < tree_rank(v); axis++) {
      class_facts *class = &facts[axes_class(t, v, axis)];
      class->is_mixed |= axes_has(mixed, axis);
      class->size = gcd_i64(class->size, v->type->shape.dims[axis]);
      class->elements += (double)tree_count(v);
    }
  }
  return facts;
}

// ---- Sums over the batch. A loop's gradient has one for each value that the batch shares. If only
// linear ops lead from such a sum to the loop's results, each position can keep its own term. ----

static void mark_starts(const tree *t, const small_value *v, int class, bool *starts) {
  const ir_node *node = v->node;
  if (node->op == OP_SUM)
    starts[v->number] = axes_has_class(t, small_input(v, 0), class) && !axes_has_class(t, v, class);
  if (axes_class(t, v, AXIS_INNER) != class) return;
  if (node->op == OP_MATMUL) starts[v->number] = true;
  for (int i = 0; node->op == OP_SCAN && i < node->attrs->carried; i++)
    starts[small_value_of(v->bodies[0], v->bodies[0]->outputs.items[i]->inputs[0])->number] = true;
}

static bool is_linear(const small_value *v, const bool *summed) {
  const ir_node *node = v->node;
  unsigned operands = 0; // those that are terms, of the first three
  for (int i = 0; i < tree_operand_count(node) && i < 3; i++)
    operands |= (unsigned)summed[small_input(v, i)->number] << i;
  switch (node->op) {
  case OP_MUL:
  case OP_MATMUL: return operands != 3;
  case OP_DIV: return operands == 1;
  case OP_PAD: return node->value.real == 0;
  case OP_ADD:
  case OP_SUB:
  case OP_NEG:
  case OP_CAST:
  case OP_SELECT:
  case OP_SUM:
  case OP_CUMSUM:
  case OP_CONCAT:
  case OP_GATHER:
  case OP_SLICE_AT:
  case OP_SCATTER:
  case OP_SCATTER_ADD:
  case OP_UPDATE_AT: return true; // conditions and indices are no floats, so they are no terms
  default: return small_is_strided(node) || !op_class_info(node->op).computed;
  }
}

static bool put_off_sums(const tree *t, batch_axis *axis) {
  bool *starts = ARENA_NEW(t->arena, bool, t->values.count);
  VEC_EACH (v, t->values)
    if ((*v)->node) mark_starts(t, *v, axis->class, starts);
  bool *summed = arena_copy(t->arena, starts, (size_t)t->values.count);
  for (bool grew = true; grew;) {
    grew = tree_spread(t, summed);
    VEC_EACH (link, t->links) { // all that meets in a carried value or a result must be terms
      bool is_port = !link->from->node || link->from->node->op == OP_OUTPUT;
      if (is_port && summed[link->to->number] && !summed[link->from->number])
        grew = summed[link->from->number] = true;
    }
  }
  VEC_EACH (each, t->values) {
    const small_value *v = *each;
    if (summed[v->number] &&
        (dtype_kind_of(v->type->dtype) != KIND_FLOAT || axes_has_class(t, v, axis->class) ||
         tree_rank(v) == PLAN_MAX_RANK || tree_count(v) > MOST_TERMS / axis->size ||
         (v->node && !is_linear(v, summed))))
      return false;
  }
  axis->summed = summed;
  axis->starts_sum = starts;
  return true;
}

batch_choices batch_find(const tree *t) {
  bool *selects = ARENA_NEW(t->arena, bool, t->values.count);
  class_facts *facts = find_facts(t, selects);
  batch_choices found = {.selects = selects};
  while (found.count < MOST_BATCH_AXES) {
    class_facts *best = NULL;
    for (class_facts *class = facts; class < facts + axes_class_limit(t); class ++)
      if (!class->is_mixed && class->size > 1 &&
          (!best || class->elements * (double)class->size > best->elements * (double)best->size))
        best = class;
    if (!best) break;
    best->is_mixed = true;
    batch_axis axis = {(int)(best - facts), best->size};
    if (!best->is_summed || put_off_sums(t, &axis)) found.axes[found.count++] = axis;
  }
  return found;
}
