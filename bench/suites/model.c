// The suite `model`: whole networks, with random weights. The suite `scale` has some of them at a
// larger batch.
#include "recording.h"

// A row's `n`, if it has one, multiplies the batch.
static int64_t batch(const recording *r, int64_t full, int64_t small) {
  return sized(r, full * (r->row->n ? r->row->n : 1), small);
}

static plan_value labels(recording *r, const char *name, plan_shape shape, int64_t classes) {
  return input_in(r, name, PLAN_I64, shape, 0, (double)classes);
}

// The cross-entropy of logits[n, classes] against random labels.
static plan_value class_loss(recording *r, plan_value logits) {
  plan_value target = labels(r, "labels", PLAN_SHAPE(plan_dim(logits, 0)), plan_dim(logits, 1));
  return plan_cross_entropy(logits, target, NULL);
}

// A buffer that a layer will find, in place of the constant that it would start with.
static void random_buffer(recording *r, short_name name, plan_shape shape, double low,
                          double high) {
  plan_buffer(r->graph, name.text, PLAN_F32, shape, plan_init_of(PLAN_INIT_UNIFORM, low, high));
}

static plan_value mlp(recording *r) {
  plan_value x = input(r, "x", PLAN_SHAPE(batch(r, 128, 16), 784));
  return class_loss(r,
                    plan_linear(plan_relu(plan_linear(x, "hidden", 256, NULL)), "head", 10, NULL));
}

// ---- Convolutional networks ----

typedef struct conv_layer {
  int64_t channels, size, stride;
  bool training;
} conv_layer;

// NAME.conv, without a bias and padded by half its size, then NAME.norm.
static plan_value conv_norm(recording *r, plan_value x, const char *name, conv_layer layer) {
  plan_conv_options options = {
      .stride = PLAN_SHAPE(layer.stride), .padding = PLAN_SHAPE(layer.size / 2), .no_bias = true};
  x = plan_conv(x, named("%s.conv", name).text, layer.channels, PLAN_SHAPE(layer.size), &options);
  // With these statistics the signal keeps its size through a deep network, so that the check of
  // the result sees every layer.
  random_buffer(r, named("%s.norm.running_mean", name), PLAN_SHAPE(layer.channels), -0.1, 0.1);
  random_buffer(r, named("%s.norm.running_var", name), PLAN_SHAPE(layer.channels), 0.2, 0.4);
  return plan_batch_norm(x, named("%s.norm", name).text, layer.training, NULL);
}

static plan_value cnn(recording *r) {
  plan_value x = input(r, "x", PLAN_SHAPE(batch(r, 64, 4), 1, 28, 28));
  for (int i = 0; i < 2; i++) {
    conv_layer layer = {.channels = 16 << i, .size = 3, .stride = 1, .training = true};
    x = plan_relu(conv_norm(r, x, named("stage%d", i).text, layer));
    x = plan_max_pool(x, PLAN_SHAPE(2), NULL);
  }
  return class_loss(r, plan_linear(plan_flatten(x, 1, -1), "head", 10, NULL));
}

static plan_value residual_block(recording *r, plan_value x, const char *name, int64_t channels) {
  int64_t stride = channels == plan_dim(x, 1) ? 1 : 2;
  plan_value y = conv_norm(r, x, named("%s.first", name).text, (conv_layer){channels, 3, stride});
  y = conv_norm(r, plan_relu(y), named("%s.second", name).text, (conv_layer){channels, 3, 1});
  if (stride > 1)
    x = conv_norm(r, x, named("%s.shortcut", name).text, (conv_layer){channels, 1, stride});
  return plan_relu(plan_add(x, y));
}

static plan_value resnet18(recording *r) {
  int64_t side = sized(r, 224, 64), width = sized(r, 64, 8);
  plan_value x = input(r, "x", PLAN_SHAPE(1, 3, side, side));
  x = plan_relu(conv_norm(r, x, "stem", (conv_layer){width, 7, 2}));
  x = plan_max_pool(x, PLAN_SHAPE(3),
                    &(plan_pool_options){.stride = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1)});
  for (int i = 0; i < 8; i++) x = residual_block(r, x, named("block%d", i).text, width << i / 2);
  return plan_linear(plan_mean_over(x, PLAN_AXES(2, 3), false), "head", 1000, NULL);
}

// ---- Transformers ----

static plan_transformer_options pre_norm_causal(plan_value activation(plan_value)) {
  plan_transformer_options options = plan_transformer_options_default();
  options.norm_first = true;
  options.attention.causal = true;
  options.activation = activation;
  return options;
}

