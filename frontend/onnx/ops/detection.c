// The ends of object detectors: choosing among boxes that overlap, and pooling over boxes.
#include "frontend/onnx/node.h"
#include "ir/along.h"

#include <float.h>
#include <math.h>

// The greatest of some counts, rounded up to a power of two so that few stages serve all data, but
// no more than `limit`.
static int64_t room_for(const onnx_node *n, ir_node *counts, int64_t limit) {
  ir_node *most = ir_over(OP_AMAX, counts, axes_all(ir_rank(counts))), *room = ir_like(most, 1);
  for (int64_t reach = 1; reach < limit; reach *= 2)
    room = ir_select(ir_binary(OP_LT, room, most), ir_scale(room, 2), room);
  return min_i64(*(const int64_t *)onnx_evaluate(n, ir_cast(room, PLAN_I64)), limit);
}

// ---- NonMaxSuppression ----
//
// A loop picks the best box that is left, for every image and class at once, and strikes out those
// that overlap it. It carries the turn, the scores [images, classes, boxes] with -inf for what is
// struck out, and the picks [images, classes, turns], with -1 where there was none.

// With more boxes, a stage that finds how few pass the threshold costs less than it saves.
#define FEW_BOXES 128

enum { TURN, LEFT, PICKS, CARRIED_COUNT };

typedef struct suppression {
  ir_node *low[2], *high[2]; // along each axis, [images, 1 or classes, boxes]
  ir_node *threshold;
} suppression;

static void record_any_left(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  ir_node *best = node_of(plan_max_over(args[LEFT], PLAN_ALL_AXES, false));
  ir_node *has_room = ir_with(OP_LT, node_of(args[TURN]), (double)ir_dim(node_of(args[PICKS]), -1));
  out_results[0] = value_of(ir_binary(OP_AND, has_room, ir_with(OP_NE, best, -INFINITY)));
}

static ir_node *times(ir_node *product, ir_node *x) { return product ? ir_mul(product, x) : x; }

static void record_pick(void *context, const plan_value *args, plan_value *out_results) {
  const suppression *s = context;
  ir_node *left = node_of(args[LEFT]), *best = ir_over(OP_ARGMAX, left, axes_one(2));
  ir_node *shared = NULL, *area = NULL, *best_area = NULL;
  for (int i = 0; i < 2; i++) {
    ir_node *low = ir_gather(ir_expand(s->low[i], ir_shape(left)), 2, best);
    ir_node *high = ir_gather(ir_expand(s->high[i], ir_shape(left)), 2, best);
    ir_node *side = ir_sub(ir_binary(OP_MIN, high, s->high[i]), ir_binary(OP_MAX, low, s->low[i]));
    shared = times(shared, ir_with(OP_MAX, side, 0));
    area = times(area, ir_sub(s->high[i], s->low[i]));
    best_area = times(best_area, ir_sub(high, low));
  }
  ir_node *overlap = ir_div(shared, ir_sub(ir_add(area, best_area), shared));
  ir_node *is_best = ir_binary(OP_EQ, ir_iota(left->graph, PLAN_I64, ir_shape(left), 2), best);
  ir_node *goes = ir_binary(OP_OR, is_best, ir_binary(OP_LT, s->threshold, overlap));
  ir_node *pick =
      ir_select(ir_with(OP_EQ, ir_gather(left, 2, best), -INFINITY), ir_like(best, -1), best);
  out_results[TURN] = value_of(ir_with(OP_ADD, node_of(args[TURN]), 1));
  out_results[LEFT] = value_of(ir_select(goes, ir_like(left, -INFINITY), left));
  out_results[PICKS] = plan_update_at(args[PICKS], 2, args[TURN], value_of(pick));
}

// An input without elements counts as left out.
static ir_node *setting(const onnx_node *n, int index, plan_dtype dtype) {
  const ir_node *x = onnx_optional(n, index);
  return x && ir_count(x) ? onnx_scalar(n, NULL, index, dtype) : NULL;
}

