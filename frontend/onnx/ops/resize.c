// Resize and Upsample. Every mode is separable, and its geometry is known at import, so each axis
// becomes a weighted sum of a few gathers with constant indices.
#include "frontend/onnx/node.h"

#include <math.h>

// Bounds the tables of indices and weights of one axis, and the gathers that it records.
#define MAX_TABLE_ITEMS ((int64_t)1 << 24)
#define MAX_TAPS 1024

typedef struct axis_resize {
  int axis;
  int64_t from, to;   // lengths
  double over, under; // the scale is over / under: apart, so that exact positions stay exact
  double roi_start, roi_end;
} axis_resize;

// Resize-10 and Upsample have no attributes for the geometry.
static bool is_legacy(const onnx_node *n) { return n->scope->opset < 11; }

static bool maps(const onnx_node *n, const char *mode) {
  return onnx_is(n, "coordinate_transformation_mode", mode);
}

// Where element i of the result lies in the input: slope * i / run + offset.
typedef struct line {
  double slope, run, offset;
  double shift; // added to i first
} line;

static line source_line(const onnx_node *n, const axis_resize *r) {
  double from = (double)r->from, to = (double)r->to, exact_to = from * r->over / r->under;
  if (is_legacy(n) || maps(n, "asymmetric")) return (line){r->under, r->over};
  if (maps(n, "align_corners") || maps(n, "tf_crop_and_resize")) {
    double start = r->roi_start * (from - 1), extent = (r->roi_end - r->roi_start) * (from - 1);
    if (r->to > 1) return (line){extent, to - 1, start};
    return (line){0, 1, maps(n, "align_corners") ? 0 : start + extent / 2};
  }
  if (maps(n, "pytorch_half_pixel") && r->to == 1) return (line){0, 1};
  line centres = {r->under, r->over, maps(n, "tf_half_pixel_for_nn") ? 0 : -0.5, 0.5};
  if (maps(n, "half_pixel_symmetric")) centres.offset += from / 2 * (1 - to / exact_to);
  return centres;
}

static double source_of(const line *l, int64_t i) {
  return l->slope * ((double)i + l->shift) / l->run + l->offset;
}

static int64_t inside(double position, int64_t length) {
  return (int64_t)fmin(fmax(position, 0), (double)length - 1);
}

static ir_node *take(ir_node *x, int axis, const int64_t *indices, int64_t count) {
  return onnx_take(x, axis, onnx_int_vector(x->graph, indices, count));
}

// ---- Nearest ----

static double round_half_down(double x) { return ceil(x - 0.5); }
static double round_half_up(double x) { return floor(x + 0.5); }

static ir_node *nearest(const onnx_node *n, ir_node *x, const axis_resize *r, const line *l) {
  double (*choose)(double) = round_half_down;
  if (onnx_is(n, "nearest_mode", "round_prefer_ceil")) choose = round_half_up;
  if (onnx_is(n, "nearest_mode", "floor") || is_legacy(n)) choose = floor;
  if (onnx_is(n, "nearest_mode", "ceil") || (is_legacy(n) && r->over < r->under)) choose = ceil;
  int64_t *indices = ARENA_NEW(n->arena, int64_t, r->to), times = r->to / r->from;
  bool repeats = r->to % r->from == 0 && ir_rank(x) < PLAN_MAX_RANK;
  for (int64_t i = 0; i < r->to; i++) {
    // Scales are f32, so a position is no more exact than that.
    indices[i] = inside(choose((float)source_of(l, i)), r->from);
    repeats = repeats && indices[i] == i / times;
  }
  if (!repeats) return take(x, r->axis, indices, r->to);
  // The usual upsampling is a view, whose gradient is a plain sum.
  plan_shape repeated = *ir_shape(x), result = repeated;
  shape_insert(&repeated, r->axis + 1, times);
  result.dims[r->axis] = r->to;
  return ir_reshape(ir_expand(ir_unsqueeze(x, r->axis + 1), &repeated), &result);
}

// ---- Linear and cubic ----

