#include "frontend/nn/layer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

void layer_name_call(op_call *call, const char *name) {
  if (name && *name)
    call->name = name;
  else
    ir_fail(call->graph, PLAN_BAD_NAME, "the name is NULL or empty");
}

op_call layer_begin(const char *op, plan_value x, const char *name) {
  op_call call = OP_BEGIN(op, x);
  layer_name_call(&call, name);
  op_require_float("input", call.args[0]);
  return call;
}

const char *layer_path(const op_call *call, const char *format, ...) {
  if (ir_failed(call->graph)) return "";
  va_list args;
  va_start(args, format);
  size_t start = strlen(call->name) + 1, rest = (size_t)vsnprintf(NULL, 0, format, args) + 1;
  va_end(args);
  char *path = record_alloc(call->graph, start + rest, 1);
  if (!path) return "";
  snprintf(path, start + 1, "%s.", call->name);
  va_start(args, format);
  vsnprintf(path + start, rest, format, args);
  va_end(args);
  return path;
}

// A failed graph makes no variable, and the absent one is no plan_graph.
static plan_graph *public_graph(const op_call *call) {
  return plan_value_graph(value_of(&call->graph->poison));
}

ir_node *layer_param(const op_call *call, const char *part, plan_shape shape, plan_init init) {
  const char *name = layer_path(call, "%s", part);
  return node_of(plan_param(public_graph(call), name, ir_dtype(call->args[0]), shape, init));
}

static ir_node *latest_buffer(const op_call *call, const char *part, plan_dtype dtype,
                              plan_shape shape, plan_init init) {
  const char *name = layer_path(call, "%s", part);
  return node_of(plan_latest(plan_buffer(public_graph(call), name, dtype, shape, init)));
}

ir_node *layer_buffer(const op_call *call, const char *part, plan_dtype dtype, plan_shape shape,
                      double value) {
  return latest_buffer(call, part, dtype, shape, layer_constant(value));
}

ir_node *layer_update(ir_node *y, ir_node *latest, ir_node *value) {
  return node_of(plan_effect(value_of(y), value_of(latest), value_of(value)));
}

// The generator is a cipher, so consecutive keys give unrelated bits.
ir_node *layer_random_key(const op_call *call) {
  plan_init seeded = plan_init_of(PLAN_INIT_RANDOM_BITS, 0, 0);
  ir_node *counter = latest_buffer(call, "counter", PLAN_I64, PLAN_SCALAR, seeded);
  return layer_update(counter, counter, ir_with(OP_ADD, counter, 1));
}

plan_init layer_uniform(int64_t fan) {
  double bound = fan > 0 ? 1 / sqrt((double)fan) : 0;
  return plan_init_of(PLAN_INIT_UNIFORM, -bound, bound);
}

static ir_node *affine(ir_node *x, ir_node *weight, ir_node *bias) {
  if (ir_rank(x) == 0 || ir_rank(weight) != 2 || ir_dim(weight, 1) != ir_dim(x, -1))
    return ir_fail(x->graph, PLAN_BAD_SHAPE,
                   "got input %s and weight %s, expected [..., in] and [out, in]", SHAPE_TEXT(x),
                   SHAPE_TEXT(weight));
  plan_shape shape = *ir_shape(x);
  shape.dims[shape.rank - 1] = ir_dim(weight, 0);
  if (ir_rank(x) == 1) x = ir_unsqueeze(x, 0);
  plan_dtype dtype = ir_dtype(x);
  if (bias && !op_require_type("bias", bias, x, PLAN_SHAPE(ir_dim(weight, 0)))) return x;
  if (bias) op_widen_pair(&x, &weight);
  ir_node *y = ir_reshape(ir_matmul(x, ir_transpose(weight)), &shape);
  return bias ? ir_cast(ir_add(y, ir_widen(bias)), dtype) : y;
}

ir_node *layer_affine(ir_node *x, ir_node *weight, ir_node *bias) {
  ir_node *operands[] = {x, weight, bias};
  op_narrow_factors(operands, COUNT_OF(operands));
  return op_product(affine(operands[0], operands[1], operands[2]), x);
}

bool layer_require_epsilon(const op_call *call, double epsilon) {
  return OP_REQUIRE(call->graph, epsilon > 0, PLAN_INVALID_ARGUMENT,
                    "epsilon must be above 0 (start the options from their _default function)");
}
