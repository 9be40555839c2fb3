// Continues prompts: each is read by itself, and then all are decoded together, a token a pass.
#include "frontend/llm/generate.h"

#include "frontend/llm/support.h"

#include <stdlib.h>

typedef struct batch {
  plan_llm *model;
  const plan_generate_options *options;
  plan_sequence *sequences;
  size_t first, count; // among all of the call's
  // What the next pass takes. A sequence that has ended repeats its last token.
  int32_t tokens[LLM_MAX_BATCH], positions[LLM_MAX_BATCH];
  bool ended[LLM_MAX_BATCH];
  size_t ended_count;
} batch;

// Whether the sequence goes on.
static bool append(const batch *b, size_t i, int32_t token) {
  const plan_generate_options *o = b->options;
  plan_sequence *s = &b->sequences[b->first + i];
  s->tokens[s->count++] = token;
  s->stopped = llm_stops(o, token);
  bool wanted = !o->on_token || o->on_token(o->context, b->first + i, token);
  return wanted && !s->stopped && s->count < llm_room(b->model, s);
}

static plan_status choose(batch *b, size_t i, const float *logits, plan_error *err) {
  if (b->ended[i]) return PLAN_OK;
  const plan_sequence *s = &b->sequences[b->first + i];
  plan_sampling sampling = b->options->sampling;
  sampling.seed += b->first + i;
  plan_status status = plan_sample(logits, (int32_t)b->model->config.vocabulary, &sampling,
                                   s->count, &b->tokens[i], err);
  if (status != PLAN_OK) return status;
  b->positions[i] = (int32_t)(s->prompt_count + s->count);
  b->ended[i] = !append(b, i, b->tokens[i]);
  b->ended_count += b->ended[i];
  return PLAN_OK;
}

static plan_status read_prompts(batch *b, llm_cache *cache, plan_error *err) {
  float *logits = malloc((size_t)b->model->config.vocabulary * sizeof *logits);
  plan_status status = logits ? PLAN_OK : llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
  for (size_t i = 0; status == PLAN_OK && i < b->count; i++) {
    const plan_sequence *s = &b->sequences[b->first + i];
    b->ended[i] = !s->capacity;
    b->ended_count += b->ended[i];
    if (!b->ended[i])
      status = llm_read_prompt(cache, (int64_t)i, s->prompt, (int64_t)s->prompt_count, false,
                               logits, err);
    if (status == PLAN_OK) status = choose(b, i, logits, err);
  }
  free(logits);
  return status;
}

static plan_status sample(batch *b, plan_error *err) {
  size_t longest = 0;
  bool steps = false;
  for (size_t i = b->first; i < b->first + b->count; i++) {
    size_t length = b->sequences[i].prompt_count + llm_room(b->model, &b->sequences[i]);
    if (length > longest) longest = length;
    steps |= length > b->sequences[i].prompt_count + 1;
  }
  llm_cache cache;
  llm_pass pass = {0};
  plan_status status = llm_cache_new(b->model, (int64_t)b->count, (int64_t)longest, &cache, err);
  if (status == PLAN_OK && steps) status = llm_compile_step(&cache, err);
  if (status == PLAN_OK) status = read_prompts(b, &cache, err);
  while (status == PLAN_OK && b->ended_count < b->count) {
    status = llm_step(&cache, &pass, b->tokens, b->positions, err);
    for (size_t i = 0; status == PLAN_OK && i < b->count; i++)
      status = choose(b, i, pass.logits + i * (size_t)pass.vocabulary, err);
  }
  llm_pass_close(&pass);
  llm_cache_free(&cache);
  return status;
}

// No token is certain until the search has ended.
static plan_status search(const batch *b, plan_error *err) {
  plan_sequence *s = &b->sequences[b->first];
  size_t found = 0;
  plan_status status = llm_search(b->model, s, b->options, s->tokens, &found, err);
  while (status == PLAN_OK && s->count < found && append(b, 0, s->tokens[s->count])) {
  }
  return status;
}

static plan_status check(const plan_llm *model, plan_sequence *sequences, size_t count,
                         const plan_generate_options *o, plan_error *err) {
  if (!model || (count && !sequences) || (o->stop_count && !o->stop_tokens))
    return llm_fail(err, PLAN_INVALID_ARGUMENT, "generate: the model or a list is NULL");
  if (LLM_RESERVED_IS_SET(*o))
    return llm_fail(err, PLAN_INVALID_ARGUMENT, "generate: the options' reserved space is set");
  if (o->beams < 0 || o->beams > LLM_MAX_BATCH)
    return llm_fail(err, PLAN_INVALID_ARGUMENT, "generate: got %lld beams; the limit is %d",
                    (long long)o->beams, LLM_MAX_BATCH);
  if (o->beams > 1 && o->sampling.temperature != 0)
    return llm_fail(err, PLAN_INVALID_ARGUMENT, "generate: beam search takes no temperature");
  int32_t token;
  plan_status status = plan_sample(&(float){0}, 1, &o->sampling, 0, &token, err);
  for (plan_sequence *s = sequences; status == PLAN_OK && count--; s++) {
    if (s->capacity && !s->tokens)
      return llm_fail(err, PLAN_INVALID_ARGUMENT, "generate: the buffer for new tokens is NULL");
    s->count = 0;
    s->stopped = false;
    status = llm_check_prompt(model, s->prompt, s->prompt_count, 1, err);
  }
  return status;
}

plan_status plan_llm_generate(plan_llm *model, plan_sequence *sequences, size_t count,
                              const plan_generate_options *options, plan_error *err) {
  static const plan_generate_options greedy;
  plan_error unread;
  if (!err) err = &unread;
  if (!options) options = &greedy;
  plan_status status = check(model, sequences, count, options, err);
  size_t most = options->beams > 1 ? 1 : LLM_MAX_BATCH;
  for (size_t first = 0; status == PLAN_OK && first < count; first += most) {
    batch b = {model, options, sequences, first, count - first < most ? count - first : most};
    status = options->beams > 1 ? search(&b, err) : sample(&b, err);
  }
  return status;
}
