// libgradplan_llm runs language models of the Llama family, from a .gguf file or a Hugging Face
// folder. It is written on the public API alone. See docs/llm.md.
#ifndef GRADPLAN_LLM_H
#define GRADPLAN_LLM_H

#include <gradplan.h>
#include <gradplan_tokenizer.h>

PLAN_BEGIN_DECLS

// ---- Models ----

// Use one on one thread at a time.
typedef struct plan_llm plan_llm;

typedef struct plan_llm_options {
  plan_options plan;   // for plan_lower
  const char *adapter; // the path of a LoRA adapter in llama.cpp's format, or NULL
  // A quantized model rounds its activations to int8 before each product, and its keys and values
  // to f16. This keeps them in f32, as other models do, which is several times slower.
  bool float_activations;
  uint64_t reserved[8];
} plan_llm_options;

PLAN_API plan_llm_options plan_llm_options_default(void);

// Returns NULL on failure: PLAN_UNSUPPORTED names an architecture or a format that is unknown. The
// weights are mapped, so their files must not be changed in place until the model is freed.
PLAN_API plan_llm *plan_llm_open(const char *path, const plan_llm_options *options,
                                 plan_error *err);
// Accepts NULL.
PLAN_API void plan_llm_free(plan_llm *model);

typedef struct plan_llm_info {
  const char *architecture; // static: "llama", "qwen2" or "qwen3"
  int64_t vocabulary;       // logits for each token
  int64_t context;          // the most tokens that a sequence may have
  int64_t token_bytes;      // that each takes in the cache of keys and values
  double compile_seconds;   // that calls have spent so far on compiling, and on packing weights
  uint64_t reserved[8];
} plan_llm_info;

PLAN_API plan_llm_info plan_llm_get_info(const plan_llm *model);

// Writes [count, vocabulary]: what the model expects after each of the tokens.
PLAN_API plan_status plan_llm_logits(plan_llm *model, const int32_t *tokens, size_t count,
                                     float *out_logits, plan_error *err);

// The same as part of a graph, to differentiate or to export: integer [sequences, tokens] to
// [sequences, tokens, vocabulary]. Its variables are in plan_llm_state, which the model owns.
PLAN_API plan_value plan_llm_record(const plan_llm *model, plan_value tokens);
PLAN_API plan_state *plan_llm_state(plan_llm *model);

// ---- Generating ----

typedef struct plan_sequence {
  const int32_t *prompt;
  size_t prompt_count; // at least 1, and less than the context
  int32_t *tokens;     // the caller's, for the new ones
  size_t capacity;     // the most to write there
  // The results.
  size_t count;
  bool stopped; // by its last token, and not by `capacity`, the context or `on_token`
  uint64_t reserved[4];
} plan_sequence;

// {0} is greedy, and stops at no token.
typedef struct plan_generate_options {
  plan_sampling sampling; // sequence i draws with seed + i
  // Above 1, a search that keeps this many beams, and gives the tokens with the highest mean log
  // probability. It takes no temperature.
  int64_t beams;
  const plan_tokenizer *tokenizer; // if set, its stop tokens end a sequence
  const int32_t *stop_tokens;      // and so do these
  size_t stop_count;
  // If set, it gets each token as soon as that is certain. False ends that sequence.
  bool (*on_token)(void *context, size_t sequence, int32_t token);
  void *context;
  uint64_t reserved[8];
} plan_generate_options;

// Continues the sequences, whose prompts may differ in length. They are decoded as one batch, which
// reads the weights once for all. A prompt past the context gives PLAN_OUT_OF_RANGE.
PLAN_API plan_status plan_llm_generate(plan_llm *model, plan_sequence *sequences, size_t count,
                                       const plan_generate_options *options, plan_error *err);

PLAN_END_DECLS

#endif
