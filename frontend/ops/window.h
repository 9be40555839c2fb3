// Turning the public options of an op with a sliding window into an ir_window.
#ifndef FRONTEND_OPS_WINDOW_H
#define FRONTEND_OPS_WINDOW_H

#include "frontend/ops/call.h"

#include <gradplan/window.h>

// The fields that the options of convolutions and pools share with plan_window_options.
#define WINDOW_OPTIONS(options)                                                                    \
  ((plan_window_options){(options)->stride, (options)->padding, (options)->padding_after,          \
                         (options)->dilation})

// The number of spatial axes of x[batch, channels, length...], or 0 if its graph has failed.
int window_spatial_rank(const ir_node *x);

// One number for each of `rank` axes, from a list that has as many, or one, or else none if there
// is a `fallback` list. Each number must be at least `least`. On failure they are all 1.
plan_shape window_list(ir_graph *g, const char *role, plan_shape list, int rank,
                       const plan_shape *fallback, int64_t least);

// A window over `rank` axes. Its numbers are safe to compute with even if `g` has failed.
ir_window window_of(ir_graph *g, int rank, plan_shape size, plan_window_options options);

// A convolution, or its transpose. `bias` may be NULL; `options` may not.
ir_node *window_conv(ir_node *x, ir_node *weight, ir_node *bias, const plan_conv_options *options,
                     bool transposed);

// pool.c
ir_node *window_max_pool(ir_node *x, const ir_window *window);

#endif
