// Top-k, as a scan that picks the largest of the elements that are left.
#include "frontend/ops/call.h"

#include <gradplan/control.h>
#include <gradplan/ops.h>
#include <math.h>

typedef struct ranking {
  ir_node *x;
  int axis;
} ranking;

// Maps the mask of the elements that are left to the next mask and the position picked.
static void pick_largest(void *context, const plan_value *args, plan_value *out_results) {
  const ranking *job = context;
  ir_node *x = job->x, *left = node_of(args[0]);
  ir_axes axes = axes_one(job->axis);
  ir_node *peak = ir_over(OP_AMAX, ir_select(left, x, ir_like(x, -INFINITY)), axes);
  ir_node *is_peak = ir_binary(OP_OR, ir_binary(OP_EQ, x, peak), ir_binary(OP_NE, x, x));
  plan_dtype dtype = ir_dim(x, job->axis) < INT32_MAX ? PLAN_I32 : PLAN_I64;
  ir_node *position = ir_iota(x->graph, dtype, ir_shape(x), job->axis);
  ir_node *candidates =
      ir_select(ir_binary(OP_AND, left, is_peak), position, ir_like(position, INFINITY));
  ir_node *first = ir_over(OP_AMIN, candidates, axes);
  out_results[0] = value_of(ir_binary(OP_AND, left, ir_binary(OP_NE, position, first)));
  out_results[1] = value_of(ir_cast(ir_squeeze(first, axes), PLAN_I64));
}

plan_value plan_top_k(plan_value x, int64_t k, int64_t axis, plan_value *out_indices) {
  op_call call = OP_BEGIN("top_k", x);
  ir_node *node = call.args[0];
  ranking job = {ir_unary(OP_STOP_GRADIENT, node), op_axis(&call, node, axis)};
  if (k < 0 || k > ir_dim(node, job.axis))
    ir_fail(call.graph, PLAN_BAD_SHAPE, "got k = %lld, expected 0 to the size of axis %d of %s",
            (long long)k, job.axis, SHAPE_TEXT(node));

  plan_graph *g = plan_value_graph(x);
  plan_value everything = plan_full(g, PLAN_BOOL, *ir_shape(node), 1), results[2];
  plan_scan(g, plan_function_of(pick_largest, &job, 1, 2), &everything, 1, k, NULL, results);
  ir_node *indices = ir_move_axis(node_of(results[1]), 0, job.axis);
  ir_node *values = ir_apply(OP_GATHER, node, indices, &(ir_attrs){.axis = job.axis}, NULL);
  if (out_indices) *out_indices = value_of(ir_failed(call.graph) ? &call.graph->poison : indices);
  return op_end(&call, values);
}