typedef struct filter {
  bool cubic, excludes_outside;
  double a;       // the cubic's slope at 1
  double stretch; // above 1 against aliasing
} filter;

static double filter_weight(const filter *f, double distance) {
  double d = fabs(distance) / f->stretch;
  if (!f->cubic) return fmax(1 - d, 0);
  if (d <= 1) return ((f->a + 2) * d - (f->a + 3)) * d * d + 1;
  return d < 2 ? f->a * (((d - 5) * d + 8) * d - 4) : 0;
}

static ir_node *interpolate(const onnx_node *n, ir_node *x, const axis_resize *r, const line *l) {
  filter f = {onnx_is(n, "mode", "cubic"), onnx_int(n, "exclude_outside", 0),
              onnx_float(n, "cubic_coeff_a", -0.75F),
              onnx_int(n, "antialias", 0) ? fmax(r->under / r->over, 1) : 1};
  double radius = ceil((f.cubic ? 2 : 1) * f.stretch);
  if (!(2 * radius <= MAX_TAPS) || 2 * radius * (double)r->to > (double)MAX_TABLE_ITEMS)
    onnx_unsupported(n, "with so wide a filter");
  int64_t taps = 2 * (int64_t)radius, to = r->to;
  int64_t *indices = ARENA_NEW(n->arena, int64_t, taps *to); // both are [taps, to]
  double *weights = ARENA_NEW(n->arena, double, taps *to);
  for (int64_t i = 0; i < to; i++) {
    double source = source_of(l, i), total = 0;
    for (int64_t k = 0; k < taps; k++) {
      double at = floor(source) - radius + 1 + (double)k;
      indices[k * to + i] = inside(at, r->from);
      bool counts = !f.excludes_outside || (double)indices[k * to + i] == at;
      total += weights[k * to + i] = counts ? filter_weight(&f, at - source) : 0;
    }
    for (int64_t k = 0; k < taps; k++) weights[k * to + i] /= total;
  }
  ir_node *sum = NULL;
  for (int64_t k = 0; k < taps; k++) {
    ir_node *weight = ir_constant(n->graph, &(ir_type){PLAN_F64, PLAN_SHAPE(to)}, weights + k * to);
    weight = onnx_along(ir_cast(weight, ir_dtype(x)), r->axis, ir_rank(x));
    ir_node *term = ir_mul(take(x, r->axis, indices + k * to, to), weight);
    sum = sum ? ir_add(sum, term) : term;
  }
  return sum;
}

// ---- The op ----

// Which elements of the result come from inside the input, shaped to broadcast.
static ir_node *covered(const onnx_node *n, const axis_resize *r, const line *l, int rank) {
  bool *flags = ARENA_NEW(n->arena, bool, r->to);
  for (int64_t i = 0; i < r->to; i++)
    flags[i] = source_of(l, i) >= 0 && source_of(l, i) <= (double)r->from - 1;
  return onnx_along(ir_constant(n->graph, &(ir_type){PLAN_BOOL, PLAN_SHAPE(r->to)}, flags), r->axis,
                    rank);
}

// With a policy for the aspect ratio, every axis takes the least or the greatest scale.
static void keep_aspect_ratio(const onnx_node *n, axis_resize *axes, int count) {
  if (onnx_is(n, "keep_aspect_ratio_policy", "stretch")) return;
  bool least = onnx_is(n, "keep_aspect_ratio_policy", "not_larger");
  axis_resize best = axes[0];
  for (int i = 1; i < count; i++)
    if ((axes[i].over * best.under < best.over * axes[i].under) == least) best = axes[i];
  for (int i = 0; i < count; i++) {
    axes[i].over = best.over, axes[i].under = best.under;
    axes[i].to =
        ir_scalar_of(PLAN_I64, round_half_up((double)axes[i].from * best.over / best.under))
            .integer;
  }
}

