// One call of a public op. Most ops record several nodes, any of which may fail; the call puts the
// name that the user knows in front of the message:
//
//   op_call call = OP_BEGIN("rsqrt", x);
//   return op_end(&call, ir_reciprocal(ir_unary(OP_SQRT, call.args[0])));
#ifndef FRONTEND_OPS_CALL_H
#define FRONTEND_OPS_CALL_H

#include "frontend/record.h"
#include "ir/base/float_mode.h"

#define OP_MAX_ARGS 4

typedef struct op_call {
  const char *op;
  const char *name; // a layer's or an optimizer's, or NULL
  ir_graph *graph;
  bool failed_before;         // the graph's error is not this call's
  ir_node *args[OP_MAX_ARGS]; // all poison if the graph has failed
  float_mode host_mode;       // given back when the call ends, which it always must
} op_call;

// Starts a call on `g`, or on the graph that its required operands must share.
op_call op_begin_on(const char *op, ir_graph *g);
op_call op_begin(const char *op, const plan_value *operands, int count);
#define OP_BEGIN(op, ...)                                                                          \
  op_begin(op, (plan_value[]){__VA_ARGS__}, COUNT_OF(((plan_value[]){__VA_ARGS__})))
// The same for a list of one or more operands. Their nodes are NULL if the graph has failed.
op_call op_begin_list(const char *op, const plan_value *operands, size_t count,
                      ir_node ***out_nodes);

// `result`, or poison if the graph has failed, in which case `result` may be NULL.
plan_value op_end(const op_call *call, ir_node *result);
plan_status op_end_status(const op_call *call);

// A further operand, which `role` names in a message. An optional one is NULL if it is absent.
ir_node *op_operand(const op_call *call, const char *role, plan_value x);
ir_node *op_optional(const op_call *call, const char *role, plan_value x);

// ---- Checks. Each is true if it holds and the graph has not failed. ----

#define OP_REQUIRE(g, holds, ...) ((holds) ? !ir_failed(g) : (ir_fail(g, __VA_ARGS__), false))
#define SHAPE_TEXT(x) shape_text(ir_shape(x)).text
#define TYPE_TEXT(x) ir_type_text((x)->type).text

bool op_require_float(const char *role, const ir_node *x);
// That x has the dtype of `like`, and this shape.
bool op_require_type(const char *role, const ir_node *x, const ir_node *like, plan_shape shape);
// That x has this dtype, and broadcasts to `shape`.
bool op_require_broadcast(const char *role, const ir_node *x, plan_dtype dtype,
                          const plan_shape *shape);
// That a list of integers is no longer than a shape can be.
bool op_require_list(ir_graph *g, const char *role, const plan_shape *list);
bool op_require_positive(ir_graph *g, const char *role, int64_t number);
// That low <= number <= high, where `high` may be infinite.
bool op_require_range(ir_graph *g, const char *role, double number, double low, double high);

// ---- Small things that many ops need ----

static inline int op_axis(const op_call *call, const ir_node *x, int64_t axis) {
  return record_axis(call->op, x, ir_rank(x), axis);
}
// The factors of a product that is not to be rounded yet. If their dtypes differ, it will say so.
static inline void op_widen_pair(ir_node **a, ir_node **b) {
  if (ir_dtype(*a) != ir_dtype(*b)) return;
  *a = ir_widen(*a);
  *b = ir_widen(*b);
}
// precision.c: rounds the operands of a product, any of which may be NULL, as the graph's mixed
// precision has it.
void op_narrow_factors(ir_node **operands, int count);
// The product's result, given its first operand from before that.
static inline ir_node *op_product(ir_node *y, const ir_node *operand) {
  return ir_dtype(operand) == PLAN_F32 ? ir_widen(y) : y;
}
static inline ir_node *op_matmul(ir_node *a, ir_node *b) {
  ir_node *factors[] = {a, b};
  op_narrow_factors(factors, COUNT_OF(factors));
  return op_product(ir_matmul(factors[0], factors[1]), a);
}
// Counts and sums of short integers would overflow at once.
static inline ir_node *op_summable(ir_node *x) {
  return !dtype_is_float(ir_dtype(x)) && dtype_bits(ir_dtype(x)) < 32 ? ir_cast(x, PLAN_I64) : x;
}
// An exact integer with the dtype and shape of x.
static inline ir_node *op_integer_like(const ir_node *x, int64_t number) {
  return ir_fill(x->graph, ir_dtype(x), ir_shape(x), (ir_scalar){.integer = number});
}
// A vector, reshaped to broadcast along `axis` of a tensor with `rank` axes.
ir_node *op_along(ir_node *vector, int axis, int rank);
// The whole slices of x along `axis` that the elements of `index`, which are in range, name.
ir_node *op_take(ir_node *x, int axis, ir_node *index);
// Each slice of x along `axis`, `count` times in a row.
ir_node *op_repeat_each(ir_node *x, int axis, int64_t count);

#endif
