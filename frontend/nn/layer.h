// What layers and optimizers share: a named call, and the variables under that name.
#ifndef FRONTEND_NN_LAYER_H
#define FRONTEND_NN_LAYER_H

#include "frontend/ops/call.h"

// Gives a call its name, which must not be NULL or empty.
void layer_name_call(op_call *call, const char *name);
// Starts a layer on its float input, which is args[0].
op_call layer_begin(const char *op, plan_value x, const char *name);

// "NAME." and then the formatted rest. The graph owns it; it is "" if the graph has failed.
const char *layer_path(const op_call *call, const char *format, ...) PRINTF_LIKE(2);

// The param NAME.`part`, with the dtype of the layer's input.
ir_node *layer_param(const op_call *call, const char *part, plan_shape shape, plan_init init);
// The buffer NAME.`part` as the effects so far have left it. It starts as `value` everywhere.
ir_node *layer_buffer(const op_call *call, const char *part, plan_dtype dtype, plan_shape shape,
                      double value);
// y, on which the buffer that was read as `latest` now becomes `value`.
ir_node *layer_update(ir_node *y, ir_node *latest, ir_node *value);
// A fresh key, from the buffer NAME.counter.
ir_node *layer_random_key(const op_call *call);

static inline plan_init layer_constant(double value) {
  return plan_init_of(PLAN_INIT_CONSTANT, value, 0);
}
// PyTorch's usual start for a weight or a bias: uniform within 1 / sqrt(fan).
plan_init layer_uniform(int64_t fan);

// x[..., in] times the transpose of weight[out, in], plus bias[out] unless that is NULL.
ir_node *layer_affine(ir_node *x, ir_node *weight, ir_node *bias);
// Checks a float that must be above 0, as it isn't in options that were only zeroed.
bool layer_require_epsilon(const op_call *call, double epsilon);

#endif
