// Ops that make a tensor from nothing but its shape, or rearrange one in a way known at import.
#include "frontend/onnx/node.h"
#include "runtime/interp/interp.h"

#include <math.h>

// A Split or a SplitToSequence records a node for each part.
#define MAX_PARTS 65536

// ---- Making tensors ----

static ir_node *constant(onnx_node *n) {
  ONNX_REQUIRE(n, n->attributes.count == 1, "got %d attributes, expected 1", n->attributes.count);
  const Onnx__AttributeProto *a = n->attributes.items[0];
  const onnx_tensor *stored = onnx_tensor_attribute(n, "value");
  if (stored) return onnx_stored_literal(n->graph, stored);
  if (ONNX_ATTRIBUTE(n, "value_float", FLOAT))
    return onnx_literal(n->graph, &(ir_type){PLAN_F32}, &a->f);
  if (ONNX_ATTRIBUTE(n, "value_int", INT))
    return onnx_literal(n->graph, &(ir_type){PLAN_I64}, &a->i);
  if (ONNX_ATTRIBUTE(n, "value_floats", FLOATS))
    return onnx_literal(n->graph, &(ir_type){PLAN_F32, PLAN_SHAPE((int64_t)a->n_floats)},
                        a->floats);
  onnx_ints list = onnx_int_list(n, "value_ints", -1);
  return onnx_literal(n->graph, &(ir_type){PLAN_I64, PLAN_SHAPE(list.count)}, list.items);
}

static ir_node *constant_of_shape(onnx_node *n) {
  plan_shape shape = onnx_shape_of(n, onnx_int_list(n, NULL, 0));
  const onnx_tensor *value = onnx_tensor_attribute(n, "value");
  if (!value) return ir_fill(n->graph, PLAN_F32, &shape, (ir_scalar){0});
  ONNX_REQUIRE(n, shape_count(&value->type.shape) == 1, "its value is %s, expected one element",
               ir_type_text(&value->type).text);
  plan_dtype dtype = value->type.dtype;
  return ir_fill(n->graph, dtype, &shape, interp_load(dtype, value->values->bytes, 0));
}

// Integers count in i64, since the span may not fit their own dtype.
static ir_node *range(onnx_node *n) {
  plan_dtype dtype = ir_dtype(onnx_input(n, 0));
  plan_dtype wide = dtype_is_float(dtype) ? dtype_widened(dtype) : PLAN_I64;
  ir_node *start = onnx_scalar(n, NULL, 0, wide), *step = onnx_scalar(n, NULL, 2, wide);
  ir_node *span = ir_cast(ir_sub(onnx_scalar(n, NULL, 1, wide), start), PLAN_F64);
  ir_node *steps = node_of(plan_ceil(value_of(ir_div(span, ir_cast(step, PLAN_F64)))));
  ir_node *is_finite = ir_with(OP_LT, ir_unary(OP_ABS, steps), INFINITY);
  steps = ir_select(is_finite, ir_with(OP_MAX, steps, 0), ir_like(steps, -1));
  plan_shape line = PLAN_SHAPE(*(const int64_t *)onnx_evaluate(n, ir_cast(steps, PLAN_I64)));
  ONNX_REQUIRE(n, line.dims[0] >= 0, "its step is zero, or a bound is not finite");
  return ir_cast(ir_add(start, ir_mul(ir_iota(n->graph, wide, &line, 0), step)), dtype);
}

static ir_node *eye_like(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 2, 2);
  ir_node *row = ir_iota(n->graph, PLAN_I64, ir_shape(x), 0);
  ir_node *offset = ir_sub(ir_iota(n->graph, PLAN_I64, ir_shape(x), 1), row);
  return ir_cast(ir_with(OP_EQ, offset, (double)onnx_int(n, "k", 0)),
                 onnx_dtype_attribute(n, "dtype", ir_dtype(x)));
}

// ---- Blocks of pixels ----