static suppression read_boxes(const onnx_node *n) {
  ir_node *boxes = ir_cast(ir_transpose(onnx_ranked(n, 0, 3, 3)), PLAN_F32);
  suppression s = {.threshold = setting(n, 3, PLAN_F32)};
  if (!s.threshold) s.threshold = ir_fill(n->graph, PLAN_F32, &(plan_shape){0}, (ir_scalar){0});
  for (int i = 0; i < 2; i++) {
    ir_node *a = ir_slice(boxes, 1, i, 1, 1), *b = ir_slice(boxes, 1, 2 + i, 1, 1);
    bool is_centred = onnx_int(n, "center_point_box", 0);
    s.low[i] = is_centred ? ir_sub(a, ir_scale(b, 0.5)) : ir_binary(OP_MIN, a, b);
    s.high[i] = is_centred ? ir_add(a, ir_scale(b, 0.5)) : ir_binary(OP_MAX, a, b);
  }
  return s;
}

// Leaves each class only its best boxes, among which are all that count. Returns their numbers, or
// NULL if that would drop too few.
static ir_node *shortlist(const onnx_node *n, suppression *s, ir_node *counts, ir_node **left) {
  plan_shape all = *ir_shape(*left);
  int64_t room = room_for(n, ir_over(OP_SUM, ir_cast(counts, PLAN_I32), axes_one(2)), all.dims[2]);
  if (2 * room > all.dims[2]) return NULL;
  ir_node *best = ir_argsort(*left, 2, room, true);
  *left = ir_gather(*left, 2, best);
  for (int i = 0; i < 2; i++) {
    s->low[i] = ir_gather(ir_expand(s->low[i], &all), 2, best);
    s->high[i] = ir_gather(ir_expand(s->high[i], &all), 2, best);
  }
  return best;
}

// A row (image, class, box) for each box that is kept.
static ir_node *suppress(onnx_node *n) {
  suppression s = read_boxes(n);
  ir_node *scores = ir_cast(onnx_ranked(n, 1, 3, 3), PLAN_F32), *least = setting(n, 4, PLAN_F32);
  int64_t classes = ir_dim(scores, 1), most = setting(n, 2, PLAN_I64) ? onnx_int_input(n, 2, 0) : 0;
  plan_graph *g = n->importer->graph;
  if (most <= 0 || ir_count(scores) == 0)
    return node_of(plan_full(g, PLAN_I64, PLAN_SHAPE(0, 3), 0));
  ir_node *counts = least ? ir_binary(OP_LT, least, scores) : ir_binary(OP_EQ, scores, scores);
  ir_node *left = ir_select(counts, ir_with(OP_MAX, scores, -FLT_MAX), ir_like(scores, -INFINITY));
  ir_node *listed = least && ir_dim(left, 2) > FEW_BOXES ? shortlist(n, &s, counts, &left) : NULL;
  onnx_check_graph(n->importer);
  most = min_i64(most, ir_dim(left, 2));
  plan_value results[CARRIED_COUNT],
      args[] = {plan_full(g, PLAN_I64, PLAN_SCALAR, 0), value_of(left),
                plan_full(g, PLAN_I64, PLAN_SHAPE(ir_dim(scores, 0), classes, most), -1)};
  plan_while(plan_function_of(record_any_left, NULL, CARRIED_COUNT, 1),
             plan_function_of(record_pick, &s, CARRIED_COUNT, CARRIED_COUNT), args, results);
  ir_node *picks = node_of(results[PICKS]);
  if (listed)
    picks = ir_select(ir_with(OP_EQ, picks, -1), picks,
                      ir_gather(listed, 2, ir_with(OP_MAX, picks, 0)));
  picks = onnx_along(picks, 0, 1);
  VEC_PUSH(n->arena, n->pinned, picks);
  ir_node *at = onnx_true_positions(n, ir_with(OP_NE, picks, -1));
  ir_node *list = ir_with(OP_DIV, at, (double)most);
  ir_node *columns[] = {ir_with(OP_DIV, list, (double)classes),
                        ir_with(OP_FMOD, list, (double)classes), ir_gather(picks, 0, at)};
  return onnx_stack(n, (ir_nodes){columns, 3}, 1);
}

// ---- Pooling over boxes ----

// What each bin of each box reads along one axis, as [boxes, bins, taps]: two taps a sample.
typedef struct bin_taps {
  ir_node *index, *weight;
  ir_node *is_used; // boxes may differ in their number of samples
  ir_node *samples; // that number, [boxes, 1, 1]
} bin_taps;

// For bins that have a sample for each element that they span.
static int64_t room_in_bins(const onnx_node *n, ir_node *samples) {
  enum { MAX_SAMPLES = 4096 };
  int64_t room = room_for(n, samples, MAX_SAMPLES + 1);
  if (room > MAX_SAMPLES) onnx_unsupported(n, "with more than 4096 samples along a bin");
  return room;
}

