// Records and runs the two plans: a step of AdamW on one row, and the loss of a row alone.
#include "frontend/llm/tune/tune.h"

#include <math.h>

#define KEPT_MEGABYTES 768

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

static plan_value summed_loss(const tuning *t, plan_graph *g) {
  plan_value logits = llm_head(&t->model, hidden_states(t, g));
  plan_class_loss_options options = plan_class_loss_options_default();
  options.reduction = PLAN_REDUCE_SUM;
  return plan_cross_entropy(
      logits, plan_input(g, "labels", PLAN_I32, PLAN_SHAPE(t->progress.length)), &options);
}

// The rate rises over the first twentieth of the steps, and falls to a tenth along a cosine.
static void record_update(const tuning *t, plan_entry *entry, plan_value loss) {
  plan_graph *g = plan_value_graph(loss);
  // Over the mean count of labels, so that every token weighs the same, in whichever row.
  loss = plan_mul(loss, plan_scalar(g, (double)t->training.count / (double)t->training.labels));
  plan_value step = plan_optimizer_step(g, NULL), rate = plan_scalar(g, t->options.rate);
  rate = plan_cosine_schedule(rate, step, t->progress.steps, t->options.rate / 10);
  rate = plan_warmup_schedule(rate, step, t->progress.steps / 20 + 1);
  plan_adam_options adam = plan_adamw_options_default();
  adam.common.accumulate = t->options.batch;
  adam.common.clip_norm = 1;
  plan_adamw(entry, loss, rate, &adam);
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
  plan_value loss = summed_loss(t, g);
  plan_entry *step = plan_entry_new(g), *measure = plan_entry_new(g);
  plan_output(measure, "loss", loss);
  plan_output(step, "loss", loss);
  record_update(t, step, loss);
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
