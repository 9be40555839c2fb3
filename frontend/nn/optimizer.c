#include "frontend/nn/optimizer.h"

#include <gradplan/grad.h>
#include <math.h>
#include <string.h>

#define DEFAULT_NAME "optimizer"
// As in PyTorch's GradScaler: the first scale, and the steps without an overflow that double it.
#define FIRST_LOSS_SCALE 65536
#define STEPS_TO_GROW 2000

plan_optimizer_options plan_optimizer_options_default(void) {
  return (plan_optimizer_options){.average_decay = 0.999};
}

static op_call begin_named(const char *op, plan_graph *g, const char *name) {
  op_call call = op_begin_on(op, graph_of(g));
  layer_name_call(&call, name ? name : DEFAULT_NAME);
  return call;
}

static ir_node *counter(const op_call *call, plan_graph *g, const char *part) {
  const char *name = layer_path(call, "%s", part);
  return node_of(plan_buffer(g, name, PLAN_I64, PLAN_SCALAR, layer_constant(0)));
}

plan_value plan_optimizer_step(plan_graph *g, const char *name) {
  op_call call = begin_named("optimizer_step", g, name);
  return op_end(&call, counter(&call, g, "step"));
}

ir_node *optimizer_scalar(const char *role, ir_node *x, bool any_dtype) {
  if (!any_dtype) op_require_float(role, x);
  if (ir_count(x) != 1)
    return ir_fail(x->graph, PLAN_BAD_SHAPE, "got %s %s, expected a scalar", role, TYPE_TEXT(x));
  return ir_cast(ir_squeeze(x, axes_all(ir_rank(x))), PLAN_F64);
}

// A collective that is only made in a data-parallel entry, and if the ranks' x differ.
static ir_node *shared_by_ranks(ir_op op, ir_node *x) {
  return ir_apply(op, x, NULL, &(ir_attrs){.implicit = true}, NULL);
}

static void average_over_ranks(plan_value *grads, size_t count) {
  for (size_t i = 0; i < count; i++)
    grads[i] = value_of(shared_by_ranks(OP_ALL_MEAN, node_of(grads[i])));
}

optimizer optimizer_begin(const char *op, plan_entry *entry, plan_value loss, plan_value rate,
                          const plan_optimizer_options *options) {
  optimizer o = {begin_named(op, entry ? entry->graph : NULL, options->name), entry, *options};
  ir_graph *g = o.call.graph;
  RECORD_CHECK_OPTIONS(g, options);
  if (!options->grads) o.loss = op_operand(&o.call, "the loss", loss);
  if (o.loss && op_require_float("loss", o.loss) && ir_count(o.loss) != 1)
    ir_fail(g, PLAN_BAD_SHAPE, "got loss %s, expected one element", TYPE_TEXT(o.loss));
  o.rate = optimizer_scalar("learning rate", op_operand(&o.call, "the learning rate", rate), false);
  o.due = op_optional(&o.call, "when", options->when);
  if (o.due) op_require_broadcast("when", o.due, PLAN_BOOL, &(plan_shape){0});
  if (!options->params && (options->grads || options->param_count))
    ir_fail(g, PLAN_INVALID_ARGUMENT, "got grads or a count, but params is NULL");
  if (options->params && options->prefix)
    ir_fail(g, PLAN_INVALID_ARGUMENT, "got params and a prefix, expected one or the other");
  op_require_range(g, "accumulate", (double)options->accumulate, 0, INT32_MAX);
  op_require_range(g, "clip_value", options->clip_value, 0, INFINITY);
  op_require_range(g, "clip_norm", options->clip_norm, 0, INFINITY);
  op_require_range(g, "averaging", options->averaging, PLAN_AVERAGE_NONE, PLAN_AVERAGE_EXPONENTIAL);
  op_require_range(g, "average_decay", options->average_decay, 0, 1);
  return o;
}

ir_node *optimizer_number(const optimizer *o, double number) {
  return ir_fill(o->call.graph, PLAN_F64, &(plan_shape){0}, (ir_scalar){.real = number});
}

static ir_node *setting(const optimizer *o, const char *role, plan_value scheduled, double own) {
  ir_node *given = op_optional(&o->call, role, scheduled);
  op_require_range(o->call.graph, role, own, 0, INFINITY);
  if (given) return shared_by_ranks(OP_BROADCAST, optimizer_scalar(role, given, false));
  return own == 0 ? NULL : optimizer_number(o, own);
}

