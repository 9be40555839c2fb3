// A recurrent net has work in each turn that no other turn waits for. With the turns as more rows
// it is one large product, which passes over the weight once:
//
//   before the scan:  a slice times a weight
//   after it:         a stacked value that is a product with a weight, or a sum of those
//                     a running total of products or of sums, as the gradient of a weight or a bias
#include "passes/hoist.h"

#include "passes/transforms/body.h"
#include "passes/transforms/loops.h"

// With more rows, a turn's product is as fast as a large one. Smaller weights stay in L1, and their
// loop may become one kernel.
#define MOST_ROWS 64
#define LEAST_WEIGHT 4096
// A smaller value is as soon summed or copied where it is.
#define LEAST_ELEMENTS 1024
// New stacks may take this many times the memory of the scan's own, or this many bytes.
#define MOST_GROWTH 2
#define FREE_BYTES (8 << 20)
// Of the views and additions between a product and a port.
#define MOST_DEPTH 12

typedef struct hoisting {
  arena *arena;
  const ir_node *scan;
  ir_graph *draft;
  ir_nodes args, outputs; // in the draft. Outputs are added
  int *uses, *slices;     // by id: its users, and those that are slices
  ir_nodes results;       // of the new scan
  int64_t spare_bytes;    // a turn
} hoisting;

static int index_of(ir_nodes list, int64_t first, const ir_node *node) {
  for (int i = (int)first; i < list.count; i++)
    if (list.items[i] == node) return i;
  return -1;
}

static bool only_reorders(const ir_node *x) { return x->op == OP_RESHAPE || x->op == OP_PERMUTE; }

static ir_node *before_reordering(ir_node *x) {
  while (only_reorders(x)) x = x->inputs[0];
  return x;
}

// ---- Values of the body, outside it ----

// The operand that x is a view of, if its number is from `first` to before `end`.
static ir_node *operand_of(const hoisting *h, ir_node *x, int64_t first, int64_t end) {
  int at = index_of(nodes_part(h->args, 0, end), first, before_reordering(x));
  return at < 0 ? NULL : h->scan->inputs[at];
}

static ir_node *sliced_operand(const hoisting *h, ir_node *x) {
  const ir_attrs *attrs = h->scan->attrs;
  return operand_of(h, x, attrs->carried, attrs->carried + attrs->scanned);
}

// x, if it is the same in every turn; or NULL.
static ir_node *as_constant(const hoisting *h, ir_node *x, int depth) {
  const ir_attrs *attrs = h->scan->attrs;
  if (x->op == OP_ARG) return operand_of(h, x, attrs->carried + attrs->scanned, h->args.count);
  bool moves = only_reorders(x) || x->op == OP_SLICE || x->op == OP_CAST ||
               (x->op == OP_CONCAT && depth < 2);
  if (!moves || depth == MOST_DEPTH) return NULL;
  ir_nodes sources = nodes_new(h->arena, x->input_count);
  for (int i = 0; i < sources.count; i++)
    if (!(sources.items[i] = as_constant(h, x->inputs[i], depth + 1))) return NULL;
  return ir_clone(h->scan->graph, x, sources.items);
}

static bool is_thin_product(const ir_node *x, int64_t rows, int64_t weight) {
  return ir_rank(x) == 2 && dtype_is_float(ir_dtype(x)) && ir_count(x) && rows <= MOST_ROWS &&
         weight >= LEAST_WEIGHT;
}

static bool is_product_with_weight(const hoisting *h, const ir_node *x) {
  return x->op == OP_MATMUL && is_thin_product(x, ir_dim(x, 0), ir_count(x->inputs[1])) &&
         as_constant(h, x->inputs[1], 0);
}

static bool can_stack(ir_node *x) {
  for (int depth = 0; ir_rank(x) < PLAN_MAX_RANK && depth < MOST_DEPTH; depth++) {
    if (!only_reorders(x)) return true;
    x = x->inputs[0];
  }
  return false;
}

