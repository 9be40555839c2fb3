// The graph's text form: one line a node, such as `%3 = sum %2 axes=[1] : f32[4,1]`.
// docs/files.md gives the grammar, and ir/text/parse.h reads it back.
#ifndef IR_TEXT_PRINT_H
#define IR_TEXT_PRINT_H

#include "ir/base/stream.h"
#include "ir/graph.h"

#define IR_TEXT_VERSION 1

// For reading: all but the smallest tensors show only their size, as `data=<4096 bytes>`.
void ir_print_graph(text *out, const ir_graph *g);
// For parsing back: tensors are written in full. Fails on a host op, which no text can hold.
void ir_write_graph(stream *out, const ir_graph *g);

#endif
