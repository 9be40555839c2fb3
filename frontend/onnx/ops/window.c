// Ops that slide a window over the spatial axes of x[batch, channels, length...].
#include "frontend/ops/window.h"
#include "frontend/onnx/quantized.h"
#include "ir/decompose.h"

// Keeps the products of a window's numbers and a length far from overflow.
#define MAX_WINDOW_NUMBER 16384

// ---- Geometry ----

static ir_node *spatial_input(const onnx_node *n, int index) {
  ir_node *x = onnx_ranked(n, index, 3, PLAN_MAX_RANK);
  if (ir_rank(x) - 2 > IR_MAX_WINDOW) onnx_unsupported(n, "over more than 3 axes");
  return x;
}

// Reads `count` numbers of at least `least`, which is also their default.
static void read_numbers(const onnx_node *n, onnx_ints list, const char *name, int64_t count,
                         int64_t least, int64_t *out_numbers) {
  ONNX_REQUIRE(n, !list.count || list.count == count, "got %lld %s, expected %lld",
               (long long)list.count, name, (long long)count);
  for (int i = 0; i < count; i++) {
    out_numbers[i] = list.count ? list.items[i] : least;
    ONNX_REQUIRE(n, out_numbers[i] >= least, "got %lld in %s, expected %lld or more",
                 (long long)out_numbers[i], name, (long long)least);
    if (out_numbers[i] > MAX_WINDOW_NUMBER)
      onnx_unsupported(n, arena_printf(n->arena, "with %s above %d", name, MAX_WINDOW_NUMBER));
  }
}

static void read_attribute(const onnx_node *n, const char *name, int64_t count, int64_t least,
                           int64_t *out_numbers) {
  read_numbers(n, onnx_int_list(n, name, -1), name, count, least, out_numbers);
}

// The window as the node states it, before auto_pad and ceil_mode have their say.
static ir_window stated_window(const onnx_node *n, onnx_ints size, int rank) {
  ir_window w = {.rank = rank};
  int64_t pads[2 * IR_MAX_WINDOW];
  ONNX_REQUIRE(n, size.count, "attribute kernel_shape is missing");
  read_numbers(n, size, "kernel_shape", rank, 1, w.size);
  read_attribute(n, "strides", rank, 1, w.stride);
  read_attribute(n, "dilations", rank, 1, w.dilation);
  read_attribute(n, "pads", 2 * w.rank, 0, pads);
  for (int i = 0; i < rank; i++) w.before[i] = pads[i], w.after[i] = pads[rank + i];
  return w;
}

static int64_t span(const ir_window *w, int i) { return (w->size[i] - 1) * w->dilation[i] + 1; }

// The length that `positions` windows cover, padding included.
static int64_t reach(const ir_window *w, int i, int64_t positions) {
  return (positions - 1) * w->stride[i] + span(w, i);
}

static bool pads_to_same(const onnx_node *n) {
  return onnx_is(n, "auto_pad", "SAME_UPPER") || onnx_is(n, "auto_pad", "SAME_LOWER");
}

// The odd element goes after with SAME_UPPER, and otherwise before.
static void share_padding(const onnx_node *n, ir_window *w, int i, int64_t total) {
  w->before[i] = onnx_is(n, "auto_pad", "SAME_UPPER") ? total / 2 : total - total / 2;
  w->after[i] = total - w->before[i];
}

static ir_window window_over(const onnx_node *n, const ir_node *x, onnx_ints size) {
  ir_window w = stated_window(n, size, ir_rank(x) - 2);
  for (int i = 0; i < w.rank && pads_to_same(n); i++) {
    int64_t length = ir_dim(x, 2 + i);
    share_padding(n, &w, i, max_i64(reach(&w, i, ceil_div(length, w.stride[i])) - length, 0));
  }
  return w;
}

// ---- Convolution ----

static onnx_ints kernel_of(const onnx_node *n, const ir_node *weight, const ir_node *x) {
  ONNX_REQUIRE(n, ir_rank(weight) == ir_rank(x), "got input %s and weight %s, expected equal ranks",
               shape_text(ir_shape(x)).text, shape_text(ir_shape(weight)).text);
  onnx_ints stated = onnx_int_list(n, "kernel_shape", -1);
  return stated.count ? stated : (onnx_ints){ir_shape(weight)->dims + 2, ir_rank(weight) - 2};
}

