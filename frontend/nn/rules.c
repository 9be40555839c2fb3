// The update rule of each optimizer. Whatever depends only on the step is worked out as an f64
// scalar, which the passes then share between the params.
#include "frontend/nn/optimizer.h"

#include <gradplan/ops.h>
#include <math.h>

// ---- Pieces ----

// a * x + b * y.
static ir_node *blend(double a, ir_node *x, double b, ir_node *y) {
  ir_node *first = a == 1 ? x : ir_scale(x, a);
  return ir_add(first, b == 1 ? y : ir_scale(y, b));
}

// Moves the buffer `part` toward x, and returns its new value.
static ir_node *moving_average(const optimizer *o, const char *part, double decay, ir_node *x) {
  ir_node *old = optimizer_buffer(o, part, 0);
  return optimizer_set(o, old, blend(decay, old, 1 - decay, x));
}

// Weight decay as an L2 penalty, which joins the gradient.
static ir_node *penalized_grad(const optimizer *o, double decay) {
  return decay == 0 ? o->grad : blend(1, o->grad, decay, o->weight);
}

// Weight decay apart from the gradient: weight * (1 - rate * decay).
static ir_node *decayed_weight(const optimizer *o, double decay) {
  if (decay == 0) return o->weight;
  return optimizer_scale(o->weight, ir_with(OP_ADD, ir_scale(o->rate, -decay), 1));
}

static ir_node *descend(ir_node *weight, ir_node *rate, ir_node *direction) {
  return ir_sub(weight, optimizer_scale(direction, rate));
}

static ir_node *over_root(ir_node *x, ir_node *squares, double epsilon) {
  return ir_div(x, ir_with(OP_ADD, ir_unary(OP_SQRT, squares), epsilon));
}

static void require_not_negative(const optimizer *o, const char *role, double number) {
  op_require_range(o->call.graph, role, number, 0, INFINITY);
}

// A decay of 1 would never move, and Adam would divide by 0.
static void require_decay(const optimizer *o, const char *role, double decay) {
  if (op_require_range(o->call.graph, role, decay, 0, 1) && decay == 1)
    ir_fail(o->call.graph, PLAN_INVALID_ARGUMENT, "got %s = 1, expected less", role);
}

// ---- SGD ----

plan_sgd_options plan_sgd_options_default(void) {
  return (plan_sgd_options){.common = plan_optimizer_options_default()};
}

static ir_node *sgd(optimizer *o, const void *options) {
  const plan_sgd_options *s = options;
  ir_node *grad = penalized_grad(o, s->weight_decay), *push = grad;
  if (s->momentum == 0) return descend(o->weight, o->rate, grad);
  if (s->dampening != 0) // but not of the first gradient
    push = ir_select(ir_with(OP_EQ, o->steps, 0), grad, ir_scale(grad, 1 - s->dampening));
  ir_node *old = optimizer_buffer(o, "momentum_buffer", 0);
  ir_node *velocity = optimizer_set(o, old, blend(s->momentum, old, 1, push));
  return descend(o->weight, o->rate,
                 s->nesterov ? blend(1, grad, s->momentum, velocity) : velocity);
}

