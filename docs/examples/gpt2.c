// Continues a text with GPT-2. FOLDER holds the model.safetensors and tokenizer.json of
// openai-community/gpt2, or of another size of that model.
//
// The model is recorded twice, for the whole prompt and for one token. Each continuation runs on a
// thread with a child state, which holds its KV cache and reads the weights from the one parent.
#include <getopt.h>
#include <gradplan.h>
#include <gradplan_tokenizer.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: gpt2 FOLDER PROMPT [OPTION]...\n"
    "  --tokens N       how many tokens to add (40)\n"
    "  --temperature T  0, the default, always takes the likeliest token\n"
    "  --top-k K        draw from the K likeliest tokens\n"
    "  --top-p P        draw from the fewest tokens whose probabilities add up to P\n"
    "  --seed N         for the draws\n"
    "  --decodes N      how many continuations to make at once (1)\n"
    "  --logits FILE    save the logits that follow the prompt, as .npy\n";

#define HEAD_WIDTH 64 // in every size of GPT-2
#define MAX_DECODES 64

typedef struct settings {
  const char *folder, *prompt, *logits_path;
  int64_t tokens, decodes;
  plan_sampling sampling;
} settings;

static void require(bool holds, const char *message) {
  if (holds) return;
  fprintf(stderr, "gpt2: %s\n", message);
  exit(1);
}

static void *allocate(int64_t count, size_t size) {
  void *memory = calloc((size_t)count, size);
  require(memory, "out of memory");
  return memory;
}

// ---- The model ----

typedef struct model_size {
  int64_t vocabulary, context, width;
  int layers;
} model_size;

typedef struct label {
  char text[4096];
} label;

static label in_block(int block, const char *part) {
  label name;
  snprintf(name.text, sizeof name.text, "h.%d.%s", block, part);
  return name;
}

// Some checkpoints put "transformer." before every name.
static plan_shape stored_shape(const plan_file *file, const char *name) {
  char longer[100];
  snprintf(longer, sizeof longer, "transformer.%.80s", name);
  return plan_file_find(file, plan_file_find(file, name).name ? name : longer).shape;
}

static model_size size_of_model(const char *path) {
  plan_error err;
  plan_file *file = plan_file_open(path, &err);
  require(file, err.message);
  plan_shape words = stored_shape(file, "wte.weight"), places = stored_shape(file, "wpe.weight");
  require(words.rank == 2 && places.rank == 2, "the weights have no wte and wpe: is this GPT-2?");
  model_size size = {words.dims[0], places.dims[0], words.dims[1], 0};
  while (stored_shape(file, in_block(size.layers, "ln_1.weight").text).rank) size.layers++;
  plan_file_close(file);
  return size;
}

// The file overwrites every weight, so drawing random ones first would be wasted.
static const plan_init zeros = {PLAN_INIT_CONSTANT};

static plan_value linear(plan_value x, int block, const char *part, int64_t features) {
  return plan_linear(x, in_block(block, part).text, features,
                     &(plan_linear_options){.weight_init = &zeros});
}

// x is [tokens, width], for the tokens from `position` on.
static plan_value attend(plan_value x, int block, plan_value position, int64_t capacity) {
  int64_t tokens = plan_dim(x, 0), width = plan_dim(x, 1);
  plan_value all = linear(x, block, "attn.c_attn", 3 * width);
  all = plan_reshape(all, PLAN_SHAPE(tokens, 3, -1, HEAD_WIDTH));
  all = plan_permute(all, PLAN_AXES(1, 2, 0, 3)); // [3, heads, tokens, HEAD_WIDTH]
  plan_value y =
      plan_cached_attention(plan_select(all, 0, 0), plan_select(all, 0, 1), plan_select(all, 0, 2),
                            in_block(block, "attn").text, position, capacity, NULL);
  return linear(plan_flatten(plan_transpose(y, 0, 1), 1, 2), block, "attn.c_proj", width);
}

