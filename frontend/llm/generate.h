// What sampling and beam search share. Their sequences have been checked.
#ifndef FRONTEND_LLM_GENERATE_H
#define FRONTEND_LLM_GENERATE_H

#include "frontend/llm/pass.h"

// How many new tokens a sequence can get.
static inline size_t llm_room(const plan_llm *model, const plan_sequence *s) {
  size_t left = (size_t)model->config.context - s->prompt_count;
  return s->capacity < left ? s->capacity : left;
}

static inline bool llm_stops(const plan_generate_options *options, int32_t token) {
  for (size_t i = 0; i < options->stop_count; i++)
    if (options->stop_tokens[i] == token) return true;
  return options->tokenizer && plan_tokenizer_stops(options->tokenizer, token);
}

// beams.c: writes the best continuation to `out_tokens`, which may be the sequence's own.
plan_status llm_search(plan_llm *model, const plan_sequence *sequence,
                       const plan_generate_options *options, int32_t *out_tokens, size_t *out_count,
                       plan_error *err);

#endif
