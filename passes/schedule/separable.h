// Which ops compute each row of their result from that row of their operands alone.
//
// A tensor has its `rows` from some axis on: in the shortest run of axes whose sizes multiply to a
// multiple of that number. So 512 rows may be the first axis of [512,384] or the first two of
// [2,256,384], and 2 rows the first axis of either.
#ifndef PASSES_SCHEDULE_SEPARABLE_H
#define PASSES_SCHEDULE_SEPARABLE_H

#include "ir/graph.h"

// In place of an operand's axis: every row reads all of it; or rows cannot be computed apart.
enum { ROWS_SHARE = -1, ROWS_MIX = -2 };

typedef struct row_range {
  int64_t rows, first, count;
} row_range;

// The run of axes, or 0 if x has no such rows from `axis` on.
ir_axes separable_run(const ir_node *x, int axis, int64_t rows);
// Where operand `index` has the rows that the node has at `axis`.
int separable_operand(const ir_node *node, int axis, int64_t rows, int index);
// For a node that combines the rows that its first operand has at `axis`, as a sum or a product
// does: the op that joins its results for two ranges of them. Otherwise OP_POISON.
ir_op separable_combiner(const ir_node *node, int axis, int64_t rows);

// The type of a range of x's rows, those rows, and all the rows from their ranges.
ir_type separable_type(const ir_node *x, int axis, row_range range);
ir_node *separable_slice(ir_node *x, int axis, row_range range);
ir_node *separable_join(const ir_node *like, int axis, int64_t rows, ir_nodes parts);

#endif
