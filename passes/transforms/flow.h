// What depends on what, seen through control nodes. Transforms record only for the values that
// depend on their inputs, and carry through a loop only what some turn needs.
#ifndef PASSES_TRANSFORMS_FLOW_H
#define PASSES_TRANSFORMS_FLOW_H

#include "passes/transforms/body.h"

typedef enum flow_kind {
  FLOW_VALUE,      // any dependence
  FLOW_DERIVATIVE, // only through floats, and ops whose derivative is not always zero
  FLOW_RANK        // not through collectives, whose results are the same on all ranks
} flow_kind;

typedef struct flow_mark {
  bool reached;
  const bool *results; // of a control node
} flow_mark;

// The nodes of a graph that depend on some seeds. It follows the graph as that grows.
typedef struct flow {
  arena *scratch;
  const ir_graph *graph;
  flow_kind kind;
  int first, known; // the ids from `first` up to `known` are settled
  VEC(flow_mark) marks;
} flow;

// How many of a node's leading operands its value follows.
int flow_followed_operands(flow_kind kind, const ir_node *node);

flow flow_new(arena *a, flow_kind kind, const ir_graph *g, ir_nodes seeds);
bool flow_reaches(flow *f, const ir_node *node);
// flow_reaches for each item.
bool *flow_flags(flow *f, ir_nodes nodes);

// Which results of a control node depend on the flagged operands. It also flags each carried
// operand that comes to depend on them after some turn.
const bool *flow_through_control(arena *a, flow_kind kind, const ir_node *control, bool *operands);
// Which outputs of a body depend on the flagged args.
bool *flow_through_body(arena *a, flow_kind kind, const ir_graph *body, const bool *args);

// ---- The other way ----

typedef struct flow_need {
  bool live;
  // Of a control node. All but the results are only for one that flow_sees_into.
  bool *results, *operands;
  struct flow_need *bodies[2];
} flow_need;

// By id, what the flagged sinks of `g` are computed from. NULL flags them all.
flow_need *flow_back(arena *a, const ir_graph *g, const bool *outputs);

static inline bool flow_sees_into(const ir_node *node) {
  return node->op == OP_SCAN || node->op == OP_WHILE || node->op == OP_COND;
}
// Which operands of such a node the flagged results are computed from. It
// also flags each carried result that they need from an earlier turn.
bool *flow_back_through_control(arena *a, const ir_node *control, bool *results);

#endif
