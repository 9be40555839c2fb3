// Ops that work along axes: reductions, running sums, the softmax family and the top k.
#include "frontend/onnx/node.h"
#include "ir/along.h"

static ir_node *kept_or_dropped(const onnx_node *n, ir_node *reduced, ir_axes axes) {
  return onnx_int(n, "keepdims", 1) ? reduced : ir_squeeze(reduced, axes);
}

static ir_axes reduced_axes(const onnx_node *n) {
  onnx_ints listed = onnx_int_list(n, "axes", 1);
  int rank = ir_rank(onnx_input(n, 0));
  if (listed.count) return onnx_axis_set(onnx_axis_list(n, listed, rank));
  return onnx_int(n, "noop_with_empty_axes", 0) ? 0 : axes_all(rank);
}

// The row's variant is the reduction, and its unary op is applied to each element first. Integers
// go through f64 where only floats will do.
static ir_node *reduce(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  ir_op op = (ir_op)n->op->variant;
  ir_axes axes = reduced_axes(n);
  plan_dtype dtype = ir_dtype(x);
  if (n->op->unary) x = node_of(n->op->unary(value_of(x)));
  if (ir_ops[op].domain == ON_FLOAT && !dtype_is_float(dtype)) x = ir_cast(x, PLAN_F64);
  return kept_or_dropped(n, ir_cast(ir_over(op, x, axes), dtype), axes);
}

static ir_node *reduce_log_sum(onnx_node *n) {
  ir_node *sum = reduce(n);
  ir_node *real = dtype_is_float(ir_dtype(sum)) ? sum : ir_cast(sum, PLAN_F64);
  return ir_cast(ir_unary(OP_LOG, real), ir_dtype(sum));
}

static ir_node *arg_extreme(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), ir_rank(x));
  ONNX_REQUIRE(n, ir_dim(x, axis) > 0, "axis %d is empty", axis);
  bool last = onnx_int(n, "select_last_index", 0);
  ir_node *at = ir_over((ir_op)n->op->variant, last ? ir_flip(x, axis) : x, axes_one(axis));
  if (last) at = ir_sub(ir_like(at, (double)ir_dim(x, axis) - 1), at);
  return kept_or_dropped(n, at, axes_one(axis));
}

// The row's variant is the sum or the product.
static ir_node *running(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  int axis = onnx_axis(n, onnx_int_input(n, 1, 0), ir_rank(x));
  bool reverse = onnx_int(n, "reverse", 0);
  if (reverse) x = ir_flip(x, axis);
  if (onnx_int(n, "exclusive", 0)) x = ir_delay(x, axis, 1, n->op->variant == OP_CUMPROD);
  x = ir_running((ir_op)n->op->variant, x, axis);
  return reverse ? ir_flip(x, axis) : x;
}

static ir_node *running_log_sum(onnx_node *n) {
  return node_of(plan_logcumsumexp(value_of(onnx_input(n, 0)), onnx_int(n, "axis", 0)));
}

// Before opset 13, these ops worked over all the axes from `axis` on.
static ir_axes softmax_axes(const onnx_node *n) {
  int rank = ir_rank(onnx_input(n, 0));
  if (n->scope->opset >= 13) return axes_one(onnx_axis(n, onnx_int(n, "axis", -1), rank));
  return onnx_axes_from(onnx_axis(n, onnx_int(n, "axis", 1), rank), rank);
}

static ir_node *softmax(onnx_node *n) {
  return ir_over((ir_op)n->op->variant, onnx_input(n, 0), softmax_axes(n));
}

static ir_node *hardmax(onnx_node *n) {
  ir_node *x = onnx_input(n, 0);
  ir_axes axes = softmax_axes(n);
  plan_shape box = *ir_shape(x), line = PLAN_SHAPE(shape_count_over(&box, axes));
  for (int i = 0; i < box.rank; i++)
    if (!axes_has(axes, i)) box.dims[i] = 1;
  ir_node *position = ir_reshape(ir_iota(n->graph, PLAN_I64, &line, 0), &box);
  return ir_cast(ir_binary(OP_EQ, position, ir_over(OP_ARGMAX, x, axes)), ir_dtype(x));
}

static ir_node *top_k(onnx_node *n) {
  plan_value x = value_of(onnx_input(n, 0)), indices;
  int64_t k = onnx_int_input(n, 1, onnx_int(n, "k", -1)), axis = onnx_int(n, "axis", -1);
  plan_value values =
      (onnx_int(n, "largest", 1) ? plan_top_k : plan_bottom_k)(x, k, axis, &indices);
  onnx_set_output(n, 1, node_of(indices));
  return node_of(values);
}

#define REDUCE_ATTRIBUTES "axes keepdims=1|0 noop_with_empty_axes=0|1"

const onnx_op onnx_reduce_ops[] = {
    {"ArgMax", "x", "axis keepdims=1|0 select_last_index=0|1", arg_extreme, OP_ARGMAX},
    {"ArgMin", "x", "axis keepdims=1|0 select_last_index=0|1", arg_extreme, OP_ARGMIN},
    {"CumProd", "xd", "exclusive=0|1 reverse=0|1", running, OP_CUMPROD},
    {"CumSum", "xd", "exclusive=0|1 reverse=0|1", running, OP_CUMSUM},
    {"Hardmax", "x", "axis", hardmax},
    {"LogCumSumExp", "x", "axis", running_log_sum},
    {"LogSoftmax", "x", "axis", softmax, OP_LOG_SOFTMAX},
    {"ReduceL1", "x|d", REDUCE_ATTRIBUTES, reduce, OP_SUM, plan_abs},
    {"ReduceL2", "x|d", REDUCE_ATTRIBUTES, reduce, OP_NORM},
    {"ReduceLogSum", "x|d", REDUCE_ATTRIBUTES, reduce_log_sum, OP_SUM},
    {"ReduceLogSumExp", "x|d", REDUCE_ATTRIBUTES, reduce, OP_LOGSUMEXP},
    {"ReduceMax", "x|d", REDUCE_ATTRIBUTES, reduce, OP_AMAX},
    {"ReduceMean", "x|d", REDUCE_ATTRIBUTES, reduce, OP_MEAN},
    {"ReduceMin", "x|d", REDUCE_ATTRIBUTES, reduce, OP_AMIN},
    {"ReduceProd", "x|d", REDUCE_ATTRIBUTES, reduce, OP_PRODUCT},
    {"ReduceSum", "x|d", REDUCE_ATTRIBUTES, reduce, OP_SUM},
    {"ReduceSumSquare", "x|d", REDUCE_ATTRIBUTES, reduce, OP_SUM, plan_square},
    {"Softmax", "x", "axis", softmax, OP_SOFTMAX},
    {"TopK", "x|d", "axis k largest=1|0 sorted", top_k},
    {0},
};
