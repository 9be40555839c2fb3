// Ops that work along axes: reductions and softmax.
#include "frontend/ops/call.h"

#include <gradplan/ops.h>
#include <math.h>

static plan_value reduce(const char *name, ir_op op, plan_value x, plan_shape axes, bool keep) {
  op_call call = OP_BEGIN(name, x);
  ir_node *node = op == OP_SUM || op == OP_PRODUCT ? op_summable(call.args[0]) : call.args[0];
  ir_axes over = record_axes(name, node, axes);
  if ((op == OP_ARGMAX || op == OP_ARGMIN) && shape_count_over(ir_shape(node), over) == 0)
    ir_fail(call.graph, PLAN_BAD_SHAPE, "got shape %s, expected elements to choose from",
            SHAPE_TEXT(node));
  node = ir_over(op, node, over);
  return op_end(&call, keep ? node : ir_squeeze(node, over));
}

plan_value plan_sum(plan_value x) { return reduce("sum", OP_SUM, x, PLAN_ALL_AXES, false); }
plan_value plan_mean(plan_value x) { return reduce("mean", OP_MEAN, x, PLAN_ALL_AXES, false); }

plan_value plan_sum_over(plan_value x, plan_shape axes, bool keep) {
  return reduce("sum_over", OP_SUM, x, axes, keep);
}
plan_value plan_product_over(plan_value x, plan_shape axes, bool keep) {
  return reduce("product_over", OP_PRODUCT, x, axes, keep);
}
plan_value plan_max_over(plan_value x, plan_shape axes, bool keep) {
  return reduce("max_over", OP_AMAX, x, axes, keep);
}
plan_value plan_min_over(plan_value x, plan_shape axes, bool keep) {
  return reduce("min_over", OP_AMIN, x, axes, keep);
}
plan_value plan_argmax_over(plan_value x, plan_shape axes, bool keep) {
  return reduce("argmax_over", OP_ARGMAX, x, axes, keep);
}
plan_value plan_argmin_over(plan_value x, plan_shape axes, bool keep) {
  return reduce("argmin_over", OP_ARGMIN, x, axes, keep);
}
plan_value plan_mean_over(plan_value x, plan_shape axes, bool keep) {
  return reduce("mean_over", OP_MEAN, x, axes, keep);
}
plan_value plan_norm_over(plan_value x, plan_shape axes, bool keep) {
  return reduce("norm_over", OP_NORM, x, axes, keep);
}
plan_value plan_logsumexp_over(plan_value x, plan_shape axes, bool keep) {
  return reduce("logsumexp_over", OP_LOGSUMEXP, x, axes, keep);
}

plan_value plan_variance_over(plan_value x, plan_shape axes, bool keep, double correction) {
  op_call call = OP_BEGIN("variance_over", x);
  ir_node *node = call.args[0];
  ir_axes over = record_axes(call.op, node, axes);
  double count = (double)shape_count_over(ir_shape(node), over);
  ir_node *variance = ir_over(OP_VARIANCE, ir_widen(node), over);
  if (correction != 0) variance = ir_scale(variance, count / fmax(count - correction, 0));
  variance = ir_cast(variance, ir_dtype(node));
  return op_end(&call, keep ? variance : ir_squeeze(variance, over));
}

static plan_value along(ir_op op, plan_value x, int64_t axis) {
  op_call call = OP_BEGIN(ir_ops[op].name, x);
  return op_end(&call, ir_over(op, call.args[0], axes_one(op_axis(&call, call.args[0], axis))));
}

plan_value plan_softmax(plan_value x, int64_t axis) { return along(OP_SOFTMAX, x, axis); }
plan_value plan_log_softmax(plan_value x, int64_t axis) { return along(OP_LOG_SOFTMAX, x, axis); }
