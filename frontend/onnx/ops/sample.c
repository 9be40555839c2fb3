// Sampling an image at positions that are computed during the run.
#include "frontend/onnx/node.h"

#define MAX_SAMPLED_AXES 3
#define MAX_TAPS 4
#define CUBIC_A (-0.75)

// The elements along one axis that a position draws on.
typedef struct taps {
  int count;
  ir_node *index[MAX_TAPS], *weight[MAX_TAPS], *is_inside[MAX_TAPS];
} taps;

static ir_node *clamped(ir_node *x, double low, double high) {
  return node_of(plan_clamp(value_of(x), value_of(ir_like(x, low)), value_of(ir_like(x, high))));
}

// Brings positions inside an axis of `length` elements, unless the outside is to read as zeros.
static ir_node *padded(const onnx_node *n, ir_node *at, double length) {
  if (onnx_is(n, "padding_mode", "zeros")) return at;
  double low = onnx_int(n, "align_corners", 0) ? 0 : -0.5, extent = length - 1 - 2 * low;
  if (onnx_is(n, "padding_mode", "reflection") && extent > 0) {
    ir_node *folded = ir_with(OP_FMOD, ir_unary(OP_ABS, ir_with(OP_SUB, at, low)), 2 * extent);
    ir_node *from_end = ir_unary(OP_ABS, ir_with(OP_SUB, folded, extent));
    at = ir_sub(ir_like(at, low + extent), from_end);
  }
  return clamped(at, 0, length - 1);
}

static ir_node *cubic_weight(ir_node *d, bool is_near) {
  if (is_near)
    return ir_with(OP_ADD,
                   ir_mul(ir_with(OP_SUB, ir_scale(d, CUBIC_A + 2), CUBIC_A + 3), ir_square(d)), 1);
  ir_node *quadratic = ir_with(OP_ADD, ir_mul(ir_with(OP_SUB, d, 5), d), 8);
  return ir_scale(ir_with(OP_SUB, ir_mul(quadratic, d), 4), CUBIC_A);
}

// The `count` taps around positions that count elements. Only a cubic's are padded here.
static taps taps_around(const onnx_node *n, ir_node *at, double length, int count) {
  bool cubic = count == 4;
  taps t = {count};
  ir_node *base = ir_unary(t.count == 1 ? OP_ROUND : OP_FLOOR, at), *past = ir_sub(at, base);
  for (int k = 0; k < t.count; k++) {
    int offset = cubic ? k - 1 : k;
    ir_node *distance =
        offset > 0 ? ir_sub(ir_like(at, offset), past) : ir_with(OP_SUB, past, offset);
    ir_node *weight = cubic          ? cubic_weight(distance, offset == 0 || offset == 1)
                      : t.count == 2 ? ir_sub(ir_like(at, 1), distance)
                                     : ir_like(at, 1);
    ir_node *tap = ir_with(OP_ADD, base, offset);
    if (cubic) tap = padded(n, tap, length);
    ir_node *inside = clamped(tap, 0, length - 1);
    t.index[k] = ir_cast(inside, PLAN_I64);
    t.is_inside[k] = ir_binary(OP_EQ, tap, inside);
    t.weight[k] = ir_mask(t.is_inside[k], weight);
  }
  return t;
}

// `unit` runs from -1 to 1 across the axis.
static taps taps_of(const onnx_node *n, ir_node *unit, double length) {
  double extent = onnx_int(n, "align_corners", 0) ? length - 1 : length;
  ir_node *at = ir_scale(
      ir_with(OP_ADD, ir_scale(ir_with(OP_ADD, unit, 1), extent), length - 1 - extent), 0.5);
  if (onnx_is(n, "mode", "cubic") || onnx_is(n, "mode", "bicubic"))
    return taps_around(n, at, length, 4);
  return taps_around(n, padded(n, at, length), length, onnx_is(n, "mode", "nearest") ? 1 : 2);
}

