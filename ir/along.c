#include "ir/along.h"

#include "ir/build.h"

#include <math.h>

static ir_node *integer_like(const ir_node *x, int64_t value) {
  return ir_fill(x->graph, ir_dtype(x), ir_shape(x), (ir_scalar){.integer = value});
}

// ---- Sorting ----

// A float's bits are a sign and a size. Every NaN gets the size after infinity's.
static ir_node *key_of_float(ir_node *x) {
  bool is_wide = ir_dtype(x) == PLAN_F64;
  int64_t infinity = is_wide ? 0x7ff0000000000000 : 0x7f800000;
  ir_node *bits = ir_bitcast(x, is_wide ? PLAN_I64 : PLAN_I32);
  ir_node *size = ir_binary(OP_AND, bits, ir_like(bits, INFINITY));
  ir_node *number = ir_select(ir_with(OP_LT, bits, 0), ir_neg(size), size);
  ir_node *is_number = ir_binary(OP_LE, size, integer_like(bits, infinity));
  return ir_select(is_number, number, integer_like(bits, infinity + 1));
}

// An i32 or an i64 that is ordered as x is.
static ir_node *sort_key(ir_node *x) {
  plan_dtype dtype = ir_dtype(x);
  if (dtype_is_float(dtype)) return key_of_float(ir_widen(x));
  if (dtype_bits(dtype) < 32) return ir_cast(x, PLAN_I32);
  if (dtype_is_signed(dtype)) return x;
  x = ir_bitcast(x, dtype == PLAN_U32 ? PLAN_I32 : PLAN_I64);
  return ir_binary(OP_XOR, x, ir_like(x, -INFINITY));
}

ir_node *ir_argsort(ir_node *x, int axis, int64_t count, bool descending) {
  ir_node *key = sort_key(x);
  if (descending) key = ir_with(OP_XOR, key, -1);
  return ir_apply(OP_ARGSORT, key, NULL, &(ir_attrs){.axis = axis, .count = count}, NULL);
}

// Element i's rank is how many elements j come before it. Place r has the i whose rank is r.
ir_node *ir_argsort_by_counting(const ir_node *node) {
  ir_node *keys = node->inputs[0];
  int i = (int)node->attrs->axis, j = i + 1;
  ir_node *own = ir_unsqueeze(keys, j), *other = ir_unsqueeze(keys, i);
  ir_node *own_place = ir_iota(node->graph, PLAN_I32, ir_shape(own), i);
  ir_node *other_place = ir_iota(node->graph, PLAN_I32, ir_shape(other), j);
  ir_node *wins_tie =
      ir_binary(OP_AND, ir_binary(OP_EQ, other, own), ir_binary(OP_LT, other_place, own_place));
  ir_node *is_before = ir_binary(OP_OR, ir_binary(OP_LT, other, own), wins_tie);
  ir_node *rank = ir_over(OP_SUM, ir_cast(is_before, PLAN_I32), axes_one(j));
  ir_node *is_there = ir_binary(OP_EQ, rank, ir_slice(other_place, j, 0, node->attrs->count, 1));
  ir_node *found = ir_over(OP_SUM, ir_mask(is_there, own_place), axes_one(i));
  return ir_cast(ir_reshape(found, ir_shape(node)), PLAN_I64);
}

// ---- Moving along an axis ----

ir_node *ir_gather(ir_node *x, int axis, ir_node *index) {
  return ir_apply(OP_GATHER, x, index, &(ir_attrs){.axis = axis}, NULL);
}

ir_node *ir_flip(ir_node *x, int axis) {
  int64_t count = ir_dim(x, axis);
  return count > 1 ? ir_slice(x, axis, count - 1, count, -1) : x;
}

ir_node *ir_delay(ir_node *x, int axis, int64_t by, double value) {
  int64_t kept = ir_dim(x, axis) - by;
  return kept > 0 ? ir_pad(ir_slice(x, axis, 0, kept, 1), axis, by, 0, value) : ir_like(x, value);
}

// ---- Running totals ----

ir_node *ir_running(ir_op op, ir_node *x, int axis) {
  return ir_apply(op, x, NULL, &(ir_attrs){.axis = axis}, NULL);
}

ir_node *ir_running_winner(ir_node *node) {
  ir_node *x = node->inputs[0];
  int axis = (int)node->attrs->axis;
  ir_node *wins = ir_binary(OP_OR, ir_binary(OP_EQ, x, node), ir_binary(OP_NE, x, x));
  ir_node *position = ir_iota(node->graph, PLAN_I64, ir_shape(x), axis);
  return ir_running(OP_CUMMAX, ir_mask(wins, position), axis);
}

ir_node *ir_recurrence(ir_node *factors, ir_node *terms, int axis) {
  return ir_apply(OP_RECURRENCE, factors, terms, &(ir_attrs){.axis = axis}, NULL);
}

static ir_node *product_or_zero(ir_node *a, ir_node *b) {
  return ir_mask(ir_binary(OP_AND, ir_with(OP_NE, a, 0), ir_with(OP_NE, b, 0)), ir_mul(a, b));
}

// After each step, an element has taken in twice as many of those before it (Hillis and Steele).
ir_node *ir_recurrence_by_doubling(const ir_node *node) {
  ir_node *factors = node->inputs[0], *y = node->inputs[1];
  int axis = (int)node->attrs->axis;
  for (int64_t reach = 1; reach < ir_dim(y, axis); reach *= 2) {
    y = ir_add(product_or_zero(factors, ir_delay(y, axis, reach, 0)), y);
    factors = product_or_zero(factors, ir_delay(factors, axis, reach, 1));
  }
  return y;
}
