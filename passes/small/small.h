// The passes that gather small values into fused nodes, each of which becomes one kernel that keeps
// them in registers.
#ifndef PASSES_SMALL_SMALL_H
#define PASSES_SMALL_SMALL_H

#include "passes/pipeline.h"

// loops.c: each scan, while and cond whose bodies are small, or are a batch of small ones.
ir_graph *small_fuse_loops(ir_graph *g, const pass_options *options);
// stretches.c: long runs of tiny ops elsewhere.
ir_graph *small_fuse_stretches(ir_graph *g, const pass_options *options);

#endif
