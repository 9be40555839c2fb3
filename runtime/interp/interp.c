// Sends each node to its loop, and computes the literals and the range check.
#include "runtime/interp/loops.h"

#include <string.h>

bool interp_supports(ir_op op) {
  switch (op) {
  case OP_MAX_POOL:
  case OP_SUM_POOL:
  case OP_POOL_WINNER:
  case OP_UNPOOL:
  case OP_FOLD: return true;
  default:
    return ir_ops[op].class >= CLASS_LITERAL && ir_ops[op].class <= CLASS_SERIAL &&
           !op_is_internal(op);
  }
}

plan_status interp_check_failed(const char *what, int64_t value, int64_t count, plan_error *err) {
  return error_set(err, PLAN_OUT_OF_RANGE, "%s %lld is out of range [0, %lld)", what,
                   (long long)value, (long long)count);
}

static plan_status check(const ir_node *node, const void *x, void *out, plan_error *err) {
  for (int64_t i = 0, count = ir_count(node); i < count; i++) {
    int64_t value = get_integer(ir_dtype(node), x, i);
    if (value < 0 || value >= node->attrs->count)
      return interp_check_failed(node->attrs->name, value, node->attrs->count, err);
  }
  memcpy(out, x, (size_t)ir_bytes(node));
  return PLAN_OK;
}

GENERIC void iota(plan_dtype dtype, void *out, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (dtype_is_float(dtype))
      put_real(dtype, out, i, (double)i);
    else
      put_integer(dtype, out, i, i);
}

static void eval_by_class(const ir_node *node, void *const *inputs, void *out) {
  switch (ir_class_of(node)) {
  case CLASS_ELEMENTWISE: interp_elementwise(node, inputs, out); break;
  case CLASS_VIEW: interp_rearrange(node, inputs, out); break;
  case CLASS_REDUCE: interp_reduce(node, inputs[0], out); break;
  case CLASS_CONTRACT: interp_conv(node, inputs, out); break;
  default: interp_pool(node, inputs, out); break;
  }
}

plan_status interp_eval(const ir_node *node, void *const *inputs, void *out, bool blas,
                        plan_error *err) {
  if (!interp_supports(node->op))
    return error_set(err, PLAN_INTERNAL_ERROR, "the interpreter has no loop for %s",
                     ir_ops[node->op].name);
  if (ir_count(node) == 0) return PLAN_OK;
  switch (node->op) {
  case OP_CHECK: return check(node, inputs[0], out, err);
  case OP_FILL: interp_fill(ir_dtype(node), out, ir_count(node), node->value); break;
  case OP_CONSTANT: memcpy(out, node->attrs->data->bytes, (size_t)ir_bytes(node)); break;
  case OP_IOTA: WITH_DTYPE(ir_dtype(node), iota, out, ir_count(node)); break;
  case OP_GATHER:
  case OP_SCATTER:
  case OP_SCATTER_ADD: interp_index(node, inputs, out); break;
  case OP_UPDATE_AT: interp_rearrange(node, inputs, out); break;
  case OP_CUMSUM: interp_cumsum(node, inputs[0], out); break;
  case OP_MATMUL: interp_matmul(node, inputs, out, blas); break;
  case OP_UNFOLD: interp_pool(node, inputs, out); break;
  default: eval_by_class(node, inputs, out); break;
  }
  return PLAN_OK;
}