// x[n, c, length...] at taps [n, 1, points] along each axis, as [n, c, points].
static ir_node *sampled(ir_node *x, const taps *along, int64_t points) {
  int rank = ir_rank(x) - 2, terms = 1;
  for (int i = 0; i < rank; i++) terms *= along[i].count;
  plan_shape table = PLAN_SHAPE(ir_dim(x, 0), ir_dim(x, 1)), flat = table;
  shape_append(&table, shape_count_over(ir_shape(x), ~axes_all(2)));
  shape_append(&flat, points);
  ir_node *sum = NULL, *elements = ir_reshape(x, &table);
  for (int term = 0; term < terms; term++) {
    ir_node *index = NULL, *weight = NULL, *is_inside = NULL;
    for (int i = 0, rest = term; i < rank; rest /= along[i++].count) {
      int k = rest % along[i].count;
      index = i ? ir_add(ir_scale(index, (double)ir_dim(x, 2 + i)), along[i].index[k])
                : along[i].index[k];
      weight = i ? ir_mul(weight, along[i].weight[k]) : along[i].weight[k];
      is_inside = i ? ir_binary(OP_AND, is_inside, along[i].is_inside[k]) : along[i].is_inside[k];
    }
    ir_node *read =
        ir_apply(OP_GATHER, elements, ir_expand(index, &flat), &(ir_attrs){.axis = 2}, NULL);
    read = ir_mul(ir_mask(is_inside, read), ir_cast(weight, ir_dtype(x)));
    sum = sum ? ir_add(sum, read) : read;
  }
  return sum;
}

// x[n, c, length...] at grid[n, positions..., axes], whose coordinates list the last axis first.
static ir_node *grid_sample(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 3, PLAN_MAX_RANK),
          *grid = onnx_ranked(n, 1, ir_rank(x), ir_rank(x));
  int rank = ir_rank(x) - 2;
  if (rank > MAX_SAMPLED_AXES) onnx_unsupported(n, "over more than 3 axes");
  if (!dtype_is_float(ir_dtype(x))) onnx_unsupported(n, "of integers");
  ONNX_REQUIRE(n, ir_dim(grid, -1) == rank && ir_dim(grid, 0) == ir_dim(x, 0),
               "grid %s doesn't fit input %s", shape_text(ir_shape(grid)).text,
               shape_text(ir_shape(x)).text);
  plan_shape result = PLAN_SHAPE(ir_dim(x, 0), ir_dim(x, 1));
  for (int i = 0; i < rank; i++) shape_append(&result, ir_dim(grid, 1 + i));
  int64_t points = shape_count_over(ir_shape(grid), onnx_axes_from(1, rank + 1));
  taps along[MAX_SAMPLED_AXES];
  for (int i = 0; i < rank; i++) {
    ir_node *unit = ir_slice(grid, rank + 1, rank - 1 - i, 1, 1);
    unit = onnx_reshape(unit, PLAN_SHAPE(ir_dim(x, 0), 1, points));
    along[i] = taps_of(n, unit, (double)ir_dim(x, 2 + i));
  }
  return ir_reshape(sampled(x, along, points), &result);
}

// The grid that theta[n, axes, axes + 1] makes of the centres of an image's elements.
static ir_node *affine_grid(onnx_node *n) {
  ir_node *theta = onnx_ranked(n, 0, 3, 3), *coordinates[MAX_SAMPLED_AXES + 1];
  plan_shape image = onnx_shape_of(n, onnx_int_list(n, NULL, 1));
  int rank = image.rank - 2;
  ONNX_REQUIRE(n, (rank == 2 || rank == 3) && plan_shape_count(image) >= 0,
               "got size %s, expected 4 or 5 sizes", shape_text(&image).text);
  plan_shape points = plan_shape_of(rank, image.dims + 2),
             column = PLAN_SHAPE(shape_count(&points), 1);
  for (int i = 0; i < rank; i++) {
    double last = (double)points.dims[i] - 1,
           extent = onnx_int(n, "align_corners", 0) ? last : last + 1;
    ir_node *at = ir_reshape(ir_iota(n->graph, ir_dtype(theta), &points, i), &column);
    coordinates[rank - 1 - i] =
        ir_scale(ir_with(OP_SUB, at, last / 2), extent > 0 ? 2 / extent : 0);
  }
  coordinates[rank] = ir_like(coordinates[0], 1);
  shape_insert(&points, 0, image.dims[0]);
  shape_append(&points, rank);
  ir_node *homogeneous = ir_concat(coordinates, rank + 1, 1);
  return ir_reshape(ir_matmul(homogeneous, ir_transpose(theta)), &points);
}

