// Passes that keep the cost of changing a part of a tensor to that of the part.
#ifndef PASSES_UPDATES_H
#define PASSES_UPDATES_H

#include "passes/pipeline.h"

// sparse_sums.c: the gradient of a slice is zeros around a part. A sum of many such terms becomes
// one concat or scatter, and one that is added to a running total becomes an update of it.
ir_graph *updates_from_sums(ir_graph *g, const pass_options *options);
// sparse_rows.c: a table's gradient is kept as the rows that were looked up, and a map to those.
ir_graph *updates_of_rows(ir_graph *g, const pass_options *options);
// update_order.c: an update waits for the other readers of its operand, so it can be done in place.
ir_graph *updates_after_reads(ir_graph *g, const pass_options *options);

#endif
