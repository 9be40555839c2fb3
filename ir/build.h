// The builder: short functions that record nodes, with PyTorch's broadcasting. A node goes into the
// graph of its operands. Axes are counted from 0 here; the front end resolves negative ones.
#ifndef IR_BUILD_H
#define IR_BUILD_H

#include "ir/graph.h"

// ---- Literals ----

ir_node *ir_fill(ir_graph *g, plan_dtype dtype, const plan_shape *shape, ir_scalar value);
// `value` with the dtype and shape of x.
ir_node *ir_like(const ir_node *x, double value);
// A blob for a node's attrs, copied from `data` unless that is NULL. The graph holds its reference.
// On failure, NULL, and the graph has failed.
mem_blob *ir_blob(ir_graph *g, const void *data, size_t bytes);
ir_node *ir_constant(ir_graph *g, const ir_type *type, const void *data);
// Each element's index along `axis` of `shape`.
ir_node *ir_iota(ir_graph *g, plan_dtype dtype, const plan_shape *shape, int axis);
// Whether x is one number everywhere, seen through casts and views, and which.
bool ir_is_uniform(const ir_node *x, double *out_value);
bool ir_is_number(const ir_node *x, double value);

// ---- Elementwise ----

ir_node *ir_unary(ir_op op, ir_node *x);
ir_node *ir_binary(ir_op op, ir_node *a, ir_node *b);
ir_node *ir_select(ir_node *condition, ir_node *a, ir_node *b);
ir_node *ir_cast(ir_node *x, plan_dtype dtype);
ir_node *ir_bitcast(ir_node *x, plan_dtype dtype);
// f16 and bf16 as f32, so that a formula of several steps rounds once.
static inline ir_node *ir_widen(ir_node *x) {
  return dtype_is_half(ir_dtype(x)) ? ir_cast(x, PLAN_F32) : x;
}
// Whether the node does arithmetic on f16 or bf16, and the same value by way of f32.
static inline bool ir_computes_in_half(const ir_node *node) {
  return op_does_arithmetic(node->op) &&
         dtype_is_half(ir_dtype(node->input_count ? node->inputs[0] : node));
}
ir_node *ir_in_f32(const ir_node *node);
// A weak scalar as `dtype`; any other value as it is. `what` starts the message if it doesn't fit.
ir_node *ir_adapt(const char *what, ir_node *x, plan_dtype dtype);
// Fails a run if an element is outside [0, count). `what` is like "gather: index".
ir_node *ir_check(ir_node *index, int64_t count, const char *what);

static inline ir_node *ir_neg(ir_node *x) { return ir_unary(OP_NEG, x); }
static inline ir_node *ir_add(ir_node *a, ir_node *b) { return ir_binary(OP_ADD, a, b); }
static inline ir_node *ir_sub(ir_node *a, ir_node *b) { return ir_binary(OP_SUB, a, b); }
static inline ir_node *ir_mul(ir_node *a, ir_node *b) { return ir_binary(OP_MUL, a, b); }
static inline ir_node *ir_div(ir_node *a, ir_node *b) { return ir_binary(OP_DIV, a, b); }
static inline ir_node *ir_square(ir_node *x) { return ir_mul(x, x); }
// `x op number`.
ir_node *ir_with(ir_op op, ir_node *x, double number);
static inline ir_node *ir_scale(ir_node *x, double by) { return ir_with(OP_MUL, x, by); }
static inline ir_node *ir_reciprocal(ir_node *x) { return ir_div(ir_like(x, 1), x); }
// x where `condition` holds, and 0 elsewhere.
static inline ir_node *ir_mask(ir_node *condition, ir_node *x) {
  return ir_select(condition, x, ir_like(x, 0));
}

// ---- Views. Those that would change nothing return x. ----

ir_node *ir_reshape(ir_node *x, const plan_shape *shape);
// Broadcasts, adding leading axes if need be.
ir_node *ir_expand(ir_node *x, const plan_shape *shape);
ir_node *ir_permute(ir_node *x, const int64_t *order);
ir_node *ir_swap_axes(ir_node *x, int a, int b);
ir_node *ir_move_axis(ir_node *x, int from, int to);
// Swaps the last two axes.
ir_node *ir_transpose(ir_node *x);
// Drop axes of size 1, and add one.
ir_node *ir_squeeze(ir_node *x, ir_axes axes);
ir_node *ir_unsqueeze(ir_node *x, int axis);
// `count` elements along one axis, from `start` in steps of `step`.
ir_node *ir_slice(ir_node *x, int axis, int64_t start, int64_t count, int64_t step);
// `before` and `after` more elements along one axis, holding `value`.
ir_node *ir_pad(ir_node *x, int axis, int64_t before, int64_t after, double value);
ir_node *ir_concat(ir_node *const *parts, int count, int axis);
ir_node *ir_unfold(ir_node *x, const ir_window *window, double padding);
// OP_CONV, less the taps at a filter's edges that only ever lie on the padding, as on a small
// image.
ir_node *ir_conv(ir_node *x, ir_node *weight, ir_attrs attrs);

// ---- Others ----

// A reduction, or a composite that takes axes.
ir_node *ir_over(ir_op op, ir_node *x, ir_axes axes);
// Sums away what broadcasting from `shape` would add.
ir_node *ir_sum_to(ir_node *x, const plan_shape *shape);
// Operands of rank 2 or more; the batch axes broadcast.
ir_node *ir_matmul(ir_node *a, ir_node *b);
ir_node *ir_result(ir_node *control, int index);
// The rank that runs the plan, and x where that is `root`, with zeros on the others.
ir_node *ir_own_rank(ir_graph *g);
ir_node *ir_only_on_rank(ir_node *x, int64_t root);
// `mean`, which is over this rank's batch; or if `statistic` is synchronized, over all ranks'.
ir_node *ir_over_ranks(const ir_node *statistic, ir_node *mean);

// Any op of one or two operands (`b` may be NULL) with attrs. `shape` is the result's, for the ops
// that must be given it, and otherwise NULL.
ir_node *ir_apply(ir_op op, ir_node *a, ir_node *b, const ir_attrs *attrs, const plan_shape *shape);

#endif
