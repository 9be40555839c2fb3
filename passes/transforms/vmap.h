// Batching: one body applied to every slice of some stacks, as ops on the whole stacks.
#ifndef PASSES_TRANSFORMS_VMAP_H
#define PASSES_TRANSFORMS_VMAP_H

#include "passes/transforms/body.h"

// Records in `g` the stacked outputs of `body`, whose args are a slice of each of `stacks` (at
// least one, all with the same first axis), then `shared`.
ir_nodes vmap_record(arena *a, ir_graph *g, const ir_graph *body, ir_nodes stacks, ir_nodes shared);

#endif
