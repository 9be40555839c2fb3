#include "finetune.h"

#include "util.h"

#if GRADPLAN_HAS_LLM

#include <gradplan_finetune.h>

typedef struct step_timer {
  json_t *reply;
  double last;
} step_timer;

static bool note_step(void *context, const plan_finetune_progress *p) {
  step_timer *t = context;
  set_number(t->reply, p->step == 1 ? "first_loss" : "last_loss", p->loss);
  if (p->step > 1)
    json_array_append_new(json_object_get(t->reply, "steps"), json_real(now() - t->last));
  t->last = now();
  return true;
}

json_t *finetune(const json_t *request, plan_options options) {
  step_timer t = {json_pack("{s[]}", "steps")};
  plan_finetune_options how = plan_finetune_options_default();
  how.length = (int64_t)number_at(request, "length");
  how.steps = (int64_t)number_at(request, "steps");
  how.held_out = 0;
  how.on_progress = note_step;
  how.context = &t;
  options.threads = (int32_t)number_at(request, "threads");
  plan_error err;
  plan_llm *model = plan_llm_open(text_at(request, "model"), &(plan_llm_options){options}, &err);
  plan_tokenizer *tokenizer = model ? plan_tokenizer_open(text_at(request, "model"), &err) : NULL;
  if (!tokenizer || plan_llm_finetune(model, tokenizer, text_at(request, "data"),
                                      text_at(request, "out"), &how, &err) != PLAN_OK)
    json_object_set_new(t.reply, "error", text_of("%s", err.message));
  set_number(t.reply, "peak", status_bytes("VmHWM:"));
  plan_tokenizer_free(tokenizer);
  plan_llm_free(model);
  return t.reply;
}

#else

json_t *finetune(const json_t *request, plan_options options) {
  (void)request, (void)options;
  return json_pack("{ss}", "skip", "this build lacks libgradplan_llm");
}

#endif
