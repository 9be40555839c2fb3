// Resizing, one spatial axis at a time.
#include "frontend/ops/window.h"

// i * scale + offset for each of `count` positions.
static ir_node *coordinates(ir_graph *g, plan_dtype dtype, int64_t count, double scale,
                            double offset) {
  plan_shape line = PLAN_SHAPE(count);
  ir_node *scaled = ir_scale(ir_iota(g, dtype, &line, 0), scale);
  return offset == 0 ? scaled : ir_with(OP_ADD, scaled, offset);
}

static ir_node *take_at(ir_node *x, int axis, ir_node *coordinate) {
  ir_node *index = ir_with(OP_MIN, ir_cast(coordinate, PLAN_I64), (double)ir_dim(x, axis) - 1);
  return op_take(x, axis, index);
}

static ir_node *nearest(ir_node *x, int axis, int64_t count) {
  int64_t length = ir_dim(x, axis);
  if (count % length == 0) return op_repeat_each(x, axis, count / length);
  // PyTorch scales in f32, and so now and then picks the element before the exact one.
  double scale = (double)length / (double)count;
  return take_at(x, axis, coordinates(x->graph, PLAN_F32, count, scale, 0));
}

static ir_node *linear(ir_node *x, int axis, int64_t count, bool align_corners) {
  double length = (double)ir_dim(x, axis), scale = length / (double)count, offset = (scale - 1) / 2;
  if (align_corners) {
    scale = count > 1 ? (length - 1) / (double)(count - 1) : 0;
    offset = 0;
  }
  ir_node *at = ir_with(OP_MAX, coordinates(x->graph, PLAN_F64, count, scale, offset), 0);
  ir_node *left = ir_unary(OP_FLOOR, at);
  ir_node *share = op_along(ir_cast(ir_sub(at, left), ir_dtype(x)), axis, ir_rank(x));
  ir_node *from_left = ir_mul(take_at(x, axis, left), ir_sub(ir_like(share, 1), share));
  return ir_add(from_left, ir_mul(take_at(x, axis, ir_with(OP_ADD, left, 1)), share));
}

plan_value plan_resize(plan_value x, plan_shape lengths, plan_resize_mode mode) {
  op_call call = OP_BEGIN("resize", x);
  ir_node *node = call.args[0];
  plan_dtype dtype = ir_dtype(node);
  op_require_range(call.graph, "mode", mode, PLAN_RESIZE_NEAREST, PLAN_RESIZE_LINEAR_CORNERS);
  if (mode != PLAN_RESIZE_NEAREST && op_require_float("input", node)) node = ir_widen(node);
  int rank = window_spatial_rank(node);
  lengths = window_list(call.graph, "lengths", lengths, rank, NULL, 1);
  for (int axis = rank + 1; axis >= 2; axis--) {
    int64_t count = lengths.dims[axis - 2];
    if (!OP_REQUIRE(call.graph, ir_dim(node, axis) > 0, PLAN_BAD_SHAPE,
                    "got input %s, expected no empty spatial axis", SHAPE_TEXT(call.args[0])))
      break;
    if (count == ir_dim(node, axis)) continue;
    node = mode == PLAN_RESIZE_NEAREST
               ? nearest(node, axis, count)
               : linear(node, axis, count, mode == PLAN_RESIZE_LINEAR_CORNERS);
  }
  return op_end(&call, ir_cast(node, dtype));
}
