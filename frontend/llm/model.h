// A language model: its sizes, its weights, and its forward pass. Every variable is named as in a
// GGUF file, such as blk.0.attn_q.weight, whichever kind of file it came from.
#ifndef FRONTEND_LLM_MODEL_H
#define FRONTEND_LLM_MODEL_H

#include <gradplan_llm.h>

#define LLM_MAX_LAYERS 256
#define LLM_MAX_HEAD_WIDTH 512
// Sequences or beams that one pass takes. Each has its own attention in the graph.
#define LLM_MAX_BATCH 16

// The linear layers of a block.
typedef enum llm_projection {
  LLM_QUERY,
  LLM_KEY,
  LLM_VALUE,
  LLM_OUTPUT,
  LLM_GATE,
  LLM_UP,
  LLM_DOWN,
  LLM_PROJECTIONS
} llm_projection;

typedef struct llm_name {
  char text[96];
} llm_name;

// "blk.LAYER." and a part such as "attn_q", and then `ending`, such as ".weight.lora_a".
llm_name llm_layer_name(int64_t layer, const char *part, const char *ending);
llm_name llm_projection_name(int64_t layer, llm_projection projection, const char *ending);

typedef struct llm_config {
  const char *architecture; // GGUF's name for it
  int64_t layers, width, hidden, heads, kv_heads, head_width, vocabulary, context;
  int64_t window, first_windowed; // from that layer on, attention sees this many tokens; 0 is all
  double epsilon;
  // Rotary embeddings turn each pair of a head's features by its radians a position.
  float frequencies[LLM_MAX_HEAD_WIDTH / 2];
  double magnitude;   // of the turned features
  bool interleaved;   // a pair is two neighbours, as in GGUF's Llama, and not one from each half
  bool lora_permuted; // an adapter's pairs are interleaved, though these weights' are not
} llm_config;

// A projection with a rank adds alpha / rank * x A' B', from the params NAME.weight.lora_a[rank,
// in] and NAME.weight.lora_b[out, rank]. Their names, layouts and order of rows are llama.cpp's.
typedef struct llm_adapter {
  double alpha; // 0 stands for the rank
  int64_t ranks[LLM_MAX_LAYERS][LLM_PROJECTIONS];
} llm_adapter;

// A weight, as its file has it.
typedef struct llm_weight {
  llm_name name, source; // ours, and the file's
  plan_dtype dtype;
  plan_shape shape;
  plan_block_format format; // if the dtype is PLAN_U8
} llm_weight;

struct plan_llm {
  llm_config config;
  llm_adapter adapter;
  plan_llm_options options; // without its paths
  llm_weight *weights;      // sorted by name
  size_t weight_count;
  bool is_quantized;
  plan_state *state; // the weights, as buffers, and the params of an adapter that was loaded
  struct llm_compiled *compiled; // the plans that are kept, latest first
  double compile_seconds;
};

// ---- Opening: config.c, weights.c and adapter.c ----

plan_status llm_config_of_gguf(const plan_file *file, llm_config *out, plan_error *err);
// Of a Hugging Face folder's config.json. `out_tied` is whether the embedding is the head too.
plan_status llm_config_of_json(const char *path, llm_config *out, bool *out_tied, plan_error *err);

// Checks the tensors of `file`, which was opened from `path`, against the config, and maps them.
plan_status llm_load_weights(plan_llm *model, const plan_file *file, const char *path,
                             bool hub_names, bool tied, plan_error *err);
plan_status llm_load_adapter(plan_llm *model, const char *path, plan_error *err);

// The [out, in] of a projection's weight.
plan_shape llm_projection_shape(const llm_config *config, llm_projection projection);
// NULL if the model has none of that name.
const llm_weight *llm_find_weight(const plan_llm *model, const char *name);

// ---- forward.c. Each x is f32 [sequences, tokens, width]. ----

// The keys and values of earlier tokens, in buffers [kv_heads, capacity, head_width].
typedef struct llm_past {
  plan_value positions; // i32 [sequences]: how many tokens each has there
  int64_t capacity;     // with 0, there is no past, and nothing is kept
  plan_value visible;   // then, unless PLAN_NONE: bool [tokens, tokens], which keys a query may see
} llm_past;

// NAME, for the buffers NAME.key_cache and NAME.value_cache, followed by `ending`.
llm_name llm_cache_name(int64_t sequence, int64_t layer, const char *ending);
// f16 beside quantized weights, unless the options keep activations as floats; or else f32.
plan_dtype llm_cache_dtype(const plan_llm *model);

// Integer [sequences, tokens] to x.
plan_value llm_embed(const plan_llm *model, plan_value tokens);
// A NULL `past` stands for {0}.
plan_value llm_block(const plan_llm *model, plan_value x, int64_t layer, const llm_past *past);
// Its two halves. The second takes each token by itself.
plan_value llm_attend(const plan_llm *model, plan_value x, int64_t layer, const llm_past *past);
plan_value llm_feed_forward(const plan_llm *model, plan_value x, int64_t layer);
// x[..., width] to logits [..., vocabulary].
plan_value llm_head(const plan_llm *model, plan_value x);

#endif
