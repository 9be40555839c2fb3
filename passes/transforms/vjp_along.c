// The derivatives of the ops that work along an axis: gathers, scatters and running totals.
#include "ir/along.h"
#include "passes/transforms/vjp.h"

static int axis_of(const ir_node *y) { return (int)y->attrs->axis; }

// ---- Gathers and scatters ----

static ir_node *write_at(const ir_node *y, ir_op op, ir_node *target, ir_node *index,
                         ir_node *source) {
  return ir_record(y->graph, &(ir_node){op, IR_INPUTS(target, index, source), .attrs = y->attrs});
}

// A scatter or an update along y's axis, at y's indices.
static ir_node *write_like(const ir_node *y, ir_op op, ir_node *target, ir_node *source) {
  return write_at(y, op, target, y->inputs[1], source);
}

// What `whole` has where a scatter or an update writes, and 0 for what it drops.
static ir_node *read_back(const ir_node *y, ir_node *whole) {
  ir_node *index = y->inputs[1];
  if (y->op == OP_UPDATE_AT)
    return ir_apply(OP_SLICE_AT, whole, index, y->attrs, ir_shape(y->inputs[2]));
  ir_node *read = ir_gather(whole, axis_of(y), index);
  if (!y->attrs->drops) return read;
  index = ir_cast(index, PLAN_I64);
  ir_node *is_inside = ir_binary(OP_AND, ir_binary(OP_LE, ir_like(index, 0), index),
                                 ir_with(OP_LT, index, (double)ir_dim(y, axis_of(y))));
  return ir_mask(is_inside, read);
}

// Of the sources that a scatter writes to one place, only the last reaches its result.
static ir_node *survivors(const ir_node *y) {
  ir_node *position = ir_iota(y->graph, PLAN_I64, ir_shape(y->inputs[1]), axis_of(y));
  ir_node *blank = ir_fill(y->graph, PLAN_I64, ir_shape(y), (ir_scalar){0});
  return ir_binary(OP_EQ, read_back(y, write_like(y, OP_SCATTER, blank, position)), position);
}

static ir_node *is_extreme(ir_node *x, ir_node *extreme) {
  return ir_binary(OP_OR, ir_binary(OP_EQ, x, extreme), ir_binary(OP_NE, x, x));
}

// Ties share dy equally. If y is NaN, the NaNs do.
static ir_node *scattered_extreme(ir_node *y, ir_node *dy, int i) {
  ir_node *stays = is_extreme(y->inputs[0], y), *lands = is_extreme(y->inputs[2], read_back(y, y));
  ir_node *ties =
      write_like(y, OP_SCATTER_ADD, ir_cast(stays, ir_dtype(y)), ir_cast(lands, ir_dtype(y)));
  ir_node *share = ir_div(dy, ties);
  return i == 0 ? ir_mask(stays, share) : ir_mask(lands, read_back(y, share));
}

// With the indices sorted, the product for each place is a recurrence that starts afresh at each
// new index. Unlike y / source, the derivative of that is right at zeros, to every order.
ir_node *vjp_expand_scatter_mul(ir_node *y) {
  int axis = axis_of(y);
  ir_node *x = y->inputs[0], *index = y->inputs[1], *source = y->inputs[2];
  while (index->op == OP_EXPAND && ir_dim(index->inputs[0], axis) == ir_dim(index, axis))
    index = index->inputs[0];
  ir_node *order = ir_argsort(index, axis, ir_dim(index, axis), false);
  index = ir_cast(ir_gather(index, axis, order), PLAN_I64);
  source = ir_gather(source, axis, ir_expand(order, ir_shape(source)));
  ir_node *goes_on = ir_binary(OP_EQ, index, ir_delay(index, axis, 1, -1));
  ir_node *starts = ir_select(goes_on, ir_like(source, 0), source);
  ir_node *products = ir_recurrence(ir_mask(goes_on, source), starts, axis);
  index = ir_expand(index, ir_shape(source));
  return ir_mul(x, write_at(y, OP_SCATTER, ir_like(x, 1), index, products));
}

// ---- Running totals ----

// If y[i] takes factors[i] * y[i - 1], its whole cotangent is g[i] = dy[i] + factors[i + 1] g[i +
// 1].
static ir_node *carried_back(ir_node *factors, ir_node *dy, int axis) {
  factors = ir_delay(ir_flip(factors, axis), axis, 1, 0);
  return ir_flip(ir_recurrence(factors, ir_flip(dy, axis), axis), axis);
}

ir_node *vjp_along(ir_node *y, ir_node *dy, int i) {
  ir_node *x = y->inputs[0];
  int axis = axis_of(y);
  switch (y->op) {
  case OP_GATHER: return write_like(y, OP_SCATTER_ADD, ir_like(x, 0), dy);
  case OP_SLICE_AT: return write_like(y, OP_UPDATE_AT, ir_like(x, 0), dy);
  case OP_SCATTER_ADD: return i == 0 ? dy : read_back(y, dy);
  case OP_SCATTER:
  case OP_UPDATE_AT:
    if (i == 0) return write_like(y, y->op, dy, ir_like(y->inputs[2], 0));
    return y->op == OP_SCATTER ? ir_mask(survivors(y), read_back(y, dy)) : read_back(y, dy);
  case OP_SCATTER_MAX:
  case OP_SCATTER_MIN: return scattered_extreme(y, dy, i);
  case OP_CUMSUM: return ir_flip(ir_running(OP_CUMSUM, ir_flip(dy, axis), axis), axis);
  case OP_CUMPROD: return ir_mul(carried_back(x, dy, axis), ir_delay(y, axis, 1, 1));
  case OP_CUMMAX:
  case OP_CUMMIN: return write_at(y, OP_SCATTER_ADD, ir_like(x, 0), ir_running_winner(y), dy);
  case OP_RECURRENCE:
    dy = carried_back(x, dy, axis);
    return i == 1 ? dy : ir_mul(dy, ir_delay(y, axis, 1, 0));
  default: return NULL;
  }
}
