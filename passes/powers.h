// Powers whose exponent is a small constant, whole or half-whole, as products and a square root.
#ifndef PASSES_POWERS_H
#define PASSES_POWERS_H

#include "ir/graph.h"

// A pow node's value without pow, as exact as pow must be; or NULL.
ir_node *powers_expand(const ir_node *node, bool has_fma);

#endif
