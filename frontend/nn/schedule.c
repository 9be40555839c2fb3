// Learning-rate schedules, as scalar arithmetic on the step.
#include "frontend/nn/optimizer.h"

#include <math.h>

// args[0] and args[1] become the rate and the step, as f64 scalars.
static op_call begin_schedule(const char *op, plan_value rate, plan_value step, int64_t length) {
  op_call call = OP_BEGIN(op, rate, step);
  op_require_positive(call.graph, "length", length);
  call.args[0] = optimizer_scalar("rate", call.args[0], false);
  call.args[1] = optimizer_scalar("step", call.args[1], true);
  return call;
}

// Half a cosine: `from` until `step` reaches `start`, and `to` from `end` on.
static ir_node *anneal(ir_node *from, ir_node *to, ir_node *step, double start, double end) {
  if (end <= start) return to;
  ir_node *progress = ir_with(OP_DIV, ir_with(OP_SUB, step, start), end - start);
  ir_node *angle = ir_scale(ir_with(OP_MIN, ir_with(OP_MAX, progress, 0), 1), M_PI);
  ir_node *left = ir_scale(ir_with(OP_ADD, ir_unary(OP_COS, angle), 1), 0.5);
  return ir_add(to, ir_mul(ir_sub(from, to), left));
}

plan_value plan_warmup_schedule(plan_value rate, plan_value step, int64_t length) {
  op_call call = begin_schedule("warmup_schedule", rate, step, length);
  ir_node *progress = ir_with(OP_DIV, ir_with(OP_ADD, call.args[1], 1), (double)length);
  return op_end(&call, ir_mul(call.args[0], ir_with(OP_MIN, progress, 1)));
}

plan_value plan_cosine_schedule(plan_value rate, plan_value step, int64_t length,
                                double final_rate) {
  op_call call = begin_schedule("cosine_schedule", rate, step, length);
  op_require_range(call.graph, "final_rate", final_rate, 0, INFINITY);
  ir_node *last = ir_like(call.args[0], final_rate);
  return op_end(&call, anneal(call.args[0], last, call.args[1], 0, (double)length));
}

plan_value plan_step_schedule(plan_value rate, plan_value step, int64_t length, double factor) {
  op_call call = begin_schedule("step_schedule", rate, step, length);
  op_require_range(call.graph, "factor", factor, 0, INFINITY);
  ir_node *drops = ir_unary(OP_FLOOR, ir_with(OP_DIV, call.args[1], (double)length));
  return op_end(&call, ir_mul(call.args[0], ir_binary(OP_POW, ir_like(drops, factor), drops)));
}

plan_value plan_one_cycle_schedule(plan_value rate, plan_value step, int64_t length,
                                   double rising) {
  const double first_divisor = 25, last_divisor = 25e4; // PyTorch's
  op_call call = begin_schedule("one_cycle_schedule", rate, step, length);
  op_require_range(call.graph, "rising", rising, 0, 1);
  ir_node *peak = call.args[0], *now = call.args[1];
  double turn = rising * (double)length - 1, end = (double)length - 1;
  ir_node *up = anneal(ir_with(OP_DIV, peak, first_divisor), peak, now, 0, turn);
  ir_node *down = anneal(peak, ir_with(OP_DIV, peak, last_divisor), now, turn, end);
  return op_end(&call, ir_select(ir_with(OP_LE, now, turn), up, down));
}
