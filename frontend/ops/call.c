#include "frontend/ops/call.h"

#include "ir/base/text.h"

#include <math.h>
#include <string.h>

op_call op_begin_on(const char *op, ir_graph *g) {
  op_call call = {
      .op = op, .graph = g, .failed_before = ir_failed(g), .host_mode = float_mode_enter()};
  for (int i = 0; i < OP_MAX_ARGS; i++) call.args[i] = &g->poison;
  return call;
}

op_call op_begin(const char *op, const plan_value *operands, int count) {
  ir_node *nodes[OP_MAX_ARGS] = {NULL};
  for (int i = 0; i < count; i++) nodes[i] = node_of(operands[i]);
  op_call call = op_begin_on(op, ir_common_graph(op, nodes, count));
  for (int i = 0; i < count && !call.failed_before; i++) call.args[i] = nodes[i];
  return call;
}

op_call op_begin_list(const char *op, const plan_value *operands, size_t count,
                      ir_node ***out_nodes) {
  ir_graph *g = ir_absent_graph();
  for (size_t i = 0; operands && i < count && g == ir_absent_graph(); i++)
    g = node_of(operands[i])->graph;
  op_call call = op_begin_on(op, g);
  ir_node **nodes = NULL;
  if (OP_REQUIRE(g, count <= INT32_MAX, PLAN_INVALID_ARGUMENT, "got %zu operands", count))
    nodes = record_alloc(g, count, sizeof(ir_node *));
  for (size_t i = 0; nodes && operands && i < count; i++) nodes[i] = node_of(operands[i]);
  if (nodes) ir_common_graph(op, nodes, (int)count);
  *out_nodes = ir_failed(g) ? NULL : nodes;
  return call;
}

// `message` without a leading "op: ", if it has one.
static const char *after_name(const char *message, const char *op) {
  size_t length = strlen(op);
  bool named = strncmp(message, op, length) == 0 && strncmp(message + length, ": ", 2) == 0;
  return named ? message + length + 2 : message;
}

plan_status op_end_status(const op_call *call) {
  float_mode_leave(call->host_mode);
  plan_error *err = &call->graph->arena->error;
  if (err->code == PLAN_OK || call->failed_before) return err->code;
  // The name of the node that failed would mean nothing to the caller.
  plan_error cause = *err;
  const char *detail = after_name(cause.message, call->op);
  for (int op = 0; op < OP_COUNT && detail == cause.message; op++)
    detail = after_name(cause.message, ir_ops[op].name);
  return call->name ? error_set(err, cause.code, "%s \"%s\": %s", call->op, call->name, detail)
                    : error_set(err, cause.code, "%s: %s", call->op, detail);
}

plan_value op_end(const op_call *call, ir_node *result) {
  return value_of(op_end_status(call) == PLAN_OK ? result : &call->graph->poison);
}

ir_node *op_operand(const op_call *call, const char *role, plan_value x) {
  ir_node *node = node_of(x);
  bool fits =
      OP_REQUIRE(call->graph, node->graph == call->graph, PLAN_INVALID_ARGUMENT, "%s %s", role,
                 node->graph == ir_absent_graph() ? "is absent (PLAN_NONE, or never set)"
                                                  : "is a value from another graph");
  return fits ? node : &call->graph->poison;
}

ir_node *op_optional(const op_call *call, const char *role, plan_value x) {
  return value_is_given(x) ? op_operand(call, role, x) : NULL;
}

// ---- Checks ----

bool op_require_float(const char *role, const ir_node *x) {
  return OP_REQUIRE(x->graph, dtype_is_float(ir_dtype(x)), PLAN_BAD_DTYPE,
                    "got %s %s, expected a float dtype (use plan_cast)", role, TYPE_TEXT(x));
}

bool op_require_type(const char *role, const ir_node *x, const ir_node *like, plan_shape shape) {
  ir_type expected = {ir_dtype(like), shape};
  return OP_REQUIRE(x->graph, ir_type_equal(x->type, &expected),
                    ir_dtype(x) == expected.dtype ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
                    "got %s %s, expected %s", role, TYPE_TEXT(x), ir_type_text(&expected).text);
}

bool op_require_broadcast(const char *role, const ir_node *x, plan_dtype dtype,
                          const plan_shape *shape) {
  plan_shape joint;
  bool fits = shape_broadcast(ir_shape(x), shape, &joint) && shape_equal(&joint, shape);
  return OP_REQUIRE(x->graph, fits && ir_dtype(x) == dtype, fits ? PLAN_BAD_DTYPE : PLAN_BAD_SHAPE,
                    "got %s %s, expected %s that broadcasts to %s", role, TYPE_TEXT(x),
                    plan_dtype_name(dtype), shape_text(shape).text);
}

bool op_require_list(ir_graph *g, const char *role, const plan_shape *list) {
  return OP_REQUIRE(g, list->rank >= 0 && list->rank <= PLAN_MAX_RANK, PLAN_BAD_SHAPE,
                    "got %s of rank %d, expected 0 to %d", role, list->rank, PLAN_MAX_RANK);
}

bool op_require_positive(ir_graph *g, const char *role, int64_t number) {
  return OP_REQUIRE(g, number > 0, PLAN_INVALID_ARGUMENT, "got %s = %lld, expected at least 1",
                    role, (long long)number);
}

typedef struct range_failure {
  ir_graph *graph;
  const char *role;
  double number, low, high;
} range_failure;

static void report_range(void *context) {
  const range_failure *failure = context;
  enum { DIGITS = 9 };
  text t = {.arena = failure->graph->arena};
  text_printf(&t, "got %s = ", failure->role);
  text_number(&t, failure->number, DIGITS);
  text_printf(&t, isinf(failure->high) ? ", expected at least " : ", expected ");
  text_number(&t, failure->low, DIGITS);
  if (!isinf(failure->high)) {
    text_printf(&t, " to ");
    text_number(&t, failure->high, DIGITS);
  }
  ir_fail(failure->graph, PLAN_INVALID_ARGUMENT, "%s", text_string(&t));
}

bool op_require_range(ir_graph *g, const char *role, double number, double low, double high) {
  if (!ir_failed(g) && !(number >= low && number <= high))
    arena_guard(g->arena, report_range, &(range_failure){g, role, number, low, high});
  return !ir_failed(g);
}

// ---- Small things that many ops need ----

ir_node *op_along(ir_node *vector, int axis, int rank) {
  plan_shape shape = {0};
  for (int i = 0; i < rank; i++) shape_append(&shape, i == axis ? ir_count(vector) : 1);
  return ir_reshape(vector, &shape);
}

ir_node *op_take(ir_node *x, int axis, ir_node *index) {
  plan_shape listed = *ir_shape(x), shape = *ir_shape(x);
  listed.dims[axis] = ir_count(index);
  shape_remove(&shape, axis);
  for (int i = 0; i < ir_rank(index); i++) shape_insert(&shape, axis + i, ir_dim(index, i));
  index = ir_expand(op_along(index, axis, ir_rank(x)), &listed);
  return ir_reshape(ir_apply(OP_GATHER, x, index, &(ir_attrs){.axis = axis}, NULL), &shape);
}

ir_node *op_repeat_each(ir_node *x, int axis, int64_t count) {
  plan_shape copies = *ir_shape(x), shape = *ir_shape(x);
  shape_insert(&copies, axis + 1, count);
  x = ir_expand(ir_unsqueeze(x, axis + 1), &copies);
  shape.dims[axis] = ir_dim(x, axis) * ir_dim(x, axis + 1);
  return ir_reshape(x, &shape);
}
