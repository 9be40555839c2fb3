// Reverse-mode differentiation. In every list of cotangents, NULL stands for zero.
#ifndef PASSES_TRANSFORMS_VJP_H
#define PASSES_TRANSFORMS_VJP_H

#include "passes/transforms/body.h"

// Records the cotangent of each of `wrt`, given those of `ys`. `g` must not be in a pass.
ir_nodes vjp_record(arena *a, ir_graph *g, ir_nodes ys, ir_nodes cotangents, ir_nodes wrt);
// The same for the flagged ones of `xs`; the others get NULL.
ir_nodes vjp_flagged(arena *a, ir_graph *g, ir_nodes ys, ir_nodes cotangents, ir_nodes xs,
                     const bool *wanted);

// Fails the graph if `ys` use a gradient that went around one of `wrt`, inside a raised pattern:
// their derivative by that value would be missing a part.
void vjp_check_detours(arena *a, ir_graph *g, ir_nodes ys, ir_nodes wrt);

// ---- The rules behind it ----

// The cotangent of y's float operand `i`, given y's. NULL if the op has no rule of its own.
ir_node *vjp_rule(ir_node *y, ir_node *dy, int i);
ir_node *vjp_linalg(ir_node *y, ir_node *dy, int i); // its part for the ops of ir/linalg/
// Whether that is so because y is of f16 or bf16, in which its rule would overflow or cancel.
bool vjp_needs_f32(const ir_node *y);
// For those ops: y again, in ops that have rules.
ir_node *vjp_expansion(ir_node *y);
// vjp_along.c: the rules of gathers, scatters and running totals, and one op's expansion.
ir_node *vjp_along(ir_node *y, ir_node *dy, int i);
ir_node *vjp_expand_scatter_mul(ir_node *y);
// The cotangents of a control node's flagged operands, given those of its results.
ir_nodes vjp_control(arena *a, ir_node *control, ir_nodes cotangents, const bool *wanted);
ir_nodes vjp_scan(arena *a, ir_node *scan, ir_nodes dys, const bool *wanted);
ir_nodes vjp_while(arena *a, ir_node *loop, ir_nodes dys, const bool *wanted);
// What a loop's gradient stores of each turn, in a draft of its body: the carried values, and the
// small parts that it reads of them. If those are all that is needed of one, it is not stored
// whole.
ir_nodes vjp_stored_values(arena *a, const ir_graph *draft, ir_nodes carried);

// Another node with x's value, so that a derivative can tell this use of x from the others.
static inline ir_node *vjp_alias(ir_node *x) { return ir_apply(OP_KEEP, x, NULL, NULL, NULL); }

#endif
