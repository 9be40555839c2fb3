// Adam and its kin, which keep averages of the gradient (m) and of its size (v). At step t, from 1,
// the corrections c1 and c2 are 1 - beta1^t and 1 - beta2^t.
#include "frontend/nn/optimizer.h"

#include <math.h>

#define USUAL_SETTINGS                                                                             \
  plan_optimizer_options_default(), .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8

static void take_settings(optimizer *o, double beta1, double beta2, double epsilon, double decay) {
  layer_require_epsilon(&o->call, epsilon);
  update_require_decay(o, "beta1", beta1);
  update_require_decay(o, "beta2", beta2);
  optimizer_take_momentum(o, beta1);
  optimizer_take_decay(o, decay);
  if (!o->momentum) o->momentum = optimizer_number(o, 0);
}

static ir_node *this_step(const optimizer *o) { return ir_with(OP_ADD, o->steps, 1); }

// How much of an average that started at 0 is data by now.
static ir_node *correction(const optimizer *o, ir_node *beta) {
  ir_node *t = this_step(o);
  return ir_neg(ir_unary(OP_EXPM1, ir_mul(t, ir_unary(OP_LOG, beta))));
}

typedef struct moments {
  ir_node *m, *v, *c2;
} moments;

static moments update_moments(const optimizer *o, double beta2) {
  ir_node *decay = optimizer_number(o, beta2);
  moments now = {update_average(o, "exp_avg", o->momentum, o->grad)};
  now.v = update_average(o, "exp_avg_sq", decay, ir_square(o->grad));
  now.c2 = correction(o, decay);
  return now;
}

// weight - rate * m / (sqrt(v / c2) + epsilon), with the correction moved into scalars:
// (rate * sqrt(c2)) * m / (sqrt(v) + epsilon * sqrt(c2)).
static ir_node *descend(const optimizer *o, ir_node *rate, moments now, double epsilon) {
  ir_node *root = ir_unary(OP_SQRT, now.c2);
  rate = ir_mul(rate, root);
  return update_descend(o, rate, update_over_root(now.m, now.v, ir_scale(root, epsilon)));
}

static ir_node *corrected_rate(const optimizer *o) {
  return ir_div(o->rate, correction(o, o->momentum));
}

// ---- Adam and AdamW ----

plan_adam_options plan_adam_options_default(void) { return (plan_adam_options){USUAL_SETTINGS}; }

plan_adam_options plan_adamw_options_default(void) {
  return (plan_adam_options){USUAL_SETTINGS, .weight_decay = 0.01};
}

static ir_node *adam_step(optimizer *o, const plan_adam_options *s, bool decoupled) {
  update_decay_weight(o, decoupled);
  moments now = update_moments(o, s->beta2);
  if (s->amsgrad) {
    ir_node *peak = optimizer_read(o, "max_exp_avg_sq", 0);
    now.v = optimizer_write(o, "max_exp_avg_sq", ir_binary(OP_MAX, peak, now.v));
  }
  return descend(o, corrected_rate(o), now, s->epsilon);
}

static ir_node *adam(optimizer *o, const void *options) { return adam_step(o, options, false); }
static ir_node *adamw(optimizer *o, const void *options) { return adam_step(o, options, true); }

static plan_status run_adam(optimizer o, optimizer_rule *rule, plan_adam_options s) {
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  take_settings(&o, s.beta1, s.beta2, s.epsilon, s.weight_decay);
  return optimizer_run(&o, rule, &s);
}

plan_status plan_adam(plan_entry *entry, plan_value loss, plan_value rate,
                      const plan_adam_options *options) {
  plan_adam_options s = options ? *options : plan_adam_options_default();
  return run_adam(optimizer_begin("adam", entry, loss, rate, &s.common), adam, s);
}

plan_status plan_adamw(plan_entry *entry, plan_value loss, plan_value rate,
                       const plan_adam_options *options) {
  plan_adam_options s = options ? *options : plan_adamw_options_default();
  return run_adam(optimizer_begin("adamw", entry, loss, rate, &s.common), adamw, s);
}

// ---- Adamax: the size is a fading maximum ----

plan_adamax_options plan_adamax_options_default(void) {
  return (plan_adamax_options){USUAL_SETTINGS};
}

static ir_node *adamax(optimizer *o, const void *options) {
  const plan_adamax_options *s = options;
  update_decay_weight(o, false);
  ir_node *m = update_average(o, "exp_avg", o->momentum, o->grad);
  ir_node *faded = ir_scale(optimizer_read(o, "exp_inf", 0), s->beta2);
  ir_node *peak = ir_binary(OP_MAX, faded, ir_with(OP_ADD, ir_unary(OP_ABS, o->grad), s->epsilon));
  ir_node *direction = ir_div(m, optimizer_write(o, "exp_inf", peak));
  return update_descend(o, corrected_rate(o), direction);
}

