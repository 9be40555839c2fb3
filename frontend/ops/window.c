// The geometry of windows, convolution, and windows as tensors.
#include "frontend/ops/window.h"

// As in the IR: products of two such numbers cannot overflow.
#define MAX_WINDOW_NUMBER ((int64_t)1 << 30)

plan_conv_options plan_conv_options_default(void) { return (plan_conv_options){.groups = 1}; }
plan_window_options plan_window_options_default(void) { return (plan_window_options){0}; }

int window_spatial_rank(const ir_node *x) {
  int rank = ir_rank(x) - 2;
  bool fits = OP_REQUIRE(x->graph, rank >= 1 && rank <= IR_MAX_WINDOW, PLAN_BAD_SHAPE,
                         "got input %s, expected a batch, channels and 1 to %d more axes",
                         SHAPE_TEXT(x), IR_MAX_WINDOW);
  return fits ? rank : 0;
}

plan_shape window_list(ir_graph *g, const char *role, plan_shape list, int rank,
                       const plan_shape *fallback, int64_t least) {
  if (list.rank == 0 && fallback) list = *fallback;
  bool fits = list.rank == 1 || list.rank == rank;
  for (int i = 0; fits && i < list.rank; i++)
    fits = list.dims[i] >= least && list.dims[i] <= MAX_WINDOW_NUMBER;
  fits = OP_REQUIRE(g, fits, PLAN_BAD_SHAPE,
                    "got %s %s, expected one number or one for each of %d axes, from %lld to 2^30",
                    role, shape_text(&list).text, rank, (long long)least);
  plan_shape numbers = {0};
  for (int i = 0; i < rank; i++) shape_append(&numbers, fits ? list.dims[i % list.rank] : 1);
  return numbers;
}

ir_window window_of(ir_graph *g, int rank, plan_shape size, plan_window_options options) {
  plan_shape zero = PLAN_SHAPE(0), one = PLAN_SHAPE(1);
  plan_shape sizes = window_list(g, "size", size, rank, NULL, 1);
  plan_shape stride = window_list(g, "stride", options.stride, rank, &one, 1);
  plan_shape dilation = window_list(g, "dilation", options.dilation, rank, &one, 1);
  plan_shape before = window_list(g, "padding", options.padding, rank, &zero, 0);
  plan_shape after = window_list(g, "padding_after", options.padding_after, rank, &before, 0);
  ir_window window = {.rank = rank};
  for (int i = 0; i < rank; i++) {
    window.size[i] = sizes.dims[i];
    window.stride[i] = stride.dims[i];
    window.dilation[i] = dilation.dims[i];
    window.before[i] = before.dims[i];
    window.after[i] = after.dims[i];
  }
  return window;
}

// ---- Convolution ----

// The input gradient of the convolution that would map the result to x. Output padding takes the
// place of padding that would be cropped; beyond that, no window reaches it and it holds zeros.
static ir_node *conv_transpose(ir_node *x, ir_node *weight, ir_attrs *attrs,
                               plan_shape output_padding) {
  ir_window *w = &attrs->window;
  plan_shape none = PLAN_SHAPE(0), shape = *ir_shape(x);
  plan_shape zeros =
      window_list(x->graph, "output_padding", output_padding, (int)w->rank, &none, 0);
  if (ir_dim(weight, 0) != ir_dim(x, 1) || ir_dim(x, 1) % attrs->groups != 0 ||
      __builtin_mul_overflow(ir_dim(weight, 1), attrs->groups, &shape.dims[1]))
    return ir_fail(x->graph, PLAN_BAD_SHAPE,
                   "the channels of input %s and weight %s don't fit with groups = %lld",
                   SHAPE_TEXT(x), SHAPE_TEXT(weight), (long long)attrs->groups);
  for (int i = 0; i < w->rank; i++) {
    int64_t restored = min_i64(zeros.dims[i], w->after[i]), *length = &shape.dims[2 + i];
    w->after[i] -= restored;
    zeros.dims[i] -= restored;
    int64_t ends = w->dilation[i] * (w->size[i] - 1) + 1 - w->before[i] - w->after[i];
    if (__builtin_mul_overflow(*length - 1, w->stride[i], length) ||
        __builtin_add_overflow(*length, ends, length) || *length < 1)
      return ir_fail(x->graph, PLAN_BAD_SHAPE,
                     "input %s and weight %s leave axis %d of the result empty, or too long",
                     SHAPE_TEXT(x), SHAPE_TEXT(weight), 2 + i);
    if (zeros.dims[i] >= w->stride[i]) continue;
    *length += zeros.dims[i]; // too few to make another position
    zeros.dims[i] = 0;
  }
  ir_node *y = ir_apply(OP_CONV_INPUT, x, weight, attrs, &shape);
  for (int i = 0; i < w->rank; i++) y = ir_pad(y, 2 + i, 0, zeros.dims[i], 0);
  return y;
}

static ir_node *convolve(ir_node *x, ir_node *weight, ir_node *bias,
                         const plan_conv_options *options, bool transposed) {
  ir_graph *g = x->graph;
  int rank = window_spatial_rank(x);
  ir_attrs attrs = {.groups = options->groups ? options->groups : 1};
  if (!op_require_positive(g, "groups", attrs.groups) ||
      !OP_REQUIRE(g, ir_rank(weight) == ir_rank(x), PLAN_BAD_SHAPE,
                  "got input %s and weight %s, expected the same rank", SHAPE_TEXT(x),
                  SHAPE_TEXT(weight)) ||
      !OP_REQUIRE(g, transposed || !options->output_padding.rank, PLAN_INVALID_ARGUMENT,
                  "output_padding is for transposed convolutions"))
    return &g->poison;
  plan_shape size = plan_shape_of(rank, ir_shape(weight)->dims + 2);
  attrs.window = window_of(g, rank, size, WINDOW_OPTIONS(options));
  const ir_node *input = x;
  bool of_bytes = dtype_is_integer(ir_dtype(x));
  if (bias) op_widen_pair(&x, &weight);
  ir_node *y = transposed ? conv_transpose(x, weight, &attrs, options->output_padding)
                          : ir_conv(x, weight, attrs);
  if (of_bytes) input = y; // the bias and the result are i32
  if (!bias || !op_require_type("bias", bias, input, PLAN_SHAPE(ir_dim(y, 1)))) return y;
  return ir_cast(ir_add(y, op_along(ir_widen(bias), 1, ir_rank(y))), ir_dtype(input));
}

