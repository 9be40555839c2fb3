// Ops that rearrange a tensor in a way that is known when it is recorded.
#include "frontend/ops/call.h"

#include <gradplan/movement.h>

int64_t plan_dim(plan_value x, int64_t axis) {
  int found = record_axis("dim", node_of(x), ir_rank(node_of(x)), axis);
  return axis >= -ir_rank(node_of(x)) && axis < ir_rank(node_of(x)) ? ir_dim(node_of(x), found) : 1;
}

// ---- Shapes ----

plan_value plan_reshape(plan_value x, plan_shape shape) {
  op_call call = OP_BEGIN("reshape", x);
  ir_node *node = call.args[0];
  if (!op_require_list(call.graph, "a shape", &shape)) return op_end(&call, NULL);
  for (int i = 0; i < shape.rank; i++) {
    if (shape.dims[i] != -1) continue;
    plan_shape others = shape;
    others.dims[i] = 1;
    int64_t known = plan_shape_count(others);
    if (!OP_REQUIRE(call.graph, known > 0 && ir_count(node) % known == 0, PLAN_BAD_SHAPE,
                    "shape %s cannot become %s", SHAPE_TEXT(node), shape_text(&shape).text))
      break;
    shape.dims[i] = ir_count(node) / known;
  }
  return op_end(&call, ir_reshape(node, &shape));
}

plan_value plan_flatten(plan_value x, int64_t first, int64_t last) {
  op_call call = OP_BEGIN("flatten", x);
  ir_node *node = ir_rank(call.args[0]) ? call.args[0] : ir_unsqueeze(call.args[0], 0);
  int from = op_axis(&call, node, first), to = op_axis(&call, node, last);
  if (from > to)
    ir_fail(call.graph, PLAN_BAD_SHAPE, "the first axis, %d, comes after the last, %d", from, to);
  plan_shape shape = *ir_shape(node);
  for (int i = to; i > from; i--) {
    shape.dims[i - 1] *= shape.dims[i];
    shape_remove(&shape, i);
  }
  return op_end(&call, ir_reshape(node, &shape));
}

plan_value plan_squeeze(plan_value x, int64_t axis) {
  op_call call = OP_BEGIN("squeeze", x);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  if (ir_dim(node, at) != 1)
    ir_fail(call.graph, PLAN_BAD_SHAPE, "got shape %s, expected size 1 on axis %d",
            SHAPE_TEXT(node), at);
  return op_end(&call, ir_squeeze(node, axes_one(at)));
}

plan_value plan_unsqueeze(plan_value x, int64_t axis) {
  op_call call = OP_BEGIN("unsqueeze", x);
  ir_node *node = call.args[0];
  return op_end(&call, ir_unsqueeze(node, record_axis(call.op, node, ir_rank(node) + 1, axis)));
}

plan_value plan_permute(plan_value x, plan_shape order) {
  op_call call = OP_BEGIN("permute", x);
  ir_node *node = call.args[0];
  if (!OP_REQUIRE(call.graph, order.rank == ir_rank(node), PLAN_BAD_SHAPE,
                  "%s is not an order of the axes of shape %s", shape_text(&order).text,
                  SHAPE_TEXT(node)))
    return op_end(&call, NULL);
  for (int i = 0; i < order.rank; i++) order.dims[i] = op_axis(&call, node, order.dims[i]);
  return op_end(&call, ir_permute(node, order.dims));
}

plan_value plan_transpose(plan_value x, int64_t a, int64_t b) {
  op_call call = OP_BEGIN("transpose", x);
  int first = op_axis(&call, call.args[0], a), second = op_axis(&call, call.args[0], b);
  return op_end(&call, ir_swap_axes(call.args[0], first, second));
}

plan_value plan_expand(plan_value x, plan_shape shape) {
  op_call call = OP_BEGIN("expand", x);
  ir_node *node = call.args[0];
  if (!op_require_list(call.graph, "a shape", &shape) ||
      !OP_REQUIRE(call.graph, shape.rank >= ir_rank(node), PLAN_BAD_SHAPE,
                  "shape %s cannot become %s", SHAPE_TEXT(node), shape_text(&shape).text))
    return op_end(&call, NULL);
  for (int i = 1; i <= ir_rank(node); i++)
    if (shape.dims[shape.rank - i] == -1) shape.dims[shape.rank - i] = ir_dim(node, -i);
  return op_end(&call, ir_expand(node, &shape));
}

// [outer, inner] becomes [outer, count, inner], where the inner part starts at `axis`.
static ir_node *tile_along(ir_node *x, int axis, int64_t count) {
  plan_shape shape = *ir_shape(x);
  int64_t outer = shape_count_over(&shape, axes_all(axis));
  int64_t inner = shape_count_over(&shape, ~axes_all(axis));
  plan_shape once = PLAN_SHAPE(outer, 1, inner), copies = PLAN_SHAPE(outer, count, inner);
  if (__builtin_mul_overflow(shape.dims[axis], count, &shape.dims[axis]))
    shape.dims[axis] = INT64_MAX; // reported as an overflow
  return ir_reshape(ir_expand(ir_reshape(x, &once), &copies), &shape);
}

