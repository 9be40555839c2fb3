// Beam search, as in transformers. Each step extends the live beams by their likeliest tokens. One
// that stops among the best of a step is finished, and scores its mean log probability. The search
// ends when there are as many of those as beams, and no live beam scores above the worst.
#include "frontend/llm/generate.h"
#include "frontend/llm/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct candidate {
  double score; // the sum of its log probabilities
  int32_t beam, token;
} candidate;

// The highest scores, in order.
typedef struct ranking {
  candidate items[LLM_MAX_BATCH];
  int count;
} ranking;

typedef struct search {
  const plan_generate_options *options;
  int beams;
  size_t prompt, room, length; // tokens; `length` counts each live beam's new ones
  llm_cache cache;             // a sequence for each beam
  int32_t *tokens;             // [beams, room]
  double scores[LLM_MAX_BATCH];
  ranking finished;
  int32_t *best;
  size_t best_count;
} search;

// Returns its place, or `most` if it has none. Of equals, the earlier stays ahead.
static int enter(ranking *r, int most, candidate c) {
  int place = r->count;
  for (; place && r->items[place - 1].score < c.score; place--)
    if (place < most) r->items[place] = r->items[place - 1];
  if (place < most) r->items[place] = c;
  r->count += r->count < most;
  return place;
}

static double log_total(const float *logits, int32_t count) {
  float peak = -INFINITY;
  double total = 0;
  for (int32_t i = 0; i < count; i++) peak = logits[i] > peak ? logits[i] : peak;
  for (int32_t i = 0; i < count; i++) total += expf(logits[i] - peak);
  return peak + log(total);
}

static int32_t *tokens_of(const search *s, int beam) { return s->tokens + (size_t)beam * s->room; }

static void finish(search *s, candidate c) {
  c.score /= (double)(s->length + 1);
  if (enter(&s->finished, s->beams, c) > 0) return;
  memcpy(s->best, tokens_of(s, c.beam), s->length * sizeof *s->best);
  s->best[s->length] = c.token;
  s->best_count = s->length + 1;
}

// A beam's best child takes its place. The others are copied to the beams that have no child.
static void advance(search *s, const ranking *live) {
  bool taken[LLM_MAX_BATCH] = {0}, stays[LLM_MAX_BATCH];
  for (int i = 0; i < live->count; i++) {
    stays[i] = !taken[live->items[i].beam];
    taken[live->items[i].beam] = true;
  }
  for (int beam = 0; beam < s->beams; beam++) s->scores[beam] = -INFINITY;
  for (int i = 0, vacant = 0; i < live->count; i++) {
    candidate c = live->items[i];
    if (!stays[i]) {
      while (taken[vacant]) vacant++;
      llm_cache_copy(&s->cache, c.beam, vacant, (int64_t)s->prompt,
                     (int64_t)(s->prompt + s->length));
      memcpy(tokens_of(s, vacant), tokens_of(s, c.beam), s->length * sizeof *s->tokens);
      c.beam = vacant++;
    }
    tokens_of(s, c.beam)[s->length] = c.token;
    s->scores[c.beam] = c.score;
  }
  s->length++;
}

// Whether the search goes on.
static bool extend(search *s, const float *logits, int32_t vocabulary) {
  ranking all = {0}, live = {0};
  for (int beam = 0; beam < s->beams; beam++, logits += vocabulary) {
    if (s->scores[beam] == -INFINITY) continue;
    double before = s->scores[beam] - log_total(logits, vocabulary);
    for (int32_t token = 0; token < vocabulary; token++) {
      candidate c = {before + logits[token], beam, token};
      if (!(c.score > (live.count < s->beams ? -INFINITY : live.items[s->beams - 1].score)))
        continue;
      enter(&all, s->beams, c);
      if (!llm_stops(s->options, token)) enter(&live, s->beams, c);
    }
  }
  bool is_last = s->length + 1 == s->room;
  for (int i = 0; i < all.count; i++)
    if (is_last || llm_stops(s->options, all.items[i].token)) finish(s, all.items[i]);
  if (is_last || !live.count) return false;
  advance(s, &live);
  return s->finished.count < s->beams ||
         live.items[0].score / (double)s->length > s->finished.items[s->beams - 1].score;
}

static plan_status run(search *s, const int32_t *prompt, float *logits, plan_error *err) {
  int32_t vocabulary = (int32_t)s->cache.model->config.vocabulary;
  plan_status status =
      llm_read_prompt(&s->cache, 0, prompt, (int64_t)s->prompt, false, logits, err);
  for (int beam = 1; beam < s->beams; beam++) {
    llm_cache_copy(&s->cache, 0, beam, 0, (int64_t)s->prompt);
    s->scores[beam] = -INFINITY;
  }
  llm_pass pass = {0};
  while (status == PLAN_OK && extend(s, logits, vocabulary)) {
    int32_t tokens[LLM_MAX_BATCH], positions[LLM_MAX_BATCH];
    for (int beam = 0; beam < s->beams; beam++) {
      tokens[beam] = tokens_of(s, beam)[s->length - 1];
      positions[beam] = (int32_t)(s->prompt + s->length - 1);
    }
    status = llm_step(&s->cache, &pass, tokens, positions, err);
    if (status == PLAN_OK) status = llm_pass_settle(&pass, err);
    logits = pass.logits;
  }
  llm_pass_close(&pass);
  if (status != PLAN_OK || s->best_count) return status;
  return llm_fail(err, PLAN_NOT_FINITE, "generate: the model's logits are not finite");
}

plan_status llm_search(plan_llm *model, const plan_sequence *sequence,
                       const plan_generate_options *options, int32_t *out_tokens, size_t *out_count,
                       plan_error *err) {
  search s = {options, (int)options->beams, sequence->prompt_count, llm_room(model, sequence)};
  if (!s.room) return PLAN_OK;
  s.best = out_tokens;
  s.tokens = calloc((size_t)s.beams * s.room, sizeof *s.tokens);
  float *logits = malloc((size_t)model->config.vocabulary * sizeof *logits);
  plan_status status = llm_cache_new(model, s.beams, (int64_t)(s.prompt + s.room), &s.cache, err);
  if (status == PLAN_OK && s.room > 1) status = llm_compile_step(&s.cache, err);
  if (status == PLAN_OK)
    status = s.tokens && logits ? run(&s, sequence->prompt, logits, err)
                                : llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
  *out_count = s.best_count;
  llm_cache_free(&s.cache);
  free(logits);
  free(s.tokens);
  return status;
}
