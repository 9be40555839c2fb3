// How a root's expression reads the other roots: all that fusion needs to know about its indices.
#ifndef PASSES_SCHEDULE_ACCESS_H
#define PASSES_SCHEDULE_ACCESS_H

#include "passes/schedule/steps.h"

// A way of cutting a tensor into rows that reshapes don't change: the runs of neighbouring axes,
// merged, with a negative size for those inside a row. [8,3,4,5] over {0,2,3} is -8, 3, -20.
typedef struct row_cut {
  int64_t runs[PLAN_MAX_RANK];
} row_cut;

row_cut row_cut_of(const plan_shape *shape, ir_axes axes);
bool row_cut_equal(const row_cut *a, const row_cut *b);
// The axes of `shape` that cut it this way, or 0 if none do.
ir_axes row_cut_axes(const row_cut *cut, const plan_shape *shape);

typedef enum access_kind {
  ACCESS_SAME, // the element at the same row-major position
  ACCESS_ROW,  // one element for each row of `cut`, in order
  ACCESS_OTHER
} access_kind;

typedef struct access {
  const ir_node *node;
  access_kind kind;
  row_cut cut;
} access;

// A root's expression. For a reduction, positions are those of its operand.
typedef struct expression {
  VEC(access) leaves; // the roots that it reads
  ir_nodes inlined;
  int *visits; // by node id, kept from one expression to the next
  int stamp;
} expression;

// Whether a node is a concat whose parts can be computed side by side, as one kernel's stores. In
// its expression, positions are those of a part.
bool expression_zips(const scheduling *s, const ir_node *node);
void expression_find(const scheduling *s, const ir_node *root, expression *e);

#endif
