// What a graph shows of a value's layout, before the schedule chooses it. These only steer speed.
#ifndef IR_CHANNELS_H
#define IR_CHANNELS_H

#include "ir/graph.h"

// With fewer channels than this, vectors along the pixels serve the other kernels better.
#define IR_MIN_CHANNELS_LAST 4

// Whether x permutes [batch, rows, columns..., channels] to have its channels second.
bool ir_brings_channels_forward(const ir_node *x);
// Whether x is such a permute or a convolution, or follows from one element by element.
bool ir_seems_channels_last(const ir_node *x);

#endif