static bool is_stacked(const hoisting *h, ir_node *x) {
  return sliced_operand(h, x) ||
         index_of(h->outputs, h->scan->attrs->carried, before_reordering(x)) >= 0;
}

// Asks for the stacks of all the values, or if that takes too much memory, of none.
static bool want_stacks(hoisting *h, ir_nodes values) {
  hoisting tried = *h;
  VEC_EACH (x, values) {
    if (!can_stack(*x)) return false;
    if (is_stacked(&tried, *x)) continue;
    VEC_PUSH(h->arena, tried.outputs, before_reordering(*x));
    tried.spare_bytes -= ir_bytes(*x);
  }
  if (tried.spare_bytes >= 0) *h = tried;
  return tried.spare_bytes >= 0;
}

static ir_node *reshape_each(const hoisting *h, ir_node *stack, const ir_node *like) {
  plan_shape shape = *ir_shape(like);
  shape_insert(&shape, 0, h->scan->attrs->count);
  return ir_reshape(stack, &shape);
}

// [turns, x's shape], for a value that is_stacked.
static ir_node *stack_of(const hoisting *h, ir_node *x) {
  if (!only_reorders(x))
    return sliced_operand(h, x)
               ? sliced_operand(h, x)
               : h->results.items[index_of(h->outputs, h->scan->attrs->carried, x)];
  ir_node *stack = stack_of(h, x->inputs[0]);
  if (x->op == OP_RESHAPE) return reshape_each(h, stack, x);
  int64_t order[PLAN_MAX_RANK] = {0};
  for (int i = 0; i < ir_rank(x); i++) order[i + 1] = x->attrs->order[i] + 1;
  return ir_permute(stack, order);
}

static ir_node *as_rows(ir_node *stack) {
  plan_shape shape = PLAN_SHAPE(ir_dim(stack, 0) * ir_dim(stack, 1), ir_dim(stack, 2));
  return ir_reshape(stack, &shape);
}

static ir_node *stack_of_product(const hoisting *h, const ir_node *x) {
  return reshape_each(
      h, ir_matmul(as_rows(stack_of(h, x->inputs[0])), as_constant(h, x->inputs[1], 0)), x);
}

// ---- After the scan ----

// Whether x is a sum of products with weights that nothing else needs. Lists their rows.
static bool find_rows(const hoisting *h, ir_node *x, int depth, ir_nodes *rows) {
  if (h->uses[x->id] > 1 || depth == MOST_DEPTH || ir_rank(x) == PLAN_MAX_RANK) return false;
  if (x->op == OP_RESHAPE) return find_rows(h, x->inputs[0], depth + 1, rows);
  if (x->op == OP_ADD)
    return find_rows(h, x->inputs[0], depth + 1, rows) &&
           find_rows(h, x->inputs[1], depth + 1, rows);
  if (!is_product_with_weight(h, x)) return false;
  VEC_PUSH(h->arena, *rows, x->inputs[0]);
  return true;
}

static ir_node *stack_of_sum(const hoisting *h, const ir_node *x) {
  if (x->op == OP_MATMUL) return stack_of_product(h, x);
  ir_node *first = stack_of_sum(h, x->inputs[0]);
  return x->op == OP_ADD ? ir_add(first, stack_of_sum(h, x->inputs[1])) : reshape_each(h, first, x);
}

static ir_node *before_picking(ir_node *x) {
  while (only_reorders(x) || x->op == OP_SLICE) x = x->inputs[0];
  return x;
}

// What each turn adds to a carried value, if nothing else needs either; or NULL. It may be one of
// the slices of a value, as when a cell's weights are joined.
static ir_node *term_of(const hoisting *h, int i) {
  const ir_node *arg = h->args.items[i], *next = h->outputs.items[i];
  if (next->op != OP_ADD || h->uses[arg->id] > 1 || h->uses[next->id] > 1 ||
      (next->inputs[0] != arg && next->inputs[1] != arg))
    return NULL;
  ir_node *term = next->inputs[next->inputs[0] == arg], *x = term;
  for (int depth = 0; depth < MOST_DEPTH; depth++, x = x->inputs[0]) {
    if (h->uses[x->id] > max_i64(h->slices[x->id], 1)) return NULL;
    if (!only_reorders(x) && x->op != OP_SLICE) return term;
  }
  return NULL;
}