ir_node *window_conv(ir_node *x, ir_node *weight, ir_node *bias, const plan_conv_options *options,
                     bool transposed) {
  ir_node *operands[] = {x, weight, bias};
  op_narrow_factors(operands, COUNT_OF(operands));
  return op_product(convolve(operands[0], operands[1], operands[2], options, transposed), x);
}

static plan_value conv_with(op_call call, plan_value bias, const plan_conv_options *options,
                            bool transposed) {
  plan_conv_options chosen = options ? *options : plan_conv_options_default();
  RECORD_CHECK_OPTIONS(call.graph, &chosen);
  ir_node *offsets = op_optional(&call, "the bias", bias);
  return op_end(&call, window_conv(call.args[0], call.args[1], offsets, &chosen, transposed));
}

plan_value plan_conv_with(plan_value x, plan_value weight, plan_value bias,
                          const plan_conv_options *options) {
  return conv_with(OP_BEGIN("conv_with", x, weight), bias, options, false);
}

plan_value plan_conv_transpose_with(plan_value x, plan_value weight, plan_value bias,
                                    const plan_conv_options *options) {
  return conv_with(OP_BEGIN("conv_transpose_with", x, weight), bias, options, true);
}

// ---- Windows as tensors ----

static ir_window window_or_default(ir_graph *g, int rank, plan_shape size,
                                   const plan_window_options *options) {
  if (rank < 1 || rank > IR_MAX_WINDOW) {
    ir_fail(g, PLAN_BAD_SHAPE, "got a window over %d axes, expected 1 to %d", rank, IR_MAX_WINDOW);
    rank = 0;
  }
  if (options) RECORD_CHECK_OPTIONS(g, options);
  return window_of(g, rank, size, options ? *options : plan_window_options_default());
}

plan_value plan_windows(plan_value x, plan_shape size, const plan_window_options *options) {
  op_call call = OP_BEGIN("windows", x);
  ir_window window = window_or_default(call.graph, size.rank, size, options);
  return op_end(&call, ir_unfold(call.args[0], &window, 0));
}

// [n, c, positions..., taps...] to [n, c, taps..., positions...], and back.
static ir_node *swap_positions_and_taps(ir_node *x, int rank) {
  int64_t order[PLAN_MAX_RANK] = {0, 1};
  for (int i = 0; i < 2 * rank; i++) order[2 + i] = 2 + (i + rank) % (2 * rank);
  return ir_permute(x, order);
}

plan_value plan_unfold(plan_value x, plan_shape size, const plan_window_options *options) {
  op_call call = OP_BEGIN("unfold", x);
  int rank = window_spatial_rank(call.args[0]);
  ir_window window = window_or_default(call.graph, rank, size, options);
  ir_node *taps = swap_positions_and_taps(ir_unfold(call.args[0], &window, 0), rank);
  ir_axes positions = ~axes_all(2 + rank), rows = ~positions & ~axes_one(0);
  plan_shape columns = PLAN_SHAPE(ir_dim(taps, 0), shape_count_over(ir_shape(taps), rows),
                                  shape_count_over(ir_shape(taps), positions));
  return op_end(&call, ir_reshape(taps, &columns));
}

plan_value plan_fold(plan_value x, plan_shape lengths, plan_shape size,
                     const plan_window_options *options) {
  op_call call = OP_BEGIN("fold", x);
  ir_node *node = call.args[0];
  ir_attrs attrs = {.window = window_or_default(call.graph, lengths.rank, size, options)};
  int rank = (int)attrs.window.rank;
  lengths = window_list(call.graph, "lengths", lengths, rank, NULL, 1);
  plan_shape taps = plan_shape_of(rank, attrs.window.size), positions = {0};
  for (int i = 0; i < rank; i++)
    shape_append(&positions, window_positions(&attrs.window, i, lengths.dims[i]));
  int64_t tap_count = plan_shape_count(taps), position_count = plan_shape_count(positions);
  if (!OP_REQUIRE(call.graph,
                  ir_rank(node) == 3 && tap_count > 0 && ir_dim(node, 1) % tap_count == 0 &&
                      ir_dim(node, 2) == position_count,
                  PLAN_BAD_SHAPE, "got shape %s, expected [batch, channels * %lld, %lld]",
                  SHAPE_TEXT(node), (long long)tap_count, (long long)position_count))
    return op_end(&call, NULL);

  plan_shape shape = PLAN_SHAPE(ir_dim(node, 0), ir_dim(node, 1) / tap_count), spread = shape;
  for (int i = 0; i < rank; i++) {
    shape_append(&shape, lengths.dims[i]);
    shape_insert(&spread, 2 + i, taps.dims[i]);
    shape_append(&spread, positions.dims[i]);
  }
  node = swap_positions_and_taps(ir_reshape(node, &spread), rank);
  return op_end(&call, ir_apply(OP_FOLD, node, NULL, &attrs, &shape));
}
