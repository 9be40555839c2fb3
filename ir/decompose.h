// What each composite means, in simpler ops.
#ifndef IR_DECOMPOSE_H
#define IR_DECOMPOSE_H

#include "ir/graph.h"

// Records the value of a composite node in its own graph, from its operands. The result may use
// other composites, but never the node's own op on the same operands.
ir_node *ir_decompose(ir_node *node);

// From a pool_winner: a bool [lead..., positions..., taps...] that marks the winning tap.
ir_node *ir_winning_taps(ir_node *winner, const ir_window *window);
// The axes of the taps in the result of an unfold.
ir_axes ir_tap_axes(const ir_node *unfolded, const ir_window *window);

// The derivative of either GELU, which shares its gate with the decomposition.
ir_node *ir_gelu_slope(const ir_node *node);

#endif
