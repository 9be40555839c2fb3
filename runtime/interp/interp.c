// Sends each node to its loop, and computes the literals and the range check.
#include "runtime/interp/loops.h"

#include <string.h>

typedef enum loop {
  NO_LOOP,
  LOOP_LITERAL,
  LOOP_CHECK,
  LOOP_ELEMENTWISE,
  LOOP_REARRANGE,
  LOOP_INDEX,
  LOOP_REDUCE,
  LOOP_RUNNING,
  LOOP_SORT,
  LOOP_MATMUL,
  LOOP_CONV,
  LOOP_ATTENTION,
  LOOP_WINDOW
} loop;

static loop loop_of(ir_op op) {
  switch (op) {
  case OP_FILL:
  case OP_CONSTANT:
  case OP_IOTA: return LOOP_LITERAL;
  case OP_CHECK: return LOOP_CHECK;
  case OP_RESHAPE:
  case OP_PERMUTE:
  case OP_EXPAND:
  case OP_SLICE:
  case OP_PAD:
  case OP_CONCAT:
  case OP_SLICE_AT:
  case OP_UPDATE_AT: return LOOP_REARRANGE;
  case OP_GATHER:
  case OP_SCATTER:
  case OP_SCATTER_ADD:
  case OP_SCATTER_MUL:
  case OP_SCATTER_MAX:
  case OP_SCATTER_MIN: return LOOP_INDEX;
  case OP_ARGSORT: return LOOP_SORT;
  case OP_MATMUL: return LOOP_MATMUL;
  case OP_CONV:
  case OP_CONV_INPUT:
  case OP_CONV_WEIGHT: return LOOP_CONV;
  case OP_ATTENTION: return LOOP_ATTENTION;
  case OP_UNFOLD:
  case OP_MAX_POOL:
  case OP_SUM_POOL:
  case OP_POOL_WINNER:
  case OP_UNPOOL:
  case OP_FOLD: return LOOP_WINDOW;
  default:
    if (ir_ops[op].class == CLASS_ELEMENTWISE) return LOOP_ELEMENTWISE;
    if (op_is_running(op)) return LOOP_RUNNING;
    return op_combiner(op) == OP_POISON ? NO_LOOP : LOOP_REDUCE;
  }
}

bool interp_supports(ir_op op) { return loop_of(op) != NO_LOOP; }

plan_status interp_check_failed(const char *what, int64_t value, int64_t count, plan_error *err) {
  if (count < 0) return error_set(err, PLAN_ASSERTION_FAILED, "%s", what);
  return error_set(err, PLAN_OUT_OF_RANGE, "%s %lld is out of range [0, %lld)", what,
                   (long long)value, (long long)count);
}

static plan_status check(const ir_node *node, const void *x, void *out, plan_error *err) {
  for (int64_t i = 0, count = ir_count(node); i < count; i++) {
    int64_t value = get_integer(ir_dtype(node), x, i);
    if (value < 0 || value >= node->attrs->count)
      return interp_check_failed(node->attrs->name, value, interp_reported_count(node), err);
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

static void literal(const ir_node *node, void *out) {
  if (node->op == OP_FILL)
    interp_fill(ir_dtype(node), out, ir_count(node), node->value);
  else if (node->op == OP_CONSTANT)
    memcpy(out, node->attrs->data->bytes, (size_t)ir_bytes(node));
  else
    WITH_DTYPE(ir_dtype(node), iota, out, ir_count(node));
}

static plan_status no_loop(const ir_node *node, plan_error *err) {
  return error_set(err, PLAN_INTERNAL_ERROR, "the interpreter has no loop for %s in %s",
                   ir_ops[node->op].name, plan_dtype_name(ir_dtype(node)));
}

plan_status interp_eval(const ir_node *node, void *const *inputs, void *out, bool blas,
                        plan_error *err) {
  loop chosen = loop_of(node->op);
  if (chosen != NO_LOOP && ir_count(node) == 0) return PLAN_OK;
  switch (chosen) {
  case NO_LOOP: return no_loop(node, err);
  case LOOP_CHECK: return check(node, inputs[0], out, err);
  case LOOP_ELEMENTWISE:
    return interp_elementwise(node, inputs, out) ? PLAN_OK : no_loop(node, err);
  case LOOP_LITERAL: literal(node, out); break;
  case LOOP_REARRANGE: interp_rearrange(node, inputs, out); break;
  case LOOP_INDEX: interp_index(node, inputs, out); break;
  case LOOP_REDUCE: interp_reduce(node, inputs[0], out); break;
  case LOOP_RUNNING: interp_running(node, inputs, out); break;
  case LOOP_SORT: interp_argsort(node, inputs[0], out); break;
  case LOOP_MATMUL: interp_matmul(node, inputs, out, blas); break;
  case LOOP_CONV: interp_conv(node, inputs, out); break;
  case LOOP_ATTENTION: interp_attention(node, inputs, out); break;
  case LOOP_WINDOW: interp_pool(node, inputs, out); break;
  }
  return PLAN_OK;
}
