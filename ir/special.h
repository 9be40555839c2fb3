// What the composites polygamma and nextafter mean.
#ifndef IR_SPECIAL_H
#define IR_SPECIAL_H

#include "ir/graph.h"

// Past this, n! is no f64.
#define IR_MAX_POLYGAMMA 170

// Derivative number n of digamma, which is number 0.
ir_node *ir_polygamma(int64_t n, ir_node *x);

ir_node *ir_decompose_polygamma(const ir_node *node);
ir_node *ir_decompose_nextafter(const ir_node *node);

#endif
