// The passes that leave a scan's turns less to do.
#ifndef PASSES_HOIST_H
#define PASSES_HOIST_H

#include "ir/rewrite.h"
#include "passes/pipeline.h"

// Does the products and sums that are no part of a recurrence for all the turns at once.
ir_graph *hoist_from_scans(ir_graph *g, const pass_options *options);

// Has a turn's kernels write the stacks that would be copied after them. It makes nodes that
// simplification would remove.
ir_node *rule_stack_in_kernels(ir_rewriter *r, const ir_node *old, ir_node *node);

#endif