// `corner` is 0 for the boxes' x, and 1 for their y.
static bin_taps taps_along(const onnx_node *n, int corner, double length, int64_t bins) {
  ir_node *boxes = ir_unsqueeze(ir_widen(onnx_ranked(n, 1, 2, 2)), 2);
  bool is_shifted =
      n->scope->opset >= 16 && onnx_is(n, "coordinate_transformation_mode", "half_pixel");
  boxes = ir_with(OP_SUB, ir_scale(boxes, onnx_float(n, "spatial_scale", 1)), is_shifted ? 0.5 : 0);
  ir_node *start = ir_slice(boxes, 1, corner, 1, 1);
  ir_node *size = ir_sub(ir_slice(boxes, 1, 2 + corner, 1, 1), start);
  ir_node *bin = ir_with(OP_DIV, is_shifted ? size : ir_with(OP_MAX, size, 1), (double)bins);
  int64_t ratio = onnx_int(n, "sampling_ratio", 0);
  ir_node *samples = ratio > 0 ? ir_like(bin, (double)ratio) : node_of(plan_ceil(value_of(bin)));
  plan_shape grid = PLAN_SHAPE(bins, onnx_product(2, ratio > 0 ? ratio : room_in_bins(n, samples)));
  ir_node *tap = ir_iota(n->graph, ir_dtype(bin), &grid, 1),
          *sample = ir_unary(OP_FLOOR, ir_scale(tap, 0.5));
  ir_node *bin_start = ir_add(start, ir_mul(ir_iota(n->graph, ir_dtype(bin), &grid, 0), bin));
  ir_node *at = ir_add(
      bin_start, ir_div(ir_mul(ir_with(OP_ADD, sample, 0.5), bin), ir_with(OP_MAX, samples, 1)));
  ir_node *is_near = ir_binary(OP_AND, ir_with(OP_LE, ir_neg(at), 1), ir_with(OP_LE, at, length));
  at = ir_with(OP_MIN, ir_with(OP_MAX, at, 0), length - 1);
  ir_node *index = ir_add(ir_unary(OP_FLOOR, at), ir_sub(tap, ir_scale(sample, 2)));
  ir_node *weight = ir_sub(ir_like(at, 1), ir_unary(OP_ABS, ir_sub(index, at)));
  ir_node *is_used = ir_expand(ir_binary(OP_LT, sample, samples), ir_shape(at));
  return (bin_taps){ir_cast(ir_with(OP_MIN, index, length - 1), PLAN_I64),
                    ir_mask(ir_binary(OP_AND, is_near, is_used), weight), is_used, samples};
}

// [boxes, rows, columns, row taps, column taps] from a value for the taps of each axis.
static ir_node *crossed(ir_op op, ir_node *of_rows, ir_node *of_columns) {
  return ir_binary(op, ir_unsqueeze(ir_unsqueeze(of_rows, 2), 4),
                   ir_unsqueeze(ir_unsqueeze(of_columns, 1), 3));
}

// The first input's pixels at those taps of each box's image, with a last axis for the channels, so
// that each tap reads a whole row of them.
static ir_node *read_taps(const onnx_node *n, ir_node *images, ir_node *rows, ir_node *columns) {
  ir_node *x = onnx_input(n, 0);
  int64_t channels = ir_dim(x, 1), height = ir_dim(x, 2), width = ir_dim(x, 3);
  images = ir_check(ir_cast(onnx_along(images, 0, 3), PLAN_I64), ir_dim(x, 0),
                    arena_printf(n->arena, "%s: batch index", n->op->name));
  rows = ir_add(ir_scale(images, (double)height), rows);
  ir_node *pixels =
      onnx_reshape(ir_move_axis(x, 1, 3), PLAN_SHAPE(ir_dim(x, 0) * height * width, channels));
  return onnx_take(pixels, 0, crossed(OP_ADD, ir_scale(rows, (double)width), columns));
}