static plan_value block(recording *r) {
  int64_t width = sized(r, 256, 64);
  plan_value x = input(r, "x", PLAN_SHAPE(batch(r, 8, 2), sized(r, 128, 24), width));
  plan_transformer_options options = pre_norm_causal(plan_gelu);
  return plan_transformer_encoder(x, "block", /*heads*/ 8, 4 * width, &options);
}

static plan_value block_loss(recording *r) { return plan_mean(plan_square(block(r))); }

enum { GPT2_HEAD_WIDTH = 64, GPT2_CONTEXT = 1024, GPT2_CACHED = 128 };

typedef struct gpt2_size {
  int64_t layers, heads, vocabulary;
} gpt2_size;

static gpt2_size gpt2_size_of(const recording *r) {
  return r->small ? (gpt2_size){2, 2, 503} : (gpt2_size){12, 12, 50257};
}

// tokens[batch, time] at positions[time] to logits[batch * time, vocabulary].
static plan_value gpt2(recording *r, plan_value tokens, plan_value positions,
                       const plan_transformer_options *options) {
  gpt2_size size = gpt2_size_of(r);
  int64_t width = size.heads * GPT2_HEAD_WIDTH;
  plan_value words = weight(r, "words", PLAN_SHAPE(size.vocabulary, width), -0.03, 0.03);
  plan_value places = weight(r, "places", PLAN_SHAPE(GPT2_CONTEXT, width), -0.03, 0.03);
  plan_value x =
      plan_add(plan_embedding_with(tokens, words), plan_embedding_with(positions, places));
  for (int i = 0; i < size.layers; i++)
    x = plan_transformer_encoder(x, named("block%d", i).text, size.heads, 4 * width, options);
  return plan_linear_with(plan_flatten(plan_layer_norm(x, "norm", NULL), 0, 1), words, PLAN_NONE);
}

// Every run decodes the token after the cached ones, into the cache's last place.
static plan_value gpt2_decode(recording *r) {
  gpt2_size size = gpt2_size_of(r);
  plan_shape cache = PLAN_SHAPE(1, size.heads, GPT2_CACHED + 1, GPT2_HEAD_WIDTH);
  for (int i = 0; i < size.layers; i++) {
    random_buffer(r, named("block%d.self_attn.key_cache", i), cache, -1, 1);
    random_buffer(r, named("block%d.self_attn.value_cache", i), cache, -1, 1);
  }
  plan_value tokens = labels(r, "tokens", PLAN_SHAPE(1, 1), size.vocabulary);
  plan_value position = input_in(r, "position", PLAN_I64, PLAN_SHAPE(1), GPT2_CACHED, GPT2_CACHED);
  plan_transformer_options options = pre_norm_causal(plan_gelu_tanh);
  options.attention.cache_position = plan_squeeze(position, 0);
  options.attention.cache_capacity = GPT2_CACHED + 1;
  return gpt2(r, tokens, position, &options);
}

static plan_value gpt2_loss(recording *r) {
  int64_t length = sized(r, 64, 12);
  plan_value tokens = labels(r, "tokens", PLAN_SHAPE(4, length), gpt2_size_of(r).vocabulary);
  plan_transformer_options options = pre_norm_causal(plan_gelu_tanh);
  return class_loss(r, gpt2(r, tokens, plan_iota(r->graph, PLAN_I64, length), &options));
}

const bench_case model_cases[] = {
    {"model/mlp-step", SHARED(mlp), STEP, .target = 1.8, .gpu_target = 2},
    {"model/cnn-step", SHARED(cnn), STEP, .target = 4, .gpu_target = 2},
    {"model/block-forward", SHARED(block), .target = 1.35},
    {"model/block-step", SHARED(block_loss), STEP, .target = 1.45},
    {"model/resnet18", SHARED(resnet18), .target = 2},
    {"model/gpt2-decode", SHARED(gpt2_decode)},
    {"model/gpt2-step", SHARED(gpt2_loss), STEP},
    {0}};

const bench_case scale_cases[] = {{"scale/mlp-step-x10", mlp, NULL, STEP, .n = 10},
                                  {"scale/cnn-step-x10", cnn, NULL, STEP, .n = 10},
                                  {"scale/block-forward-x10", block, .n = 10},
                                  {"scale/block-step-x10", block_loss, NULL, STEP, .n = 10},
                                  {0}};
