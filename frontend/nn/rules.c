// The pieces that update rules are made of, and the rules that have no more to them. Whatever
// depends only on the step is worked out as an f64 scalar, which the passes then share between the
// params.
#include "frontend/nn/optimizer.h"

#include <gradplan/ops.h>
#include <math.h>

// ---- Pieces ----

// a * x + y.
static ir_node *scale_and_add(ir_node *a, ir_node *x, ir_node *y) {
  return ir_add(optimizer_scale(x, a), y);
}

// decay * old + (1 - decay) * x.
static ir_node *blend(ir_node *decay, ir_node *old, ir_node *x) {
  if (!decay) return x;
  ir_node *kept = optimizer_scale(old, decay);
  return ir_add(kept, optimizer_scale(x, update_one_minus(decay)));
}

ir_node *update_average(const optimizer *o, const char *part, ir_node *decay, ir_node *x) {
  return optimizer_write(o, part, blend(decay, optimizer_read(o, part, 0), x));
}

void update_decay_weight(optimizer *o, bool decoupled) {
  if (!o->decay) return;
  if (decoupled)
    o->weight = optimizer_scale(o->weight, update_one_minus(ir_mul(o->rate, o->decay)));
  else
    o->grad = scale_and_add(o->decay, o->weight, o->grad);
}

ir_node *update_descend(const optimizer *o, ir_node *rate, ir_node *direction) {
  return ir_sub(o->weight, optimizer_scale(direction, rate));
}

ir_node *update_over_root(ir_node *x, ir_node *squares, ir_node *epsilon) {
  ir_node *root = ir_unary(OP_SQRT, squares);
  return ir_div(x, ir_add(root, ir_cast(epsilon, ir_dtype(x))));
}

void update_require_decay(const optimizer *o, const char *role, double decay) {
  if (op_require_range(o->call.graph, role, decay, 0, 1) && decay == 1)
    ir_fail(o->call.graph, PLAN_INVALID_ARGUMENT, "got %s = 1, expected less", role);
}

static ir_node *with_momentum(const optimizer *o, ir_node *push) {
  ir_node *old = optimizer_read(o, "momentum_buffer", 0);
  return optimizer_write(o, "momentum_buffer", scale_and_add(o->momentum, old, push));
}

// ---- SGD ----

plan_sgd_options plan_sgd_options_default(void) {
  return (plan_sgd_options){.common = plan_optimizer_options_default()};
}

static ir_node *sgd(optimizer *o, const void *options) {
  const plan_sgd_options *s = options;
  update_decay_weight(o, false);
  if (!o->momentum) return update_descend(o, o->rate, o->grad);
  ir_node *push = o->grad;
  if (s->dampening != 0) { // but not of the first gradient
    ir_node *damped = ir_scale(push, 1 - s->dampening);
    push = ir_select(ir_with(OP_EQ, o->steps, 0), push, damped);
  }
  ir_node *velocity = with_momentum(o, push);
  return update_descend(o, o->rate,
                        s->nesterov ? scale_and_add(o->momentum, velocity, o->grad) : velocity);
}

