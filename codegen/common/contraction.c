// The axes of each contraction op, and where they lead in its operands.
#include "codegen/common/contraction.h"

#define NONE ((struct con_move){0, 0})
#define MOVE(dim, step) ((struct con_move){dim, step})

static int add_axis(contraction *c, int64_t extent, struct con_move left, struct con_move right,
                    struct con_move out) {
  c->axes[c->count] = (con_axis){extent, {left, right, out}, .tile = 1, .block = extent};
  return c->count++;
}

static contraction start(const ir_node *node, const ir_node *left, const ir_node *right) {
  return (contraction){.sides = {{left}, {right}, {node}}, .dtype = ir_dtype(node)};
}

// out[b, i, j] = sum of a[b, i, k] * b[b, k, j], with vectors along j; or the other way, along i.
static contraction matmul(const ir_node *node, bool along_j) {
  contraction c = start(node, node->inputs[!along_j], node->inputs[along_j]);
  c.swapped = !along_j;
  int i = ir_rank(node) - 2, j = i + 1, row = along_j ? i : j, column = along_j ? j : i;
  for (int b = 0; b < i; b++) add_axis(&c, ir_dim(node, b), MOVE(b, 1), MOVE(b, 1), MOVE(b, 1));
  add_axis(&c, ir_dim(node, row), MOVE(row, 1), NONE, MOVE(row, 1));
  c.vector = add_axis(&c, ir_dim(node, column), NONE, MOVE(column, 1), MOVE(column, 1));
  add_axis(&c, ir_dim(node->inputs[0], j), MOVE(column, 1), MOVE(row, 1), NONE);
  return c;
}

// Vectors run along a group's channels; if it has only one, as when depthwise, along the groups.
static void choose_vector(contraction *c, int groups, int channels) {
  const con_axis *axis = &c->axes[groups];
  bool is_depthwise = axis->extent > 1;
  for (int side = 0; side < SIDES; side++) is_depthwise &= axis->moves[side].step == 1;
  c->vector = is_depthwise ? groups : channels;
}

// The longest of the summed loops goes innermost: the channels, unless they are very few.
static void order_sums(contraction *c, int first_tap) {
  con_axis channels = c->axes[c->count - 1];
  for (int i = first_tap; i < c->count - 1; i++) c->axes[i].is_tap = true;
  if (channels.extent >= c->axes[c->count - 2].extent) return;
  for (int i = c->count - 1; i > first_tap; i--) c->axes[i] = c->axes[i - 1];
  c->axes[first_tap] = channels;
}

// y[n, o, p] = sum of x[n, c, p * stride + t * dilation - before] * w[o, c, t]
static contraction conv(const ir_node *node) {
  const ir_node *x = node->inputs[0], *weight = node->inputs[1];
  const ir_window *w = &node->attrs->window;
  int64_t groups = node->attrs->groups, ins = ir_dim(weight, 1), outs = ir_dim(weight, 0) / groups;
  contraction c = start(node, x, weight);
  add_axis(&c, ir_dim(x, 0), MOVE(0, 1), NONE, MOVE(0, 1));
  int group = add_axis(&c, groups, MOVE(1, ins), MOVE(0, outs), MOVE(1, outs));
  for (int i = 0; i < w->rank; i++) {
    c.sides[LEFT].offset[2 + i] = -w->before[i];
    add_axis(&c, ir_dim(node, 2 + i), MOVE(2 + i, w->stride[i]), NONE, MOVE(2 + i, 1));
  }
  choose_vector(&c, group, add_axis(&c, outs, NONE, MOVE(0, 1), MOVE(1, 1)));
  int first_tap = c.count;
  for (int i = 0; i < w->rank; i++)
    add_axis(&c, w->size[i], MOVE(2 + i, w->dilation[i]), MOVE(2 + i, 1), NONE);
  add_axis(&c, ins, MOVE(1, 1), MOVE(1, 1), NONE);
  order_sums(&c, first_tap);
  return c;
}

