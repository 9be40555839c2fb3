// The gradient of a scan is a scan the other way. It carries the cotangents of the carried values
// and the running sums of the constants' cotangents, and stacks the cotangents of the slices. Each
// turn computes the forward step again from what the forward scan stored.
#include "passes/transforms/flow.h"
#include "passes/transforms/vjp.h"

// A part that is stored is no more than this share of its whole.
#define SMALL_SHARE 8

ir_nodes vjp_stored_values(arena *a, const ir_graph *draft, ir_nodes carried) {
  ir_nodes stored = nodes_join(a, carried, (ir_nodes){0});
  flow varying = flow_new(a, FLOW_VALUE, draft, carried);
  VEC_EACH (each, draft->nodes) {
    ir_node *node = *each;
    if ((node->op == OP_SLICE_AT || node->op == OP_GATHER) &&
        ir_count(node) <= ir_count(node->inputs[0]) / SMALL_SHARE &&
        ir_rank(node) < PLAN_MAX_RANK && flow_reaches(&varying, node->inputs[0]))
      VEC_PUSH(a, stored, node);
  }
  return stored;
}

typedef struct readers {
  int count, activations;
  ir_node *last; // NULL if that is an output
} readers;

// What a sigmoid or tanh is applied to, whole or a slice at a time. Its derivative needs only its
// result. NULL for any other node.
static const ir_node *activated_by(const ir_node *node, const readers *all) {
  if ((node->op != OP_SIGMOID && node->op != OP_TANH) || dtype_is_half(ir_dtype(node))) return NULL;
  const ir_node *x = node->inputs[0];
  return x->op == OP_SLICE && all[x->id].count == 1 ? x->inputs[0] : x;
}

static readers *find_readers(arena *a, const ir_graph *draft, ir_nodes outputs) {
  readers *all = ARENA_NEW(a, readers, draft->nodes.count);
  VEC_EACH (node, draft->nodes)
    for (int i = 0; i < (*node)->input_count; i++)
      all[(*node)->inputs[i]->id] = (readers){all[(*node)->inputs[i]->id].count + 1, 0, *node};
  VEC_EACH (x, outputs) all[(*x)->id] = (readers){all[(*x)->id].count + 1};
  VEC_EACH (node, draft->nodes) {
    const ir_node *x = activated_by(*node, all);
    if (x) all[x->id].activations++;
  }
  return all;
}

// Each contraction, as far on as it goes without taking more memory: past what is added to it, and
// through its activations if nothing else reads it.
static ir_nodes stored_products(arena *a, const ir_graph *draft, ir_nodes outputs) {
  const readers *all = find_readers(a, draft, outputs);
  bool *is_product = ARENA_NEW(a, bool, draft->nodes.count);
  ir_nodes stored = {0};
  VEC_EACH (each, draft->nodes) {
    ir_node *node = *each;
    const readers *own = &all[node->id];
    const ir_node *x = activated_by(node, all);
    if (x && is_product[x->id] && all[x->id].activations == all[x->id].count)
      VEC_PUSH(a, stored, node);
    is_product[node->id] |= ir_class_of(node) == CLASS_CONTRACT && ir_rank(node) < PLAN_MAX_RANK;
    if (!is_product[node->id]) continue;
    if (own->count == 1 && own->last && own->last->op == OP_ADD)
      is_product[own->last->id] = true;
    else if (own->activations < own->count)
      VEC_PUSH(a, stored, node);
  }
  return stored;
}

// The forward scan again, also stacking what the backward one reads: each turn's carried values,
// then its products. Lowering merges it with the original and drops the stacks that go unread.
static ir_node *storing_scan(arena *a, const ir_node *scan) {
  ir_attrs attrs = *scan->attrs;
  ir_graph *draft = body_draft(scan->graph);
  ir_nodes args, outputs = body_open(a, draft, attrs.body[0], &args);
  nodes_append(a, &outputs, vjp_stored_values(a, draft, nodes_part(args, 0, attrs.carried)));
  if (!attrs.remat) nodes_append(a, &outputs, stored_products(a, draft, outputs));
  attrs.body[0] = body_cut(a, draft, args, outputs);
  return body_record(a, scan->graph, OP_SCAN, &attrs, nodes_operands(scan)).items[0]->inputs[0];
}