void optimizer_take_momentum(optimizer *o, double momentum) {
  o->momentum = setting(o, "momentum", o->options.scheduled_momentum, momentum);
}

void optimizer_take_decay(optimizer *o, double decay) {
  o->decay = setting(o, "weight_decay", o->options.scheduled_decay, decay);
}

static ir_node *buffer(const optimizer *o, const char *part, double value) {
  const char *name = layer_path(&o->call, "%s.%s", o->param->attrs->name, part);
  plan_value made = plan_find_variable(o->entry->graph, name);
  bool is_narrow = value_is_given(made) && plan_value_dtype(made) == ir_dtype(o->param);
  return node_of(plan_buffer(o->entry->graph, name, ir_dtype(is_narrow ? o->param : o->weight),
                             *ir_shape(o->weight), layer_constant(value)));
}

ir_node *optimizer_read(const optimizer *o, const char *part, double value) {
  return ir_widen(buffer(o, part, value));
}

ir_node *optimizer_write(const optimizer *o, const char *part, ir_node *value) {
  return optimizer_set(o, buffer(o, part, 0), value);
}

ir_node *optimizer_set(const optimizer *o, ir_node *variable, ir_node *value) {
  ir_node *next = ir_cast(value, ir_dtype(variable));
  if (o->due) next = ir_select(o->due, next, variable);
  plan_assign(o->entry, value_of(variable), value_of(next));
  return value;
}

// ---- Params and their gradients ----

typedef struct trainees {
  plan_value *params, *grads;
  size_t count;
} trainees;

static trainees make_room(ir_graph *g, size_t count) {
  trainees t = {record_alloc(g, count, sizeof *t.params), record_alloc(g, count, sizeof *t.grads)};
  t.count = ir_failed(g) ? 0 : count;
  return t;
}

static void differentiate(const optimizer *o, const trainees *t, size_t count) {
  ir_node *loss = o->loss;
  if (loss && o->loss_scale) loss = optimizer_scale(ir_widen(loss), o->loss_scale);
  plan_grad(value_of(loss), t->params, count, t->grads);
}

static trainees given_params(const optimizer *o) {
  ir_graph *g = o->call.graph;
  trainees t = make_room(g, o->options.param_count);
  for (size_t i = 0; i < t.count; i++) {
    ir_node *param = op_operand(&o->call, "a param", o->options.params[i]);
    if (!param->attrs->trained)
      ir_fail(g, PLAN_INVALID_ARGUMENT, "params[%zu] is not a value from plan_param", i);
    t.params[i] = value_of(param);
    if (o->loss) continue;
    ir_node *grad = op_operand(&o->call, "a gradient", o->options.grads[i]);
    op_require_type("gradient", grad, param, *ir_shape(param));
    t.grads[i] = value_of(grad);
  }
  if (o->loss && t.count) differentiate(o, &t, t.count);
  return t;
}

// A param that reaches the loss only through a stop-gradient is left out, as PyTorch leaves out
// one without a gradient: weight decay would otherwise wear it down.
static trainees found_params(const optimizer *o) {
  const char *prefix = o->options.prefix ? o->options.prefix : "";
  trainees t = make_room(o->call.graph, o->entry->graph->variables.count);
  size_t found = t.count ? plan_params_of(value_of(o->loss), t.params, t.count) : 0, chosen = 0;
  for (size_t i = 0; i < found; i++)
    if (strncmp(plan_variable_name(t.params[i]), prefix, strlen(prefix)) == 0)
      t.params[chosen++] = t.params[i];
  if (chosen) differentiate(o, &t, chosen);
  t.count = 0;
  for (size_t i = 0; i < chosen; i++) {
    if (ir_is_number(node_of(t.grads[i]), 0)) continue;
    t.params[t.count] = t.params[i];
    t.grads[t.count++] = t.grads[i];
  }
  return t;
}

static void focus(optimizer *o, const trainees *t, size_t i) {
  o->param = node_of(t->params[i]);
  o->weight = ir_widen(o->param);
  o->grad = ir_widen(node_of(t->grads[i]));
}

