// The graph's text form: one line a node, such as `%3 = sum %2 axes=[1] : f32[4,1]`.
#ifndef IR_PRINT_H
#define IR_PRINT_H

#include "ir/base/text.h"
#include "ir/graph.h"

#define IR_TEXT_VERSION 1

void ir_print_graph(text *out, const ir_graph *g);

#endif
