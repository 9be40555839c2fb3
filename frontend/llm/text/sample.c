// Draws a token from logits. Top-k and top-p take the likeliest from a heap, since sorting a whole
// vocabulary would cost more than a small model's step.
#include "frontend/llm/support.h"

#include <gradplan_tokenizer.h>
#include <math.h>
#include <stdlib.h>

typedef struct candidate {
  float weight;
  int32_t token;
} candidate;

static bool is_likelier(candidate a, candidate b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
}

static void sift_down(candidate *heap, size_t count, size_t at) {
  candidate moving = heap[at];
  for (size_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
    child += child + 1 < count && is_likelier(heap[child + 1], heap[child]);
    if (!is_likelier(heap[child], moving)) break;
    heap[at] = heap[child];
  }
  heap[at] = moving;
}

// Moves the likeliest to the end of `all`, the best last, until there are `most` or their weights
// reach `enough`. Returns how many.
static size_t take_likeliest(candidate *all, size_t count, size_t most, double enough) {
  for (size_t i = count / 2; i-- > 0;) sift_down(all, count, i);
  size_t left = count;
  for (double sum = 0; count - left < most && sum < enough;) {
    candidate best = all[0];
    all[0] = all[--left];
    sift_down(all, left, 0);
    all[left] = best;
    sum += best.weight;
  }
  return count - left;
}

static double total_weight(const candidate *all, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; i++) sum += all[i].weight;
  return sum;
}

// `chance` is uniform in [0, 1).
static int32_t draw_from(candidate *all, size_t count, const plan_sampling *s, double chance) {
  size_t kept = count;
  if (s->top_k > 0 && (size_t)s->top_k < count)
    kept = take_likeliest(all, count, (size_t)s->top_k, INFINITY);
  candidate *first = all + count - kept;
  if (s->top_p > 0 && s->top_p < 1)
    kept = take_likeliest(first, kept, kept, s->top_p * total_weight(first, kept));
  first = all + count - kept;
  double left = chance * total_weight(first, kept);
  size_t at = 0;
  for (; at + 1 < kept && left >= first[at].weight; at++) left -= first[at].weight;
  return first[at].token;
}

plan_status plan_sample(const float *logits, int32_t count, const plan_sampling *sampling,
                        uint64_t draw, int32_t *out_token, plan_error *err) {
  const plan_sampling s = sampling ? *sampling : (plan_sampling){0};
  if (!logits || count < 1 || !out_token || LLM_RESERVED_IS_SET(s))
    return llm_fail(err, PLAN_INVALID_ARGUMENT,
                    "plan_sample needs logits, a place for the token, and zero in reserved fields");
  if (!(s.temperature >= 0 && isfinite(s.temperature) && s.top_k >= 0 && s.top_p >= 0 &&
        s.top_p <= 1))
    return llm_fail(
        err, PLAN_INVALID_ARGUMENT,
        "got temperature %g, top-k %lld and top-p %g: expected none below 0, and a top-p "
        "of at most 1",
        s.temperature, (long long)s.top_k, s.top_p);
  int32_t best = 0;
  float most = logits[0];
  for (int32_t i = 1; i < count && !isnan(most); i++)
    if (!(logits[i] <= most)) most = logits[best = i];
  if (!isfinite(most))
    return llm_fail(err, PLAN_NOT_FINITE, "the logit of token %d is %g", best, most);
  *out_token = best;
  if (s.temperature == 0) return PLAN_OK;

  candidate *all = malloc((size_t)count * sizeof *all);
  if (!all) return llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
  size_t possible = 0;
  for (int32_t i = 0; i < count; i++) {
    all[possible] = (candidate){expf((float)((logits[i] - most) / s.temperature)), i};
    possible += all[possible].weight > 0;
  }
  *out_token = draw_from(all, possible, &s, (double)(llm_random(s.seed, draw) >> 11) * 0x1p-53);
  free(all);
  return PLAN_OK;
}