static int64_t block_size(const onnx_node *n) {
  int64_t block = onnx_int(n, "blocksize", 0);
  ONNX_REQUIRE(n, block > 0 && block <= UINT16_MAX, "got blocksize %lld", (long long)block);
  return block;
}

static ir_node *depth_to_space(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 4, 4);
  int64_t b = block_size(n), batch = ir_dim(x, 0), c = ir_dim(x, 1) / (b * b);
  int64_t h = ir_dim(x, 2), w = ir_dim(x, 3);
  if (onnx_is(n, "mode", "DCR"))
    x = onnx_permute(onnx_reshape(x, PLAN_SHAPE(batch, b, b, c, h, w)),
                     PLAN_AXES(0, 3, 4, 1, 5, 2));
  else
    x = onnx_permute(onnx_reshape(x, PLAN_SHAPE(batch, c, b, b, h, w)),
                     PLAN_AXES(0, 1, 4, 2, 5, 3));
  return onnx_reshape(x, PLAN_SHAPE(batch, c, onnx_product(h, b), onnx_product(w, b)));
}

static ir_node *space_to_depth(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 4, 4);
  int64_t b = block_size(n), batch = ir_dim(x, 0), c = ir_dim(x, 1);
  int64_t h = ir_dim(x, 2) / b, w = ir_dim(x, 3) / b;
  plan_shape order =
      onnx_is(n, "mode", "DCR") ? PLAN_AXES(0, 3, 5, 1, 2, 4) : PLAN_AXES(0, 1, 3, 5, 2, 4);
  x = onnx_permute(onnx_reshape(x, PLAN_SHAPE(batch, c, h, b, w, b)), order);
  return onnx_reshape(x, PLAN_SHAPE(batch, onnx_product(c, b * b), h, w));
}

// ---- More or fewer elements ----

static ir_node *expand(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  plan_shape given = onnx_shape_of(n, onnx_int_list(n, NULL, 1)), both;
  ONNX_REQUIRE(n, shape_broadcast(ir_shape(x), &given, &both), "shapes %s and %s don't broadcast",
               shape_text(ir_shape(x)).text, shape_text(&given).text);
  return ir_expand(x, &both);
}

static ir_node *tile(onnx_node *n) {
  plan_shape counts = onnx_shape_of(n, onnx_int_list(n, NULL, 1));
  return node_of(plan_tile(value_of(onnx_ranked(n, 0, counts.rank, counts.rank)), counts));
}

static ir_node *concat(onnx_node *n) {
  ir_nodes parts = onnx_inputs(n);
  ONNX_REQUIRE(n, ONNX_ATTRIBUTE(n, "axis", INT), "attribute axis is missing");
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), ir_rank(parts.items[0]));
  return parts.count == 1 ? parts.items[0] : ir_concat(parts.items, parts.count, axis);
}

onnx_ints onnx_chunks(const onnx_node *n, int64_t length, int64_t chunk, int64_t count) {
  if (count > MAX_PARTS) onnx_unsupported(n, "into more than 65536 parts");
  int64_t *sizes = ARENA_NEW(n->arena, int64_t, count);
  for (int64_t i = 0; i < count; length -= sizes[i++]) sizes[i] = min_i64(chunk, length);
  return (onnx_ints){sizes, count};
}

ir_nodes onnx_split(const onnx_node *n, ir_node *x, int axis, onnx_ints sizes) {
  if (sizes.count > MAX_PARTS) onnx_unsupported(n, "into more than 65536 parts");
  plan_value *values = ARENA_NEW(n->arena, plan_value, sizes.count);
  if (sizes.count) plan_split(value_of(x), axis, sizes.items, (size_t)sizes.count, values);
  ir_nodes parts = {0};
  for (int64_t i = 0; i < sizes.count; i++) VEC_PUSH(n->arena, parts, node_of(values[i]));
  return parts;
}

