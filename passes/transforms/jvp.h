// Forward-mode differentiation. In every list of tangents, NULL stands for zero.
#ifndef PASSES_TRANSFORMS_JVP_H
#define PASSES_TRANSFORMS_JVP_H

#include "passes/transforms/body.h"

// Records the tangent of each of `ys`, given those of `wrt`. `g` must not be in a pass.
ir_nodes jvp_record(arena *a, ir_graph *g, ir_nodes ys, ir_nodes wrt, ir_nodes tangents);

#endif
