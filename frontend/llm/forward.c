// The forward pass. Llama, Mistral, Qwen2 and Qwen3 differ only in which weights they have: Qwen2
// adds biases to q, k and v, and Qwen3 normalizes each head of q and k.
#include "frontend/llm/model.h"

#include <math.h>
#include <stdio.h>

// In f32. Nothing is widened or dequantized in memory: the kernels read the weight as it is stored.
static plan_value weight(const plan_llm *model, plan_value beside, const char *name) {
  const llm_weight *w = llm_find_weight(model, name);
  if (!w) return PLAN_NONE;
  plan_value x = plan_buffer(plan_value_graph(beside), name, w->dtype, w->shape, (plan_init){0});
  return w->dtype == PLAN_U8 ? plan_dequantize(x, w->format) : plan_cast(x, PLAN_F32);
}

static plan_value norm(const plan_llm *model, plan_value x, const char *name) {
  return plan_rms_norm_with(x, 1, weight(model, x, name), model->config.epsilon);
}

static plan_value linear(const plan_llm *model, plan_value x, const char *name, plan_value bias) {
  bool rounds = llm_find_weight(model, name)->dtype == PLAN_U8 && !model->options.float_activations;
  return plan_linear_with(rounds ? plan_round_to_int8(x) : x, weight(model, x, name), bias);
}

// An adapter's B[heads * pairs * 2, rank], with its rows as [heads, 2, pairs].
static plan_value split_pairs(const llm_config *c, plan_value b) {
  plan_value pairs = plan_reshape(b, PLAN_SHAPE(-1, c->head_width / 2, 2, plan_dim(b, 1)));
  return plan_reshape(plan_transpose(pairs, 1, 2), plan_value_shape(b));
}

static plan_value project(const plan_llm *model, plan_value x, int64_t layer, llm_projection p) {
  plan_value y = linear(model, x, llm_projection_name(layer, p, ".weight").text,
                        weight(model, x, llm_projection_name(layer, p, ".bias").text));
  int64_t rank = model->adapter.ranks[layer][p];
  if (!rank) return y;
  plan_graph *g = plan_value_graph(x);
  double bound = 1 / sqrt((double)plan_dim(x, -1)), alpha = model->adapter.alpha;
  plan_value a =
      plan_param(g, llm_projection_name(layer, p, ".weight.lora_a").text, PLAN_F32,
                 PLAN_SHAPE(rank, plan_dim(x, -1)), plan_init_of(PLAN_INIT_UNIFORM, -bound, bound));
  plan_value b = plan_param(g, llm_projection_name(layer, p, ".weight.lora_b").text, PLAN_F32,
                            PLAN_SHAPE(plan_dim(y, -1), rank), (plan_init){0});
  if (model->config.lora_permuted && p <= LLM_KEY) b = split_pairs(&model->config, b);
  return plan_lora_with(x, y, a, b, alpha != 0 ? alpha / (double)rank : 1);
}

// ---- Attention ----

llm_name llm_cache_name(int64_t sequence, int64_t layer, const char *ending) {
  llm_name name;
  snprintf(name.text, sizeof name.text, "cache.%d.%d%s", (int)sequence, (int)layer, ending);
  return name;
}

plan_dtype llm_cache_dtype(const plan_llm *model) {
  return model->is_quantized && !model->options.float_activations ? PLAN_F16 : PLAN_F32;
}

// q, k or v, as [sequences, heads, tokens, head_width]. `positions` is [sequences or 1, tokens].
static plan_value heads(const plan_llm *model, plan_value x, int64_t layer, llm_projection p,
                        plan_value positions) {
  const llm_config *c = &model->config;
  plan_value y = plan_reshape(project(model, x, layer, p),
                              PLAN_SHAPE(plan_dim(x, 0), plan_dim(x, 1), -1, c->head_width));
  llm_name gain = llm_projection_name(layer, p, "_norm.weight");
  if (llm_find_weight(model, gain.text)) y = norm(model, y, gain.text);
  if (p != LLM_VALUE) {
    plan_rotary_options rotary = {.interleaved = c->interleaved};
    rotary.frequencies =
        plan_constant(plan_value_graph(x), PLAN_F32, PLAN_SHAPE(c->head_width / 2), c->frequencies);
    y = plan_rotary(y, plan_unsqueeze(positions, 2), &rotary);
  }
  return plan_transpose(y, 1, 2);
}