static ir_node *with_bias(const onnx_node *n, ir_node *y) {
  ir_node *bias = onnx_optional(n, 2);
  return bias ? ir_add(y, ir_expand(onnx_along(bias, 1, ir_rank(y)), ir_shape(y))) : y;
}

ir_attrs onnx_conv_attrs(const onnx_node *n, const ir_node *weight) {
  const ir_node *x = spatial_input(n, 0);
  return (ir_attrs){.window = window_over(n, x, kernel_of(n, weight, x)),
                    .groups = onnx_int(n, "group", 1)};
}

static ir_node *conv(onnx_node *n) {
  ir_node *x = onnx_input(n, 0), *weight = onnx_input(n, 1);
  ir_attrs attrs = onnx_conv_attrs(n, weight);
  ONNX_REQUIRE(n, dtype_is_float(ir_dtype(x)), "got %s, expected floats",
               ir_type_text(x->type).text);
  ir_node *y = onnx_dequantized_product(x, weight, &attrs);
  return with_bias(n, y ? y : ir_conv(x, weight, attrs));
}

// The gradient of a convolution gives all of the result that windows reach. What the output
// padding or a stated shape asks for beyond that is zeros.
static ir_node *conv_transpose(onnx_node *n) {
  ir_node *x = spatial_input(n, 0), *weight = onnx_input(n, 1);
  int rank = ir_rank(x) - 2;
  ir_attrs attrs = {.window = stated_window(n, kernel_of(n, weight, x), rank),
                    .groups = onnx_int(n, "group", 1)};
  ir_window *w = &attrs.window;
  int64_t extra[IR_MAX_WINDOW], zeros_after[IR_MAX_WINDOW];
  read_attribute(n, "output_padding", rank, 0, extra);
  plan_shape stated = onnx_shape_of(n, onnx_int_list(n, "output_shape", -1));
  ONNX_REQUIRE(n, (!stated.rank || stated.rank >= rank) && plan_shape_count(stated) >= 0,
               "got output_shape %s for %d spatial axes", shape_text(&stated).text, rank);
  plan_shape shape = PLAN_SHAPE(ir_dim(x, 0), onnx_product(ir_dim(weight, 1), attrs.groups));
  for (int i = 0; i < rank; i++) {
    int64_t reached = reach(w, i, ir_dim(x, 2 + i)), total = reached + extra[i];
    if (stated.rank || pads_to_same(n)) {
      total -= stated.rank ? stated.dims[stated.rank - rank + i] : ir_dim(x, 2 + i) * w->stride[i];
      share_padding(n, w, i, max_i64(total, 0));
      w->after[i] += min_i64(total, 0);
    }
    w->after[i] -= extra[i];
    zeros_after[i] = max_i64(-w->after[i], 0);
    w->after[i] += zeros_after[i];
    shape_append(&shape, reached - w->before[i] - w->after[i]);
  }
  ir_node *y = ir_apply(OP_CONV_INPUT, x, weight, &attrs, &shape);
  for (int i = 0; i < rank; i++) y = ir_pad(y, 2 + i, 0, zeros_after[i], 0);
  return with_bias(n, y);
}

static ir_node *col2im(onnx_node *n) {
  plan_shape lengths = onnx_shape_of(n, onnx_int_list(n, NULL, 1));
  if (lengths.rank > IR_MAX_WINDOW) onnx_unsupported(n, "over more than 3 axes");
  ir_window w = stated_window(n, onnx_int_list(n, NULL, 2), lengths.rank);
  plan_window_options options = {.stride = plan_shape_of(lengths.rank, w.stride),
                                 .padding = plan_shape_of(lengths.rank, w.before),
                                 .padding_after = plan_shape_of(lengths.rank, w.after),
                                 .dilation = plan_shape_of(lengths.rank, w.dilation)};
  return node_of(plan_fold(value_of(onnx_input(n, 0)), lengths, plan_shape_of(lengths.rank, w.size),
                           &options));
}

// ---- Pooling ----

