#include "passes/transforms/loops.h"

#include "ir/rewrite.h"
#include "passes/transforms/flow.h"

#include <math.h>

// ---- Merging twins: scans of the same operands, one with the other's outputs and then more ----

static bool is_twin(const void *item, const void *key) {
  const ir_node *x = item, *y = key;
  const ir_attrs *p = x->attrs, *q = y->attrs;
  if (x->input_count != y->input_count || p->count != q->count || p->carried != q->carried ||
      p->scanned != q->scanned || p->reverse != q->reverse)
    return false;
  for (int i = 0; i < x->input_count; i++)
    if (x->inputs[i] != y->inputs[i]) return false;
  arena *a = x->graph->arena;
  ir_graph *both = ir_graph_new(a, true); // where equal values are one node
  ir_nodes args, first = body_open(a, both, p->body[0], &args);
  ir_nodes second = ir_inline(a, both, q->body[0], args.items);
  for (int i = 0; i < first.count && i < second.count; i++)
    if (first.items[i] != second.items[i]) return false;
  return true;
}

// Widens the first of each set of twins, and points the others' results at it. `g` is this pass's
// own copy.
static void merge_twins(const ir_graph *g) {
  ir_node **leaders = ARENA_NEW(g->arena, ir_node *, g->nodes.count);
  map scans = {0};
  for (int id = 0; id < g->nodes.count; id++) {
    ir_node *node = g->nodes.items[id];
    if (node->op == OP_RESULT && leaders[node->inputs[0]->id])
      node->inputs[0] = leaders[node->inputs[0]->id];
    if (node->op != OP_SCAN) continue;
    uint64_t hash = 0;
    for (int i = 0; i < node->input_count; i++)
      hash = hash_mix(hash, (uint64_t)node->inputs[i]->id);
    ir_node *leader = leaders[id] = map_find(&scans, hash, is_twin, node);
    if (!leader) {
      map_add(g->arena, &scans, hash, node);
    } else if (node->result_count > leader->result_count) {
      leader->attrs = node->attrs;
      leader->type = node->type;
      leader->result_count = node->result_count;
    }
  }
  VEC_EACH (node, g->nodes)
    for (int i = 0; i < 2 && (*node)->attrs->body[i]; i++) merge_twins((*node)->attrs->body[i]);
}

// ---- Pruning ----

// What to keep of a graph.
typedef struct signature {
  const flow_need *needs;
  const bool *args;        // NULL keeps all
  ir_node *const *uniform; // by arg: the outer value that stands in for it, or NULL
} signature;

static ir_graph *prune(const ir_graph *g, signature keep);

// One that a double holds exactly.
static bool is_one_number(const ir_node *x) {
  double value;
  if (!dtype_is_float(ir_dtype(x)) && x->op != OP_FILL) return false;
  return ir_is_uniform(x, &value) && (dtype_is_float(ir_dtype(x)) || fabs(value) < 0x1p53);
}

static ir_nodes prune_control(ir_graph *to, const ir_node *old, ir_nodes inputs,
                              const flow_need *need) {
  arena *a = to->arena;
  if (!flow_sees_into(old)) return body_results(a, ir_clone(to, old, inputs.items));
  ir_attrs attrs = *old->attrs;
  int first = body_first_operand(old);
  bool *operands = need->operands;
  ir_node **uniform = ARENA_NEW(a, ir_node *, old->input_count);
  attrs.carried = attrs.scanned = 0;
  for (int i = first; i < old->input_count; i++) {
    bool is_carried = i < old->attrs->carried;
    if (!is_carried && is_one_number(old->inputs[i])) {
      uniform[i] = old->inputs[i];
      operands[i] = false;
    }
    if (is_carried)
      attrs.carried += operands[i];
    else if (i < old->attrs->carried + old->attrs->scanned)
      attrs.scanned += operands[i];
  }
  for (int i = 0; i < 2 && attrs.body[i]; i++)
    attrs.body[i] =
        prune(attrs.body[i], (signature){need->bodies[i], operands + first, uniform + first});
  ir_nodes kept = body_record(a, to, old->op, &attrs, nodes_pick(a, inputs, operands));
  return nodes_spread(a, kept, need->results, old->result_count);
}

static ir_node *prune_arg(ir_graph *to, const ir_node *old, signature keep, int index) {
  double value;
  if (!keep.args || keep.args[index]) return body_arg(to, old->type);
  if (!keep.uniform[index] || !ir_is_uniform(keep.uniform[index], &value)) return NULL;
  return ir_fill(to, ir_dtype(old), ir_shape(old), ir_scalar_of(ir_dtype(old), value));
}

static ir_graph *prune(const ir_graph *g, signature keep) {
  arena *a = g->arena;
  ir_graph *to = ir_graph_new(a, true);
  const flow_need *needs = keep.needs;
  ir_nodes *copies = ARENA_NEW(a, ir_nodes, g->nodes.count); // one value, or a node's results
  ir_nodes inputs = {0};
  for (int id = 0, args = 0; id < g->nodes.count; id++) {
    const ir_node *old = g->nodes.items[id];
    if (old->op == OP_ARG) copies[id] = nodes_one(a, prune_arg(to, old, keep, args++));
    if (old->op == OP_ARG || !(needs[id].live || ir_class_of(old) == CLASS_SOURCE)) continue;
    inputs.count = 0;
    for (int i = 0; i < old->input_count; i++) {
      ir_nodes copy = copies[old->inputs[i]->id];
      VEC_PUSH(a, inputs, copy.count ? copy.items[0] : NULL);
    }
    if (old->op == OP_RESULT)
      copies[id] = nodes_part(copies[old->inputs[0]->id], old->attrs->count, 1);
    else if (old->result_count)
      copies[id] = prune_control(to, old, inputs, &needs[id]);
    else
      copies[id] = nodes_one(a, ir_clone(to, old, inputs.items));
  }
  return to;
}

ir_graph *loops_simplify(ir_graph *g) {
  if (ir_find_all(g->arena, g, OP_RESULT).count == 0) return g;
  g = ir_rewrite(g, NULL, NULL);
  merge_twins(g);
  return prune(g, (signature){flow_back(g->arena, g, NULL)});
}