// Replaces each gradient with its mean since the last update, and decides whether one is due.
static void accumulate(optimizer *o, trainees *t) {
  double runs = (double)o->options.accumulate;
  ir_node *pending = counter(&o->call, o->entry->graph, "pending");
  ir_node *seen = ir_with(OP_ADD, pending, 1), *waiting = ir_with(OP_LT, seen, runs);
  optimizer_set(o, pending, ir_mask(waiting, seen));
  for (size_t i = 0; i < t->count; i++) {
    focus(o, t, i);
    ir_node *sum = ir_add(optimizer_read(o, "grad_sum", 0), o->grad);
    optimizer_write(o, "grad_sum", ir_mask(waiting, sum));
    t->grads[i] = value_of(ir_scale(sum, 1 / runs));
  }
  ir_node *is_last = ir_with(OP_XOR, waiting, 1);
  o->due = o->due ? ir_binary(OP_AND, o->due, is_last) : is_last;
}

plan_value plan_accumulate(plan_entry *entry, const char *name, const plan_value *params,
                           plan_value *grads, size_t count, int64_t runs) {
  optimizer o = {begin_named("accumulate", entry ? entry->graph : NULL, name),
                 entry,
                 {.params = params, .param_count = count, .grads = grads, .accumulate = runs}};
  if (!OP_REQUIRE(o.call.graph, params && grads, PLAN_INVALID_ARGUMENT,
                  "params or grads is NULL") ||
      !op_require_range(o.call.graph, "runs", (double)runs, 1, INT32_MAX))
    return op_end(&o.call, NULL);
  trainees t = given_params(&o);
  if (entry && !ir_failed(o.call.graph)) accumulate(&o, &t);
  for (size_t i = 0; i < t.count; i++)
    grads[i] = value_of(ir_cast(node_of(t.grads[i]), plan_value_dtype(params[i])));
  return op_end(&o.call, o.due);
}

// ---- Loss scaling ----

// Divides the gradients by the scale. If any is not finite, no update is due, and the scale halves.
static void unscale(optimizer *o, trainees *t) {
  ir_node *scale = o->loss_scale, *inverse = ir_reciprocal(scale), *finite = NULL;
  for (size_t i = 0; i < t->count; i++) {
    ir_node *grad = ir_widen(node_of(t->grads[i]));
    ir_axes all = axes_all(ir_rank(grad));
    t->grads[i] = value_of(optimizer_scale(grad, inverse));
    if (ir_count(grad) == 0) continue;
    ir_node *largest = ir_squeeze(ir_over(OP_AMAX, ir_unary(OP_ABS, grad), all), all);
    ir_node *is_finite = ir_with(OP_LT, largest, INFINITY);
    finite = finite ? ir_binary(OP_AND, finite, is_finite) : is_finite;
  }
  if (!finite) return;
  ir_node *streak = counter(&o->call, o->entry->graph, "steps_at_scale");
  ir_node *longer = ir_with(OP_ADD, streak, 1), *waits = ir_with(OP_LT, longer, STEPS_TO_GROW);
  ir_node *grown = ir_select(waits, scale, ir_with(OP_MIN, ir_scale(scale, 2), 0x1p126));
  optimizer_set(o, streak, ir_mask(ir_binary(OP_AND, finite, waits), longer));
  optimizer_set(o, scale,
                ir_select(finite, grown, ir_with(OP_MAX, ir_scale(scale, 0.5), 0x1p-126)));
  o->due = o->due ? ir_binary(OP_AND, o->due, finite) : finite;
}

// ---- Clipping ----

static ir_node *clip_by_norm(plan_value *grads, size_t count, double max_norm) {
  plan_dtype dtype = PLAN_F32;
  for (size_t i = 0; i < count; i++)
    if (plan_value_dtype(grads[i]) == PLAN_F64) dtype = PLAN_F64;
  ir_node *total = NULL;
  for (size_t i = 0; i < count; i++) {
    ir_node *grad = ir_widen(node_of(grads[i]));
    ir_axes all = axes_all(ir_rank(grad));
    ir_node *squares = ir_cast(ir_squeeze(ir_over(OP_SUM, ir_square(grad), all), all), dtype);
    total = total ? ir_add(total, squares) : squares;
  }
  if (!total) return NULL;
  const double guard = 1e-6; // PyTorch's, against a norm of 0
  ir_node *norm = ir_unary(OP_SQRT, total);
  ir_node *ratio = ir_div(ir_like(norm, max_norm), ir_with(OP_ADD, norm, guard));
  ir_node *factor = ir_with(OP_MIN, ratio, 1);
  for (size_t i = 0; i < count; i++) {
    ir_node *grad = node_of(grads[i]);
    grads[i] = value_of(ir_cast(optimizer_scale(ir_widen(grad), factor), ir_dtype(grad)));
  }
  return norm;
}

