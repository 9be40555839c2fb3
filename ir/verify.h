// The verifier: checks that a pass left a graph well formed.
#ifndef IR_VERIFY_H
#define IR_VERIFY_H

#include "ir/graph.h"

// Fails the graph's arena, naming `after` (the pass), if a node is out of order, belongs elsewhere
// or has a type that inference doesn't give it. Bodies are checked too.
void ir_verify(const ir_graph *g, const char *after);

#endif
