// Shape and dtype inference: the one place that says which nodes are valid.
#ifndef IR_INFER_H
#define IR_INFER_H

#include "ir/graph.h"

// Checks a node against its operands and attrs, and gives its type. Where that doesn't follow from
// them (a reshape's shape, a cast's dtype), it is read from node->type. A node that passes reads
// and writes nothing out of bounds.
plan_status ir_infer(const ir_node *node, ir_type *out_type, plan_error *err);

// Checks a control node's operands and results against its bodies.
plan_status ir_check_control(const ir_node *node, plan_error *err);

// How many terms a fold sums for each element along window axis `i`.
int64_t ir_fold_terms(const ir_window *window, int i);

#endif
