// A fine-tuning run: its steps, its measures of the held-out data, and when it saves.
#include "frontend/llm/tune/tune.h"

#include <math.h>
#include <time.h>

// Between checkpoints: at least this long, and long enough for saving to cost a fiftieth.
#define SAVING_SECONDS 3
#define SAVING_SPACING 50

plan_finetune_options plan_finetune_options_default(void) {
  return (plan_finetune_options){
      .rank = 8, .rate = 5e-4, .batch = 1, .epochs = 3, .held_out = 0.05};
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void check_options(tuning *t) {
  const plan_finetune_options *o = &t->options;
  const struct {
    const char *name;
    double value, least, most;
  } ranges[] = {{"rank", (double)o->rank, 1, 1024},
                {"alpha", o->alpha, 0, 1e6},
                {"rate", o->rate, 1e-12, 1},
                {"length", (double)o->length, 0, (double)t->model.config.context},
                {"batch", (double)o->batch, 1, 1e6},
                {"epochs", (double)o->epochs, o->steps ? 0 : 1, 1e6},
                {"steps", (double)o->steps, 0, 1e12},
                {"the kept megabytes", (double)o->kept_megabytes, 0, 1e9},
                {"the held-out share", o->held_out, 0, 0.9}};
  for (size_t i = 0; i < LLM_COUNT(ranges); i++)
    if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
      llm_throw(&t->arena, PLAN_INVALID_ARGUMENT, "%s: got %g, expected %g to %g", ranges[i].name,
                ranges[i].value, ranges[i].least, ranges[i].most);
  if (LLM_RESERVED_IS_SET(*o))
    llm_throw(&t->arena, PLAN_INVALID_ARGUMENT, "plan_llm_finetune: reserved fields must be zero");
}

static void choose_ranks(tuning *t) {
  llm_adapter *adapter = &t->model.adapter;
  int64_t cells = t->model.config.layers * LLM_PROJECTIONS;
  for (int64_t i = 0; i < cells; i++)
    if (adapter->ranks[i / LLM_PROJECTIONS][i % LLM_PROJECTIONS]) return; // it was opened with one
  for (int64_t i = 0; i < cells; i++)
    adapter->ranks[i / LLM_PROJECTIONS][i % LLM_PROJECTIONS] = t->options.rank;
  adapter->alpha = t->options.alpha > 0 ? t->options.alpha : 2 * (double)t->options.rank;
}

static void report(tuning *t, plan_finetune_event event) {
  plan_finetune_progress *p = &t->progress;
  p->event = event;
  if (!t->options.on_progress || t->options.on_progress(t->options.context, p)) return;
  if (p->step > t->saved_step) tune_save_checkpoint(t);
  if (!p->step) llm_throw(&t->arena, PLAN_CALLBACK_FAILED, "stopped before the first step");
  llm_throw(&t->arena, PLAN_CALLBACK_FAILED,
            "stopped after step %lld of %lld; the same run again resumes from %s",
            (long long)p->step, (long long)p->steps, t->checkpoint_path);
}

static void evaluate(tuning *t) {
  if (!t->held_out.count) return;
  double sum = 0;
  for (size_t i = 0; i < t->held_out.count; i++) {
    report(t, PLAN_FINETUNE_EVALUATING);
    tune_feed_row(t, t->held_out.items[i]);
    sum += tune_run(t, t->measure);
  }
  t->progress.held_out_loss = sum / (double)t->held_out.labels;
  if (t->progress.step == 0) t->progress.first_held_out_loss = t->progress.held_out_loss;
  report(t, PLAN_FINETUNE_EVALUATED);
}

// The rows of a step follow from its number alone, so a run can resume anywhere. Returns their
// tokens.
static int64_t take_step(tuning *t, size_t *order, bool is_first) {
  size_t rows = t->training.count, batch = (size_t)t->options.batch;
  int64_t tokens = 0, labels = 0;
  double sum = 0;
  for (size_t i = 0; i < batch; i++) {
    size_t turn = (size_t)t->progress.step * batch + i;
    if (turn % rows == 0 || (is_first && i == 0))
      tune_shuffle(order, rows, llm_random(t->options.seed, turn / rows));
    tune_feed_row(t, t->training.items[order[turn % rows]]);
    sum += tune_run(t, t->step);
    tokens += t->feed.token_count;
    labels += t->feed.label_count;
  }
  t->progress.loss = sum / (double)labels;
  t->progress.step++;
  return tokens;
}

static void train(tuning *t) {
  plan_finetune_progress *p = &t->progress;
  int64_t rows = (int64_t)t->training.count, batch = t->options.batch, first = p->step;
  size_t *order = llm_alloc(&t->arena, t->training.count, sizeof *order);
  double tokens = 0, seconds = 0, started = now(), next_saving = started + SAVING_SECONDS;
  while (p->step < p->steps) {
    if (p->step == first + 1) tokens = seconds = 0; // the first step also touched all memory
    double before = now();
    tokens += (double)take_step(t, order, p->step == first);
    double after = now();
    seconds += after - before;
    p->tokens_per_second = tokens / seconds;
    p->seconds_left = (after - started) / (double)(p->step - first) * (double)(p->steps - p->step);
    if (after >= next_saving) {
      tune_save_checkpoint(t);
      next_saving = now() + fmax(SAVING_SECONDS, SAVING_SPACING * (now() - after));
    }
    report(t, PLAN_FINETUNE_STEPPED);
    if (p->step < p->steps && p->step * batch % rows < batch) evaluate(t);
  }
}

static void run(void *context) {
  tuning *t = context;
  plan_finetune_progress *p = &t->progress;
  check_options(t);
  tune_check_out_path(t);
  t->checkpoint_path = llm_printf(&t->arena, "%s.checkpoint", t->out_path);
  choose_ranks(t);
  tune_read_data(t);
  tune_make_rows(t);
  int64_t turns = t->options.epochs * (int64_t)t->training.count;
  p->steps =
      t->options.steps ? t->options.steps : (turns + t->options.batch - 1) / t->options.batch;
  p->loss = p->held_out_loss = p->first_held_out_loss = p->tokens_per_second = NAN;
  bool resumes = tune_find_checkpoint(t);
  t->saved_step = p->step;
  report(t, PLAN_FINETUNE_READY);

  tune_compile(t);
  if (resumes)
    tune_load_checkpoint(t);
  else
    evaluate(t);
  train(t);
  evaluate(t);
  tune_save_adapter(t);
}

plan_status plan_llm_finetune(plan_llm *model, const plan_tokenizer *tokenizer, const char *data,
                              const char *out, const plan_finetune_options *options,
                              plan_error *err) {
  if (!model || !tokenizer || !data || !out)
    return llm_fail(err, PLAN_INVALID_ARGUMENT, "plan_llm_finetune: an argument is NULL");
  tuning t = {.model = *model, .tokenizer = tokenizer, .data_path = data, .out_path = out};
  t.options = options ? *options : plan_finetune_options_default();
  plan_status status = llm_guard(&t.arena, run, &t, err);
  llm_arena_free(&t.arena);
  plan_tokens_free(&t.data);
  return status;
}
