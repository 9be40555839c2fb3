// The ops that move elements. Most are a copy of one strided box to another.
#include "runtime/interp/loops.h"

#include <string.h>

// ---- Walks ----

void walk_add(walk *w, walk_axis axis) {
  if (axis.size == 1) return;
  walk_axis *last = w->rank ? &w->axes[w->rank - 1] : NULL;
  if (last && last->from_step == axis.size * axis.from_step &&
      last->to_step == axis.size * axis.to_step)
    *last = (walk_axis){last->size * axis.size, axis.from_step, axis.to_step};
  else
    w->axes[w->rank++] = axis;
}

walk_axis walk_take_inner(walk *w) { return w->rank ? w->axes[--w->rank] : (walk_axis){1, 1, 1}; }

around_axis interp_around(const ir_node *x, int64_t axis) {
  return (around_axis){shape_count_over(ir_shape(x), axes_all((int)axis)), ir_dim(x, axis),
                       shape_count_over(ir_shape(x), ~axes_all((int)axis + 1))};
}

// ---- Copying ----

GENERIC void copy_rows(plan_dtype dtype, const void *from, void *to, walk *rows, walk_axis row) {
  do {
    int64_t from_first = rows->from, to_first = rows->to;
    for (int64_t i = 0; i < row.size; i++)
      move(dtype, from, from_first + i * row.from_step, to, to_first + i * row.to_step);
  } while (walk_next(rows));
}

void interp_copy_box(plan_dtype dtype, const void *from, void *to, walk box) {
  for (int i = 0; i < box.rank; i++)
    if (box.axes[i].size == 0) return;
  walk_axis row = walk_take_inner(&box);
  if (row.from_step != 1 || row.to_step != 1) {
    WITH_DTYPE(dtype, copy_rows, from, to, &box, row);
    return;
  }
  int64_t size = (int64_t)plan_dtype_size(dtype);
  do memcpy((char *)to + box.to * size, (const char *)from + box.from * size, row.size * size);
  while (walk_next(&box));
}

void interp_fill(plan_dtype dtype, void *out, int64_t count, ir_scalar value) {
  if (count == 0) return;
  interp_store(dtype, out, 0, value);
  interp_copy_box(dtype, out, out, (walk){.to = 1, .rank = 1, .axes = {{count - 1, 0, 1}}});
}

// ---- Views ----

// The box that a permute, an expand, a slice or a pad copies from its operand to its result.
static walk box_of(const ir_node *node) {
  const ir_node *x = node->inputs[0];
  const ir_attrs *attrs = node->attrs;
  int64_t from[PLAN_MAX_RANK], to[PLAN_MAX_RANK];
  shape_strides(ir_shape(x), from);
  shape_strides(ir_shape(node), to);
  walk box = {0};
  for (int i = 0; i < ir_rank(node); i++) {
    walk_axis axis = {ir_dim(node->op == OP_PAD ? x : node, i), from[i], to[i]};
    int64_t step = axis.size > 1 ? attrs->step[i] : 0; // a step never taken may be huge
    if (node->op == OP_PERMUTE) axis.from_step = from[attrs->order[i]];
    if (node->op == OP_EXPAND && ir_dim(x, i) == 1) axis.from_step = 0;
    if (node->op == OP_SLICE) {
      box.from += attrs->start[i] * from[i];
      axis.from_step *= step;
    }
    if (node->op == OP_PAD) {
      box.to += attrs->start[i] * to[i];
      axis.to_step *= step;
    }
    walk_add(&box, axis);
  }
  return box;
}

// `count` elements along `axis`, between two tensors that agree on the other axes.
static walk box_along(int64_t axis, const ir_node *from, int64_t from_start, const ir_node *to,
                      int64_t to_start, int64_t count) {
  around_axis a = interp_around(from, axis), b = interp_around(to, axis);
  walk box = {.from = from_start * a.inner, .to = to_start * a.inner};
  walk_add(&box, (walk_axis){a.outer, a.length * a.inner, b.length * a.inner});
  walk_add(&box, (walk_axis){count * a.inner, 1, 1});
  return box;
}

