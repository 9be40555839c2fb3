// Which weights a model has, what each kind of file calls them, and mapping them into its state.
#include "frontend/llm/model.h"
#include "frontend/llm/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Two norms of the block and two of its heads, and each projection's weight and bias.
#define WEIGHTS_A_LAYER (4 + 2 * LLM_PROJECTIONS)

typedef struct spelling {
  const char *gguf, *hub;
} spelling;

static const spelling projections[LLM_PROJECTIONS] = {
    {"attn_q", "self_attn.q_proj"}, {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"}, {"attn_output", "self_attn.o_proj"},
    {"ffn_gate", "mlp.gate_proj"},  {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"}};

llm_name llm_layer_name(int64_t layer, const char *part, const char *ending) {
  llm_name name;
  snprintf(name.text, sizeof name.text, "blk.%d.%s%s", (int)layer, part, ending);
  return name;
}

llm_name llm_projection_name(int64_t layer, llm_projection projection, const char *ending) {
  return llm_layer_name(layer, projections[projection].gguf, ending);
}

plan_shape llm_projection_shape(const llm_config *c, llm_projection projection) {
  switch (projection) {
  case LLM_QUERY: return PLAN_SHAPE(c->heads * c->head_width, c->width);
  case LLM_KEY:
  case LLM_VALUE: return PLAN_SHAPE(c->kv_heads * c->head_width, c->width);
  case LLM_OUTPUT: return PLAN_SHAPE(c->width, c->heads * c->head_width);
  case LLM_DOWN: return PLAN_SHAPE(c->width, c->hidden);
  default: return PLAN_SHAPE(c->hidden, c->width);
  }
}

// A weight starts with its name.
static int compare_names(const void *a, const void *b) { return strcmp(a, b); }

const llm_weight *llm_find_weight(const plan_llm *model, const char *name) {
  return bsearch(name, model->weights, model->weight_count, sizeof *model->weights, compare_names);
}

// ---- Finding them in a file. After the first failure, nothing more is done. ----

typedef struct finder {
  plan_llm *model;
  const plan_file *file;
  bool hub_names;
  plan_status status;
  plan_error *err;
} finder;

static bool has_shape(const llm_weight *w, plan_shape expected) {
  plan_block_info block = plan_block_format_info(w->format);
  plan_shape shape = w->shape;
  if (shape.rank != expected.rank) return false;
  if (w->dtype == PLAN_U8)
    shape.dims[shape.rank - 1] = shape.dims[shape.rank - 1] / block.bytes * block.values;
  return memcmp(shape.dims, expected.dims, (size_t)shape.rank * sizeof *shape.dims) == 0;
}

// Reading a tensor as no dtype gives the reason that it cannot be read, if there is one.
static plan_status check_format(const finder *f, llm_weight *w) {
  plan_error cause;
  if (plan_file_read(f->file, w->source.text, (plan_dtype)-1, w->shape, &cause, &cause) ==
      PLAN_UNSUPPORTED)
    return llm_fail(f->err, cause.code, "%s", cause.message);
  if (plan_file_block_format(f->file, w->source.text, &w->format) || w->dtype == PLAN_F32 ||
      w->dtype == PLAN_F16 || w->dtype == PLAN_BF16)
    return PLAN_OK;
  return llm_fail(f->err, PLAN_UNSUPPORTED, "the weight \"%s\" is %s, which is not supported",
                  w->source.text, plan_dtype_name(w->dtype));
}

// Of a layer, or with -1 of the whole model.
static void find(finder *f, int64_t layer, spelling part, const char *ending, plan_shape shape,
                 bool needed) {
  if (f->status != PLAN_OK) return;
  llm_weight w = {llm_layer_name(layer, part.gguf, ending)};
  snprintf(w.source.text, sizeof w.source, "model.layers.%d.%s%s", (int)layer, part.hub, ending);
  if (layer < 0) {
    snprintf(w.name.text, sizeof w.name, "%s%s", part.gguf, ending);
    snprintf(w.source.text, sizeof w.source, "%s%s", part.hub, ending);
  }
  if (!f->hub_names) w.source = w.name;

  plan_tensor_info info = plan_file_find(f->file, w.source.text);
  if (!info.name) {
    if (needed) f->status = llm_fail(f->err, PLAN_BAD_FORMAT, "it lacks \"%s\"", w.source.text);
    return;
  }
  w.dtype = info.dtype;
  w.shape = info.shape;
  f->status = check_format(f, &w);
  if (f->status == PLAN_OK && !has_shape(&w, shape))
    f->status = llm_fail(f->err, PLAN_BAD_FORMAT,
                         "\"%s\" doesn't have the shape that the model's sizes give, %lld by %lld",
                         w.source.text, (long long)shape.dims[0],
                         (long long)(shape.rank > 1 ? shape.dims[1] : 1));
  f->model->is_quantized |= w.dtype == PLAN_U8;
  f->model->weights[f->model->weight_count++] = w;
}

static void find_layer(finder *f, int64_t layer) {
  const llm_config *c = &f->model->config;
  plan_shape width = PLAN_SHAPE(c->width), head = PLAN_SHAPE(c->head_width);
  bool is_qwen3 = strcmp(c->architecture, "qwen3") == 0;
  find(f, layer, (spelling){"attn_norm", "input_layernorm"}, ".weight", width, true);
  find(f, layer, (spelling){"ffn_norm", "post_attention_layernorm"}, ".weight", width, true);
  find(f, layer, (spelling){"attn_q_norm", "self_attn.q_norm"}, ".weight", head, is_qwen3);
  find(f, layer, (spelling){"attn_k_norm", "self_attn.k_norm"}, ".weight", head, is_qwen3);
  for (llm_projection p = 0; p < LLM_PROJECTIONS; p++) {
    plan_shape shape = llm_projection_shape(c, p);
    find(f, layer, projections[p], ".weight", shape, true);
    find(f, layer, projections[p], ".bias", PLAN_SHAPE(shape.dims[0]), false);
  }
}

// To leave out a weight that we don't know would give wrong answers in silence.
static plan_status check_all_used(const finder *f) {
  for (size_t i = 0; i < plan_file_count(f->file); i++) {
    const char *name = plan_file_info(f->file, i).name;
    bool used = strcmp(name, "rope_freqs.weight") == 0 || strcmp(name, "lm_head.weight") == 0 ||
                strstr(name, "rotary_emb.inv_freq");
    for (size_t w = 0; !used && w < f->model->weight_count; w++)
      used = strcmp(f->model->weights[w].source.text, name) == 0;
    if (!used)
      return llm_fail(f->err, PLAN_UNSUPPORTED, "it has \"%s\", which is no part of a %s model",
                      name, f->model->config.architecture);
  }
  return PLAN_OK;
}

// ---- Mapping them ----

static plan_status map_weights(plan_llm *model, const char *path, plan_error *err) {
  plan_load_rule *rules = calloc(model->weight_count + 1, sizeof *rules);
  if (!rules) return llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
  plan_load_options options = {rules, 1, .map = true};
  rules[0] = plan_load_rule_of(PLAN_LOAD_ALLOW_UNEXPECTED, "*", NULL);
  plan_graph *g = plan_graph_new();
  for (const llm_weight *w = model->weights; w < model->weights + model->weight_count; w++) {
    plan_buffer(g, w->name.text, w->dtype, w->shape, (plan_init){0});
    if (strcmp(w->source.text, w->name.text) != 0)
      rules[options.rule_count++] =
          plan_load_rule_of(PLAN_LOAD_RENAME, w->source.text, w->name.text);
  }
  plan_status status = plan_graph_status(g, err);
  if (status == PLAN_OK) status = plan_state_extend(model->state, g, err);
  if (status == PLAN_OK) status = plan_state_load(model->state, path, &options, err);
  plan_graph_free(g);
  free(rules);
  return status;
}

plan_status llm_load_weights(plan_llm *model, const plan_file *file, const char *path,
                             bool hub_names, bool tied, plan_error *err) {
  const llm_config *c = &model->config;
  model->weights = calloc((size_t)(3 + c->layers * WEIGHTS_A_LAYER), sizeof *model->weights);
  if (!model->weights) return llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
  finder f = {model, file, hub_names, .err = err};
  plan_shape table = PLAN_SHAPE(c->vocabulary, c->width);
  find(&f, -1, (spelling){"token_embd", "model.embed_tokens"}, ".weight", table, true);
  find(&f, -1, (spelling){"output_norm", "model.norm"}, ".weight", PLAN_SHAPE(c->width), true);
  if (!tied) find(&f, -1, (spelling){"output", "lm_head"}, ".weight", table, true);
  for (int64_t layer = 0; layer < c->layers; layer++) find_layer(&f, layer);
  if (f.status == PLAN_OK) f.status = check_all_used(&f);
  qsort(model->weights, model->weight_count, sizeof *model->weights, compare_names);
  return f.status == PLAN_OK ? map_weights(model, path, err) : f.status;
}
