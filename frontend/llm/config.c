// A model's sizes and settings, from a GGUF file's metadata or from a folder's config.json.
#include "frontend/llm/model.h"
#include "frontend/llm/support.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

// No size of a model comes near it, and the product of two stays far from overflowing.
#define MAX_SIZE (1 << 24)

// One of the two. After the first failure, that is kept.
typedef struct source {
  const plan_file *gguf;
  const json_t *json;
  const char *prefix; // of the GGUF file's keys
  plan_status status;
  plan_error *err;
} source;

#define REFUSE(s, ...)                                                                             \
  ((s)->status = (s)->status == PLAN_OK ? llm_fail((s)->err, __VA_ARGS__) : (s)->status)

static llm_name gguf_key(const source *s, const char *key) {
  llm_name name;
  snprintf(name.text, sizeof name.text, "%s.%s", s->prefix, key);
  return name;
}

// A setting by its key in either kind of file, which may be NULL. With NAN for `otherwise`, it is
// needed.
static double number(source *s, const char *gguf, const char *json, double otherwise) {
  const char *key = s->gguf ? gguf : json;
  if (!key) return otherwise;
  plan_metadata values = plan_file_values(s->gguf, s->gguf ? gguf_key(s, key).text : NULL);
  const json_t *value = json_object_get(s->json, key);
  double x = json_is_number(value) ? json_number_value(value) : NAN;
  if (values.count == 1 && values.numbers) x = values.numbers[0];
  if (json_is_boolean(value)) x = json_is_true(value);
  if (!values.count && (!value || json_is_null(value))) x = otherwise;
  if (x >= 0 && isfinite(x)) return x;
  REFUSE(s, PLAN_BAD_FORMAT, "its \"%s\" is missing, or is not one number from 0 up", key);
  return 1;
}

static int64_t size(source *s, const char *gguf, const char *json, double otherwise, int most) {
  double x = number(s, gguf, json, otherwise);
  if (x >= 1 && x <= most && x == floor(x)) return (int64_t)x;
  REFUSE(s, x > most ? PLAN_UNSUPPORTED : PLAN_BAD_FORMAT,
         "its \"%s\" is %g, expected a whole number from 1 to %d", s->gguf ? gguf : json, x, most);
  return 1;
}

static const char *word(const source *s, const char *gguf, const char *json,
                        const char *otherwise) {
  const char *found = s->gguf ? plan_file_metadata(s->gguf, gguf_key(s, gguf).text)
                              : json_string_value(json_object_get(s->json, json));
  return found ? found : otherwise;
}

static void read_architecture(source *s, const char *name, llm_config *c) {
  static const char *const known[][2] = {
      {"llama", "llama"}, {"mistral", "llama"}, {"qwen2", "qwen2"}, {"qwen3", "qwen3"}};
  c->architecture = "";
  for (size_t i = 0; name && i < sizeof known / sizeof *known; i++)
    if (strcmp(name, known[i][0]) == 0) c->architecture = known[i][1];
  s->prefix = *c->architecture ? name : "";
  if (!name)
    REFUSE(s, PLAN_BAD_FORMAT,
           "it names no architecture; expected a GGUF model, or the folder of a config.json");
  if (!*c->architecture)
    REFUSE(s, PLAN_UNSUPPORTED,
           "the architecture \"%s\" is not supported: only llama, mistral, qwen2 and qwen3 are",
           name);
}

static void read_sizes(source *s, llm_config *c) {
  c->layers = size(s, "block_count", "num_hidden_layers", NAN, LLM_MAX_LAYERS);
  c->width = size(s, "embedding_length", "hidden_size", NAN, MAX_SIZE);
  c->hidden = size(s, "feed_forward_length", "intermediate_size", NAN, MAX_SIZE);
  c->context = size(s, "context_length", "max_position_embeddings", NAN, MAX_SIZE);
  c->heads = size(s, "attention.head_count", "num_attention_heads", NAN, MAX_SIZE);
  c->kv_heads =
      size(s, "attention.head_count_kv", "num_key_value_heads", (double)c->heads, MAX_SIZE);
  c->head_width = size(s, "attention.key_length", "head_dim",
                       floor((double)c->width / (double)c->heads), LLM_MAX_HEAD_WIDTH);
  c->epsilon = number(s, "attention.layer_norm_rms_epsilon", "rms_norm_eps", 1e-6);
  if (c->heads % c->kv_heads || c->head_width % 2)
    REFUSE(s, PLAN_BAD_FORMAT, "its %lld heads of %lld features cannot share %lld heads of keys",
           (long long)c->heads, (long long)c->head_width, (long long)c->kv_heads);
  if (number(s, "expert_count", "num_local_experts", 0) > 0)
    REFUSE(s, PLAN_UNSUPPORTED, "it is a mixture of experts, which is not supported");
}

// ---- Rotary embeddings ----

// Pair i turns `turns` times in `context` positions at this i.
static double pair_of_turns(const llm_config *c, double base, double context, double turns) {
  return (double)c->head_width * log(context / (2 * M_PI * turns)) / (2 * log(base));
}