// The backward scan as it is put together.
typedef struct backward_scan {
  arena *scratch;
  const ir_node *scan;
  ir_graph *draft;
  ir_nodes operands, args, outputs; // operands are in the graph, the others in the draft
  ir_nodes results;                 // once it is recorded
} backward_scan;

static void take(backward_scan *b, ir_nodes operands, ir_nodes args) {
  nodes_append(b->scratch, &b->operands, operands);
  nodes_append(b->scratch, &b->args, args);
}

// Returns the number of the result that holds the last value.
static int carry(backward_scan *b, ir_node *initial, ir_node *arg, ir_node *next) {
  VEC_PUSH(b->scratch, b->operands, initial);
  VEC_PUSH(b->scratch, b->args, arg);
  VEC_PUSH(b->scratch, b->outputs, next);
  return b->outputs.count - 1;
}

static int index_of(ir_nodes list, int64_t first, const ir_node *node) {
  VEC_EACH (item, list)
    if (*item == node && item - list.items >= first) return (int)(item - list.items);
  return -1;
}

// Asks for the stack of a draft value, unless it is a slice of one, or has been asked for.
static void want_stack(backward_scan *b, int64_t carried, ir_node *value) {
  if (index_of(b->args, carried, value) < 0 && index_of(b->outputs, carried, value) < 0)
    VEC_PUSH(b->scratch, b->outputs, value);
}

static ir_node *stack_of(const backward_scan *b, const ir_attrs *attrs, const ir_node *value) {
  int at = index_of(nodes_part(b->args, 0, attrs->carried + attrs->scanned), attrs->carried, value);
  return at >= 0 ? b->operands.items[at]
                 : b->results.items[index_of(b->outputs, attrs->carried, value)];
}

// A weight's cotangent is usually the sum over the turns of x' dz, or its transpose. That is one
// product of the stacked x and dz after the loop, where adding a thin product on each turn would
// read and write the whole weight. Gives the two factors, or false.
static bool as_outer_product(const backward_scan *b, ir_node *dx, ir_node **out_factors) {
  bool transposed = dx->op == OP_PERMUTE;
  const ir_node *product = transposed ? dx->inputs[0] : dx;
  if (b->scan->attrs->remat || ir_rank(dx) != 2 || product->op != OP_MATMUL ||
      product->inputs[0]->op != OP_PERMUTE)
    return false;
  out_factors[transposed] = product->inputs[0]->inputs[0];
  out_factors[!transposed] = product->inputs[1];
  return true;
}

static ir_node *product_of_stacks(ir_node *left, ir_node *right) {
  int64_t rows = ir_dim(left, 0) * ir_dim(left, 1);
  plan_shape left_shape = PLAN_SHAPE(rows, ir_dim(left, 2)),
             right_shape = PLAN_SHAPE(rows, ir_dim(right, 2));
  left = ir_transpose(ir_reshape(left, &left_shape));
  return ir_matmul(left, ir_reshape(right, &right_shape));
}

// Args for the cotangents of the step's outputs. A carried value has one if it depends on a wanted
// operand, and a result with a cotangent depends on it.
static ir_nodes step_cotangents(const backward_scan *b, ir_nodes outputs, ir_nodes dys,
                                const bool *active) {
  arena *a = b->scratch;
  bool *needed = nodes_present(a, dys);
  flow_back_through_control(a, b->scan, needed);
  for (int i = 0; i < b->scan->attrs->carried; i++) needed[i] &= active[i];
  ir_nodes like = nodes_pick(a, nodes_part(outputs, 0, dys.count), needed);
  return nodes_spread(a, body_args_like(a, b->draft, like), needed, dys.count);
}

