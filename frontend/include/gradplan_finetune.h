// Trains a LoRA adapter on a language model's frozen weights, which may be quantized. It is part of
// libgradplan_llm. See docs/finetune.md.
#ifndef GRADPLAN_FINETUNE_H
#define GRADPLAN_FINETUNE_H

#include <gradplan_llm.h>

PLAN_BEGIN_DECLS

typedef enum plan_finetune_event PLAN_OPEN_ENUM {
  PLAN_FINETUNE_READY = 0,      // the data is read; `step` is above 0 if the run resumes
  PLAN_FINETUNE_STEPPED = 1,    // after each step
  PLAN_FINETUNE_EVALUATING = 2, // before each held-out row, so that a run can be stopped there
  PLAN_FINETUNE_EVALUATED = 3   // before the first step, after each epoch, and after the last step
} plan_finetune_event;

typedef struct plan_finetune_progress {
  plan_finetune_event event;
  int64_t step, steps; // done, and in all
  // Mean cross-entropies of the tokens that are learnt, or NaN where there is none yet: of the last
  // step, and of the held-out data now and at the start.
  double loss, held_out_loss, first_held_out_loss;
  double tokens_per_second, seconds_left;
  int64_t length;                  // of a row
  int64_t tokens, held_out_tokens; // of the data
  int64_t cut, skipped;            // chats longer than a row; and those with no answer within one
  uint64_t reserved[8];
} plan_finetune_progress;

// Start from the default.
typedef struct plan_finetune_options {
  int64_t rank; // 8
  double alpha; // 0 is twice the rank. The adapter's product is scaled by alpha / rank
  double rate;  // 5e-4: AdamW's highest learning rate
  // Tokens in a row, which examples are packed into. 0 is 256, or what the longest chat needs, up
  // to 2048.
  int64_t length;
  int64_t batch;   // 1: rows in a step
  int64_t epochs;  // 3
  int64_t steps;   // if above 0, instead of `epochs`
  double held_out; // 0.05: the share of the data that only measures
  // For the values that a step keeps for its backward pass; 0 is 768. The layers that don't fit are
  // computed twice.
  int64_t kept_megabytes;
  uint64_t seed;
  // If it returns false, the run saves a checkpoint and fails with PLAN_CALLBACK_FAILED.
  bool (*on_progress)(void *context, const plan_finetune_progress *progress);
  void *context;
  uint64_t reserved[8];
} plan_finetune_options;

PLAN_API plan_finetune_options plan_finetune_options_default(void);

// Learns from the text or the JSON chats in the file `data`, and writes the adapter to `out`, in
// llama.cpp's format. The model stays as it is. If it was opened with an adapter, training starts
// from that, with its ranks and alpha. `options` may be NULL.
//
// Until it ends, the run keeps OUT.checkpoint. The same call then resumes from there, and ends with
// the same bits. A call with another model, data or options refuses that file.
PLAN_API plan_status plan_llm_finetune(plan_llm *model, const plan_tokenizer *tokenizer,
                                       const char *data, const char *out,
                                       const plan_finetune_options *options, plan_error *err);

PLAN_END_DECLS

#endif