static ir_node *split(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), ir_rank(x)), count = n->output_count;
  ONNX_REQUIRE(n, count > 0, "it has no outputs");
  onnx_ints sizes = onnx_int_list(n, "split", 1);
  if (!sizes.count)
    sizes = onnx_chunks(n, ir_dim(x, axis), ceil_div(ir_dim(x, axis), count), count);
  ONNX_REQUIRE(n, sizes.count == count && onnx_int(n, "num_outputs", count) == count,
               "its sizes or num_outputs don't match its %d outputs", count);
  ir_nodes parts = onnx_split(n, x, axis, sizes);
  for (int i = 0; i < parts.count; i++) onnx_set_output(n, i, parts.items[i]);
  return NULL;
}

static ir_node *slice(onnx_node *n) {
  plan_value x = value_of(onnx_input(n, 0));
  onnx_ints starts = onnx_int_list(n, "starts", 1), ends = onnx_int_list(n, "ends", 2);
  onnx_ints given_axes = onnx_int_list(n, "axes", 3), steps = onnx_int_list(n, NULL, 4);
  plan_shape axes = onnx_axis_list(n, given_axes, ir_rank(node_of(x)));
  ONNX_REQUIRE(n,
               starts.items && ends.count == starts.count && starts.count <= axes.rank &&
                   (!given_axes.items || axes.rank == starts.count) &&
                   (!steps.items || steps.count == starts.count),
               "its starts, ends, axes and steps differ in length");
  for (int i = 0; i < starts.count; i++) {
    int64_t start = starts.items[i], step = steps.items ? steps.items[i] : 1;
    // Going backwards from before the first element, ONNX starts at it, where Python takes nothing.
    if (step < 0) start = max_i64(start, -ir_dim(node_of(x), axes.dims[i]));
    x = plan_slice(x, axes.dims[i], start, ends.items[i], step);
  }
  return node_of(x);
}

// ---- Padding ----

// Pads with x's own elements, through a list of indices: unlike PyTorch, ONNX lets a reflection or
// a wrap go round more than once.
static ir_node *pad_round(const onnx_node *n, ir_node *x, int axis, int64_t before, int64_t after) {
  int64_t length = ir_dim(x, axis);
  bool wraps = onnx_is(n, "mode", "wrap");
  double period = (double)(wraps ? length : max_i64(2 * (length - 1), 1));
  plan_shape line = PLAN_SHAPE(before + length + after);
  ir_node *at = ir_with(OP_SUB, ir_iota(n->graph, PLAN_I64, &line, 0), (double)before);
  at = node_of(plan_remainder(value_of(at), value_of(ir_like(at, period))));
  if (!wraps) at = ir_binary(OP_MIN, at, ir_sub(ir_like(at, period), at));
  return onnx_take(x, axis, at);
}

static ir_node *pad_axis(const onnx_node *n, ir_node *x, int axis, int64_t before, int64_t after,
                         ir_node *value) {
  if (before == 0 && after == 0) return x;
  ONNX_REQUIRE(n, max_i64(before, after) <= INT32_MAX && min_i64(before, after) >= INT32_MIN,
               "got pads of %lld and %lld", (long long)before, (long long)after);
  double number = 0;
  if (onnx_is(n, "mode", "constant")) {
    // A crop that goes past the far end takes the rest from that end's padding.
    int64_t length = ir_dim(x, axis);
    if (before < -length) after += before + length, before = -length;
    if (after < -length) before += after + length, after = -length;
    bool is_known = !value || (ir_is_uniform(value, &number) &&
                               (dtype_is_float(ir_dtype(x)) || fabs(number) <= INT32_MAX));
    ir_node *padded = node_of(plan_pad(value_of(x), axis, before, after, number));
    if (is_known) return padded;
    plan_value inside = plan_full(n->importer->graph, PLAN_BOOL, *ir_shape(x), 1);
    return ir_select(node_of(plan_pad(inside, axis, before, after, 0)), padded, value);
  }
  x = node_of(plan_pad(value_of(x), axis, min_i64(before, 0), min_i64(after, 0), 0));
  before = max_i64(before, 0), after = max_i64(after, 0);
  plan_pad_mode mode = onnx_is(n, "mode", "edge")   ? PLAN_PAD_REPLICATE
                       : onnx_is(n, "mode", "wrap") ? PLAN_PAD_CIRCULAR
                                                    : PLAN_PAD_REFLECT;
  if (mode != PLAN_PAD_REPLICATE && max_i64(before, after) >= ir_dim(x, axis))
    return pad_round(n, x, axis, before, after);
  return node_of(plan_pad_edges(value_of(x), axis, before, after, mode));
}

