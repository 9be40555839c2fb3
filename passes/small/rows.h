// A product of a batch with one matrix is recorded with the batch's axes merged into rows. This
// takes them apart again where the matrix is tiny, so that each can be found to be a batch.
#ifndef PASSES_SMALL_ROWS_H
#define PASSES_SMALL_ROWS_H

#include "ir/graph.h"

// `g` itself if it has no such product. Its bodies are left as they are.
ir_graph *rows_unmerge(ir_graph *g);

#endif