static ir_node *total_of(const hoisting *h, const ir_node *x) {
  if (only_reorders(x) || x->op == OP_SLICE)
    return ir_clone(h->scan->graph, x, (ir_node *[]){total_of(h, x->inputs[0])});
  ir_node *first = stack_of(h, x->inputs[0]);
  if (x->op == OP_SUM)
    return ir_reshape(ir_over(OP_SUM, first, x->attrs->axes << 1 | 1), ir_shape(x));
  return ir_matmul(ir_transpose(as_rows(ir_transpose(first))), as_rows(stack_of(h, x->inputs[1])));
}

// By result: whether it is left for after the scan. Sums come last, and only of what is stacked.
static bool *choose_late(hoisting *h) {
  int carried = (int)h->scan->attrs->carried;
  bool *late = ARENA_NEW(h->arena, bool, h->scan->result_count);
  for (int i = 0; i < h->scan->result_count; i++) {
    ir_node *term = i < carried ? term_of(h, i) : NULL, *x = term ? before_picking(term) : NULL;
    ir_nodes rows = {0};
    if (x && x->op == OP_MATMUL && is_thin_product(x, ir_dim(x->inputs[0], -1), ir_count(x)))
      late[i] = want_stacks(h, nodes_operands(x));
    else if (i >= carried && find_rows(h, h->outputs.items[i], 0, &rows))
      late[i] = want_stacks(h, rows);
  }
  for (int i = 0; i < carried; i++) {
    ir_node *term = term_of(h, i), *x = term ? before_picking(term) : NULL;
    late[i] |= x && x->op == OP_SUM && ir_count(x->inputs[0]) >= LEAST_ELEMENTS &&
               can_stack(x->inputs[0]) && is_stacked(h, x->inputs[0]);
  }
  return late;
}

// ---- Before the scan ----

static ir_nodes choose_early(hoisting *h) {
  ir_nodes early = {0};
  VEC_EACH (each, h->draft->nodes) {
    ir_node *x = *each;
    if (x->op != OP_MATMUL || !sliced_operand(h, x->inputs[0]) || !can_stack(x->inputs[0]) ||
        ir_bytes(x) > h->spare_bytes || !is_product_with_weight(h, x))
      continue;
    h->spare_bytes -= ir_bytes(x);
    VEC_PUSH(h->arena, early, x);
  }
  return early;
}

// ---- The rule ----

static hoisting open_scan(const ir_node *scan) {
  arena *a = scan->graph->arena;
  const ir_attrs *attrs = scan->attrs;
  hoisting h = {a, scan, body_draft(scan->graph)};
  h.outputs = body_open(a, h.draft, attrs->body[0], &h.args);
  h.uses = ARENA_NEW(a, int, h.draft->nodes.count);
  h.slices = ARENA_NEW(a, int, h.draft->nodes.count);
  VEC_EACH (node, h.draft->nodes) {
    for (int i = 0; i < (*node)->input_count; i++) h.uses[(*node)->inputs[i]->id]++;
    if ((*node)->op == OP_SLICE) h.slices[(*node)->inputs[0]->id]++;
  }
  VEC_EACH (x, h.outputs) h.uses[(*x)->id]++;
  for (int64_t i = attrs->carried; i < attrs->carried + attrs->scanned; i++)
    h.spare_bytes += MOST_GROWTH * ir_bytes(h.args.items[i]);
  for (int64_t i = attrs->carried; i < h.outputs.count; i++)
    h.spare_bytes += MOST_GROWTH * ir_bytes(h.outputs.items[i]);
  h.spare_bytes = max_i64(h.spare_bytes, FREE_BYTES / attrs->count);
  return h;
}