plan_status plan_sgd(plan_entry *entry, plan_value loss, plan_value rate,
                     const plan_sgd_options *options) {
  plan_sgd_options s = options ? *options : plan_sgd_options_default();
  optimizer o = optimizer_begin("sgd", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  require_not_negative(&o, "momentum", s.momentum);
  require_not_negative(&o, "weight_decay", s.weight_decay);
  op_require_range(o.call.graph, "dampening", s.dampening, 0, 1);
  if (s.nesterov && (s.momentum == 0 || s.dampening != 0))
    ir_fail(o.call.graph, PLAN_INVALID_ARGUMENT, "nesterov needs momentum, and no dampening");
  return optimizer_run(&o, sgd, &s);
}

// ---- Adam and AdamW ----

plan_adam_options plan_adam_options_default(void) {
  return (plan_adam_options){plan_optimizer_options_default(), .beta1 = 0.9, .beta2 = 0.999,
                             .epsilon = 1e-8};
}

plan_adam_options plan_adamw_options_default(void) {
  plan_adam_options options = plan_adam_options_default();
  options.weight_decay = 0.01;
  return options;
}

// 1 - beta^t: how much of an average that started at 0 is data after t steps.
static ir_node *bias_correction(const optimizer *o, double beta) {
  return ir_neg(ir_unary(OP_EXPM1, ir_scale(ir_with(OP_ADD, o->steps, 1), log(beta))));
}

// rate * (m / c1) / (sqrt(v / c2) + epsilon), with both corrections moved into scalars:
// (rate * sqrt(c2) / c1) * m / (sqrt(v) + epsilon * sqrt(c2)).
static ir_node *adam_step(optimizer *o, const plan_adam_options *s, ir_node *weight,
                          ir_node *grad) {
  ir_node *mean = moving_average(o, "exp_avg", s->beta1, grad);
  ir_node *squares = moving_average(o, "exp_avg_sq", s->beta2, ir_square(grad));
  if (s->amsgrad) {
    ir_node *peak = optimizer_buffer(o, "max_exp_avg_sq", 0);
    squares = optimizer_set(o, peak, ir_binary(OP_MAX, peak, squares));
  }
  ir_node *root = ir_unary(OP_SQRT, bias_correction(o, s->beta2));
  ir_node *rate = ir_div(ir_mul(o->rate, root), bias_correction(o, s->beta1));
  ir_node *epsilon = ir_cast(ir_scale(root, s->epsilon), ir_dtype(grad));
  return descend(weight, rate, ir_div(mean, ir_add(ir_unary(OP_SQRT, squares), epsilon)));
}

static ir_node *adam(optimizer *o, const void *options) {
  const plan_adam_options *s = options;
  return adam_step(o, s, o->weight, penalized_grad(o, s->weight_decay));
}

static ir_node *adamw(optimizer *o, const void *options) {
  const plan_adam_options *s = options;
  return adam_step(o, s, decayed_weight(o, s->weight_decay), o->grad);
}

static plan_status run_adam(optimizer o, optimizer_rule *rule, const plan_adam_options *s) {
  RECORD_CHECK_OPTIONS(o.call.graph, s);
  layer_require_epsilon(&o.call, s->epsilon);
  require_decay(&o, "beta1", s->beta1);
  require_decay(&o, "beta2", s->beta2);
  require_not_negative(&o, "weight_decay", s->weight_decay);
  return optimizer_run(&o, rule, s);
}

plan_status plan_adam(plan_entry *entry, plan_value loss, plan_value rate,
                      const plan_adam_options *options) {
  plan_adam_options s = options ? *options : plan_adam_options_default();
  return run_adam(optimizer_begin("adam", entry, loss, rate, &s.common), adam, &s);
}

plan_status plan_adamw(plan_entry *entry, plan_value loss, plan_value rate,
                       const plan_adam_options *options) {
  plan_adam_options s = options ? *options : plan_adamw_options_default();
  return run_adam(optimizer_begin("adamw", entry, loss, rate, &s.common), adamw, &s);
}

// ---- RMSprop ----

plan_rmsprop_options plan_rmsprop_options_default(void) {
  return (plan_rmsprop_options){plan_optimizer_options_default(), .alpha = 0.99, .epsilon = 1e-8};
}

static ir_node *rmsprop(optimizer *o, const void *options) {
  const plan_rmsprop_options *s = options;
  ir_node *grad = penalized_grad(o, s->weight_decay);
  ir_node *squares = moving_average(o, "square_avg", s->alpha, ir_square(grad));
  if (s->centered) { // rounding can take the variance of a steady gradient below 0
    ir_node *mean = moving_average(o, "grad_avg", s->alpha, grad);
    squares = ir_with(OP_MAX, ir_sub(squares, ir_square(mean)), 0);
  }
  ir_node *direction = over_root(grad, squares, s->epsilon);
  if (s->momentum != 0) {
    ir_node *old = optimizer_buffer(o, "momentum_buffer", 0);
    direction = optimizer_set(o, old, blend(s->momentum, old, 1, direction));
  }
  return descend(o->weight, o->rate, direction);
}

plan_status plan_rmsprop(plan_entry *entry, plan_value loss, plan_value rate,
                         const plan_rmsprop_options *options) {
  plan_rmsprop_options s = options ? *options : plan_rmsprop_options_default();
  optimizer o = optimizer_begin("rmsprop", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  layer_require_epsilon(&o.call, s.epsilon);
  require_decay(&o, "alpha", s.alpha);
  require_not_negative(&o, "momentum", s.momentum);
  require_not_negative(&o, "weight_decay", s.weight_decay);
  return optimizer_run(&o, rmsprop, &s);
}

// ---- Adagrad ----

plan_adagrad_options plan_adagrad_options_default(void) {
  return (plan_adagrad_options){plan_optimizer_options_default(), .epsilon = 1e-10};
}

static ir_node *adagrad(optimizer *o, const void *options) {
  const plan_adagrad_options *s = options;
  ir_node *grad = penalized_grad(o, s->weight_decay);
  ir_node *old = optimizer_buffer(o, "sum", s->initial_sum);
  ir_node *squares = optimizer_set(o, old, ir_add(old, ir_square(grad)));
  ir_node *rate = ir_div(o->rate, ir_with(OP_ADD, ir_scale(o->steps, s->rate_decay), 1));
  return descend(o->weight, rate, over_root(grad, squares, s->epsilon));
}

plan_status plan_adagrad(plan_entry *entry, plan_value loss, plan_value rate,
                         const plan_adagrad_options *options) {
  plan_adagrad_options s = options ? *options : plan_adagrad_options_default();
  optimizer o = optimizer_begin("adagrad", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  layer_require_epsilon(&o.call, s.epsilon);
  require_not_negative(&o, "rate_decay", s.rate_decay);
  require_not_negative(&o, "initial_sum", s.initial_sum);
  require_not_negative(&o, "weight_decay", s.weight_decay);
  return optimizer_run(&o, adagrad, &s);
}

// ---- Lion (Chen et al., "Symbolic discovery of optimization algorithms", 2023) ----

plan_lion_options plan_lion_options_default(void) {
  return (plan_lion_options){plan_optimizer_options_default(), .beta1 = 0.9, .beta2 = 0.99};
}

static ir_node *lion(optimizer *o, const void *options) {
  const plan_lion_options *s = options;
  ir_node *mix = blend(s->beta1, optimizer_buffer(o, "exp_avg", 0), 1 - s->beta1, o->grad);
  moving_average(o, "exp_avg", s->beta2, o->grad);
  ir_node *direction = node_of(plan_sign(value_of(mix)));
  return descend(decayed_weight(o, s->weight_decay), o->rate, direction);
}

plan_status plan_lion(plan_entry *entry, plan_value loss, plan_value rate,
                      const plan_lion_options *options) {
  plan_lion_options s = options ? *options : plan_lion_options_default();
  optimizer o = optimizer_begin("lion", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  require_decay(&o, "beta1", s.beta1);
  require_decay(&o, "beta2", s.beta2);
  require_not_negative(&o, "weight_decay", s.weight_decay);
  return optimizer_run(&o, lion, &s);
}
