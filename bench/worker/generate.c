#include "generate.h"

#include "util.h"

#if GRADPLAN_HAS_LLM

#include <gradplan_llm.h>
#include <math.h>
#include <stdlib.h>

enum { CHECKED_LOGITS = 256 };

typedef struct timer {
  plan_llm *model;
  double last, first_token_at;
  json_t *first, *rest; // the seconds to a sequence's first token, and to each later one
  size_t seen;
  plan_error error;
} timer;

// A clock that stands still while the model compiles.
static double running_time(const timer *t) {
  return now() - plan_llm_get_info(t->model).compile_seconds;
}

static bool note_token(void *context, size_t sequence, int32_t token) {
  (void)sequence, (void)token;
  timer *t = context;
  double time = running_time(t);
  if (t->first_token_at == 0) t->first_token_at = now();
  json_array_append_new(t->seen++ ? t->rest : t->first, json_real(time - t->last));
  t->last = time;
  return true;
}

static bool continue_prompt(timer *t, const int32_t *prompt, size_t count, size_t tokens) {
  plan_sequence sequence = {prompt, count, allocate(tokens, sizeof(int32_t)), tokens};
  plan_generate_options options = {.on_token = note_token, .context = t};
  t->seen = 0;
  t->last = running_time(t);
  plan_status status = plan_llm_generate(t->model, &sequence, 1, &options, &t->error);
  free(sequence.tokens);
  return status == PLAN_OK;
}

static bool add_logits(timer *t, const int32_t *prompt, size_t count, json_t *reply) {
  size_t vocabulary = (size_t)plan_llm_get_info(t->model).vocabulary;
  float *logits = allocate(count * vocabulary, sizeof *logits);
  plan_status status = plan_llm_logits(t->model, prompt, count, logits, &t->error);
  json_t *list = json_array();
  for (size_t i = 0; i < CHECKED_LOGITS && i < vocabulary; i++)
    json_array_append_new(list, json_real(logits[(count - 1) * vocabulary + i]));
  json_object_set_new(reply, "logits", list);
  free(logits);
  return status == PLAN_OK;
}

json_t *generate(const json_t *request, plan_options options) {
  size_t first = (size_t)number_at(request, "first"), past = (size_t)number_at(request, "past");
  size_t tokens = (size_t)number_at(request, "tokens");
  int32_t *prompt = allocate(past, sizeof *prompt);
  for (size_t i = 0; i < past; i++) prompt[i] = (int32_t)((3 + 7 * i) % 256);
  options.threads = (int32_t)number_at(request, "threads");

  double start = now();
  timer t = {0};
  t.model = plan_llm_open(text_at(request, "model"), &(plan_llm_options){options}, &t.error);
  bool fine = t.model && continue_prompt(&t, prompt, first, 2); // so it compiles decoding too
  json_t *reply = json_pack("{s[f] s[] s[] si}", "first", fmax(t.first_token_at - start, 0),
                            "prompt", "decode", "python", 0);
  t.first = json_object_get(reply, "prompt");
  t.rest = json_object_get(reply, "decode");
  for (int i = 0; fine && i < (int)number_at(request, "repeats"); i++)
    fine = continue_prompt(&t, prompt, past, 1 + tokens);
  set_number(reply, "peak", status_bytes("VmHWM:"));
  set_number(reply, "cache",
             (double)(past + tokens) * (double)plan_llm_get_info(t.model).token_bytes);
  if (fine && json_is_true(json_object_get(request, "checked")))
    fine = add_logits(&t, prompt, first, reply);
  if (!fine) json_object_set_new(reply, "error", text_of("%s", t.error.message));
  plan_llm_free(t.model);
  free(prompt);
  return reply;
}

#else

json_t *generate(const json_t *request, plan_options options) {
  (void)request, (void)options;
  return json_pack("{ss}", "skip", "this build lacks libgradplan_llm");
}

#endif
