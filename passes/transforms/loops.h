// The pass that tidies control nodes once every derivative has been recorded.
#ifndef PASSES_TRANSFORMS_LOOPS_H
#define PASSES_TRANSFORMS_LOOPS_H

#include "ir/graph.h"

// Merges a scan with the copy that stores values for its gradient, drops the results and operands
// of scans, whiles and conds that nothing needs, and moves uniform operands into the bodies. Needs
// the arena's guard.
ir_graph *loops_simplify(ir_graph *g);

#endif