// From `count` tokens and the position of the first to the logits of the next.
static plan_t *compile(plan_graph *g, const model_size *size, int64_t count, int64_t capacity) {
  int64_t width = size->width;
  plan_value tokens = plan_input(g, "tokens", PLAN_I32, PLAN_SHAPE(count));
  plan_value position = plan_input(g, "position", PLAN_I64, PLAN_SCALAR);
  plan_value words =
      plan_param(g, "wte.weight", PLAN_F32, PLAN_SHAPE(size->vocabulary, width), zeros);
  plan_value places =
      plan_param(g, "wpe.weight", PLAN_F32, PLAN_SHAPE(size->context, width), zeros);
  plan_value x =
      plan_add(plan_embedding_with(tokens, words), plan_slice_at(places, 0, position, count));
  for (int block = 0; block < size->layers; block++) {
    plan_value h = plan_layer_norm(x, in_block(block, "ln_1").text, NULL);
    x = plan_add(x, attend(h, block, position, capacity));
    h = plan_layer_norm(x, in_block(block, "ln_2").text, NULL);
    h = plan_gelu_tanh(linear(h, block, "mlp.c_fc", 4 * width));
    x = plan_add(x, linear(h, block, "mlp.c_proj", width));
  }
  plan_value last = plan_layer_norm(plan_select(x, 0, -1), "ln_f", NULL);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "logits", plan_linear_with(last, words, PLAN_NONE));

  plan_error err;
  plan_options options = plan_options_default();
  options.backend = PLAN_AUTO;
  plan_t *plan = plan_lower(entry, &options, &err);
  require(plan, err.message);
  return plan;
}

static plan_state *load_weights(const plan_graph *g, const char *path) {
  const plan_load_rule rules[] = {
      {PLAN_LOAD_RENAME, "transformer.*", "*"},
      {PLAN_LOAD_TRANSPOSE, "h.*.c_*.weight"}, // stored as [in, out]
      {PLAN_LOAD_SKIP, "h.*.attn.bias"},       // the causal mask
      {PLAN_LOAD_SKIP, "h.*.attn.masked_bias"},
      {PLAN_LOAD_SKIP, "lm_head.weight"}, // the same as wte.weight
      {PLAN_LOAD_ALLOW_MISSING, "*_cache"},
  };
  plan_load_options options = {rules, sizeof rules / sizeof *rules, .map = true};
  plan_error err;
  plan_state *weights = plan_state_new(g, 0, &err);
  require(weights && plan_state_load(weights, path, &options, &err) == PLAN_OK, err.message);
  return weights;
}

static void predict(const plan_t *plan, plan_state *state, const int32_t *tokens, int64_t count,
                    int64_t position, float *out_logits) {
  plan_feed feeds[] = {plan_feed_of("tokens", PLAN_I32, PLAN_SHAPE(count), tokens),
                       plan_feed_of("position", PLAN_I64, PLAN_SCALAR, &position)};
  plan_fetch fetch = plan_fetch_of("logits", PLAN_F32, plan_output_info(plan, 0).shape, out_logits);
  plan_error err;
  require(plan_run(plan, state, feeds, 2, &fetch, 1, &err) == PLAN_OK, err.message);
}

// ---- Decoding ----

typedef struct decode {
  const settings *settings;
  const plan_t *step;
  int64_t vocabulary, end, prompt_length;
  // Each decode has its own of the rest.
  plan_state *state;
  float *logits;
  int32_t *tokens;
  int64_t count;
  uint64_t draws;
} decode;

static void *continue_text(void *context) {
  decode *d = context;
  for (; d->count < d->settings->tokens; d->count++) {
    if (d->count > 0)
      predict(d->step, d->state, &d->tokens[d->count - 1], 1, d->prompt_length + d->count - 1,
              d->logits);
    plan_error err;
    require(plan_sample(d->logits, (int32_t)d->vocabulary, &d->settings->sampling, d->draws++,
                        &d->tokens[d->count], &err) == PLAN_OK,
            err.message);
    if (d->tokens[d->count] == d->end) break;
  }
  return NULL;
}

// Goes on from `prompted` in several ways at once. Copying its state copies only the KV cache.
static void decode_all(const decode *prompted, const plan_tokenizer *words) {
  const settings *s = prompted->settings;
  decode decodes[MAX_DECODES];
  pthread_t threads[MAX_DECODES];
  for (int i = 0; i < s->decodes; i++) {
    decode *d = &decodes[i];
    plan_error err;
    *d = *prompted;
    d->state = plan_state_copy(prompted->state, &err);
    require(d->state, err.message);
    d->tokens = allocate(s->tokens, sizeof *d->tokens);
    d->logits = allocate(d->vocabulary, sizeof *d->logits);
    memcpy(d->logits, prompted->logits, (size_t)d->vocabulary * sizeof *d->logits);
    d->draws = (uint64_t)(i * s->tokens);
    require(pthread_create(&threads[i], NULL, continue_text, d) == 0, "cannot start a thread");
  }
  for (int i = 0; i < s->decodes; i++) {
    pthread_join(threads[i], NULL);
    printf("%s%s", i ? "---\n" : "", s->prompt);
    plan_text_stream *text = plan_text_stream_new(words, false, NULL);
    require(text, "out of memory");
    for (int64_t k = 0; k < decodes[i].count; k++)
      fputs(plan_text_stream_add(text, decodes[i].tokens[k], NULL), stdout);
    puts(plan_text_stream_add(text, -1, NULL));
    plan_text_stream_free(text);
    plan_state_free(decodes[i].state);
    free(decodes[i].tokens);
    free(decodes[i].logits);
  }
}

