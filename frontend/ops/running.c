// Running totals along an axis.
#include "frontend/ops/call.h"
#include "ir/along.h"

#include <float.h>
#include <gradplan/ops.h>
#include <math.h>

static plan_value running_total(ir_op op, plan_value x, int64_t axis) {
  op_call call = OP_BEGIN(ir_ops[op].name, x);
  int at = op_axis(&call, call.args[0], axis);
  return op_end(&call, ir_running(op, op_summable(call.args[0]), at));
}

plan_value plan_cumsum(plan_value x, int64_t axis) { return running_total(OP_CUMSUM, x, axis); }
plan_value plan_cumprod(plan_value x, int64_t axis) { return running_total(OP_CUMPROD, x, axis); }

static plan_value running_extreme(ir_op op, plan_value x, int64_t axis, plan_value *out_indices) {
  op_call call = OP_BEGIN(ir_ops[op].name, x);
  ir_node *y = ir_running(op, call.args[0], op_axis(&call, call.args[0], axis));
  if (out_indices) *out_indices = value_of(ir_failed(call.graph) ? y : ir_running_winner(y));
  return op_end(&call, y);
}

plan_value plan_cummax(plan_value x, int64_t axis, plan_value *out_indices) {
  return running_extreme(OP_CUMMAX, x, axis, out_indices);
}
plan_value plan_cummin(plan_value x, int64_t axis, plan_value *out_indices) {
  return running_extreme(OP_CUMMIN, x, axis, out_indices);
}

// y[i] = m[i] + log s[i], with s[i] = e^(m[i - 1] - m[i]) s[i - 1] + e^(x[i] - m[i]), for any m.
// With m near the largest x so far, nothing overflows. It is whole, so that most factors are
// exactly 1, and no error builds up along a line that rises slowly.
plan_value plan_logcumsumexp(plan_value x, int64_t axis) {
  op_call call = OP_BEGIN("logcumsumexp", x);
  int at = op_axis(&call, call.args[0], axis);
  if (!op_require_float("input", call.args[0])) return op_end(&call, NULL);
  ir_node *wide = ir_widen(call.args[0]);
  double most = ir_dtype(wide) == PLAN_F64 ? DBL_MAX : FLT_MAX;
  ir_node *finite = ir_with(OP_MAX, ir_with(OP_MIN, wide, most), -most);
  ir_node *m = ir_running(OP_CUMMAX, ir_unary(OP_ROUND, finite), at);
  ir_node *factors = ir_unary(OP_EXP, ir_sub(ir_delay(m, at, 1, -INFINITY), m));
  ir_node *s = ir_recurrence(factors, ir_unary(OP_EXP, ir_sub(wide, m)), at);
  ir_node *is_empty = ir_with(OP_EQ, s, 0); // a start of -inf has no gradient
  ir_node *y = ir_add(m, ir_unary(OP_LOG, ir_select(is_empty, ir_like(s, 1), s)));
  y = ir_select(is_empty, ir_like(y, -INFINITY), y);
  return op_end(&call, ir_cast(y, ir_dtype(call.args[0])));
}
