// A group norm reshapes [batch, channels, pixels...] to [batch, groups, rest]. With the channels
// last, no strides describe that. So its ops are done before the reshape, for each channel.
#include "ir/channels.h"
#include "passes/patterns/families.h"

// With fewer pixels, the statistics of each channel would be much of the work.
#define MIN_PIXELS 16

// What `node` groups in that way, or NULL.
static ir_node *grouped_by(const ir_node *node) {
  ir_node *x = node->op == OP_RESHAPE && ir_rank(node) == 3 ? node->inputs[0] : NULL;
  bool groups = x && ir_rank(x) > 2 && ir_count(x) && ir_dim(x, 0) == ir_dim(node, 0) &&
                ir_dim(x, 1) > ir_dim(node, 1) && ir_dim(x, 1) % ir_dim(node, 1) == 0 &&
                shape_count_over(ir_shape(x), ~axes_all(2)) >= MIN_PIXELS;
  return groups && ir_seems_channels_last(x) ? x : NULL;
}

// An operand with x's shape; NULL unless it is a reshape of one, or is the same all over a group.
static ir_node *ungrouped(ir_node *operand, const ir_node *x) {
  if (operand->op == OP_FILL) return ir_reshape(operand, ir_shape(x));
  if (operand->op != OP_RESHAPE && operand->op != OP_EXPAND) return NULL;
  ir_node *source = operand->inputs[0];
  if (operand->op == OP_RESHAPE) return shape_equal(ir_shape(source), ir_shape(x)) ? source : NULL;
  if (ir_dim(source, 2) > 1) return NULL;
  plan_shape groups = *ir_shape(operand), channels = *ir_shape(x);
  groups.dims[2] = ir_dim(x, 1) / groups.dims[1];
  for (int i = 2; i < channels.rank; i++) channels.dims[i] = 1;
  // Stored, a value for each channel is read in whole vectors.
  source = ir_unary(OP_BARRIER, ir_reshape(ir_expand(source, &groups), &channels));
  return ir_expand(source, ir_shape(x));
}

ir_node *fuse_before_grouping(ir_node *node) {
  ir_node *x = NULL, *operands[3], moved = *node;
  for (int i = 0; !x && i < node->input_count; i++) x = grouped_by(node->inputs[i]);
  for (int i = 0; x && i < node->input_count; i++)
    if (!(operands[i] = ungrouped(node->inputs[i], x))) return NULL;
  moved.inputs = operands;
  return x ? ir_reshape(ir_record(node->graph, &moved), ir_shape(node)) : NULL;
}

// A group's variance is the mean of its channels' variances, plus the variance of their means.
ir_node *fuse_group_statistic(ir_node *node) {
  ir_node *x = grouped_by(node->inputs[0]);
  ir_axes last = axes_one(2);
  if (!x || node->attrs->axes != last || node->attrs->synchronized) return NULL;
  ir_axes pixels = axes_all(ir_rank(x)) & ~axes_all(2);
  plan_shape groups = PLAN_SHAPE(ir_dim(x, 0), ir_dim(node, 1), ir_dim(x, 1) / ir_dim(node, 1));
  ir_node *means = ir_reshape(ir_over(OP_MEAN, x, pixels), &groups);
  if (node->op == OP_MEAN) return ir_over(OP_MEAN, means, last);
  ir_node *variances = ir_reshape(ir_over(OP_VARIANCE, x, pixels), &groups);
  return ir_add(ir_over(OP_MEAN, variances, last), ir_over(OP_VARIANCE, means, last));
}
