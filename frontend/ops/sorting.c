// Sorting, and searching what is sorted.
#include "frontend/ops/call.h"
#include "ir/along.h"

#include <gradplan/ops.h>

#define WHOLE_AXIS NULL

// The first `*count` of the elements in order.
static plan_value first_in_order(const char *name, plan_value x, const int64_t *count, int64_t axis,
                                 bool descending, plan_value *out_indices) {
  op_call call = OP_BEGIN(name, x);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  int64_t k = count ? *count : ir_dim(node, at);
  if (k < 0 || k > ir_dim(node, at))
    ir_fail(call.graph, PLAN_BAD_SHAPE, "got k = %lld, expected 0 to the size of axis %d of %s",
            (long long)k, at, SHAPE_TEXT(node));
  ir_node *indices = ir_argsort(node, at, k, descending), *values = ir_gather(node, at, indices);
  if (out_indices) *out_indices = value_of(ir_failed(call.graph) ? &call.graph->poison : indices);
  return op_end(&call, values);
}

plan_value plan_sort(plan_value x, int64_t axis, bool descending, plan_value *out_indices) {
  return first_in_order("sort", x, WHOLE_AXIS, axis, descending, out_indices);
}

plan_value plan_argsort(plan_value x, int64_t axis, bool descending) {
  plan_value indices;
  first_in_order("argsort", x, WHOLE_AXIS, axis, descending, &indices);
  return indices;
}

plan_value plan_top_k(plan_value x, int64_t k, int64_t axis, plan_value *out_indices) {
  return first_in_order("top_k", x, &k, axis, true, out_indices);
}

plan_value plan_bottom_k(plan_value x, int64_t k, int64_t axis, plan_value *out_indices) {
  return first_in_order("bottom_k", x, &k, axis, false, out_indices);
}

// ---- Searching ----

// Whether `value` goes after `element`. A NaN is above every number.
static ir_node *goes_after(ir_node *value, ir_node *element, bool right) {
  if (!dtype_is_float(ir_dtype(value))) return ir_binary(right ? OP_LE : OP_LT, element, value);
  ir_node *is_nan = ir_binary(OP_NE, value, value);
  if (right) return ir_binary(OP_OR, ir_binary(OP_LE, element, value), is_nan);
  return ir_binary(OP_OR, ir_binary(OP_LT, element, value),
                   ir_binary(OP_AND, is_nan, ir_binary(OP_EQ, element, element)));
}

// A bisection with the same steps for every value, so that they are lanes of one kernel. The
// answer is always from `first` to `first + left`.
static ir_node *bisect(ir_node *sorted, ir_node *values, bool right) {
  int axis = ir_rank(sorted) - 1;
  int64_t left = ir_dim(sorted, axis);
  ir_node *first = ir_fill(sorted->graph, left < INT32_MAX ? PLAN_I32 : PLAN_I64, ir_shape(values),
                           (ir_scalar){0});
  for (int64_t step; left > 0; left -= step) {
    step = ceil_div(left, 2);
    ir_node *element = ir_gather(sorted, axis, ir_with(OP_ADD, first, (double)(step - 1)));
    first =
        ir_add(first, ir_mask(goes_after(values, element, right), ir_like(first, (double)step)));
  }
  return ir_cast(first, PLAN_I64);
}

plan_value plan_searchsorted(plan_value sorted, plan_value values, bool right) {
  op_call call = OP_BEGIN("searchsorted", sorted, values);
  ir_node *table = call.args[0], *sought = ir_adapt(call.op, call.args[1], ir_dtype(table));
  plan_shape shape = *ir_shape(sought);
  bool fits = ir_rank(table) == 1 || (ir_rank(table) > 1 && ir_rank(table) == shape.rank);
  for (int i = 0; fits && i < ir_rank(table) - 1; i++) fits = ir_dim(table, i) == shape.dims[i];
  if (!OP_REQUIRE(
          call.graph, fits, PLAN_BAD_SHAPE,
          "got sorted %s and values %s, expected [n] and any shape, or [..., n] and [..., m]",
          SHAPE_TEXT(table), SHAPE_TEXT(sought)) ||
      !op_require_type("values", sought, table, shape))
    return op_end(&call, NULL);
  plan_shape line = PLAN_SHAPE(ir_count(sought));
  if (ir_rank(table) == 1) sought = ir_reshape(sought, &line);
  return op_end(&call, ir_reshape(bisect(table, sought, right), &shape));
}