// Which of `keys` keys the queries at positions[tokens] may see, or PLAN_NONE for all before them.
static plan_value window(const llm_config *c, int64_t layer, plan_value positions, int64_t keys) {
  if (!c->window || keys <= c->window || layer < c->first_windowed) return PLAN_NONE;
  plan_graph *g = plan_value_graph(positions);
  plan_value behind = plan_sub(plan_unsqueeze(positions, 1), plan_iota(g, PLAN_I32, keys));
  return plan_lt(behind, plan_scalar(g, (double)c->window));
}

static plan_value attend(const plan_llm *model, plan_value x, int64_t layer, const llm_past *past) {
  const llm_config *c = &model->config;
  int64_t sequences = plan_dim(x, 0), tokens = plan_dim(x, 1);
  plan_value positions = plan_unsqueeze(plan_iota(plan_value_graph(x), PLAN_I32, tokens), 0);
  if (past->capacity) positions = plan_add(positions, plan_unsqueeze(past->positions, 1));
  plan_value q = heads(model, x, layer, LLM_QUERY, positions);
  plan_value k = heads(model, x, layer, LLM_KEY, positions);
  plan_value v = heads(model, x, layer, LLM_VALUE, positions);

  plan_attention_options options = {.causal = true};
  options.scale = c->magnitude * c->magnitude / sqrt((double)c->head_width);
  plan_value y, each[LLM_MAX_BATCH];
  if (past->capacity) {
    options.f16_cache = llm_cache_dtype(model) == PLAN_F16;
    for (int64_t s = 0; s < sequences; s++) {
      options.mask = window(c, layer, plan_select(positions, 0, s), past->capacity);
      each[s] = plan_cached_attention(plan_select(q, 0, s), plan_select(k, 0, s),
                                      plan_select(v, 0, s), llm_cache_name(s, layer, "").text,
                                      plan_select(past->positions, 0, s), past->capacity, &options);
    }
    y = plan_stack(each, (size_t)sequences, 0);
  } else {
    options.mask = window(c, layer, plan_select(positions, 0, 0), tokens);
    if (!plan_value_is_none(past->visible))
      options.mask =
          plan_value_is_none(options.mask) ? past->visible : plan_and(options.mask, past->visible);
    y = plan_attention(q, k, v, &options);
  }
  return project(model, plan_flatten(plan_transpose(y, 1, 2), 2, 3), layer, LLM_OUTPUT);
}

// ---- The model ----

plan_value llm_embed(const plan_llm *model, plan_value tokens) {
  return plan_embedding_with(tokens, weight(model, tokens, "token_embd.weight"));
}

plan_value llm_attend(const plan_llm *model, plan_value x, int64_t layer, const llm_past *past) {
  plan_value normed = norm(model, x, llm_layer_name(layer, "attn_norm", ".weight").text);
  return plan_add(x, attend(model, normed, layer, past ? past : &(llm_past){0}));
}

plan_value llm_feed_forward(const plan_llm *model, plan_value x, int64_t layer) {
  plan_value normed = norm(model, x, llm_layer_name(layer, "ffn_norm", ".weight").text);
  plan_value gate = plan_silu(project(model, normed, layer, LLM_GATE));
  plan_value hidden = plan_mul(gate, project(model, normed, layer, LLM_UP));
  return plan_add(x, project(model, hidden, layer, LLM_DOWN));
}

plan_value llm_block(const plan_llm *model, plan_value x, int64_t layer, const llm_past *past) {
  return llm_feed_forward(model, llm_attend(model, x, layer, past), layer);
}

plan_value llm_head(const plan_llm *model, plan_value x) {
  const char *name =
      llm_find_weight(model, "output.weight") ? "output.weight" : "token_embd.weight";
  return linear(model, norm(model, x, "output_norm.weight"), name, PLAN_NONE);
}

plan_value plan_llm_record(const plan_llm *model, plan_value tokens) {
  if (!model) return plan_neg(PLAN_NONE);
  plan_value x = llm_embed(model, tokens);
  for (int64_t layer = 0; layer < model->config.layers; layer++)
    x = llm_block(model, x, layer, NULL);
  return llm_head(model, x);
}
