#include "frontend/llm/pass.h"

#include "frontend/llm/support.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

// The most tokens of a prompt in one pass. More spread the cost of unpacking the weights; fewer
// keep the activations in cache.
#define MAX_CHUNK 256
// A chunk is padded to a multiple of this. More leave fewer plans to compile; fewer waste less.
#define CHUNK_STEP 8
#define MIN_CAPACITY 256
#define MAX_PLANS 32

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A prompt goes in chunks of one length.
static int64_t chunk_length(int64_t count) {
  if (count == 1) return 1;
  return divide_up(divide_up(count, divide_up(count, MAX_CHUNK)), CHUNK_STEP) * CHUNK_STEP;
}

// ---- Caches ----

// Of a layer's keys or values, counted through all the sequences.
static size_t offset_of(const llm_cache *cache, int64_t buffer) {
  return (size_t)(buffer * cache->model->config.kv_heads * cache->capacity) * cache->token_bytes;
}

static size_t sequence_bytes(const llm_cache *cache) {
  return offset_of(cache, 2 * cache->model->config.layers);
}

// A capacity is a power of two, so few are compiled for. It is then a multiple of MAX_CHUNK too, so
// it holds a prompt's padding.
plan_status llm_cache_new(plan_llm *model, int64_t sequences, int64_t tokens, llm_cache *out,
                          plan_error *err) {
  *out = (llm_cache){model, sequences, MIN_CAPACITY,
                     (size_t)model->config.head_width * plan_dtype_size(llm_cache_dtype(model))};
  while (out->capacity < tokens) out->capacity *= 2;
  void *bytes = mmap(NULL, (size_t)sequences * sequence_bytes(out), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (bytes == MAP_FAILED)
    return llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory for a cache of %lld tokens",
                    (long long)out->capacity);
  out->bytes = bytes;
  return PLAN_OK;
}

void llm_cache_free(llm_cache *cache) {
  if (cache->bytes) munmap(cache->bytes, (size_t)cache->sequences * sequence_bytes(cache));
}

void llm_cache_copy(llm_cache *cache, int64_t from, int64_t to, int64_t begin, int64_t end) {
  size_t bytes = sequence_bytes(cache), head = (size_t)cache->capacity * cache->token_bytes;
  for (size_t at = (size_t)begin * cache->token_bytes; at < bytes; at += head)
    memcpy(cache->bytes + (size_t)to * bytes + at, cache->bytes + (size_t)from * bytes + at,
           (size_t)(end - begin) * cache->token_bytes);
}

// Makes the cache's sequences from `first` on those of the pass.
static plan_status lend(const llm_cache *cache, int64_t first, llm_pass *pass, plan_error *err) {
  const llm_config *c = &cache->model->config;
  unsigned char *start = cache->bytes + (size_t)first * sequence_bytes(cache);
  plan_status status = PLAN_OK;
  for (int64_t i = 0; status == PLAN_OK && i < pass->sizes.sequences * c->layers * 2; i++) {
    llm_name name =
        llm_cache_name(i / 2 / c->layers, i / 2 % c->layers, i % 2 ? ".value_cache" : ".key_cache");
    status = plan_state_borrow(pass->state, name.text, llm_cache_dtype(cache->model),
                               PLAN_SHAPE(c->kv_heads, cache->capacity, c->head_width),
                               start + offset_of(cache, i), &(plan_borrow_options){true}, err);
  }
  return status;
}

// ---- Plans ----

typedef struct llm_compiled {
  llm_sizes sizes;
  plan_t *plan;
  struct llm_compiled *next;
} llm_compiled;