static ir_node *roi_align(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 4, 4);
  bin_taps rows = taps_along(n, 1, (double)ir_dim(x, 2), onnx_int(n, "output_height", 1));
  bin_taps columns = taps_along(n, 0, (double)ir_dim(x, 3), onnx_int(n, "output_width", 1));
  ir_node *read = read_taps(n, onnx_input(n, 2), rows.index, columns.index);
  read = ir_mul(ir_widen(read), ir_unsqueeze(crossed(OP_MUL, rows.weight, columns.weight), 5));
  ir_axes taps = axes_one(3) | axes_one(4);
  ir_node *y;
  if (onnx_is(n, "mode", "avg")) {
    ir_node *count = ir_with(OP_MAX, crossed(OP_MUL, rows.samples, columns.samples), 1);
    y = ir_div(ir_over(OP_SUM, read, taps), ir_unsqueeze(count, 5));
  } else { // ONNX takes the greatest of the weighted taps, and not of the samples
    ir_node *is_used = ir_unsqueeze(crossed(OP_AND, rows.is_used, columns.is_used), 5);
    y = ir_over(OP_AMAX, ir_select(is_used, read, ir_like(read, -INFINITY)), taps);
    y = ir_mask(ir_over(OP_AMAX, is_used, taps), y);
  }
  return ir_cast(ir_move_axis(ir_squeeze(y, taps), 3, 1), ir_dtype(x));
}

// For MaxRoiPool, whose bins are whole elements: a short one repeats its last, and an empty one is
// not used. `corner` is 1 for the boxes' x, and 2 for their y.
static bin_taps elements_along(const onnx_node *n, int corner, double length, int64_t bins) {
  ir_node *boxes = ir_unsqueeze(ir_widen(onnx_ranked(n, 1, 2, 2)), 2);
  boxes = ir_scale(boxes, onnx_float(n, "spatial_scale", 1));
  ir_node *half = ir_scale(node_of(plan_sign(value_of(boxes))), 0.5);
  boxes = node_of(plan_trunc(value_of(ir_add(boxes, half))));
  ir_node *start = ir_slice(boxes, 1, corner, 1, 1);
  ir_node *size = ir_with(OP_ADD, ir_sub(ir_slice(boxes, 1, 2 + corner, 1, 1), start), 1);
  ir_node *bin = ir_div(ir_with(OP_MAX, size, 1), ir_like(size, (double)bins));
  plan_shape column = PLAN_SHAPE(bins, 1);
  ir_node *number = ir_iota(n->graph, ir_dtype(bin), &column, 0);
  ir_node *first = ir_add(start, ir_unary(OP_FLOOR, ir_mul(number, bin)));
  ir_node *end =
      ir_add(start, node_of(plan_ceil(value_of(ir_mul(ir_with(OP_ADD, number, 1), bin)))));
  first = ir_with(OP_MAX, first, 0), end = ir_with(OP_MIN, end, length);
  plan_shape line = PLAN_SHAPE(room_in_bins(n, ir_sub(end, first)));
  ir_node *at = ir_add(first, ir_iota(n->graph, ir_dtype(bin), &line, 0));
  at = ir_with(OP_MAX, ir_binary(OP_MIN, at, ir_with(OP_SUB, end, 1)), 0);
  return (bin_taps){ir_cast(at, PLAN_I64), .is_used = ir_binary(OP_LT, first, end)};
}

static ir_node *roi_pool(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 4, 4);
  onnx_ints bins = onnx_int_list(n, "pooled_shape", -1);
  ONNX_REQUIRE(n, bins.count == 2, "got %lld sizes in pooled_shape, expected 2",
               (long long)bins.count);
  bin_taps rows = elements_along(n, 2, (double)ir_dim(x, 2), bins.items[0]);
  bin_taps columns = elements_along(n, 1, (double)ir_dim(x, 3), bins.items[1]);
  ir_node *read = read_taps(n, ir_slice(onnx_input(n, 1), 1, 0, 1, 1), rows.index, columns.index);
  ir_axes taps = axes_one(3) | axes_one(4);
  ir_node *is_used = ir_unsqueeze(crossed(OP_AND, rows.is_used, columns.is_used), 5);
  return ir_move_axis(ir_squeeze(ir_mask(is_used, ir_over(OP_AMAX, read, taps)), taps), 3, 1);
}

const onnx_op onnx_detection_ops[] = {
    {"MaxRoiPool", "xd", "pooled_shape spatial_scale", roi_pool},
    {"NonMaxSuppression", "dd|dkk", "center_point_box=0|1", suppress},
    {"RoiAlign", "xkk",
     "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height "
     "output_width sampling_ratio spatial_scale",
     roi_align},
    {0},
};
