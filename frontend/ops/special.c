// The special functions that are no rows of IR_MATHS, and assertions.
#include "ir/special.h"

#include "frontend/ops/call.h"

#include <gradplan/ops.h>

plan_value plan_polygamma(int64_t n, plan_value x) {
  op_call call = OP_BEGIN("polygamma", x);
  return op_end(&call, ir_polygamma(n, call.args[0]));
}

plan_value plan_nextafter(plan_value from, plan_value to) {
  op_call call = OP_BEGIN("nextafter", from, to);
  ir_node *a = ir_adapt(call.op, call.args[0], ir_dtype(call.args[1]));
  return op_end(&call, ir_binary(OP_NEXTAFTER, a, ir_adapt(call.op, call.args[1], ir_dtype(a))));
}

// The result is chosen by the check's own, so whatever needs it, or its gradient, makes the check.
// Where x is empty there is nothing to choose, and a barrier does that.
plan_value plan_assert(plan_value x, plan_value condition, const char *message) {
  op_call call = OP_BEGIN("assert", x, condition);
  ir_node *node = call.args[0], *holds = call.args[1];
  if (!OP_REQUIRE(call.graph, message && *message, PLAN_INVALID_ARGUMENT,
                  "the message is NULL or empty") ||
      !OP_REQUIRE(call.graph, ir_dtype(holds) == PLAN_BOOL, PLAN_BAD_DTYPE,
                  "got condition %s, expected bool", TYPE_TEXT(holds)))
    return op_end(&call, NULL);
  ir_axes all = axes_all(ir_rank(holds));
  if (all) holds = ir_squeeze(ir_over(OP_AMIN, holds, all), all);
  ir_node *failures = ir_apply(OP_CHECK, ir_cast(ir_with(OP_EQ, holds, 0), PLAN_I32), NULL,
                               &(ir_attrs){.name = message, .count = 1, .asserts = true}, NULL);
  if (ir_count(node) == 0) return op_end(&call, ir_apply(OP_BARRIER, node, failures, NULL, NULL));
  return op_end(&call,
                ir_select(ir_with(OP_EQ, failures, 0), node, ir_cast(failures, ir_dtype(node))));
}
