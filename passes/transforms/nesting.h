// The gradient of a cond or a remat computes its body again. Down a chain of them, each nested in
// the last, the innermost would be computed once for each level. Laid side by side, the levels are
// each computed again once.
#ifndef PASSES_TRANSFORMS_NESTING_H
#define PASSES_TRANSFORMS_NESTING_H

#include "passes/transforms/body.h"

typedef struct nesting nesting;

// The chain that starts at a cond or a remat, or NULL if that is short. The next level is the one
// that holds most of a level's nodes, so a balanced tree is no chain.
const nesting *nesting_find(arena *a, const ir_node *control);
// Records the node's results again, on these operands, with the chain's levels in a row.
ir_nodes nesting_flatten(arena *a, const nesting *chain, ir_nodes operands);

#endif
