// Builders for the ops that work along one axis, sorting and running totals, and the formulas that
// belong with them.
#ifndef IR_ALONG_H
#define IR_ALONG_H

#include "ir/graph.h"

// The i64 positions of the first `count` elements of each line of x, in a stable order. x has any
// dtype. A NaN is above every number, and the two zeros are equal.
ir_node *ir_argsort(ir_node *x, int axis, int64_t count, bool descending);
// An argsort node's value by comparing every pair, in ops that fuse.
ir_node *ir_argsort_by_counting(const ir_node *node);

// The elements of x at `index` along `axis`.
ir_node *ir_gather(ir_node *x, int axis, ir_node *index);
ir_node *ir_flip(ir_node *x, int axis);
// x, moved `by` places up the axis. The first places hold `value`.
ir_node *ir_delay(ir_node *x, int axis, int64_t by, double value);

// OP_CUMSUM or one of its like.
ir_node *ir_running(ir_op op, ir_node *x, int axis);
// Where each element of a cummax or cummin node comes from: the last of equals, as in PyTorch.
ir_node *ir_running_winner(ir_node *node);
// y[i] = factors[i] * y[i - 1] + terms[i].
ir_node *ir_recurrence(ir_node *factors, ir_node *terms, int axis);
// A recurrence node's value in log n elementwise steps.
ir_node *ir_recurrence_by_doubling(const ir_node *node);

#endif
