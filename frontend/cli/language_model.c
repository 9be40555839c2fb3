#include "frontend/cli/language_model.h"

#if GRADPLAN_HAS_LLM

static void free_model(void *llm) { plan_llm_free(llm); }
static void free_tokenizer(void *tokenizer) { plan_tokenizer_free(tokenizer); }

language_model language_model_open(request *r) {
  plan_error err;
  plan_llm_options options = {model_options(r), r->lora, r->float_activations};
  language_model m = {plan_llm_open(r->model, &options, &err)};
  require(r, m.llm, &err);
  arena_defer(&r->arena, free_model, m.llm);
  m.tokenizer = plan_tokenizer_open(r->model, &err);
  require(r, m.tokenizer, &err);
  arena_defer(&r->arena, free_tokenizer, m.tokenizer);
  return m;
}

#endif
