#include "passes/transforms/nesting.h"

// A shorter chain keeps the shape, and so the memory, that it was written with.
#define LEAST_LEVELS 5
// The share of a level's nodes that the next one must hold.
#define HEAVY_SHARE 0.6

struct nesting {
  const ir_node *control;
  int side; // the body that holds `inner`
  const nesting *inner;
  int levels;  // of the chain, that do something with the results of the next
  double size; // in nodes
};

static bool can_chain(const ir_node *outer, const ir_node *inner) {
  return outer->op == inner->op && inner->input_count > body_first_operand(inner) &&
         (inner->op == OP_COND ||
          (inner->op == OP_CALL && inner->attrs->remat && !inner->attrs->body[1]));
}

// A level that only passes results on, as in a switch, never computes them again.
static bool uses_results(const ir_graph *body, const ir_node *control) {
  VEC_EACH (node, body->nodes)
    for (int i = 0; (*node)->op != OP_OUTPUT && i < (*node)->input_count; i++)
      if ((*node)->inputs[i]->op == OP_RESULT && (*node)->inputs[i]->inputs[0] == control)
        return true;
  return false;
}

static nesting *measure(arena *a, const ir_node *control) {
  nesting *n = arena_copy(a, &(nesting){control, .levels = 1}, sizeof *n);
  const nesting *largest = NULL;
  for (int side = 0; side < 2 && control->attrs->body[side]; side++) {
    VEC_EACH (node, control->attrs->body[side]->nodes) {
      const nesting *inner = (*node)->attrs->body[0] ? measure(a, *node) : NULL;
      n->size += inner ? inner->size : 1;
      if (!inner || (largest && largest->size >= inner->size)) continue;
      largest = inner;
      n->side = side;
    }
  }
  if (largest && can_chain(control, control) && can_chain(control, largest->control) &&
      largest->size > HEAVY_SHARE * n->size) {
    n->inner = largest;
    n->levels = largest->levels + uses_results(control->attrs->body[n->side], largest->control);
  }
  return n;
}

const nesting *nesting_find(arena *a, const ir_node *control) {
  const nesting *chain = can_chain(control, control) ? measure(a, control) : NULL;
  return chain && chain->levels >= LEAST_LEVELS ? chain : NULL;
}

// ---- Flattening ----

// A body's values at some operands: where `guard` holds and else zeros, or with NULL, as a remat.
static ir_nodes record_part(arena *a, const ir_graph *body, ir_node *guard, ir_nodes operands) {
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a level reads some value
  ir_graph *g = operands.items[0]->graph;
  if (!guard)
    return body_record(a, g, OP_CALL, &(ir_attrs){.remat = true, .body = {body}}, operands);
  ir_graph *draft = body_draft(g);
  ir_nodes args, outputs = body_open(a, draft, body, &args);
  ir_nodes zeros = nodes_or_zeros(a, nodes_new(a, outputs.count), outputs);
  return body_record(a, g, OP_COND, &(ir_attrs){.body = {body, body_cut(a, draft, args, zeros)}},
                     nodes_join(a, nodes_one(a, guard), operands));
}

// The values of some of a draft's nodes, from its args, which stand for `operands`.
static ir_nodes record_values(arena *a, ir_nodes values, ir_nodes args, ir_nodes operands,
                              ir_node *guard) {
  ir_nodes made = nodes_new(a, values.count);
  bool *is_computed = ARENA_NEW(a, bool, values.count);
  for (int i = 0; i < values.count; i++) {
    for (int j = 0; j < args.count; j++)
      // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the counts say that it is there
      if (values.items[i] == args.items[j]) made.items[i] = operands.items[j];
    is_computed[i] = !made.items[i];
  }
  const ir_graph *body =
      body_cut(a, args.items[0]->graph, args, nodes_pick(a, values, is_computed));
  ir_nodes results = record_part(a, body, guard, operands);
  for (int i = 0, next = 0; i < values.count; i++)
    if (is_computed[i]) made.items[i] = results.items[next++];
  return made;
}

static ir_nodes flatten(arena *a, const nesting *n, ir_nodes operands, ir_node *guard);

// The body that holds the next level: what leads to that, the level itself, and what follows.
static ir_nodes flatten_body(arena *a, const nesting *n, ir_nodes operands, ir_node *guard) {
  const ir_graph *body = n->control->attrs->body[n->side];
  if (!n->inner) return record_part(a, body, guard, operands);
  ir_nodes args = ir_find_all(a, body, OP_ARG), outputs = ir_find_all(a, body, OP_OUTPUT);
  VEC_EACH (output, outputs) *output = (*output)->inputs[0];
  const ir_node *inner = n->inner->control;
  ir_nodes results =
      flatten(a, n->inner, record_values(a, nodes_operands(inner), args, operands, guard), guard);
  operands = nodes_join(a, operands, (ir_nodes){0});
  VEC_EACH (node, body->nodes) {
    if ((*node)->op != OP_RESULT || (*node)->inputs[0] != inner) continue;
    VEC_PUSH(a, args, *node);
    VEC_PUSH(a, operands, results.items[(*node)->attrs->count]);
  }
  return record_values(a, outputs, args, operands, guard);
}

// A cond's results mean nothing unless `guard`, if there is one, holds.
static ir_nodes flatten(arena *a, const nesting *n, ir_nodes operands, ir_node *guard) {
  if (n->control->op != OP_COND) return flatten_body(a, n, operands, NULL);
  ir_node *sides[2] = {operands.items[0], ir_with(OP_EQ, operands.items[0], 0)};
  for (int i = 0; guard && i < 2; i++) sides[i] = ir_binary(OP_AND, guard, sides[i]);
  operands = nodes_from(operands, 1);
  ir_nodes results = flatten_body(a, n, operands, sides[n->side]);
  ir_nodes others = record_part(a, n->control->attrs->body[!n->side], sides[!n->side], operands);
  for (int i = 0; i < results.count; i++)
    results.items[i] = ir_select(sides[n->side], results.items[i], others.items[i]);
  return results;
}

ir_nodes nesting_flatten(arena *a, const nesting *chain, ir_nodes operands) {
  return flatten(a, chain, operands, NULL);
}
