// A node by itself on a wire: its op, value, types and plain attributes, but not its operands,
// bodies, data or host function. Ops and attributes go by name, so adding one changes no old bytes.
#ifndef IR_NODE_WIRE_H
#define IR_NODE_WIRE_H

#include "ir/base/wire.h"
#include "ir/graph.h"

void ir_put_op(wire *w, ir_op op);
void ir_put_type(wire *w, const ir_type *type);
// Those of ir_fields that are set.
void ir_put_fields(wire *w, const ir_attrs *attrs);
void ir_put_node(wire *w, const ir_node *node);

// A name that this version lacks fails with PLAN_UNSUPPORTED.
ir_op ir_get_op(wire_reader *r);
ir_type ir_get_type(wire_reader *r);
// The node's attrs are `out_attrs`, and its types are in the reader's arena.
ir_node ir_get_node(wire_reader *r, ir_attrs *out_attrs);

#endif
