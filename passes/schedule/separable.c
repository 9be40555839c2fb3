#include "passes/schedule/separable.h"

#include "ir/blocks/panels.h"
#include "ir/build.h"

ir_axes separable_run(const ir_node *x, int axis, int64_t rows) {
  int64_t length = 1;
  if (axis < 0 || ir_dim(x, axis) == 1 || ir_count(x) == 0) return 0;
  for (int last = axis; last < ir_rank(x); last++) {
    length *= ir_dim(x, last);
    if (length % rows == 0) return axes_all(last + 1) & ~axes_all(axis);
  }
  return 0;
}

static int last_of(ir_axes run) {
  int last = 0;
  while (run >> (last + 1)) last++;
  return last;
}

// ---- Through an op ----

// `axis`, if the operand has the node's sizes along the run.
static int in_the_same_place(const ir_node *node, const ir_node *x, int axis, ir_axes run) {
  if (ir_rank(x) != ir_rank(node)) return ROWS_MIX;
  for (int i = axis; axes_has(run, i); i++)
    if (ir_dim(x, i) != ir_dim(node, i)) return ROWS_MIX;
  return axis;
}

static int through_reshape(const ir_node *node, int axis, int64_t rows) {
  const ir_node *x = node->inputs[0];
  int64_t outer = shape_count_over(ir_shape(node), axes_all(axis));
  for (int i = 0; i < ir_rank(x); i++)
    if (shape_count_over(ir_shape(x), axes_all(i)) == outer && separable_run(x, i, rows)) return i;
  return ROWS_MIX;
}

static int through_permute(const ir_node *node, int axis, ir_axes run) {
  const int64_t *order = node->attrs->order;
  for (int i = axis; axes_has(run, i); i++)
    if (order[i] != order[axis] + i - axis) return ROWS_MIX;
  return (int)order[axis];
}

static bool keeps_positions(const ir_node *node, int axis, ir_axes run) {
  for (int i = axis; axes_has(run, i); i++)
    if (node->attrs->start[i] != 0 || node->attrs->step[i] != 1) return false;
  return true;
}

static int through_matmul(const ir_node *node, int axis, ir_axes run, int index) {
  int rank = ir_rank(node);
  if (!dtype_is_float(ir_dtype(node))) return ROWS_MIX;
  if (last_of(run) < rank - 2) return in_the_same_place(node, node->inputs[index], axis, run);
  if (run != axes_one(axis)) return ROWS_MIX;
  return axis == rank - 2 + index ? axis : ROWS_SHARE;
}

int separable_operand(const ir_node *node, int axis, int64_t rows, int index) {
  const ir_node *x = node->inputs[index];
  ir_axes run = separable_run(node, axis, rows);
  if (!run) return ROWS_MIX;
  int same = in_the_same_place(node, x, axis, run);
  bool goes_along = axes_has(run, (int)node->attrs->axis);
  switch (node->op) {
  case OP_CHECK: return ROWS_MIX;
  case OP_RESHAPE: return through_reshape(node, axis, rows);
  case OP_PERMUTE: return through_permute(node, axis, run);
  case OP_EXPAND: return shape_count_over(ir_shape(x), run) == 1 ? ROWS_SHARE : same;
  case OP_SLICE:
  case OP_PAD: return keeps_positions(node, axis, run) ? same : ROWS_MIX;
  case OP_CONCAT: return goes_along ? ROWS_MIX : same;
  case OP_GATHER:
    if (!goes_along || index == 1) return same;
    return run == axes_one(axis) ? ROWS_SHARE : ROWS_MIX;
  case OP_MATMUL: return through_matmul(node, axis, run, index);
  case OP_BLOCK_MATMUL:
    if (run != axes_one(0)) return ROWS_MIX;
    if (index == BLOCK_PANELS) return ROWS_SHARE;
    return node->input_count > BLOCK_SCALES ? 1 : 0;
  case OP_ATTENTION:
  case OP_ATTENTION_GRAD: return last_of(run) < ir_rank(node) - 3 ? same : ROWS_MIX;
  default: break;
  }
  switch (ir_class_of(node)) {
  case CLASS_ELEMENTWISE: return same;
  case CLASS_REDUCE: return node->attrs->axes & run ? ROWS_MIX : same;
  case CLASS_SERIAL: return goes_along ? ROWS_MIX : same;
  default: return ROWS_MIX;
  }
}

ir_op separable_combiner(const ir_node *node, int axis, int64_t rows) {
  bool is_product = node->op == OP_MATMUL && dtype_is_float(ir_dtype(node));
  if ((!is_product && ir_class_of(node) != CLASS_REDUCE) || dtype_is_half(ir_dtype(node)))
    return OP_POISON; // a half float would be rounded again for each range
  ir_axes run = separable_run(node->inputs[0], axis, rows);
  if (is_product) return run == axes_one(ir_rank(node) - 1) ? OP_ADD : OP_POISON;
  return run && !(run & ~node->attrs->axes) ? op_combiner(node->op) : OP_POISON;
}

// ---- Ranges of rows. A range has its whole length in the last axis of the run. ----

ir_type separable_type(const ir_node *x, int axis, row_range range) {
  ir_type type = *x->type;
  ir_axes run = separable_run(x, axis, range.rows);
  for (int i = axis; axes_has(run, i); i++) type.shape.dims[i] = 1;
  type.shape.dims[last_of(run)] = shape_count_over(ir_shape(x), run) / range.rows * range.count;
  return type;
}

ir_node *separable_slice(ir_node *x, int axis, row_range range) {
  ir_type whole = separable_type(x, axis, (row_range){range.rows, 0, range.rows}),
          part = separable_type(x, axis, range);
  if (x->op == OP_FILL) return ir_fill(x->graph, part.dtype, &part.shape, x->value);
  int last = last_of(separable_run(x, axis, range.rows));
  return ir_slice(ir_reshape(x, &whole.shape), last,
                  whole.shape.dims[last] / range.rows * range.first, part.shape.dims[last], 1);
}

ir_node *separable_join(const ir_node *like, int axis, int64_t rows, ir_nodes parts) {
  int last = last_of(separable_run(like, axis, rows));
  return ir_reshape(ir_concat(parts.items, parts.count, last), ir_shape(like));
}