// ONNX Runtime counts windows with a quotient that is truncated. So one that is longer than its
// input, by less than a stride, still gives a result, of the taps that fit.
static ir_window pool_window(const onnx_node *n) {
  const ir_node *x = spatial_input(n, 0);
  ir_window w = window_over(n, x, onnx_int_list(n, "kernel_shape", -1));
  for (int i = 0; i < w.rank; i++) {
    int64_t length = w.before[i] + ir_dim(x, 2 + i) + w.after[i], excess = span(&w, i) - length;
    if (length == 0 || excess <= 0) continue;
    ONNX_REQUIRE(n, excess < w.stride[i],
                 "a window of %lld has no place in a padded length of %lld", (long long)span(&w, i),
                 (long long)length);
    w.size[i] = ceil_div(length, w.dilation[i]);
    w.stride[i] = length;
  }
  return w;
}

// With ceil_mode, pads for a last, partial window, unless that would start in the padding.
static ir_window rounded_up(const onnx_node *n, ir_window w) {
  for (int i = 0; i < w.rank && onnx_int(n, "ceil_mode", 0); i++) {
    int64_t start_limit = w.before[i] + ir_dim(onnx_input(n, 0), 2 + i);
    int64_t positions = ceil_div(start_limit + w.after[i] - span(&w, i), w.stride[i]) + 1;
    if ((positions - 1) * w.stride[i] >= start_limit) positions--;
    w.after[i] = max_i64(reach(&w, i, positions) - start_limit, 0);
  }
  return w;
}

static ir_node *pool(ir_op op, ir_node *x, ir_window window) {
  return ir_apply(op, x, NULL, &(ir_attrs){.window = window}, NULL);
}

// Each element's position in x; with storage_order, the spatial axes count in reverse order.
static ir_node *flat_positions(const onnx_node *n, const ir_node *x) {
  plan_shape line = PLAN_SHAPE(ir_count(x)), stored = *ir_shape(x), order = PLAN_AXES(0, 1);
  for (int i = 2; i < ir_rank(x); i++) {
    shape_append(&order, onnx_int(n, "storage_order", 0) ? ir_rank(x) + 1 - i : i);
    stored.dims[i] = ir_dim(x, order.dims[i]);
  }
  return onnx_permute(ir_reshape(ir_iota(n->graph, PLAN_I64, &line, 0), &stored), order);
}

static ir_node *max_pool(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  ir_window w = rounded_up(n, pool_window(n));
  ir_node *y = window_max_pool(x, &w);
  if (n->output_count < 2 || ir_failed(n->graph)) return y;
  ir_node *won = ir_winning_taps(pool(OP_POOL_WINNER, x, w), &w);
  ir_node *taps = ir_mask(won, ir_unfold(flat_positions(n, x), &w, 0));
  onnx_set_output(n, 1, ir_reshape(ir_over(OP_SUM, taps, ir_tap_axes(taps, &w)), ir_shape(y)));
  return y;
}

// Whether what ceil_mode adds counts as padding is in dispute. Without dilations PyTorch settles
// it.
static ir_node *average_pool(onnx_node *n) {
  ir_window w = pool_window(n), whole = rounded_up(n, w);
  int rank = (int)w.rank;
  for (int i = 0; i < rank && onnx_int(n, "count_include_pad", 0); i++)
    if (w.dilation[i] > 1 && whole.after[i] > w.after[i])
      onnx_unsupported(n, "that counts the padding of a dilated window past the end");
  plan_pool_options options = {.stride = plan_shape_of(rank, w.stride),
                               .padding = plan_shape_of(rank, w.before),
                               .padding_after = plan_shape_of(rank, w.after),
                               .dilation = plan_shape_of(rank, w.dilation),
                               .ceil_mode = onnx_int(n, "ceil_mode", 0),
                               .exclude_padding = !onnx_int(n, "count_include_pad", 0)};
  plan_shape size = plan_shape_of(rank, w.size);
  ir_node *y = node_of(plan_avg_pool(value_of(onnx_input(n, 0)), size, &options));
  if (options.exclude_padding || options.ceil_mode || n->scope->opset >= 19) return y;
  // Before that opset, ONNX Runtime also counts the taps that don't fit.
  double share = 1;
  for (int i = 0; i < rank; i++)
    share *= (double)w.size[i] / (double)onnx_int_list(n, "kernel_shape", -1).items[i];
  return share < 1 ? ir_scale(y, share) : y;
}

static ir_node *to_the_p(const onnx_node *n) {
  return ir_with(OP_POW, ir_unary(OP_ABS, onnx_input(n, 0)), (double)onnx_int(n, "p", 2));
}