// With one row of logits, `last` says which token it is for. Those after it are padding, whose keys
// and values the next pass overwrites.
static plan_t *compile(const plan_llm *model, const llm_sizes *sizes, plan_error *err) {
  plan_graph *g = plan_graph_new();
  llm_past past = {plan_input(g, "positions", PLAN_I32, PLAN_SHAPE(sizes->sequences)),
                   sizes->capacity};
  plan_value last = plan_input(g, "last", PLAN_I32, PLAN_SCALAR);
  plan_value x = llm_embed(
      model, plan_input(g, "tokens", PLAN_I32, PLAN_SHAPE(sizes->sequences, sizes->tokens)));
  for (int64_t layer = 0; layer < model->config.layers; layer++) {
    x = llm_attend(model, x, layer, &past);
    if (layer == model->config.layers - 1 && sizes->rows < sizes->tokens)
      x = plan_slice_at(x, 1, last, 1);
    x = llm_feed_forward(model, x, layer);
  }
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "logits", llm_head(model, x));
  plan_t *plan = plan_lower(entry, &model->options.plan, err);
  plan_graph_free(g);
  malloc_trim(0); // or the tens of MB that compiling took would stay, beside the weights
  return plan;
}

void llm_forget_plans(llm_compiled **link) {
  while (*link) {
    llm_compiled *gone = *link;
    *link = gone->next;
    plan_free(gone->plan);
    free(gone);
  }
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// The plan moves to the front of the list, whose end is dropped.
static const plan_t *find_plan(plan_llm *model, const llm_sizes *sizes, plan_error *err) {
  llm_compiled **link = &model->compiled;
  for (int count = 1; *link && memcmp(&(*link)->sizes, sizes, sizeof *sizes) != 0;)
    if (count++ == MAX_PLANS)
      llm_forget_plans(link);
    else
      link = &(*link)->next;
  if (!*link && (*link = malloc(sizeof **link))) **link = (llm_compiled){*sizes};
  llm_compiled *found = *link;
  if (!found) {
    llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
    return NULL;
  }
  *link = found->next;
  found->next = model->compiled;
  model->compiled = found;
  if (!found->plan) found->plan = compile(model, sizes, err);
  return found->plan;
}

// ---- Passes ----

static plan_shape logits_shape(const llm_pass *pass) {
  return PLAN_SHAPE(pass->sizes.sequences, pass->sizes.rows, pass->vocabulary);
}

static plan_status open_pass(llm_cache *cache, int64_t first, llm_sizes sizes, llm_pass *pass,
                             plan_error *err) {
  plan_llm *model = cache->model;
  double start = seconds_now();
  *pass = (llm_pass){sizes, model->config.vocabulary};
  pass->logits = malloc((size_t)plan_shape_count(logits_shape(pass)) * sizeof(float));
  if (!pass->logits) return llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
  const plan_t *plan = find_plan(model, &sizes, err);
  pass->on_gpu = plan && plan_get_stats(plan).backend == PLAN_CUDA;
  if (plan) pass->state = plan_state_new_child(model->state, 0, err);
  if (pass->state && lend(cache, first, pass, err) == PLAN_OK)
    pass->runner = plan_runner_new(plan, pass->state, err);
  model->compile_seconds += seconds_now() - start;
  return pass->runner ? PLAN_OK : err->code;
}

// Reading a borrowed tensor brings the lender's memory up to date.
plan_status llm_pass_settle(llm_pass *pass, plan_error *err) {
  if (!pass->on_gpu) return PLAN_OK;
  plan_tensor_info t = plan_state_info(pass->state, 0);
  void *copy = malloc((size_t)plan_shape_count(t.shape) * plan_dtype_size(t.dtype));
  plan_status status = copy ? PLAN_OK : llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
  for (size_t i = 0; status == PLAN_OK && (t = plan_state_info(pass->state, i)).name; i++)
    status = plan_state_read(pass->state, t.name, t.dtype, t.shape, copy, err);
  free(copy);
  return status == PLAN_OK ? plan_state_changed(pass->state, NULL, err) : status;
}

void llm_pass_close(llm_pass *pass) {
  plan_runner_free(pass->runner);
  plan_state_free(pass->state);
  free(pass->logits);
  *pass = (llm_pass){0};
}

static plan_status run(llm_pass *pass, const int32_t *tokens, const int32_t *positions,
                       int32_t last, plan_error *err) {
  const llm_sizes *s = &pass->sizes;
  plan_feed feeds[] = {
      plan_feed_of("tokens", PLAN_I32, PLAN_SHAPE(s->sequences, s->tokens), tokens),
      plan_feed_of("positions", PLAN_I32, PLAN_SHAPE(s->sequences), positions),
      plan_feed_of("last", PLAN_I32, PLAN_SCALAR, &last)};
  plan_fetch logits = plan_fetch_of("logits", PLAN_F32, logits_shape(pass), pass->logits);
  return plan_runner_run(pass->runner, feeds, 3, &logits, 1, err);
}

static llm_sizes step_sizes(const llm_cache *cache) {
  return (llm_sizes){cache->sequences, 1, cache->capacity, 1};
}

plan_status llm_compile_step(llm_cache *cache, plan_error *err) {
  llm_sizes sizes = step_sizes(cache);
  double start = seconds_now();
  const plan_t *plan = find_plan(cache->model, &sizes, err);
  cache->model->compile_seconds += seconds_now() - start;
  return plan ? PLAN_OK : err->code;
}

plan_status llm_step(llm_cache *cache, llm_pass *pass, const int32_t *tokens,
                     const int32_t *positions, plan_error *err) {
  plan_status status = pass->runner ? PLAN_OK : open_pass(cache, 0, step_sizes(cache), pass, err);
  return status == PLAN_OK ? run(pass, tokens, positions, 0, err) : status;
}

// ---- Prompts ----

plan_status llm_check_prompt(const plan_llm *model, const int32_t *tokens, size_t count,
                             size_t spare, plan_error *err) {
  const llm_config *c = &model->config;
  if (!tokens || !count) return llm_fail(err, PLAN_INVALID_ARGUMENT, "the prompt has no tokens");
  if (count > (size_t)c->context - spare)
    return llm_fail(err, PLAN_OUT_OF_RANGE,
                    "the prompt has %zu tokens, but the model's context holds %lld%s", count,
                    (long long)c->context, spare ? ", new ones included" : "");
  for (size_t i = 0; i < count; i++)
    if (tokens[i] < 0 || tokens[i] >= c->vocabulary)
      return llm_fail(err, PLAN_OUT_OF_RANGE,
                      "the prompt has token %d, but the model has only %lld", tokens[i],
                      (long long)c->vocabulary);
  return PLAN_OK;
}

plan_status llm_read_prompt(llm_cache *cache, int64_t sequence, const int32_t *tokens,
                            int64_t count, bool after_each, float *out_logits, plan_error *err) {
  int64_t length = chunk_length(count);
  llm_pass pass;
  plan_status status =
      open_pass(cache, sequence, (llm_sizes){1, length, cache->capacity, after_each ? length : 1},
                &pass, err);
  for (int32_t at = 0; status == PLAN_OK && at < count; at += (int32_t)length) {
    int64_t real = count - at < length ? count - at : length;
    int32_t chunk[MAX_CHUNK] = {0};
    memcpy(chunk, tokens + at, (size_t)real * sizeof *chunk);
    status = run(&pass, chunk, &at, (int32_t)real - 1, err);
    if (status == PLAN_OK)
      memcpy(out_logits + (after_each ? at : 0) * pass.vocabulary, pass.logits,
             (size_t)((after_each ? real : 1) * pass.vocabulary) * sizeof(float));
  }
  if (status == PLAN_OK) status = llm_pass_settle(&pass, err);
  llm_pass_close(&pass);
  return status;
}

plan_status plan_llm_logits(plan_llm *model, const int32_t *tokens, size_t count, float *out_logits,
                            plan_error *err) {
  if (!model || !out_logits)
    return llm_fail(err, PLAN_INVALID_ARGUMENT, "logits: the model or the buffer is NULL");
  plan_error unread;
  if (!err) err = &unread;
  llm_cache cache = {0};
  plan_status status = llm_check_prompt(model, tokens, count, 0, err);
  if (status == PLAN_OK) status = llm_cache_new(model, 1, (int64_t)count, &cache, err);
  if (status == PLAN_OK)
    status = llm_read_prompt(&cache, 0, tokens, (int64_t)count, true, out_logits, err);
  llm_cache_free(&cache);
  return status;
}