// A convolution whose taps are moved by offsets[n, offset groups * taps * axes, positions...]: they
// are sampled into columns, which the weights then multiply.
static ir_node *deformed_conv(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *weight = onnx_input(n, 1), *bias = onnx_optional(n, 3);
  ir_node *offsets = onnx_ranked(n, 2, ir_rank(x), ir_rank(x)), *mask = onnx_optional(n, 4);
  ir_window w = onnx_conv_attrs(n, weight).window;
  int rank = (int)w.rank;
  int64_t batch = ir_dim(x, 0), channels = ir_dim(x, 1), filters = ir_dim(weight, 0);
  int64_t groups = onnx_int(n, "group", 1), parts = onnx_int(n, "offset_group", 1);
  ONNX_REQUIRE(
      n, groups > 0 && parts > 0 && channels > 0 && channels % groups == 0 && channels % parts == 0,
      "its groups don't divide %lld channels", (long long)channels);
  plan_shape split = *ir_shape(x), result = *ir_shape(offsets), grid = plan_shape_of(rank, w.size);
  split.dims[0] *= parts, split.dims[1] /= parts, result.dims[1] = filters;
  int64_t tap_count = shape_count(&grid), positions = shape_count_over(&result, ~axes_all(2));
  for (int i = 0; i < rank; i++) shape_append(&grid, result.dims[2 + i]);
  plan_shape points = PLAN_SHAPE(batch * parts, 1, onnx_product(tap_count, positions));
  offsets = onnx_reshape(offsets, PLAN_SHAPE(batch * parts, tap_count, rank, positions));
  taps along[MAX_SAMPLED_AXES] = {0};
  for (int i = 0; i < rank; i++) {
    ir_node *tap = ir_scale(ir_iota(n->graph, ir_dtype(x), &grid, i), (double)w.dilation[i]);
    ir_node *start = ir_scale(ir_iota(n->graph, ir_dtype(x), &grid, rank + i), (double)w.stride[i]);
    ir_node *usual = onnx_along(ir_with(OP_SUB, ir_add(start, tap), (double)w.before[i]), 0, 1);
    ir_node *at = ir_add(usual, ir_reshape(ir_slice(offsets, 2, i, 1, 1), &points));
    along[i] = taps_around(n, at, (double)ir_dim(x, 2 + i), 2);
  }
  x = ir_reshape(x, &split);
  onnx_check_graph(n->importer);
  ir_node *columns = sampled(x, along, points.dims[2]);
  if (mask) columns = ir_mul(columns, ir_reshape(mask, &points));
  int64_t depth = onnx_product(channels / groups, tap_count);
  ir_node *y = ir_matmul(onnx_reshape(weight, PLAN_SHAPE(groups, filters / groups, depth)),
                         onnx_reshape(columns, PLAN_SHAPE(batch, groups, depth, positions)));
  y = ir_reshape(y, &result);
  return bias ? ir_add(y, onnx_along(bias, 1, rank + 2)) : y;
}

const onnx_op onnx_sample_ops[] = {
    {"AffineGrid", "xd", "align_corners", affine_grid},
    {"DeformConv", "xwx|wx", ONNX_WINDOW_ATTRIBUTES " group offset_group", deformed_conv},
    {"GridSample", "xx",
     "align_corners mode=linear|bilinear|nearest|cubic|bicubic "
     "padding_mode=zeros|border|reflection",
     grid_sample},
    {0},
};
