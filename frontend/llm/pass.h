// Running the model over a few tokens of some sequences, each of which has a cache of its past.
// Every `err` here is not NULL.
#ifndef FRONTEND_LLM_PASS_H
#define FRONTEND_LLM_PASS_H

#include "frontend/llm/model.h"

// The keys and values of some sequences, as [sequences, layers, 2, kv_heads, capacity, head_width].
// Only the pages that are written take memory.
typedef struct llm_cache {
  plan_llm *model;
  int64_t sequences, capacity;
  size_t token_bytes; // of one head
  unsigned char *bytes;
} llm_cache;

// With room for `tokens` tokens of each sequence. Free it even after a failure.
plan_status llm_cache_new(plan_llm *model, int64_t sequences, int64_t tokens, llm_cache *out,
                          plan_error *err);
void llm_cache_free(llm_cache *cache);
// Copies the tokens [begin, end) from one sequence to another.
void llm_cache_copy(llm_cache *cache, int64_t from, int64_t to, int64_t begin, int64_t end);

// What a plan is compiled for.
typedef struct llm_sizes {
  int64_t sequences, tokens, capacity;
  int64_t rows; // of logits for each sequence: 1, or one for each token
} llm_sizes;

// A plan that is bound to some sequences of a cache. A zeroed one is closed.
typedef struct llm_pass {
  llm_sizes sizes;
  int64_t vocabulary;
  bool on_gpu;
  plan_state *state;
  plan_runner *runner;
  float *logits; // [sequences, rows, vocabulary]
} llm_pass;

// Compiles llm_step's plan ahead. Before the first prompt, no weight is resident yet, so the
// compiler's memory does not come on top of theirs.
plan_status llm_compile_step(llm_cache *cache, plan_error *err);
// Takes one token of each of the cache's sequences, at its position, and fills pass->logits. The
// first call opens the pass.
plan_status llm_step(llm_cache *cache, llm_pass *pass, const int32_t *tokens,
                     const int32_t *positions, plan_error *err);
// Brings what a GPU has written back into the cache, which may then be read or changed.
plan_status llm_pass_settle(llm_pass *pass, plan_error *err);
void llm_pass_close(llm_pass *pass);

// Checks that the tokens are the model's, and that `spare` more fit in its context.
plan_status llm_check_prompt(const plan_llm *model, const int32_t *tokens, size_t count,
                             size_t spare, plan_error *err);
// Starts a sequence with the tokens. It writes the logits after the last, or after each.
plan_status llm_read_prompt(llm_cache *cache, int64_t sequence, const int32_t *tokens,
                            int64_t count, bool after_each, float *out_logits, plan_error *err);

// Frees the plans from this link of model->compiled on.
void llm_forget_plans(struct llm_compiled **link);

#endif