// With a stride s, an element of dx is reached only by the taps of its phase f = (h + before) % s:
//   dx[n, c, j * s + f - before] = sum of dy[n, o, j - t * dilation] * w[o, c, t * s + f]
// The passes have made sure that the stride or the dilation is 1.
static contraction conv_input(const ir_node *node) {
  const ir_node *dy = node->inputs[0], *weight = node->inputs[1];
  const ir_window *w = &node->attrs->window;
  int64_t groups = node->attrs->groups, ins = ir_dim(weight, 1), outs = ir_dim(weight, 0) / groups;
  contraction c = start(node, dy, weight);
  add_axis(&c, ir_dim(dy, 0), MOVE(0, 1), NONE, MOVE(0, 1));
  int group = add_axis(&c, groups, MOVE(1, outs), MOVE(0, outs), MOVE(1, ins));
  for (int i = 0; i < w->rank; i++)
    add_axis(&c, w->stride[i], NONE, MOVE(2 + i, 1), MOVE(2 + i, 1));
  for (int i = 0; i < w->rank; i++) {
    int64_t first = w->before[i] / w->stride[i],
            last = (w->before[i] + ir_dim(node, 2 + i) - 1) / w->stride[i];
    c.sides[LEFT].offset[2 + i] = first;
    c.sides[OUT].offset[2 + i] = first * w->stride[i] - w->before[i];
    add_axis(&c, last - first + 1, MOVE(2 + i, 1), NONE, MOVE(2 + i, w->stride[i]));
  }
  choose_vector(&c, group, add_axis(&c, ins, NONE, MOVE(1, 1), MOVE(1, 1)));
  int first_tap = c.count;
  for (int i = 0; i < w->rank; i++)
    add_axis(&c, ceil_div(w->size[i], w->stride[i]), MOVE(2 + i, -w->dilation[i]),
             MOVE(2 + i, w->stride[i]), NONE);
  add_axis(&c, outs, MOVE(1, 1), MOVE(0, 1), NONE);
  order_sums(&c, first_tap);
  return c;
}

// dw[o, c, t] = sum of x[n, c, p * stride + t * dilation - before] * dy[n, o, p]
static contraction conv_weight(const ir_node *node) {
  const ir_node *x = node->inputs[0], *dy = node->inputs[1];
  const ir_window *w = &node->attrs->window;
  int64_t groups = node->attrs->groups, ins = ir_dim(node, 1), outs = ir_dim(node, 0) / groups;
  contraction c = start(node, x, dy);
  int group = add_axis(&c, groups, MOVE(1, ins), MOVE(1, outs), MOVE(0, outs));
  for (int i = 0; i < w->rank; i++) {
    c.sides[LEFT].offset[2 + i] = -w->before[i];
    c.axes[add_axis(&c, w->size[i], MOVE(2 + i, w->dilation[i]), NONE, MOVE(2 + i, 1))].is_tap =
        true;
  }
  add_axis(&c, ins, MOVE(1, 1), NONE, MOVE(1, 1));
  choose_vector(&c, group, add_axis(&c, outs, NONE, MOVE(1, 1), MOVE(0, 1)));
  add_axis(&c, ir_dim(x, 0), MOVE(0, 1), MOVE(0, 1), NONE);
  for (int i = 0; i < w->rank; i++)
    add_axis(&c, ir_dim(dy, 2 + i), MOVE(2 + i, w->stride[i]), MOVE(2 + i, 1), NONE);
  return c;
}

int contraction_forms(const ir_node *node, contraction out_forms[2]) {
  if (node->op == OP_MATMUL) {
    out_forms[0] = matmul(node, true);
    out_forms[1] = matmul(node, false);
    return 2;
  }
  out_forms[0] = node->op == OP_CONV         ? conv(node)
                 : node->op == OP_CONV_INPUT ? conv_input(node)
                                             : conv_weight(node);
  return 1;
}

// ---- Operands ----

kir_value *contraction_multiply_add(kir_function *k, kir_value *first, kir_value *second,
                                    kir_value *sum) {
  return dtype_is_float(sum->dtype)
             ? kir_apply(k, OP_FMA, first, second, sum)
             : kir_dot_bytes(k, kir_full_bytes(k->target), first, second, sum);
}

void contraction_coordinates(kir_function *k, const contraction *c, con_side side,
                             const kir_index *at, kir_index *out) {
  for (int dim = 0; dim < PLAN_MAX_RANK; dim++) out[dim] = kir_fixed(c->sides[side].offset[dim]);
  for (int i = 0; i < c->count; i++) {
    const struct con_move *move = &c->axes[i].moves[side];
    out[move->dim] = kir_add_scaled(k, out[move->dim], at[i], move->step);
  }
}

bool contraction_overhangs(const contraction *c, con_side side, int dim) {
  int64_t least = c->sides[side].offset[dim], most = least;
  for (const con_axis *axis = c->axes; axis < c->axes + c->count; axis++) {
    int64_t extent = axis->varies ? axis->real : axis->extent;
    int64_t reach = axis->moves[side].dim == dim ? axis->moves[side].step * (extent - 1) : 0;
    *(reach < 0 ? &least : &most) += reach;
  }
  return least < 0 || most >= ir_dim(c->sides[side].node, dim);
}
