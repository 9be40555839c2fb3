// What all optimizers share: choosing params, gradients, accumulation, clipping and averaging. An
// optimizer itself is only a rule for one param (rules.c, adam.c and muon.c).
#ifndef FRONTEND_NN_OPTIMIZER_H
#define FRONTEND_NN_OPTIMIZER_H

#include "frontend/nn/layer.h"

#include <gradplan/optim.h>

typedef struct optimizer {
  op_call call;
  plan_entry *entry;
  plan_optimizer_options options;
  ir_node *loss;             // NULL with ready gradients
  ir_node *loss_scale;       // an f32 variable that it is multiplied by, or NULL
  ir_node *rate;             // an f64 scalar
  ir_node *steps;            // the updates before this one, as an f64 scalar
  ir_node *due;              // whether this run updates; NULL if all do
  ir_node *momentum, *decay; // f64 scalars, or NULL where the optimizer has none or they are 0

  // The param being updated, and its value and gradient in f32 at least.
  ir_node *param, *weight, *grad;
} optimizer;

// Gives the next value of o->weight.
typedef ir_node *optimizer_rule(optimizer *o, const void *options);

optimizer optimizer_begin(const char *op, plan_entry *entry, plan_value loss, plan_value rate,
                          const plan_optimizer_options *options);
// Take the optimizer's own momentum or beta1, and its weight decay, unless those are scheduled.
void optimizer_take_momentum(optimizer *o, double momentum);
void optimizer_take_decay(optimizer *o, double decay);
// Applies `rule` to each param, and ends the call.
plan_status optimizer_run(optimizer *o, optimizer_rule *rule, const void *options);

// The buffer NAME.PARAM.`part`, as the type of o->weight. It starts as `value` everywhere.
ir_node *optimizer_read(const optimizer *o, const char *part, double value);
// Sets that buffer, or any variable, in the runs that update. Both return `value`.
ir_node *optimizer_write(const optimizer *o, const char *part, ir_node *value);
ir_node *optimizer_set(const optimizer *o, ir_node *variable, ir_node *value);

ir_node *optimizer_number(const optimizer *o, double number);

// x times an f64 scalar.
static inline ir_node *optimizer_scale(ir_node *x, ir_node *scalar) {
  return ir_mul(x, ir_cast(scalar, ir_dtype(x)));
}
// A float scalar, such as a learning rate, as f64. With `any_dtype` it may be an integer too.
ir_node *optimizer_scalar(const char *role, ir_node *x, bool any_dtype);

// ---- Pieces of rules (rules.c). Scalars are f64. ----

// Moves the buffer `part` toward x, and returns its new value. A NULL `decay` is 0.
ir_node *update_average(const optimizer *o, const char *part, ir_node *decay, ir_node *x);
// Applies the weight decay: to o->grad as an L2 penalty, or if it is decoupled, to o->weight.
void update_decay_weight(optimizer *o, bool decoupled);
// o->weight - rate * direction.
ir_node *update_descend(const optimizer *o, ir_node *rate, ir_node *direction);
// x / (sqrt(squares) + epsilon).
ir_node *update_over_root(ir_node *x, ir_node *squares, ir_node *epsilon);
// A decay of 1 would never move, and Adam would divide by 0.
void update_require_decay(const optimizer *o, const char *role, double decay);

static inline ir_node *update_one_minus(ir_node *x) { return ir_sub(ir_like(x, 1), x); }

#endif
