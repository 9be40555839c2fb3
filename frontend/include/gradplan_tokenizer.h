// Text for a language model: tokens, chats, choosing a token, and streaming. It is part of
// libgradplan_llm. Text is UTF-8. See docs/llm.md.
#ifndef GRADPLAN_TOKENIZER_H
#define GRADPLAN_TOKENIZER_H

#include <gradplan/types.h>

PLAN_BEGIN_DECLS

// ---- Tokenizers ----

typedef struct plan_tokenizer plan_tokenizer;

// Reads the tokenizer of a .gguf file, or of a folder that has a tokenizer.json. Returns NULL on
// failure: PLAN_UNSUPPORTED names a kind or a step that is unknown. Any number of threads may use
// it.
PLAN_API plan_tokenizer *plan_tokenizer_open(const char *path, plan_error *err);
// Accepts NULL.
PLAN_API void plan_tokenizer_free(plan_tokenizer *tokenizer);

// Tokens are numbered from 0 to one less than this.
PLAN_API int32_t plan_tokenizer_size(const plan_tokenizer *tokenizer);
// The token that ends a text, or -1 if there is none.
PLAN_API int32_t plan_tokenizer_end(const plan_tokenizer *tokenizer);
// Whether the token ends a text, or a turn of a chat.
PLAN_API bool plan_tokenizer_stops(const plan_tokenizer *tokenizer, int32_t token);

// Start from {0}. The calls below append to it, and on failure leave its tokens as they were.
typedef struct plan_tokens {
  int32_t *ids;
  bool *answers; // for each token: whether it is part of what the assistant says in a chat
  size_t count, capacity;
  uint64_t reserved[4];
} plan_tokens;

// Frees the arrays, and leaves the list empty.
PLAN_API void plan_tokens_free(plan_tokens *tokens);

typedef struct plan_tokenize_options {
  bool no_start;   // leaves out what the model puts around a text, such as <s>
  bool no_special; // takes the spelling of a special token, such as </s>, as plain text
  uint64_t reserved[4];
} plan_tokenize_options;

// `options` may be NULL. Text that is not UTF-8 gives PLAN_INVALID_ARGUMENT.
PLAN_API plan_status plan_tokenize(const plan_tokenizer *tokenizer, const char *text, size_t bytes,
                                   const plan_tokenize_options *options, plan_tokens *tokens,
                                   plan_error *err);

// ---- Chats ----

typedef struct plan_message {
  const char *role; // "system", "user" or "assistant"
  const char *content;
  uint64_t reserved[4];
} plan_message;

// The messages in the model's chat template. Unless the assistant has the last one, they end with
// the opening of its answer. The spelling of a special token in a message is plain text. A model
// with no template, or an unknown one, gives PLAN_UNSUPPORTED.
PLAN_API plan_status plan_tokenize_chat(const plan_tokenizer *tokenizer,
                                        const plan_message *messages, size_t count,
                                        plan_tokens *tokens, plan_error *err);

// ---- From tokens to text ----

typedef struct plan_text_stream plan_text_stream;

// With `starts_text`, the space that some tokenizers put before a text is dropped. The tokenizer
// must outlive the stream. Returns NULL on failure.
PLAN_API plan_text_stream *plan_text_stream_new(const plan_tokenizer *tokenizer, bool starts_text,
                                                plan_error *err);
// Accepts NULL.
PLAN_API void plan_text_stream_free(plan_text_stream *stream);

// The text that the token completes, which lasts until the next call. It ends in a NUL, and is
// always whole characters: the start of one is held back, and bytes that make none become U+FFFD.
// Special and unknown tokens have no text. A token of -1 ends the text, and gives up what is held.
// `out_bytes` may be NULL.
PLAN_API const char *plan_text_stream_add(plan_text_stream *stream, int32_t token,
                                          size_t *out_bytes);

// ---- Choosing a token ----

// {0} is greedy.
typedef struct plan_sampling {
  double temperature; // divides the logits; 0 always takes the likeliest token
  int64_t top_k;      // keeps this many of the likeliest; 0 keeps all
  double top_p;       // then the fewest whose probabilities add up to this; 0 keeps all
  uint64_t seed;
  uint64_t reserved[8];
} plan_sampling;

// Draws one of `count` tokens. The same seed and `draw`, such as a count of the draws so far, give
// the same token. A NaN gives PLAN_NOT_FINITE, and -infinity rules a token out.
PLAN_API plan_status plan_sample(const float *logits, int32_t count, const plan_sampling *sampling,
                                 uint64_t draw, int32_t *out_token, plan_error *err);

PLAN_END_DECLS

#endif
