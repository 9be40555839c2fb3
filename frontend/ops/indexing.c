// Ops that index by tensors. Every index is checked when the plan runs.
#include "frontend/ops/call.h"

#include <gradplan/movement.h>

// The corner of x that has `index`'s sizes, on every axis but those in `except`.
static ir_node *corner(const char *role, ir_node *x, const ir_node *index, ir_axes except) {
  bool fits = ir_rank(x) == ir_rank(index);
  for (int i = 0; i < ir_rank(x); i++)
    fits &= axes_has(except, i) || ir_dim(index, i) <= ir_dim(x, i);
  if (!fits)
    return ir_fail(x->graph, PLAN_BAD_SHAPE,
                   "got index %s for %s %s, expected the same rank and no larger sizes%s",
                   SHAPE_TEXT(index), role, SHAPE_TEXT(x), except ? " off the axis" : "");
  for (int i = 0; i < ir_rank(x); i++)
    if (!axes_has(except, i)) x = ir_slice(x, i, 0, ir_dim(index, i), 1);
  return x;
}

// x with its corner replaced by `part`.
static ir_node *replace_corner(ir_node *x, ir_node *part) {
  if (shape_equal(ir_shape(x), ir_shape(part))) return part;
  ir_node *inside = ir_fill(x->graph, PLAN_BOOL, ir_shape(part), (ir_scalar){.integer = 1});
  for (int i = 0; i < ir_rank(part); i++) {
    int64_t missing = ir_dim(x, i) - ir_dim(part, i);
    inside = ir_pad(inside, i, 0, missing, 0);
    part = ir_pad(part, i, 0, missing, 0);
  }
  return ir_select(inside, part, x);
}

static ir_node *write_along(ir_op op, int axis, ir_node *x, ir_node *index, ir_node *source) {
  ir_node sketch = {op, IR_INPUTS(x, index, source), .attrs = &(ir_attrs){.axis = axis}};
  return ir_record(x->graph, &sketch);
}

plan_value plan_gather(plan_value x, int64_t axis, plan_value index) {
  op_call call = OP_BEGIN("gather", x, index);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  ir_node *checked = ir_check(call.args[1], ir_dim(node, at), "gather: index");
  node = corner("input", node, checked, axes_one(at));
  return op_end(&call, ir_apply(OP_GATHER, node, checked, &(ir_attrs){.axis = at}, NULL));
}

static plan_value scatter(ir_op op, plan_value x, int64_t axis, plan_value index,
                          plan_value source) {
  op_call call = OP_BEGIN(ir_ops[op].name, x, index, source);
  ir_node *node = call.args[0], *values = ir_adapt(call.op, call.args[2], ir_dtype(node));
  int at = op_axis(&call, node, axis);
  ir_node *checked = ir_check(call.args[1], ir_dim(node, at),
                              op == OP_SCATTER ? "scatter: index" : "scatter_add: index");
  ir_node *part = corner("input", node, checked, axes_one(at));
  values =
      ir_rank(values) ? corner("source", values, checked, 0) : ir_expand(values, ir_shape(checked));
  return op_end(&call, replace_corner(node, write_along(op, at, part, checked, values)));
}

plan_value plan_scatter(plan_value x, int64_t axis, plan_value index, plan_value source) {
  return scatter(OP_SCATTER, x, axis, index, source);
}

plan_value plan_scatter_add(plan_value x, int64_t axis, plan_value index, plan_value source) {
  return scatter(OP_SCATTER_ADD, x, axis, index, source);
}

plan_value plan_index_select(plan_value x, int64_t axis, plan_value index) {
  op_call call = OP_BEGIN("index_select", x, index);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  ir_node *checked = ir_check(call.args[1], ir_dim(node, at), "index_select: index");
  return op_end(&call, op_take(node, at, checked));
}

plan_value plan_one_hot(plan_value index, plan_dtype dtype, int64_t classes) {
  op_call call = OP_BEGIN("one_hot", index);
  op_require_positive(call.graph, "classes", classes);
  plan_dtype narrow = classes <= INT32_MAX ? PLAN_I32 : PLAN_I64;
  ir_node *checked = ir_cast(ir_check(call.args[0], classes, "one_hot: index"), narrow);
  plan_shape line = PLAN_SHAPE(classes);
  ir_node *class = ir_iota(call.graph, narrow, &line, 0);
  ir_node *hot = ir_binary(OP_EQ, ir_unsqueeze(checked, ir_rank(checked)), class);
  return op_end(&call, ir_cast(hot, dtype));
}

// ---- Runs from a scalar start ----

static ir_node *checked_start(const char *what, const ir_node *x, int axis, ir_node *start,
                              int64_t size) {
  if (size < 0 || size > ir_dim(x, axis))
    return ir_fail(x->graph, PLAN_BAD_SHAPE, "%lld elements don't fit axis %d of shape %s",
                   (long long)size, axis, SHAPE_TEXT(x));
  return ir_check(ir_adapt("start", start, PLAN_I64), ir_dim(x, axis) - size + 1, what);
}

plan_value plan_slice_at(plan_value x, int64_t axis, plan_value start, int64_t size) {
  op_call call = OP_BEGIN("slice_at", x, start);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  ir_node *from = checked_start("slice_at: start", node, at, call.args[1], size);
  plan_shape shape = *ir_shape(node);
  shape.dims[at] = size;
  return op_end(&call, ir_apply(OP_SLICE_AT, node, from, &(ir_attrs){.axis = at}, &shape));
}

plan_value plan_update_at(plan_value x, int64_t axis, plan_value start, plan_value source) {
  op_call call = OP_BEGIN("update_at", x, start, source);
  ir_node *node = call.args[0], *part = call.args[2];
  int at = op_axis(&call, node, axis);
  ir_node *from = checked_start("update_at: start", node, at, call.args[1], ir_dim(part, at));
  return op_end(&call, write_along(OP_UPDATE_AT, at, node, from, part));
}