// A scaling slows each pair down by `factor`, or for a share of it leaves it as it is.
static void read_rotary(source *s, double base, llm_config *c) {
  const char *type = word(s, "rope.scaling.type", "rope_type",
                          s->gguf ? "linear" : word(s, NULL, "type", "default"));
  bool is_yarn = strcmp(type, "yarn") == 0, is_llama3 = strcmp(type, "llama3") == 0;
  // The dynamic kind changes nothing within the context.
  bool is_plain = !strcmp(type, "none") || !strcmp(type, "default") || !strcmp(type, "dynamic");
  if (!is_plain && !is_yarn && !is_llama3 && strcmp(type, "linear") != 0)
    REFUSE(s, PLAN_UNSUPPORTED, "the rope scaling \"%s\" is not supported", type);
  double factor =
      number(s, "rope.scaling.factor", "factor", number(s, "rope.scale_linear", NULL, 1));
  if (is_plain || factor == 0) factor = 1;
  double context = number(s, "rope.scaling.original_context_length",
                          "original_max_position_embeddings", (double)c->context);
  double few = number(s, NULL, "low_freq_factor", 1), many = number(s, NULL, "high_freq_factor", 4);
  double first = pair_of_turns(c, base, context, number(s, NULL, "beta_fast", 32));
  double last = pair_of_turns(c, base, context, number(s, NULL, "beta_slow", 1));
  first = fmax(floor(first), 0);
  last = fmin(ceil(last), (double)c->head_width - 1);

  c->magnitude = is_yarn ? number(s, NULL, "attention_factor", 1 + log(fmax(factor, 1)) / 10) : 1;
  if (is_yarn) c->context = (int64_t)fmax((double)c->context, fmin(context * factor, MAX_SIZE));
  for (int64_t i = 0; i < c->head_width / 2; i++) {
    double frequency = pow(base, -2 * (double)i / (double)c->head_width), kept = 0;
    if (is_llama3) kept = (context * frequency / (2 * M_PI) - few) / (many - few);
    if (is_yarn) kept = 1 - ((double)i - first) / fmax(last - first, 1e-3);
    kept = fmin(fmax(kept, 0), 1);
    c->frequencies[i] = (float)(frequency * (kept + (1 - kept) / factor));
  }
  if (base < 1) REFUSE(s, PLAN_BAD_FORMAT, "the base of its rotary embeddings is %g", base);
  if (number(s, "rope.dimension_count", NULL, (double)c->head_width) != (double)c->head_width ||
      number(s, NULL, "partial_rotary_factor", 1) != 1)
    REFUSE(s, PLAN_UNSUPPORTED, "it turns only a part of each head, which is not supported");
}

// ---- The two kinds of file ----

plan_status llm_config_of_gguf(const plan_file *file, llm_config *out, plan_error *err) {
  source s = {file, .err = err};
  const char *type = plan_file_metadata(file, "general.type");
  if (type && strcmp(type, "adapter") == 0)
    return llm_fail(err, PLAN_BAD_FORMAT, "it is an adapter, which needs the model that it is for");
  read_architecture(&s, plan_file_metadata(file, "general.architecture"), out);
  read_sizes(&s, out);
  read_rotary(&s, number(&s, "rope.freq_base", NULL, 10000), out);
  out->vocabulary = plan_file_find(file, "token_embd.weight").shape.dims[0];
  out->window = (int64_t)fmin(number(&s, "attention.sliding_window", NULL, 0), MAX_SIZE);
  out->interleaved = strcmp(out->architecture, "llama") == 0;
  if (s.status != PLAN_OK || !plan_file_find(file, "rope_freqs.weight").name) return s.status;

  // Llama 3's scaling comes worked out.
  float factors[LLM_MAX_HEAD_WIDTH / 2];
  plan_status status = plan_file_read(file, "rope_freqs.weight", PLAN_F32,
                                      PLAN_SHAPE(out->head_width / 2), factors, err);
  for (int64_t i = 0; status == PLAN_OK && i < out->head_width / 2; i++)
    out->frequencies[i] /= factors[i];
  return status;
}

typedef struct json_file {
  const char *path;
  llm_arena arena;
  json_t *json;
} json_file;

static void parse_config(void *context) {
  json_file *f = context;
  llm_text text = llm_read_text(&f->arena, f->path);
  json_error_t error;
  f->json = json_loadb(text.items, text.count, 0, &error);
  if (!f->json)
    llm_throw(&f->arena, PLAN_BAD_FORMAT, "config.json, line %d: %s", error.line, error.text);
}

plan_status llm_config_of_json(const char *path, llm_config *out, bool *out_tied, plan_error *err) {
  json_file file = {path};
  plan_status status = llm_guard(&file.arena, parse_config, &file, err);
  llm_arena_free(&file.arena);
  if (status != PLAN_OK) return status;
  json_t *json = file.json;
  source s = {.json = json, .err = err};
  read_architecture(&s, word(&s, NULL, "model_type", NULL), out);
  read_sizes(&s, out);
  out->vocabulary = size(&s, NULL, "vocab_size", NAN, MAX_SIZE);
  out->lora_permuted = strcmp(out->architecture, "llama") == 0;
  *out_tied = number(&s, NULL, "tie_word_embeddings", 0) > 0;
  if (number(&s, NULL, "use_sliding_window", strcmp(s.prefix, "mistral") == 0) > 0) {
    out->window = (int64_t)fmin(number(&s, NULL, "sliding_window", 0), MAX_SIZE);
    out->first_windowed = (int64_t)fmin(number(&s, NULL, "max_window_layers", 0), MAX_SIZE);
  }
  const char *activation = word(&s, NULL, "hidden_act", "silu");
  if (strcmp(activation, "silu") != 0)
    REFUSE(&s, PLAN_UNSUPPORTED, "the activation \"%s\" is not supported", activation);
  if (json_is_object(json_object_get(json, "quantization_config")))
    REFUSE(&s, PLAN_UNSUPPORTED, "its quantization_config is not supported: use a GGUF file");

  double base = number(&s, NULL, "rope_theta", 10000);
  s.json = json_object_get(json, "rope_scaling");
  if (!json_is_object(s.json)) s.json = json_object_get(json, "rope_parameters");
  read_rotary(&s, number(&s, NULL, "rope_theta", base), out);
  json_decref(json);
  return s.status;
}
