// A graph as a StableHLO module. Both calls need the guard of the graph's arena.
#ifndef CODEGEN_STABLEHLO_STABLEHLO_H
#define CODEGEN_STABLEHLO_STABLEHLO_H

#include "ir/base/stream.h"
#include "ir/graph.h"

// Takes what the passes give for GOAL_EXPORT, and rewrites the ops that StableHLO lacks, or defines
// more loosely than Gradplan does, into others.
ir_graph *stablehlo_prepare(const ir_graph *g);

// Prints a prepared graph. With a `state`, which the caller has locked, the variables that the
// graph doesn't assign are printed as constants.
void stablehlo_print(stream *out, const ir_graph *g, const plan_state *state);

#endif