// The scan's results, or none if it stays as it is. What the new one no longer needs is left for
// loops_simplify.
static ir_nodes hoist(const ir_node *scan) {
  hoisting h = open_scan(scan);
  arena *a = h.arena;
  const bool *late = choose_late(&h);
  ir_nodes early = choose_early(&h);
  bool changes = early.count;
  for (int i = 0; i < scan->result_count; i++) changes |= late[i];
  if (!changes) return (ir_nodes){0};

  ir_attrs attrs = *scan->attrs;
  int64_t varying = attrs.carried + attrs.scanned;
  ir_nodes args = nodes_join(a, nodes_part(h.args, 0, varying), early), operands = {0};
  nodes_append(a, &operands, nodes_part(nodes_operands(scan), 0, varying));
  VEC_EACH (x, early) VEC_PUSH(a, operands, stack_of_product(&h, *x));
  nodes_append(a, &args, nodes_from(h.args, varying));
  nodes_append(a, &operands, nodes_from(nodes_operands(scan), varying));
  attrs.scanned += early.count;
  attrs.body[0] = body_cut(a, h.draft, args, h.outputs);
  h.results = body_record(a, scan->graph, OP_SCAN, &attrs, operands);

  ir_nodes results = nodes_new(a, scan->result_count);
  for (int i = 0; i < results.count; i++)
    results.items[i] = !late[i]            ? h.results.items[i]
                       : i < attrs.carried ? ir_add(scan->inputs[i], total_of(&h, term_of(&h, i)))
                                           : stack_of_sum(&h, h.outputs.items[i]);
  return results;
}

typedef struct replacement {
  const ir_node *scan;
  ir_nodes results;
} replacement;

static bool replaces(const void *item, const void *scan) {
  return ((const replacement *)item)->scan == scan;
}

static ir_node *rule(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  arena *a = r->to->arena;
  const ir_node *scan = node->op == OP_RESULT ? node->inputs[0] : node;
  if (scan->op != OP_SCAN || scan->attrs->remat || scan->attrs->count < 2) return node;
  uint64_t hash = hash_mix(0, (uintptr_t)scan);
  const replacement *found = map_find(r->context, hash, replaces, scan);
  if (node != scan) return found ? found->results.items[node->attrs->count] : node;
  replacement made = {scan, hoist(scan)};
  if (made.results.count) map_add(a, r->context, hash, arena_copy(a, &made, sizeof made));
  return node;
}

ir_graph *hoist_from_scans(ir_graph *g, const pass_options *options) {
  (void)options;
  map replacements = {0};
  ir_graph *hoisted = ir_rewrite(g, rule, &replacements);
  return replacements.count ? loops_simplify(hoisted) : g;
}

// ---- Copies ----

static bool computes_as_many(const ir_graph *body, const ir_node *x) {
  VEC_EACH (node, body->nodes)
    if (ir_class_of(*node) == CLASS_ELEMENTWISE && ir_count(*node) == ir_count(x)) return true;
  return false;
}

// An arg, or a value that has another port, would be copied by one thread, out of the caches of
// all. Its cast to its own dtype is a value apart, which a kernel stores as it goes.
ir_node *rule_stack_in_kernels(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  if (node->op != OP_SCAN) return node;
  arena *a = r->to->arena;
  ir_attrs attrs = *node->attrs;
  ir_graph *draft = ir_graph_new(a, true); // where equal values are one node
  ir_nodes args, outputs = body_open(a, draft, attrs.body[0], &args);
  bool changes = false;
  for (int i = outputs.count - 1; i >= attrs.carried; i--) {
    ir_node *x = outputs.items[i];
    if (ir_count(x) < LEAST_ELEMENTS || (x->op != OP_ARG && index_of(outputs, 0, x) == i) ||
        !computes_as_many(attrs.body[0], x))
      continue;
    while (index_of(outputs, 0, x) >= 0)
      x = ir_record(draft, &(ir_node){OP_CAST, IR_INPUTS(x), .type = x->type});
    outputs.items[i] = x;
    changes = true;
  }
  if (!changes) return node;
  attrs.body[0] = body_cut(a, draft, args, outputs);
  return body_record(a, r->to, OP_SCAN, &attrs, nodes_operands(node)).items[0]->inputs[0];
}