plan_status plan_sgd(plan_entry *entry, plan_value loss, plan_value rate,
                     const plan_sgd_options *options) {
  plan_sgd_options s = options ? *options : plan_sgd_options_default();
  optimizer o = optimizer_begin("sgd", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  optimizer_take_momentum(&o, s.momentum);
  optimizer_take_decay(&o, s.weight_decay);
  op_require_range(o.call.graph, "dampening", s.dampening, 0, 1);
  if (s.nesterov && (!o.momentum || s.dampening != 0))
    ir_fail(o.call.graph, PLAN_INVALID_ARGUMENT, "nesterov needs momentum, and no dampening");
  return optimizer_run(&o, sgd, &s);
}

// ---- RMSprop ----

plan_rmsprop_options plan_rmsprop_options_default(void) {
  return (plan_rmsprop_options){plan_optimizer_options_default(), .alpha = 0.99, .epsilon = 1e-8};
}

static ir_node *rmsprop(optimizer *o, const void *options) {
  const plan_rmsprop_options *s = options;
  update_decay_weight(o, false);
  ir_node *alpha = optimizer_number(o, s->alpha);
  ir_node *squares = update_average(o, "square_avg", alpha, ir_square(o->grad));
  if (s->centered) { // rounding can take the variance of a steady gradient below 0
    ir_node *mean = update_average(o, "grad_avg", alpha, o->grad);
    squares = ir_with(OP_MAX, ir_sub(squares, ir_square(mean)), 0);
  }
  ir_node *direction = update_over_root(o->grad, squares, optimizer_number(o, s->epsilon));
  return update_descend(o, o->rate, o->momentum ? with_momentum(o, direction) : direction);
}

plan_status plan_rmsprop(plan_entry *entry, plan_value loss, plan_value rate,
                         const plan_rmsprop_options *options) {
  plan_rmsprop_options s = options ? *options : plan_rmsprop_options_default();
  optimizer o = optimizer_begin("rmsprop", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  layer_require_epsilon(&o.call, s.epsilon);
  update_require_decay(&o, "alpha", s.alpha);
  optimizer_take_momentum(&o, s.momentum);
  optimizer_take_decay(&o, s.weight_decay);
  return optimizer_run(&o, rmsprop, &s);
}

// ---- Adagrad ----

plan_adagrad_options plan_adagrad_options_default(void) {
  return (plan_adagrad_options){plan_optimizer_options_default(), .epsilon = 1e-10};
}

static ir_node *adagrad(optimizer *o, const void *options) {
  const plan_adagrad_options *s = options;
  update_decay_weight(o, false);
  ir_node *old = optimizer_read(o, "sum", s->initial_sum);
  ir_node *squares = optimizer_write(o, "sum", ir_add(old, ir_square(o->grad)));
  ir_node *rate = ir_div(o->rate, ir_with(OP_ADD, ir_scale(o->steps, s->rate_decay), 1));
  return update_descend(o, rate,
                        update_over_root(o->grad, squares, optimizer_number(o, s->epsilon)));
}

plan_status plan_adagrad(plan_entry *entry, plan_value loss, plan_value rate,
                         const plan_adagrad_options *options) {
  plan_adagrad_options s = options ? *options : plan_adagrad_options_default();
  optimizer o = optimizer_begin("adagrad", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  layer_require_epsilon(&o.call, s.epsilon);
  op_require_range(o.call.graph, "rate_decay", s.rate_decay, 0, INFINITY);
  op_require_range(o.call.graph, "initial_sum", s.initial_sum, 0, INFINITY);
  optimizer_take_decay(&o, s.weight_decay);
  return optimizer_run(&o, adagrad, &s);
}

// ---- Adadelta ----

plan_adadelta_options plan_adadelta_options_default(void) {
  return (plan_adadelta_options){plan_optimizer_options_default(), .rho = 0.9, .epsilon = 1e-6};
}

// The gradient, times the root mean square of the earlier steps over that of the gradients.
static ir_node *adadelta(optimizer *o, const void *options) {
  const plan_adadelta_options *s = options;
  update_decay_weight(o, false);
  ir_node *rho = optimizer_number(o, s->rho);
  ir_node *squares =
      ir_with(OP_ADD, update_average(o, "square_avg", rho, ir_square(o->grad)), s->epsilon);
  ir_node *steps = ir_with(OP_ADD, optimizer_read(o, "acc_delta", 0), s->epsilon);
  ir_node *delta = ir_mul(ir_unary(OP_SQRT, ir_div(steps, squares)), o->grad);
  update_average(o, "acc_delta", rho, ir_square(delta));
  return update_descend(o, o->rate, delta);
}

plan_status plan_adadelta(plan_entry *entry, plan_value loss, plan_value rate,
                          const plan_adadelta_options *options) {
  plan_adadelta_options s = options ? *options : plan_adadelta_options_default();
  optimizer o = optimizer_begin("adadelta", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  layer_require_epsilon(&o.call, s.epsilon);
  op_require_range(o.call.graph, "rho", s.rho, 0, 1);
  optimizer_take_decay(&o, s.weight_decay);
  return optimizer_run(&o, adadelta, &s);
}

// ---- Lion (Chen et al., "Symbolic discovery of optimization algorithms", 2023) ----

plan_lion_options plan_lion_options_default(void) {
  return (plan_lion_options){plan_optimizer_options_default(), .beta1 = 0.9, .beta2 = 0.99};
}

static ir_node *lion(optimizer *o, const void *options) {
  const plan_lion_options *s = options;
  update_decay_weight(o, true);
  ir_node *mix = blend(o->momentum, optimizer_read(o, "exp_avg", 0), o->grad);
  update_average(o, "exp_avg", optimizer_number(o, s->beta2), o->grad);
  return update_descend(o, o->rate, node_of(plan_sign(value_of(mix))));
}

plan_status plan_lion(plan_entry *entry, plan_value loss, plan_value rate,
                      const plan_lion_options *options) {
  plan_lion_options s = options ? *options : plan_lion_options_default();
  optimizer o = optimizer_begin("lion", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  update_require_decay(&o, "beta1", s.beta1);
  update_require_decay(&o, "beta2", s.beta2);
  optimizer_take_momentum(&o, s.beta1);
  optimizer_take_decay(&o, s.weight_decay);
  return optimizer_run(&o, lion, &s);
}