// How the cotangent of one forward operand leaves the backward scan. With neither, it is zero.
typedef struct route {
  int carried_as;      // a result's number, or -1
  ir_node *stacked[2]; // a slice's cotangent, or the factors of a weight's
} route;

static route route_of(backward_scan *b, int i, ir_node *dx, ir_node *final_dy, ir_node *step_dy) {
  const ir_attrs *attrs = b->scan->attrs;
  const ir_node *operand = b->scan->inputs[i];
  route way = {-1};
  if (step_dy) {
    way.carried_as =
        carry(b, final_dy ? final_dy : ir_like(operand, 0), step_dy, dx ? dx : ir_like(step_dy, 0));
  } else if (i >= attrs->carried && i < attrs->carried + attrs->scanned) {
    way.stacked[0] = dx;
  } else if (dx && i >= attrs->carried && !as_outer_product(b, dx, way.stacked)) {
    plan_dtype wide = dtype_widened(ir_dtype(dx));
    ir_node *zeros = ir_fill(operand->graph, wide, ir_shape(dx), (ir_scalar){0});
    ir_node *sum = body_arg(b->draft, zeros->type);
    way.carried_as = carry(b, zeros, sum, ir_add(sum, ir_cast(dx, wide)));
  }
  return way;
}

static ir_node *follow(const backward_scan *b, const ir_attrs *attrs, const route *way) {
  if (way->carried_as >= 0) return b->results.items[way->carried_as];
  if (!way->stacked[0]) return NULL;
  ir_node *first = stack_of(b, attrs, way->stacked[0]);
  return way->stacked[1] ? product_of_stacks(first, stack_of(b, attrs, way->stacked[1])) : first;
}

ir_nodes vjp_scan(arena *a, ir_node *scan, ir_nodes dys, const bool *wanted) {
  int carried = (int)scan->attrs->carried, scanned = (int)scan->attrs->scanned;
  ir_nodes operands = nodes_operands(scan);
  bool *active = arena_copy(a, wanted, (size_t)operands.count);
  flow_through_control(a, FLOW_DERIVATIVE, scan, active);

  ir_node *forward = storing_scan(a, scan);
  backward_scan b = {a, scan, body_draft(scan->graph)};
  ir_nodes args, outputs = body_open(a, b.draft, forward->attrs->body[0], &args);
  ir_nodes step_dys = step_cotangents(&b, outputs, dys, active);
  ir_nodes dxs = vjp_flagged(a, b.draft, nodes_part(outputs, 0, dys.count), step_dys, args, active);

  ir_attrs attrs = *scan->attrs;
  attrs.reverse = !attrs.reverse;
  route *routes = ARENA_NEW(a, route, operands.count);
  for (int i = 0; i < operands.count; i++)
    routes[i] = route_of(&b, i, dxs.items[i], i < carried ? dys.items[i] : NULL,
                         i < carried ? step_dys.items[i] : NULL);
  attrs.carried = b.args.count;

  const bool *given = nodes_present(a, dys) + carried;
  take(&b, nodes_pick(a, nodes_from(dys, carried), given),
       nodes_pick(a, nodes_from(step_dys, carried), given));
  take(&b, nodes_from(body_results(a, forward), dys.count), nodes_from(outputs, dys.count));
  take(&b, nodes_part(operands, carried, scanned), nodes_part(args, carried, scanned));
  attrs.scanned = b.args.count - attrs.carried;
  for (int i = 0; i < operands.count; i++)
    for (int k = 0; k < 2 && routes[i].stacked[k]; k++)
      want_stack(&b, attrs.carried, routes[i].stacked[k]);
  take(&b, nodes_from(operands, carried + scanned), nodes_from(args, carried + scanned));

  attrs.body[0] = body_cut(a, b.draft, b.args, b.outputs);
  b.results = body_record(a, scan->graph, OP_SCAN, &attrs, b.operands);
  for (int i = 0; i < operands.count; i++) {
    ir_node *dx = follow(&b, &attrs, &routes[i]);
    dxs.items[i] = dx ? ir_cast(dx, ir_dtype(operands.items[i])) : NULL;
  }
  return dxs;
}
