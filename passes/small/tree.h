// A graph, or a control node, with all the bodies inside it as one list of values. Links say which
// values are the same thing on the two sides of a control node, so that an analysis is a loop over
// the values and the links, however they nest.
#ifndef PASSES_SMALL_TREE_H
#define PASSES_SMALL_TREE_H

#include "ir/small.h"

typedef struct tree_link {
  small_value *from, *to; // a scan's stack has one more axis than the other end
} tree_link;

typedef struct tree {
  arena *arena;
  VEC(small_value *) values; // in the order that they run
  VEC(tree_link) links;
  int *classes;       // see axes.h
  bool joins_factors; // an axis is in the class of one that it is the outer factor of
} tree;

// With `nested`, the bodies of its control nodes are added too.
small_body *tree_add_graph(tree *t, const ir_graph *g, bool nested);
small_value *tree_add_control(tree *t, const ir_node *control);

// Whether the node is computed from literals alone, in a few steps that cannot fail.
bool tree_is_literal(const ir_node *node);

// How many of a node's leading operands its value is computed from.
static inline int tree_operand_count(const ir_node *node) {
  if (node->op == OP_RESULT || ir_class_of(node) == CLASS_CONTROL) return 0; // these have links
  return node->op == OP_BARRIER ? 1 : node->input_count;
}

static inline int tree_rank(const small_value *v) { return v->type->shape.rank; }
static inline int64_t tree_count(const small_value *v) { return shape_count(&v->type->shape); }
static inline bool tree_is_tensor(const small_value *v) {
  return !v->node || !v->node->result_count;
}

// Sets the flags, by number, of all that the flagged values flow into. Returns whether any is new.
bool tree_spread(const tree *t, bool *flags);

#endif