static ir_node *pad(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *value = onnx_scalar(n, "value", 2, ir_dtype(x));
  if (value) value = onnx_fold(n, value);
  onnx_ints pads = onnx_int_list(n, "pads", 1);
  plan_shape axes = onnx_axis_list(n, onnx_int_list(n, NULL, 3), ir_rank(x));
  ONNX_REQUIRE(n, pads.count == 2 * (int64_t)axes.rank, "got %lld pads for %d axes",
               (long long)pads.count, axes.rank);
  for (int i = 0; i < axes.rank; i++)
    x = pad_axis(n, x, (int)axes.dims[i], pads.items[i], pads.items[axes.rank + i], value);
  return x;
}

static ir_node *center_crop_pad(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  plan_shape sizes = onnx_shape_of(n, onnx_int_list(n, NULL, 1));
  plan_shape axes = onnx_axis_list(n, onnx_int_list(n, "axes", -1), ir_rank(x));
  ONNX_REQUIRE(n, sizes.rank == axes.rank && plan_shape_count(sizes) >= 0,
               "got shape %s for %d axes", shape_text(&sizes).text, axes.rank);
  for (int i = 0; i < axes.rank; i++) {
    int64_t extra = sizes.dims[i] - ir_dim(x, axes.dims[i]);
    x = node_of(plan_pad(value_of(x), axes.dims[i], extra / 2, extra - extra / 2, 0));
  }
  return x;
}

static ir_node *trilu(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 2, PLAN_MAX_RANK), *given = onnx_scalar(n, NULL, 1, PLAN_I64);
  plan_shape matrix = PLAN_SHAPE(ir_dim(x, -2), ir_dim(x, -1));
  ir_node *row = ir_iota(n->graph, PLAN_I64, &matrix, 0);
  ir_node *offset = ir_sub(ir_iota(n->graph, PLAN_I64, &matrix, 1), row);
  ir_node *diagonal = given ? given : ir_like(offset, 0);
  bool upper = onnx_int(n, "upper", 1);
  return ir_mask(ir_binary(OP_LE, upper ? diagonal : offset, upper ? offset : diagonal), x);
}

const onnx_op onnx_shape_ops[] = {
    {"CenterCropPad", "xd", "axes", center_crop_pad},
    {"Concat", "x*", "axis", concat},
    {"Constant", "", "value value_float value_floats value_int value_ints", constant},
    {"ConstantOfShape", "d", "value", constant_of_shape},
    {"DepthToSpace", "x", "blocksize mode=DCR|CRD", depth_to_space},
    {"Expand", "xd", "", expand},
    {"EyeLike", "z", "dtype k", eye_like},
    {"Pad", "x|dkd", "mode=constant|reflect|edge|wrap pads value", pad},
    {"Range", "ddd", "stash_type", range},
    {"Slice", "x|dddd", "starts ends axes", slice},
    {"SpaceToDepth", "x", "blocksize mode=DCR|CRD", space_to_depth},
    {"Split", "x|d", "axis split num_outputs", split},
    {"Tile", "xd", "", tile},
    {"Trilu", "x|k", "upper", trilu},
    {0},
};