// ---- The program ----

static double number(const char *text, double least, double most) {
  char *end;
  double value = strtod(text, &end);
  if (end > text && !*end && value >= least && value <= most) return value;
  fprintf(stderr, "gpt2: got \"%s\", expected a number from %g to %g\n", text, least, most);
  exit(2);
}

static settings read_settings(int argc, char **argv) {
  static const struct option names[] = {
      {"tokens", required_argument, NULL, 'n'}, {"temperature", required_argument, NULL, 't'},
      {"top-k", required_argument, NULL, 'k'},  {"top-p", required_argument, NULL, 'p'},
      {"seed", required_argument, NULL, 's'},   {"decodes", required_argument, NULL, 'd'},
      {"logits", required_argument, NULL, 'l'}, {0}};
  settings s = {.tokens = 40, .decodes = 1};
  int letter;
  while ((letter = getopt_long(argc, argv, "", names, NULL)) != -1 && letter != '?') {
    if (letter == 'n') s.tokens = (int64_t)number(optarg, 1, 1e6);
    if (letter == 't') s.sampling.temperature = number(optarg, 0, 100);
    if (letter == 'k') s.sampling.top_k = (int64_t)number(optarg, 0, 1e6);
    if (letter == 'p') s.sampling.top_p = number(optarg, 0, 1);
    if (letter == 's') s.sampling.seed = (uint64_t)number(optarg, 0, UINT32_MAX);
    if (letter == 'd') s.decodes = (int64_t)number(optarg, 1, MAX_DECODES);
    if (letter == 'l') s.logits_path = optarg;
  }
  if (letter == '?' || argc - optind != 2) {
    fputs(usage, stderr);
    exit(2);
  }
  s.folder = argv[optind];
  s.prompt = argv[optind + 1];
  return s;
}

static label in_folder(const settings *s, const char *name) {
  label path;
  snprintf(path.text, sizeof path.text, "%s/%s", s->folder, name);
  return path;
}

int main(int argc, char **argv) {
  settings s = read_settings(argc, argv);
  plan_error err;
  plan_tokenizer *words = plan_tokenizer_open(s.folder, &err);
  const char *text = *s.prompt ? s.prompt : "<|endoftext|>"; // which also starts a text
  plan_tokens prompt = {0};
  require(words && plan_tokenize(words, text, strlen(text), NULL, &prompt, &err) == PLAN_OK,
          err.message);
  int64_t length = (int64_t)prompt.count;

  label weights_path = in_folder(&s, "model.safetensors");
  model_size size = size_of_model(weights_path.text);
  int64_t capacity = length + s.tokens - 1;
  require(capacity <= size.context, "the prompt and the new tokens don't fit the model's context");
  plan_graph *g = plan_graph_new();
  plan_t *prefill = compile(g, &size, length, capacity), *step = compile(g, &size, 1, capacity);
  plan_state *weights = load_weights(g, weights_path.text);
  plan_graph_free(g);

  decode prompted = {&s,
                     step,
                     size.vocabulary,
                     plan_tokenizer_end(words),
                     length,
                     plan_state_new_child(weights, 0, &err),
                     allocate(size.vocabulary, sizeof(float))};
  require(prompted.state && plan_state_extend_for_plan(prompted.state, step, &err) == PLAN_OK,
          err.message);
  predict(prefill, prompted.state, prompt.ids, length, 0, prompted.logits);
  plan_free(prefill);
  plan_feed logits = plan_feed_of("logits", PLAN_F32, PLAN_SHAPE(size.vocabulary), prompted.logits);
  require(!s.logits_path || plan_file_write(s.logits_path, &logits, 1, NULL, &err) == PLAN_OK,
          err.message);
  decode_all(&prompted, words);

  plan_state_free(prompted.state);
  plan_state_free(weights);
  plan_free(step);
  plan_tokenizer_free(words);
  free(prompted.logits);
  plan_tokens_free(&prompt);
  return 0;
}
