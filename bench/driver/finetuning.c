#include "finetuning.h"

#include "trials.h"
#include "util.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define PEERS "torch"
// Of the first loss, which only Gradplan computes from activations that are rounded to int8.
#define TOLERANCE 2e-3
enum {
  LENGTH = 256,
  SMALL_LENGTH = 32,
  ADDED_TOKENS = 4 // to the inputs: one that starts the text, and the three bytes of a space's mark
};

typedef struct stage {
  const field *field;
  int length, steps;
  json_t *model, *data, *out;
  double expected; // the first contestant's first loss
} stage;

// One row of letters, which are a token each.
static json_t *write_data(const stage *s) {
  FILE *file = fopen(json_string_value(s->data), "w");
  for (int i = 0; file && i < s->length - ADDED_TOKENS; i++)
    fputc('A' + i * (i + 7) / 3 % 58, file);
  if (file && fclose(file) == 0) return NULL;
  return json_pack("{so}", "error", text_of("cannot write %s", json_string_value(s->data)));
}

static json_t *checked_trial(void *context, const bench_backend *backend) {
  stage *s = context;
  json_t *reply = trial_ask(s->field, backend,
                            json_pack("{ss sO sO sO si si si}", "do", "finetune", "model", s->model,
                                      "data", s->data, "out", s->out, "length", s->length, "steps",
                                      s->steps, "threads", s->field->options.threads));
  set_number(reply, "length", s->length);
  if (trial_went_wrong(reply) || s->field->options.unchecked) return reply;
  double first = number_at(reply, "first_loss"), last = number_at(reply, "last_loss");
  if (isnan(s->expected)) s->expected = first;
  double error = fabs(first / s->expected - 1);
  set_number(reply, "max_rel_error", error);
  if (!(error < TOLERANCE && last < first))
    json_object_set_new(
        reply, "error",
        text_of("wrong result: the loss went from %g to %g, and should have fallen from %g", first,
                last, s->expected));
  return reply;
}

static void add_figures(json_t *result, const bench_case *row, const json_t *replies) {
  trials_set_samples(result, replies, "steps");
  set_number(result, "resident_bytes", trials_most(replies, "peak"));
  set_number(result, "trained_tokens", number_at(json_array_get(replies, 0), "length"));
  if (row->tuned->least_speed <= 0 || backend_find(text_at(result, "backend"))->is_peer) return;
  set_number(result, "target_tokens_per_s", row->tuned->least_speed);
  set_number(result, "target_bytes", row->tuned->most_bytes);
}

json_t *finetuning_hold(field *f, const bench_case *row) {
  const char *model = row->tuned->model;
  stage s = {f,
             f->options.small ? SMALL_LENGTH : LENGTH,
             row->tuned->steps,
             .data = text_of("%s/data", f->scratch),
             text_of("%s/adapter.gguf", f->scratch),
             NAN};
  json_t *name = f->options.small ? text_of("tiny%s", strchr(model, '-')) : json_string(model);
  json_t *problem = trials_find_model(f, json_string_value(name), "gguf", PEERS, &s.model);
  if (!problem) problem = write_data(&s);
  json_decref(f->trials);
  f->served = row->tuned;
  f->trials = trials_hold(f, &(trial_rules){PEERS, f->options.small, checked_trial, &s}, problem);
  json_t *owned[] = {name, problem, s.model, s.data, s.out};
  for (size_t i = 0; i < COUNT_OF(owned); i++) json_decref(owned[i]);
  return trials_results(f, row, add_figures);
}