static void concat(const ir_node *node, void *const *inputs, void *out) {
  int64_t axis = node->attrs->axis, start = 0;
  for (int i = 0; i < node->input_count; i++) {
    const ir_node *part = node->inputs[i];
    int64_t count = ir_dim(part, axis);
    interp_copy_box(ir_dtype(node), inputs[i], out, box_along(axis, part, 0, node, start, count));
    start += count;
  }
}

static int64_t clamp(int64_t index, int64_t most) { return max_i64(0, min_i64(index, most)); }

// slice_at and update_at.
static void move_at(const ir_node *node, void *const *inputs, void *out) {
  const ir_node *whole = node->inputs[0], *part = node->op == OP_SLICE_AT ? node : node->inputs[2];
  int64_t axis = node->attrs->axis, count = ir_dim(part, axis);
  int64_t start = get_integer(ir_dtype(node->inputs[1]), inputs[1], 0);
  start = clamp(start, ir_dim(whole, axis) - count);
  if (node->op == OP_SLICE_AT) {
    interp_copy_box(ir_dtype(node), inputs[0], out, box_along(axis, whole, start, part, 0, count));
    return;
  }
  if (out != inputs[0]) memcpy(out, inputs[0], (size_t)ir_bytes(node));
  interp_copy_box(ir_dtype(node), inputs[2], out, box_along(axis, part, 0, whole, start, count));
}

void interp_rearrange(const ir_node *node, void *const *inputs, void *out) {
  switch (node->op) {
  case OP_RESHAPE: memcpy(out, inputs[0], (size_t)ir_bytes(node)); break;
  case OP_CONCAT: concat(node, inputs, out); break;
  case OP_SLICE_AT:
  case OP_UPDATE_AT: move_at(node, inputs, out); break;
  default:
    if (node->op == OP_PAD) interp_fill(ir_dtype(node), out, ir_count(node), node->value);
    if (ir_count(node->inputs[0])) interp_copy_box(ir_dtype(node), inputs[0], out, box_of(node));
  }
}

// ---- Gather and scatter ----

// Element [o, i, j] of the index, and of the part that goes with it, stands for x[o, index, j].
// A scatter rounds each sum as it goes, in the order of the index, as PyTorch does.
GENERIC void follow_indices(plan_dtype dtype, const ir_node *node, void *const *inputs, void *out) {
  around_axis x = interp_around(node->inputs[0], node->attrs->axis);
  int64_t length = ir_dim(node->inputs[1], node->attrs->axis), part = 0;
  ir_op op = ir_ops[node->op].combiner;
  plan_dtype index_dtype = ir_dtype(node->inputs[1]);
  const void *indices = inputs[1], *source = inputs[node->op == OP_GATHER ? 0 : 2];
  for (int64_t o = 0; o < x.outer; o++)
    for (int64_t i = 0; i < length; i++)
      for (int64_t j = 0; j < x.inner; j++, part++) {
        int64_t given = get_integer(index_dtype, indices, part), index = clamp(given, x.length - 1);
        if (index != given && node->op != OP_GATHER && node->attrs->drops) continue;
        int64_t at = (o * x.length + index) * x.inner + j;
        if (node->op == OP_GATHER)
          move(dtype, source, at, out, part);
        else if (node->op == OP_SCATTER)
          move(dtype, source, part, out, at);
        else if (dtype_is_float(dtype))
          put_real(dtype, out, at,
                   combine_reals(op, get_real(dtype, out, at), get_real(dtype, source, part)));
        else
          put_integer(dtype, out, at,
                      combine_integers(dtype, op, get_integer(dtype, out, at),
                                       get_integer(dtype, source, part)));
      }
}

void interp_index(const ir_node *node, void *const *inputs, void *out) {
  if (node->op != OP_GATHER && out != inputs[0]) memcpy(out, inputs[0], (size_t)ir_bytes(node));
  WITH_DTYPE(ir_dtype(node), follow_indices, node, inputs, out);
}
