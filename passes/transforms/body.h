// Lists of nodes, and building the bodies of control nodes.
//
// A body is first recorded freely in a draft, with its args in any order, and then cut out of it.
// Everything in passes/transforms/ runs under two guards: that of the graph's arena, and that of a
// scratch arena `a`, which holds the lists.
#ifndef PASSES_TRANSFORMS_BODY_H
#define PASSES_TRANSFORMS_BODY_H

#include "ir/build.h"

// Jumps to the guard if the graph has failed. Poison must never be looked up by its id.
void body_check(const ir_graph *g);

// ---- Lists. Those that a part or an operand list gives share their items, and may not grow. ----

static inline ir_nodes nodes_part(ir_nodes list, int64_t start, int64_t count) {
  return (ir_nodes){count ? list.items + start : NULL, (int)count, (int)count};
}
static inline ir_nodes nodes_from(ir_nodes list, int64_t start) {
  return nodes_part(list, start, list.count - start);
}
static inline ir_nodes nodes_operands(const ir_node *node) {
  return (ir_nodes){node->inputs, node->input_count, node->input_count};
}
// `count` NULLs.
ir_nodes nodes_new(arena *a, int count);
ir_nodes nodes_one(arena *a, ir_node *node);
void nodes_append(arena *a, ir_nodes *list, ir_nodes more);
ir_nodes nodes_join(arena *a, ir_nodes first, ir_nodes second);
// The items whose flag is set, and the reverse: `picked` put back among `count` NULLs.
ir_nodes nodes_pick(arena *a, ir_nodes list, const bool *flags);
ir_nodes nodes_spread(arena *a, ir_nodes picked, const bool *flags, int count);
// Which items are not NULL.
bool *nodes_present(arena *a, ir_nodes list);
// `values`, with zeros of the types in `like` for its NULLs.
ir_nodes nodes_or_zeros(arena *a, ir_nodes values, ir_nodes like);

// ---- Bodies ----

// A graph in which to record the bodies of a node of `g`.
ir_graph *body_draft(const ir_graph *g);
ir_node *body_arg(ir_graph *draft, const ir_type *type);
// An arg for each of `values`, and one for a slice of each of `stacks`.
ir_nodes body_args_like(arena *a, ir_graph *draft, ir_nodes values);
ir_nodes body_slices_of(arena *a, ir_graph *draft, ir_nodes stacks);
// Copies `body` into the draft, on new args. Returns the values of its outputs.
ir_nodes body_open(arena *a, ir_graph *draft, const ir_graph *body, ir_nodes *out_args);
// The closed graph that computes `outputs` from `args`, which may be any nodes of the draft.
const ir_graph *body_cut(arena *a, const ir_graph *draft, ir_nodes args, ir_nodes outputs);

// Records a scan, while, cond or call, with result types that follow from body[0]. Returns its
// results; a node that would have none is not recorded.
ir_nodes body_record(arena *a, ir_graph *g, ir_op op, const ir_attrs *attrs, ir_nodes operands);
ir_nodes body_results(arena *a, ir_node *control);

// The first of a control node's operands that its bodies take: a cond keeps its condition.
static inline int body_first_operand(const ir_node *control) { return control->op == OP_COND; }

#endif