plan_value plan_tile(plan_value x, plan_shape counts) {
  op_call call = OP_BEGIN("tile", x);
  ir_node *node = call.args[0];
  op_require_list(call.graph, "counts", &counts);
  for (int i = 1; i <= counts.rank && !ir_failed(call.graph); i++) {
    int64_t count = counts.dims[counts.rank - i];
    if (i > ir_rank(node)) node = ir_unsqueeze(node, 0);
    if (OP_REQUIRE(call.graph, count >= 0, PLAN_BAD_SHAPE, "got counts %s, expected none negative",
                   shape_text(&counts).text) &&
        count != 1)
      node = tile_along(node, ir_rank(node) - i, count);
  }
  return op_end(&call, node);
}

// ---- Slices ----

// Going backwards, a bound may stand just before the first element.
static int64_t slice_bound(int64_t bound, int64_t length, bool backwards) {
  if (bound < 0) bound += length;
  return min_i64(max_i64(bound, -backwards), length - backwards);
}

plan_value plan_slice(plan_value x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  op_call call = OP_BEGIN("slice", x);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  if (!OP_REQUIRE(call.graph, step != 0, PLAN_INVALID_ARGUMENT, "got step 0, expected any other"))
    return op_end(&call, NULL);
  start = slice_bound(start, ir_dim(node, at), step < 0);
  stop = slice_bound(stop, ir_dim(node, at), step < 0);
  int64_t toward = step < 0 ? -1 : 1, span = stop - start;
  int64_t count = span * toward > 0 ? (span - toward) / step + 1 : 0;
  return op_end(&call, ir_slice(node, at, count ? start : 0, count, step));
}

plan_value plan_select(plan_value x, int64_t axis, int64_t index) {
  op_call call = OP_BEGIN("select", x);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  int64_t length = ir_dim(node, at);
  if (index < -length || index >= length)
    ir_fail(call.graph, PLAN_BAD_SHAPE, "index %lld is out of range for axis %d of shape %s",
            (long long)index, at, SHAPE_TEXT(node));
  node = ir_slice(node, at, index < 0 ? index + length : index, 1, 1);
  return op_end(&call, ir_squeeze(node, axes_one(at)));
}

plan_value plan_flip(plan_value x, plan_shape axes) {
  op_call call = OP_BEGIN("flip", x);
  ir_node *node = call.args[0];
  ir_axes flipped = record_axes(call.op, node, axes);
  for (int i = 0; i < ir_rank(node); i++)
    if (axes_has(flipped, i) && ir_dim(node, i) > 1)
      node = ir_slice(node, i, ir_dim(node, i) - 1, ir_dim(node, i), -1);
  return op_end(&call, node);
}

plan_value plan_roll(plan_value x, int64_t axis, int64_t shift) {
  op_call call = OP_BEGIN("roll", x);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  int64_t length = ir_dim(node, at), wrapped = length ? (shift % length + length) % length : 0;
  if (wrapped == 0) return op_end(&call, node);
  ir_node *tail = ir_slice(node, at, length - wrapped, wrapped, 1);
  ir_node *head = ir_slice(node, at, 0, length - wrapped, 1);
  return op_end(&call, ir_concat((ir_node *[]){tail, head}, 2, at));
}

static plan_value triangle(const char *name, plan_value x, int64_t diagonal, bool lower) {
  op_call call = OP_BEGIN(name, x);
  ir_node *node = call.args[0];
  if (!OP_REQUIRE(call.graph, ir_rank(node) >= 2, PLAN_BAD_SHAPE,
                  "got shape %s, expected at least 2 axes", SHAPE_TEXT(node)))
    return op_end(&call, NULL);
  plan_shape matrix = PLAN_SHAPE(ir_dim(node, -2), ir_dim(node, -1));
  plan_dtype dtype = matrix.dims[0] + matrix.dims[1] < INT32_MAX ? PLAN_I32 : PLAN_I64;
  ir_node *column = ir_iota(call.graph, dtype, &matrix, 1);
  ir_node *offset = ir_sub(column, ir_iota(call.graph, dtype, &matrix, 0));
  ir_node *edge = ir_like(offset, (double)diagonal);
  return op_end(&call,
                ir_mask(ir_binary(OP_LE, lower ? offset : edge, lower ? edge : offset), node));
}

plan_value plan_tril(plan_value x, int64_t diagonal) { return triangle("tril", x, diagonal, true); }
plan_value plan_triu(plan_value x, int64_t diagonal) {
  return triangle("triu", x, diagonal, false);
}

// ---- Padding ----

