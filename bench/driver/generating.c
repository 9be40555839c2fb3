#include "generating.h"

#include "trials.h"
#include "util.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

#define PEERS "llama.cpp"
// Of the logits, in the L2 norm. Contestants round activations to int8 in different ways, which
// moves them by a few percent. Those of another model would be off by more than 1.
#define TOLERANCE 0.25
enum { FIRST_TOKENS = 16, PROMPT_TOKENS = 128, NEW_TOKENS = 16, SMALL_SHARE = 8 };

typedef struct stage {
  const field *field;
  const generation *generation;
  json_t *model;
  json_t *expected; // the first contestant's logits
} stage;

static double distance(const json_t *expected, const json_t *actual) {
  double error = 0, total = 0;
  for (size_t i = 0; i < json_array_size(expected); i++) {
    double x = json_number_value(json_array_get(expected, i));
    error += pow(x - json_number_value(json_array_get(actual, i)), 2);
    total += x * x;
  }
  return sqrt(error / total);
}

static json_t *checked_trial(void *context, const bench_backend *backend) {
  stage *s = context;
  const contest_options *options = &s->field->options;
  int share = options->small ? SMALL_SHARE : 1, past = s->generation->past;
  json_t *reply = trial_ask(s->field, backend,
                            json_pack("{ss sO si si si si si sb si}", "do", "generate", "model",
                                      s->model, "first", FIRST_TOKENS / share, "prompt",
                                      PROMPT_TOKENS / share, "past", past / share, "tokens",
                                      NEW_TOKENS / share, "repeats", past > PROMPT_TOKENS ? 1 : 2,
                                      "checked", !options->unchecked, "threads", options->threads));
  if (trial_went_wrong(reply)) return reply;
  struct stat file;
  if (stat(json_string_value(s->model), &file) == 0)
    set_number(reply, "file", (double)file.st_size);
  set_number(reply, "prompt_tokens", (double)PROMPT_TOKENS / share);
  if (options->unchecked) return reply;

  json_t *logits = json_object_get(reply, "logits");
  if (!s->expected) s->expected = json_incref(logits);
  double error = distance(s->expected, logits);
  set_number(reply, "max_rel_error", error);
  if (!(error < TOLERANCE))
    json_object_set_new(
        reply, "error",
        text_of("wrong result: the logits are off the first trial's by %.2g", error));
  return reply;
}

// The interpreter would take hours, except on the small model.
static json_t *hold_trials(const field *f, const generation *g) {
  stage s = {f, g};
  json_t *name =
      f->options.small ? text_of("tiny%s", strchr(g->model, '-')) : json_string(g->model);
  json_t *problem = trials_find_model(f, json_string_value(name), "gguf", PEERS, &s.model);
  json_t *trials =
      trials_hold(f, &(trial_rules){PEERS, f->options.small, checked_trial, &s}, problem);
  json_t *owned[] = {name, problem, s.model, s.expected};
  for (size_t i = 0; i < COUNT_OF(owned); i++) json_decref(owned[i]);
  return trials;
}

static void add_figures(json_t *result, const bench_case *row, const json_t *replies) {
  static const char *const lists[] = {[TIME_FIRST] = "first", "prompt", "decode"};
  const json_t *any = json_array_get(replies, 0);
  double peak = trials_most(replies, "peak");
  trials_set_samples(result, replies, lists[row->figure]);
  set_number(result, "file_bytes", number_at(any, "file"));
  if (row->figure != TIME_FIRST)
    set_number(result, "tokens", row->figure == TIME_PROMPT ? number_at(any, "prompt_tokens") : 1);
  if (row->figure != TIME_DECODE) return;
  set_number(result, "resident_bytes", peak);
  set_number(result, "model_bytes", peak - number_at(any, "python") - number_at(any, "cache"));
}

json_t *generating_hold(field *f, const bench_case *row) {
  if (f->served != row->generated) {
    json_decref(f->trials);
    f->trials = hold_trials(f, row->generated);
    f->served = row->generated;
  }
  return trials_results(f, row, add_figures);
}
