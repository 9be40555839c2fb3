// What makes an entry data-parallel, as it is extracted (frontend/extract.c).
#ifndef FRONTEND_DATA_PARALLEL_H
#define FRONTEND_DATA_PARALLEL_H

#include "frontend/record.h"

// Layers and optimizers record collectives and statistics that span the ranks only if the entry
// asks. Returns such a node, or its form for one rank. `options` is NULL unless the entry is
// data-parallel, and `depth` is above 0 in a body.
ir_node *parallel_resolve(ir_node *node, const plan_data_parallel_options *options, int depth);

// A copy of a closed graph that leaves the variables the same on all ranks if it finds them so.
ir_graph *parallel_replicate(const ir_graph *g, const plan_data_parallel_options *options);

#endif