plan_value plan_pad(plan_value x, int64_t axis, int64_t before, int64_t after, double value) {
  op_call call = OP_BEGIN("pad", x);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  int64_t length = ir_dim(node, at), front = min_i64(before, 0), back = min_i64(after, 0);
  if (!OP_REQUIRE(call.graph, front >= -length && back >= -(length + front), PLAN_BAD_SHAPE,
                  "padding %lld and %lld crops more than axis %d of shape %s has",
                  (long long)before, (long long)after, at, SHAPE_TEXT(node)))
    return op_end(&call, NULL);
  node = ir_slice(node, at, -front, length + front + back, 1);
  return op_end(&call, ir_pad(node, at, before - front, after - back, value));
}

// The `count` elements that continue x on one side.
static ir_node *edge(ir_node *x, int axis, int64_t count, plan_pad_mode mode, bool in_front) {
  int64_t length = ir_dim(x, axis);
  if (mode == PLAN_PAD_REFLECT) return ir_slice(x, axis, in_front ? count : length - 2, count, -1);
  if (mode == PLAN_PAD_CIRCULAR) return ir_slice(x, axis, in_front ? length - count : 0, count, 1);
  plan_shape shape = *ir_shape(x);
  shape.dims[axis] = count;
  return ir_expand(ir_slice(x, axis, in_front ? 0 : length - 1, 1, 1), &shape);
}

plan_value plan_pad_edges(plan_value x, int64_t axis, int64_t before, int64_t after,
                          plan_pad_mode mode) {
  op_call call = OP_BEGIN("pad_edges", x);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  int64_t length = ir_dim(node, at);
  int64_t most = mode == PLAN_PAD_REPLICATE && length
                     ? INT64_MAX
                     : max_i64(length - (mode == PLAN_PAD_REFLECT), 0);
  if (!op_require_range(call.graph, "mode", mode, PLAN_PAD_REFLECT, PLAN_PAD_CIRCULAR) ||
      !OP_REQUIRE(call.graph, min_i64(before, after) >= 0 && max_i64(before, after) <= most,
                  PLAN_BAD_SHAPE, "got padding %lld and %lld for axis %d of %s, expected 0 to %lld",
                  (long long)before, (long long)after, at, SHAPE_TEXT(node), (long long)most))
    return op_end(&call, NULL);
  ir_node *parts[3];
  int count = 0;
  if (before) parts[count++] = edge(node, at, before, mode, true);
  parts[count++] = node;
  if (after) parts[count++] = edge(node, at, after, mode, false);
  return op_end(&call, count > 1 ? ir_concat(parts, count, at) : node);
}

// ---- Joining and splitting ----

static plan_value join(const char *name, const plan_value *parts, size_t count, int64_t axis,
                       bool new_axis) {
  ir_node **nodes;
  op_call call = op_begin_list(name, parts, count, &nodes);
  if (!nodes) return op_end(&call, NULL);
  const ir_node *first = nodes[0], *tensor = first;
  int at = record_axis(name, first, ir_rank(first) + new_axis, axis);
  for (size_t i = 0; i < count && tensor->weak; i++) tensor = nodes[i];
  for (size_t i = 0; i < count; i++) {
    nodes[i] = ir_adapt(name, nodes[i], ir_dtype(tensor));
    if (new_axis && op_require_type("a part", nodes[i], tensor, *ir_shape(first)))
      nodes[i] = ir_unsqueeze(nodes[i], at);
  }
  return op_end(&call, ir_concat(nodes, (int)count, at));
}

plan_value plan_concat(const plan_value *parts, size_t count, int64_t axis) {
  return join("concat", parts, count, axis, false);
}

plan_value plan_stack(const plan_value *parts, size_t count, int64_t axis) {
  return join("stack", parts, count, axis, true);
}

static bool sizes_add_up(const int64_t *sizes, size_t count, int64_t length) {
  if (!sizes) return count > 0 && (uint64_t)length % count == 0;
  for (size_t i = 0; i < count; i++) {
    if (sizes[i] < 0 || sizes[i] > length) return false;
    length -= sizes[i];
  }
  return length == 0;
}

plan_status plan_split(plan_value x, int64_t axis, const int64_t *sizes, size_t count,
                       plan_value *out_parts) {
  op_call call = OP_BEGIN("split", x);
  ir_node *node = call.args[0];
  int at = op_axis(&call, node, axis);
  int64_t length = ir_dim(node, at), start = 0;
  if (!out_parts) ir_fail(call.graph, PLAN_INVALID_ARGUMENT, "out_parts is NULL");
  if (!sizes_add_up(sizes, count, length))
    ir_fail(call.graph, PLAN_BAD_SHAPE, "axis %d of shape %s is not the sum of %zu %s", at,
            SHAPE_TEXT(node), count, sizes ? "parts of the given sizes" : "equal parts");
  for (size_t i = 0; out_parts && i < count && !ir_failed(call.graph); i++) {
    int64_t size = sizes ? sizes[i] : length / (int64_t)count;
    out_parts[i] = value_of(ir_slice(node, at, start, size, 1));
    start += size;
  }
  for (size_t i = 0; out_parts && i < count && ir_failed(call.graph); i++)
    out_parts[i] = value_of(&call.graph->poison);
  return op_end_status(&call);
}
