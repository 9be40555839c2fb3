// A pool written as windows and a reduction, and a convolution written as windows and a matmul.
#include "passes/patterns/families.h"
#include "passes/patterns/patches.h"

#include <math.h>

// The label of a convolution's output channels.
#define FILTERS (2 * TAPS)

static ir_axes labelled(const strands *s, bool taps) {
  ir_axes axes = 0;
  for (int i = 0; i < s->count; i++)
    if ((s->labels[i] >= TAPS) == taps) axes |= axes_one(s->labels[i] % TAPS);
  return axes;
}

// Adds a strand for each of the source's `axes`: its elements, or its window's positions or taps.
static void add_axes(strands *s, const patches *p, ir_axes axes, bool taps) {
  for (int axis = 0; axis < ir_rank(p->source); axis++)
    for (int i = 0; axes_has(axes, axis) && i < p->strands.count; i++)
      if (p->strands.labels[i] == axis + (taps ? TAPS : 0))
        strands_add(s, p->strands.labels[i], p->strands.lengths[i]);
}

// The source with its axes in the order: the rest, `channels`, the windowed ones.
static ir_node *windows_last(const patches *p, ir_axes channels) {
  plan_shape order = {0};
  const ir_axes groups[] = {~(channels | p->windowed), channels, p->windowed};
  for (int group = 0; group < COUNT_OF(groups); group++)
    for (int axis = 0; axis < ir_rank(p->source); axis++)
      if (axes_has(groups[group], axis)) shape_append(&order, axis);
  return ir_permute(p->source, order.dims);
}

// A maximum over taps shares its gradient among ties, so the pool must too.
ir_node *raise_pool(ir_node *node) {
  ir_node *view = node->inputs[0];
  bool is_max = node->op == OP_AMAX;
  patches p;
  if (!patches_find(view, is_max ? -INFINITY : 0, &p)) return NULL;
  strands reduced = strands_of_axes(&p.strands, ir_shape(view), node->attrs->axes);
  strands kept = strands_of_axes(&p.strands, ir_shape(view), ~node->attrs->axes);
  ir_attrs attrs = {.window = patches_window(&p), .split_ties = is_max};
  // One reshaped axis is more likely groups or heads, whose sums fuse better as they are.
  if (labelled(&reduced, false) || labelled(&kept, true) ||
      (!p.unfolded && attrs.window.rank == 1) ||
      ir_rank(p.source) + attrs.window.rank > PLAN_MAX_RANK)
    return NULL;

  ir_node *pooled =
      ir_apply(is_max ? OP_MAX_POOL : OP_SUM_POOL, windows_last(&p, 0), NULL, &attrs, NULL);
  if (node->op == OP_MEAN) pooled = ir_with(OP_DIV, pooled, (double)window_taps(&attrs.window));
  strands order = {0};
  add_axes(&order, &p, ~p.windowed, false);
  add_axes(&order, &p, p.windowed, false);
  return strands_rearrange(pooled, &order, &kept, ir_shape(node));
}

// The one matrix that a matmul's operand has for the whole batch, or NULL.
static ir_node *shared_matrix(ir_node *operand) {
  plan_shape shape = PLAN_SHAPE(ir_dim(operand, -2), ir_dim(operand, -1));
  ir_node *matrix = operand->op == OP_EXPAND ? operand->inputs[0] : operand;
  bool is_shared = ir_count(matrix) == shape_count(&shape) && ir_dim(matrix, -2) == shape.dims[0] &&
                   ir_dim(matrix, -1) == shape.dims[1];
  return is_shared ? matrix : NULL;
}

// `strands`, with the filters before or after them.
static strands with_filters(const strands *s, int64_t filters, bool first) {
  strands result = {0};
  if (first) strands_add(&result, FILTERS, filters);
  for (int i = 0; i < s->count; i++) strands_add(&result, s->labels[i], s->lengths[i]);
  if (!first) strands_add(&result, FILTERS, filters);
  return result;
}

// The patches are operand `side`: on the left, [..., positions, taps] x [taps, filters].
static ir_node *raise_conv_from(ir_node *node, int side) {
  ir_node *view = node->inputs[side], *matrix = shared_matrix(node->inputs[1 - side]);
  int last = ir_rank(view) - 1, summed_axis = last - side;
  patches p;
  if (!matrix || ir_count(node) == 0 || !patches_find(view, 0, &p) || !p.unfolded) return NULL;
  strands summed = strands_of_axes(&p.strands, ir_shape(view), axes_one(summed_axis));
  strands kept = strands_of_axes(&p.strands, ir_shape(view), ~axes_one(summed_axis));
  ir_axes channels = labelled(&summed, false), batch = ~(channels | p.windowed);
  if (labelled(&kept, true) || (channels & p.windowed) ||
      max_i64(summed.count, kept.count) >= PLAN_MAX_RANK)
    return NULL;

  ir_attrs attrs = {.window = patches_window(&p), .groups = 1};
  int64_t filters = ir_dim(node, last - side);
  const plan_shape *source = ir_shape(p.source);
  plan_shape x_shape =
      PLAN_SHAPE(shape_count_over(source, batch), shape_count_over(source, channels));
  plan_shape w_shape = PLAN_SHAPE(filters, x_shape.dims[1]);
  for (int axis = 0; axis < source->rank; axis++) {
    if (!axes_has(p.windowed, axis)) continue;
    shape_append(&x_shape, source->dims[axis]);
    shape_append(&w_shape, p.windows[axis].size);
  }
  strands given = with_filters(&summed, filters, side == 1),
          wanted = with_filters(&(strands){0}, filters, true);
  add_axes(&wanted, &p, channels, false);
  add_axes(&wanted, &p, p.windowed, true);
  ir_node *x = ir_reshape(windows_last(&p, channels), &x_shape);
  ir_node *y =
      ir_apply(OP_CONV, x, strands_rearrange(matrix, &given, &wanted, &w_shape), &attrs, NULL);

  given = (strands){0};
  add_axes(&given, &p, batch, false);
  strands_add(&given, FILTERS, filters);
  add_axes(&given, &p, p.windowed, false);
  wanted = strands_of_axes(&p.strands, ir_shape(view), axes_all(last - 1));
  strands own = strands_of_axes(&p.strands, ir_shape(view), axes_one(last - 1 + side));
  own = with_filters(&own, filters, side == 1);
  for (int i = 0; i < own.count; i++) strands_add(&wanted, own.labels[i], own.lengths[i]);
  return strands_rearrange(y, &given, &wanted, ir_shape(node));
}

ir_node *raise_conv(ir_node *node) {
  ir_node *conv = raise_conv_from(node, 0);
  return conv ? conv : raise_conv_from(node, 1);
}
