// The algebra that plan_options.assume_finite allows. It loses NaNs, and the signs of zeros.
#ifndef PASSES_FINITE_H
#define PASSES_FINITE_H

#include "ir/graph.h"

// A simpler node with the same value where all is finite, or NULL.
ir_node *finite_simplify(ir_node *node);

#endif
