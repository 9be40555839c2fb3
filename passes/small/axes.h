// Which axes of a tree's values are the same axis. Two are in one class if an op takes each
// position along one to the same position along the other. A class that nothing mixes is a batch.
#ifndef PASSES_SMALL_AXES_H
#define PASSES_SMALL_AXES_H

#include "passes/small/tree.h"

enum {
  AXIS_REPEATED = -1, // the operand is the same all along it
  AXIS_MIXED = -2,    // a position is computed from other positions
  // After a value's axes: the one that a matmul sums over, or the turns of a map (axes_is_map).
  AXIS_INNER = PLAN_MAX_RANK
};

// The axis of an operand that an axis of a node follows, or one of the first two above.
int axes_source(const tree *t, const ir_node *node, int operand, int axis);

// Whether a scan's turns are independent: it carries nothing but running totals.
bool axes_is_map(const ir_node *node);

// Finds the classes. A literal is in none: it is made again for each use.
void axes_find(tree *t);
static inline int axes_class_limit(const tree *t) { return t->values.count * (AXIS_INNER + 1); }
// A number below that limit.
int axes_class(const tree *t, const small_value *v, int axis);

// The value's own axes that it does not compute position by position.
ir_axes axes_mixed(const tree *t, const small_value *v);
// The axes of an operand that none of the node's follows.
ir_axes axes_consumed(const tree *t, const ir_node *node, int operand);
bool axes_has_class(const tree *t, const small_value *v, int class);

#endif