// Returns how many axes there are.
static int read_axes(const onnx_node *n, const ir_node *x, axis_resize out_axes[PLAN_MAX_RANK]) {
  plan_shape axes = onnx_axis_list(n, onnx_int_list(n, "axes", -1), ir_rank(x));
  onnx_reals scales = onnx_real_list(n, "scales", is_legacy(n) ? 1 : 2), roi = {0};
  onnx_ints sizes = onnx_int_list(n, NULL, 3);
  ONNX_REQUIRE(n, (sizes.count ? sizes.count : scales.count) == axes.rank && axes.rank > 0,
               "got %lld scales and %lld sizes for %d axes", (long long)scales.count,
               (long long)sizes.count, axes.rank);
  if (maps(n, "tf_crop_and_resize")) roi = onnx_real_list(n, NULL, 1);
  ONNX_REQUIRE(n, !roi.count || roi.count == 2 * (int64_t)axes.rank,
               "got %lld numbers in roi for %d axes", (long long)roi.count, axes.rank);
  for (int i = 0; i < axes.rank; i++) {
    int64_t from = ir_dim(x, axes.dims[i]);
    axis_resize *r = &out_axes[i];
    *r = (axis_resize){(int)axes.dims[i], from, .roi_start = roi.count ? roi.items[i] : 0,
                       .roi_end = roi.count ? roi.items[axes.rank + i] : 1};
    r->over = sizes.count ? (double)sizes.items[i] : scales.items[i];
    r->under = sizes.count ? (double)from : 1;
    r->to = sizes.count ? sizes.items[i]
                        : ir_scalar_of(PLAN_I64, (float)((double)from * r->over)).integer;
  }
  if (sizes.count) keep_aspect_ratio(n, out_axes, axes.rank);
  return axes.rank;
}

static ir_node *resized(const onnx_node *n, ir_node *x) {
  ir_node *all_covered = NULL;
  axis_resize axes[PLAN_MAX_RANK];
  for (int i = 0, count = read_axes(n, x, axes); i < count && !ir_failed(n->graph); i++) {
    const axis_resize *r = &axes[i];
    if (r->to == r->from && r->over == r->under && r->roi_start == 0 && r->roi_end == 1) continue;
    ONNX_REQUIRE(n, r->from > 0 && r->to > 0, "cannot resize an axis of %lld to %lld",
                 (long long)r->from, (long long)r->to);
    if (r->to > MAX_TABLE_ITEMS) onnx_unsupported(n, "to a length above 2^24");
    line l = source_line(n, r);
    x = (onnx_is(n, "mode", "nearest") ? nearest : interpolate)(n, x, r, &l);
    if (!maps(n, "tf_crop_and_resize")) continue;
    ir_node *here = covered(n, r, &l, ir_rank(x));
    all_covered = all_covered ? ir_binary(OP_AND, all_covered, here) : here;
  }
  if (!all_covered) return x;
  return ir_select(all_covered, x, ir_like(x, onnx_float(n, "extrapolation_value", 0)));
}

// Integers are interpolated as floats. As in ONNX Runtime, a plain linear result is truncated, and
// here a whole number that rounding has left just short is not.
static ir_node *resize(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  plan_dtype dtype = ir_dtype(x);
  if (dtype_is_float(dtype) || onnx_is(n, "mode", "nearest")) return resized(n, x);
  ir_node *y = resized(n, ir_cast(x, plan_dtype_size(dtype) == 1 ? PLAN_F32 : PLAN_F64));
  if (!onnx_is(n, "mode", "linear") || onnx_int(n, "antialias", 0))
    return ir_cast(ir_unary(OP_ROUND, y), dtype);
  return ir_cast(ir_add(y, ir_scale(node_of(plan_sign(value_of(y))), 0x1p-13)), dtype);
}

#define RESIZE_ATTRIBUTES                                                                          \
  "antialias axes cubic_coeff_a exclude_outside extrapolation_value scales "                       \
  "mode=nearest|linear|cubic "                                                                     \
  "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "                                  \
  "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "                                       \
  "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"             \
  "align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize"

const onnx_op onnx_resize_ops[] = {
    {"Resize", "x|ddd", RESIZE_ATTRIBUTES, resize},
    {"Upsample", "x|d", RESIZE_ATTRIBUTES, resize},
    {0},
};
