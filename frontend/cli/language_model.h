// The language model that the command line names. The request's arena owns it.
#ifndef FRONTEND_CLI_LANGUAGE_MODEL_H
#define FRONTEND_CLI_LANGUAGE_MODEL_H

#include "frontend/cli/model.h"

#include <gradplan_llm.h>

typedef struct language_model {
  plan_llm *llm;
  plan_tokenizer *tokenizer;
} language_model;

// With --lora's adapter. It exists only in a build that has libgradplan_llm.
language_model language_model_open(request *r);

#endif
