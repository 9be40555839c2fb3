// What all optimizers share: choosing params, gradients, accumulation, clipping and averaging. An
// optimizer itself is only a rule for one param (frontend/nn/rules.c).
#ifndef FRONTEND_NN_OPTIMIZER_H
#define FRONTEND_NN_OPTIMIZER_H

#include "frontend/nn/layer.h"

#include <gradplan/optim.h>

typedef struct optimizer {
  op_call call;
  plan_entry *entry;
  plan_optimizer_options options;
  ir_node *loss;  // NULL with ready gradients
  ir_node *rate;  // an f64 scalar
  ir_node *steps; // the updates before this one, as an f64 scalar
  ir_node *due;   // with accumulation, whether this run updates; else NULL

  // The param being updated, and its value and gradient in f32 at least.
  ir_node *param, *weight, *grad;
} optimizer;

// Gives the next value of o->weight.
typedef ir_node *optimizer_rule(optimizer *o, const void *options);

optimizer optimizer_begin(const char *op, plan_entry *entry, plan_value loss, plan_value rate,
                          const plan_optimizer_options *options);
// Applies `rule` to each param, and ends the call.
plan_status optimizer_run(optimizer *o, optimizer_rule *rule, const void *options);

// The buffer NAME.PARAM.`part`, with the type of o->weight, starting as `value` everywhere.
ir_node *optimizer_buffer(const optimizer *o, const char *part, double value);
// Sets a variable in the runs that update, and returns `value`.
ir_node *optimizer_set(const optimizer *o, ir_node *variable, ir_node *value);

// x times an f64 scalar.
static inline ir_node *optimizer_scale(ir_node *x, ir_node *scalar) {
  return ir_mul(x, ir_cast(scalar, ir_dtype(x)));
}
// A float scalar, such as a learning rate, as f64. With `any_dtype` it may be an integer too.
ir_node *optimizer_scalar(const char *role, ir_node *x, bool any_dtype);

#endif