plan_status plan_adamax(plan_entry *entry, plan_value loss, plan_value rate,
                        const plan_adamax_options *options) {
  plan_adamax_options s = options ? *options : plan_adamax_options_default();
  optimizer o = optimizer_begin("adamax", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  take_settings(&o, s.beta1, s.beta2, s.epsilon, s.weight_decay);
  return optimizer_run(&o, adamax, &s);
}

// ---- NAdam (Dozat, "Incorporating Nesterov momentum into Adam", 2016) ----

plan_nadam_options plan_nadam_options_default(void) {
  return (plan_nadam_options){USUAL_SETTINGS, .momentum_decay = 4e-3};
}

// The momentum at step t: beta1 * (1 - 0.96^(t * momentum_decay) / 2).
static ir_node *mu_at(const optimizer *o, const plan_nadam_options *s, ir_node *t) {
  ir_node *faded = ir_unary(OP_EXP, ir_scale(t, s->momentum_decay * log(0.96)));
  return ir_mul(o->momentum, update_one_minus(ir_scale(faded, 0.5)));
}

typedef struct nadam_run {
  const plan_nadam_options *options;
  ir_node **shares; // of the gradient and of m; the first param works them out
} nadam_run;

static void find_shares(const optimizer *o, const nadam_run *run) {
  ir_node *t = this_step(o), *mu = mu_at(o, run->options, t);
  ir_node *next_mu = mu_at(o, run->options, ir_with(OP_ADD, t, 1));
  ir_node *old = node_of(plan_buffer(o->entry->graph, layer_path(&o->call, "mu_product"), PLAN_F64,
                                     PLAN_SCALAR, layer_constant(1)));
  ir_node *product = optimizer_set(o, old, ir_mul(old, mu)), *rest = update_one_minus(mu);
  run->shares[0] = ir_div(rest, update_one_minus(product));
  run->shares[1] = ir_div(next_mu, update_one_minus(ir_mul(product, next_mu)));
}

static ir_node *nadam(optimizer *o, const void *context) {
  const nadam_run *run = context;
  if (!run->shares[0]) find_shares(o, run);
  update_decay_weight(o, run->options->decoupled);
  moments now = update_moments(o, run->options->beta2);
  ir_node *fresh = optimizer_scale(o->grad, run->shares[0]);
  now.m = ir_add(fresh, optimizer_scale(now.m, run->shares[1]));
  return descend(o, o->rate, now, run->options->epsilon);
}

plan_status plan_nadam(plan_entry *entry, plan_value loss, plan_value rate,
                       const plan_nadam_options *options) {
  plan_nadam_options s = options ? *options : plan_nadam_options_default();
  optimizer o = optimizer_begin("nadam", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  take_settings(&o, s.beta1, s.beta2, s.epsilon, s.weight_decay);
  op_require_range(o.call.graph, "momentum_decay", s.momentum_decay, 0, INFINITY);
  ir_node *shares[2] = {NULL};
  return optimizer_run(&o, nadam, &(nadam_run){&s, shares});
}

// ---- RAdam (Liu et al., "On the variance of the adaptive learning rate and beyond", 2020) ----

plan_radam_options plan_radam_options_default(void) { return (plan_radam_options){USUAL_SETTINGS}; }

// v is as good as the mean of rho squares, and at most of `most`. Until that is above 5, the step
// is m alone. Then it is Adam's, times sqrt((rho - 4) (rho - 2) / rho) over the same of `most`.
static ir_node *radam(optimizer *o, const void *options) {
  const plan_radam_options *s = options;
  update_decay_weight(o, s->decoupled);
  moments now = update_moments(o, s->beta2);
  double most = 2 / (1 - s->beta2) - 1;
  ir_node *odds = ir_div(update_one_minus(now.c2), now.c2);
  ir_node *rho = ir_with(OP_ADD, ir_scale(ir_mul(this_step(o), odds), -2), most);
  ir_node *spread = ir_with(OP_SUB, rho, 4);
  spread = ir_div(ir_mul(spread, ir_with(OP_SUB, rho, 2)), rho);
  ir_node *gain =
      ir_unary(OP_SQRT, ir_mul(ir_scale(spread, most / ((most - 4) * (most - 2))), now.c2));
  ir_node *adapted =
      optimizer_scale(update_over_root(now.m, now.v, optimizer_number(o, s->epsilon)), gain);
  ir_node *direction = ir_select(ir_with(OP_LE, rho, 5), now.m, adapted);
  return update_descend(o, corrected_rate(o), direction);
}

plan_status plan_radam(plan_entry *entry, plan_value loss, plan_value rate,
                       const plan_radam_options *options) {
  plan_radam_options s = options ? *options : plan_radam_options_default();
  optimizer o = optimizer_begin("radam", entry, loss, rate, &s.common);
  RECORD_CHECK_OPTIONS(o.call.graph, &s);
  take_settings(&o, s.beta1, s.beta2, s.epsilon, s.weight_decay);
  return optimizer_run(&o, radam, &s);
}
