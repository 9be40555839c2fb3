// Records and runs the two plans: a step of AdamW on one row, and the loss of a row alone.
#include "frontend/llm/tune/tune.h"

#include <math.h>

#define KEPT_MEGABYTES 768
// Rows of logits that exist at once. More would read the head's weights less often.
#define HEAD_ROWS 256

typedef struct layer_call {
  const plan_llm *model;
  int64_t layer;
  const llm_past *past;
} layer_call;

static void record_layer(void *context, const plan_value *args, plan_value *out_results) {
  const layer_call *call = context;
  out_results[0] = llm_block(call->model, args[0], call->layer, call->past);
}

// The last layer's output, [length, width].
static plan_value hidden_states(const tuning *t, plan_graph *g) {
  const llm_config *c = &t->model.config;
  int64_t length = t->progress.length;
  plan_value x = llm_embed(&t->model, plan_input(g, "tokens", PLAN_I32, PLAN_SHAPE(1, length)));
  llm_past past = {0};
  if (t->shares_rows)
    past.visible = plan_ge(plan_iota(g, PLAN_I32, length),
                           plan_input(g, "starts", PLAN_I32, PLAN_SHAPE(length, 1)));
  int64_t layer_bytes = length * (7 * c->width + 3 * c->hidden) * (int64_t)sizeof(float);
  int64_t kept_layers =
      ((t->options.kept_megabytes ? t->options.kept_megabytes : KEPT_MEGABYTES) << 20) /
      layer_bytes;
  for (int64_t layer = 0; layer < c->layers; layer++) {
    layer_call call = {&t->model, layer, &past};
    plan_value y;
    if (layer < c->layers - kept_layers)
      plan_remat(plan_function_of(record_layer, &call, 1, 1), &x, &y);
    else
      record_layer(&call, &x, &y);
    x = y;
  }
  return plan_squeeze(x, 0);
}

// The sum of the losses, and its gradient with respect to x. Each stretch of rows gives its part of
// both at once, so its logits are neither kept nor computed again.
static plan_value summed_loss(tuning *t, plan_value x, plan_value *out_gradient) {
  plan_graph *g = plan_value_graph(x);
  int64_t length = t->progress.length;
  plan_value labels = plan_input(g, "labels", PLAN_I32, PLAN_SHAPE(length));
  plan_value sum = plan_full(g, PLAN_F32, PLAN_SCALAR, 0);
  plan_class_loss_options options = plan_class_loss_options_default();
  options.reduction = PLAN_REDUCE_SUM;
  size_t count = 0;
  plan_value *parts = llm_alloc(&t->arena, (size_t)length / HEAD_ROWS + 1, sizeof *parts);
  for (int64_t at = 0; at < length; at += HEAD_ROWS) {
    plan_value rows = plan_slice(x, 0, at, at + HEAD_ROWS, 1);
    plan_value loss = plan_cross_entropy(llm_head(&t->model, rows),
                                         plan_slice(labels, 0, at, at + HEAD_ROWS, 1), &options);
    plan_grad(loss, &rows, 1, &parts[count++]);
    sum = plan_add(sum, loss);
  }
  *out_gradient = plan_concat(parts, count, 0);
  return sum;
}

// The rate rises over the first twentieth of the steps, and falls to a tenth along a cosine.
static void record_update(tuning *t, plan_entry *entry, plan_value x, plan_value gradient) {
  plan_graph *g = plan_value_graph(x);
  size_t count = plan_params_of(x, NULL, 0);
  plan_value *params = llm_alloc(&t->arena, 2 * count, sizeof *params), *grads = params + count;
  plan_params_of(x, params, count);
  // Over the mean count of labels, so that every token weighs the same, in whichever row.
  gradient =
      plan_mul(gradient, plan_scalar(g, (double)t->training.count / (double)t->training.labels));
  plan_vjp(&x, &gradient, 1, params, count, grads);

  plan_value step = plan_optimizer_step(g, NULL), rate = plan_scalar(g, t->options.rate);
  rate = plan_cosine_schedule(rate, step, t->progress.steps, t->options.rate / 10);
  rate = plan_warmup_schedule(rate, step, t->progress.steps / 20 + 1);
  plan_adam_options adam = plan_adamw_options_default();
  adam.common.params = params;
  adam.common.grads = grads;
  adam.common.param_count = count;
  adam.common.accumulate = t->options.batch;
  adam.common.clip_norm = 1;
  plan_adamw(entry, PLAN_NONE, rate, &adam);
}

static void free_graph(void *g) { plan_graph_free(g); }
static void free_plan(void *plan) { plan_free(plan); }
static void free_state(void *state) { plan_state_free(state); }

static plan_t *lowered(tuning *t, const plan_entry *entry) {
  plan_t *plan = plan_lower(entry, &t->model.options.plan, &t->arena.error);
  if (!plan) llm_rethrow(&t->arena);
  return llm_own(&t->arena, plan, free_plan);
}

void tune_compile(tuning *t) {
  llm_arena *a = &t->arena;
  plan_graph *g = llm_own(a, plan_graph_new(), free_graph);
  plan_value x = hidden_states(t, g), gradient, loss = summed_loss(t, x, &gradient);
  plan_entry *step = plan_entry_new(g), *measure = plan_entry_new(g);
  plan_output(measure, "loss", loss);
  plan_output(step, "loss", loss);
  record_update(t, step, x, gradient);
  t->step = lowered(t, step);
  if (t->held_out.count) t->measure = lowered(t, measure);
  llm_release(a, g);
  t->state = llm_own(a, plan_state_new_child(t->model.state, t->options.seed, NULL), free_state);
  llm_check(a, plan_state_extend_for_plan(t->state, t->step, &a->error));
}

double tune_run(tuning *t, const plan_t *plan) {
  int64_t length = t->progress.length;
  float loss;
  plan_feed feeds[] = {plan_feed_of("tokens", PLAN_I32, PLAN_SHAPE(1, length), t->feed.tokens),
                       plan_feed_of("labels", PLAN_I32, PLAN_SHAPE(length), t->feed.labels),
                       plan_feed_of("starts", PLAN_I32, PLAN_SHAPE(length, 1), t->feed.starts)};
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss);
  llm_check(&t->arena,
            plan_run(plan, t->state, feeds, 2 + t->shares_rows, &fetch, 1, &t->arena.error));
  if (!isfinite(loss))
    llm_throw(&t->arena, PLAN_NOT_FINITE, "the loss is %g after %lld steps; try a lower rate", loss,
              (long long)t->progress.step);
  return loss;
}