plan_value plan_clip_by_norm(plan_value *grads, size_t count, double max_norm) {
  ir_node **nodes;
  op_call call = op_begin_list("clip_by_norm", grads, count, &nodes);
  for (size_t i = 0; nodes && i < count; i++) op_require_float("gradient", nodes[i]);
  if (!op_require_range(call.graph, "max_norm", max_norm, 0, INFINITY)) return op_end(&call, NULL);
  average_over_ranks(grads, count);
  return op_end(&call, clip_by_norm(grads, count, max_norm));
}

static void clip(const optimizer *o, trainees *t) {
  double limit = o->options.clip_value;
  for (size_t i = 0; limit > 0 && i < t->count; i++)
    t->grads[i] = value_of(ir_with(OP_MIN, ir_with(OP_MAX, node_of(t->grads[i]), -limit), limit));
  if (o->options.clip_norm > 0) clip_by_norm(t->grads, t->count, o->options.clip_norm);
}

// ---- Averaging ----

// The first update's weights start the average.
static void average(const optimizer *o, ir_node *weight) {
  ir_node *share = ir_reciprocal(ir_with(OP_ADD, o->steps, 1));
  if (o->options.averaging == PLAN_AVERAGE_EXPONENTIAL)
    share =
        ir_select(ir_with(OP_EQ, o->steps, 0), share, ir_like(share, 1 - o->options.average_decay));
  ir_node *mean = optimizer_read(o, "average", 0);
  optimizer_write(o, "average", ir_add(mean, optimizer_scale(ir_sub(weight, mean), share)));
}

plan_status plan_swap_averages(plan_entry *entry, const char *name) {
  plan_graph *g = entry ? entry->graph : NULL;
  op_call call = begin_named("swap_averages", g, name);
  bool any = false;
  for (int id = 0, count = call.graph->nodes.count; id < count; id++) {
    ir_node *param = call.graph->nodes.items[id];
    if (!param->attrs->trained) continue;
    plan_value mean = plan_find_variable(g, layer_path(&call, "%s.average", param->attrs->name));
    if (!value_is_given(mean)) continue;
    plan_assign(entry, value_of(param), value_of(ir_cast(node_of(mean), ir_dtype(param))));
    plan_assign(entry, mean, value_of(ir_cast(param, plan_value_dtype(mean))));
    any = true;
  }
  if (!any) ir_fail(call.graph, PLAN_BAD_NAME, "no optimizer of that name keeps averages");
  return op_end_status(&call);
}

// ---- The step ----

plan_status optimizer_run(optimizer *o, optimizer_rule *rule, const void *options) {
  ir_graph *g = o->call.graph;
  if (!OP_REQUIRE(g, o->momentum || !value_is_given(o->options.scheduled_momentum),
                  PLAN_INVALID_ARGUMENT, "got scheduled_momentum, but it has no momentum"))
    return op_end_status(&o->call);
  if (o->loss && !ir_failed(g) && o->entry->graph->has_narrowed_to_f16)
    o->loss_scale = node_of(plan_buffer(o->entry->graph, layer_path(&o->call, "loss_scale"),
                                        PLAN_F32, PLAN_SCALAR, layer_constant(FIRST_LOSS_SCALE)));
  trainees t = o->options.params ? given_params(o) : found_params(o);
  if (!OP_REQUIRE(g, t.count > 0, PLAN_INVALID_ARGUMENT, "there is no param to train%s%s",
                  o->options.prefix ? " whose name starts with " : "",
                  o->options.prefix ? o->options.prefix : ""))
    return op_end_status(&o->call);

  average_over_ranks(t.grads, t.count);
  if (o->loss_scale) unscale(o, &t);
  o->rate = shared_by_ranks(OP_BROADCAST, o->rate);
  if (o->options.accumulate > 1) accumulate(o, &t);
  clip(o, &t);
  ir_node *step = counter(&o->call, o->entry->graph, "step");
  optimizer_set(o, step, ir_with(OP_ADD, step, 1));
  o->steps = ir_cast(step, PLAN_F64);
  for (size_t i = 0; i < t.count; i++) {
    focus(o, &t, i);
    ir_node *next = optimizer_set(o, o->param, rule(o, options));
    if (o->options.averaging != PLAN_AVERAGE_NONE) average(o, next);
  }
  return op_end_status(&o->call);
}