static ir_node *pth_root(const onnx_node *n, ir_node *sum) {
  return ir_with(OP_POW, sum, 1 / (double)onnx_int(n, "p", 2));
}

static ir_node *lp_pool(onnx_node *n) {
  ir_window w = rounded_up(n, pool_window(n));
  return pth_root(n, pool(OP_SUM_POOL, to_the_p(n), w));
}

static ir_axes spatial_axes(const onnx_node *n) {
  return onnx_axes_from(2, ir_rank(onnx_ranked(n, 0, 2, PLAN_MAX_RANK)));
}

static ir_node *global_pool(onnx_node *n) {
  return ir_over((ir_op)n->op->variant, onnx_input(n, 0), spatial_axes(n));
}

static ir_node *global_lp_pool(onnx_node *n) {
  return pth_root(n, ir_over(OP_SUM, to_the_p(n), spatial_axes(n)));
}

static ir_node *max_unpool(onnx_node *n) {
  ir_node *x = spatial_input(n, 0);
  ir_window w = stated_window(n, onnx_int_list(n, "kernel_shape", -1), ir_rank(x) - 2);
  plan_shape shape = *ir_shape(x), line = PLAN_SHAPE(ir_count(x));
  for (int i = 0; i < w.rank; i++)
    shape.dims[2 + i] = reach(&w, i, ir_dim(x, 2 + i)) - w.before[i] - w.after[i];
  // ONNX's reference counts the indices in this shape, and PyTorch and ONNX Runtime in the given.
  plan_shape given = onnx_optional(n, 2) ? onnx_shape_of(n, onnx_int_list(n, NULL, 2)) : shape;
  if (!shape_equal(&given, &shape)) onnx_unsupported(n, "to a larger output_shape");
  plan_value zeros =
      plan_full(n->importer->graph, ir_dtype(x), PLAN_SHAPE(plan_shape_count(shape)), 0);
  plan_value index = value_of(ir_reshape(onnx_input(n, 1), &line));
  return ir_reshape(node_of(plan_scatter(zeros, 0, index, value_of(ir_reshape(x, &line)))), &shape);
}

// x / (bias + alpha * the mean of x^2 over `size` neighbouring channels)^beta.
static ir_node *lrn(onnx_node *n) {
  ir_node *x = onnx_ranked(n, 0, 2, PLAN_MAX_RANK);
  int64_t size = onnx_int(n, "size", 0);
  ONNX_REQUIRE(n, size > 0, "attribute size is missing, or not positive");
  ir_window w = {1, {size}, {1}, {1}, {(size - 1) / 2}, {size / 2}};
  int last = ir_rank(x) - 1;
  ir_node *sum = ir_swap_axes(pool(OP_SUM_POOL, ir_swap_axes(ir_square(x), 1, last), w), 1, last);
  ir_node *base = ir_with(OP_ADD, ir_scale(sum, onnx_float(n, "alpha", 1e-4F) / (double)size),
                          onnx_float(n, "bias", 1));
  return ir_div(x, ir_with(OP_POW, base, onnx_float(n, "beta", 0.75F)));
}

const onnx_op onnx_window_ops[] = {
    {"AveragePool", "x", ONNX_WINDOW_ATTRIBUTES " ceil_mode=0|1 count_include_pad", average_pool},
    {"Col2Im", "xdd", "dilations pads strides", col2im},
    {"Conv", "xw|w", ONNX_WINDOW_ATTRIBUTES " group", conv},
    {"ConvTranspose", "xw|w", ONNX_WINDOW_ATTRIBUTES " group output_padding output_shape",
     conv_transpose},
    {"GlobalAveragePool", "x", "", global_pool, OP_MEAN},
    {"GlobalLpPool", "x", "p", global_lp_pool},
    {"GlobalMaxPool", "x", "", global_pool, OP_AMAX},
    {"LRN", "x", "alpha beta bias size", lrn},
    {"LpPool", "x", ONNX_WINDOW_ATTRIBUTES " ceil_mode=0|1 p", lp_pool},
    {"MaxPool", "x", ONNX_WINDOW_ATTRIBUTES " ceil_mode=0|1 storage_order=0|1", max_pool},
    {"MaxUnpool", "xx|d", "kernel_shape pads strides", max_unpool},
    {0},
};
