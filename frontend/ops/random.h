// Random tensors for the layers.
#ifndef FRONTEND_OPS_RANDOM_H
#define FRONTEND_OPS_RANDOM_H

#include "ir/graph.h"

// Like plan_random_bernoulli, for [..., rows, columns]. It is so cheap to compute from a word for
// each row and column that a kernel does so, and it is never stored.
ir_node *random_matrix_mask(ir_node *key, const plan_shape *shape, double probability);
// x with each element zeroed with probability `rate`, and the rest divided by 1 - rate.
ir_node *random_dropout(ir_node *key, ir_node *x, double rate);

// What dropout multiplies the elements that it keeps by.
static inline double random_dropout_gain(double rate) { return rate < 1 ? 1 / (1 - rate) : 0; }

#endif
