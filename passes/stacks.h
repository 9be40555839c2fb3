// The pass that trades what one scan stacks for another against computing it again.
#ifndef PASSES_STACKS_H
#define PASSES_STACKS_H

#include "passes/pipeline.h"

ir_graph *stacks_recompute(ir_graph *g, const pass_options *options);

#endif
