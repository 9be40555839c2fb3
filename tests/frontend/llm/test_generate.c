// Generating from a tiny Llama, against its logits without a cache. The tests in python/llm hold
// those to transformers.
#include "tests/support/files.h"

#include <gradplan_llm.h>
#include <string.h>

enum { WORDS = 11, WIDTH = 8, CONTEXT = 12, NEW = 4 };

static const char *write_model(void) {
  static const struct {
    const char *name;
    int64_t rows, columns;
  } weights[] = {{"embed_tokens", WORDS, WIDTH},
                 {"norm", WIDTH},
                 {"layers.0.input_layernorm", WIDTH},
                 {"layers.0.post_attention_layernorm", WIDTH},
                 {"layers.0.self_attn.q_proj", WIDTH, WIDTH},
                 {"layers.0.self_attn.k_proj", 4, WIDTH},
                 {"layers.0.self_attn.v_proj", 4, WIDTH},
                 {"layers.0.self_attn.o_proj", WIDTH, 8},
                 {"layers.0.mlp.gate_proj", 6, WIDTH},
                 {"layers.0.mlp.up_proj", 6, WIDTH},
                 {"layers.0.mlp.down_proj", WIDTH, 6}};
  enum { COUNT = sizeof weights / sizeof *weights };
  plan_feed tensors[COUNT];
  for (int i = 0; i < COUNT; i++) {
    plan_shape shape = PLAN_SHAPE(weights[i].rows, weights[i].columns);
    if (!weights[i].columns) shape.rank = 1;
    float *values = test_alloc(sizeof(float) * WORDS * WIDTH);
    for (int j = 0; j < WORDS * WIDTH; j++) values[j] = (float)test_uniform(-1, 1);
    tensors[i] =
        plan_feed_of(test_printf("model.%s.weight", weights[i].name), PLAN_F32, shape, values);
  }
  plan_error err;
  ASSERT_OK(plan_file_write(test_temp_path("model.safetensors"), tensors, COUNT, NULL, &err), err);
  test_write_text("config.json",
                  "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"hidden_size\": 8,"
                  "\"intermediate_size\": 6, \"max_position_embeddings\": 12, \"vocab_size\": 11,"
                  "\"num_attention_heads\": 2, \"num_key_value_heads\": 1,"
                  "\"tie_word_embeddings\": true}");
  return test_temp_path(".");
}

static plan_llm *open_model(void) {
  plan_error err;
  plan_llm *model = plan_llm_open(write_model(), &(plan_llm_options){test_options()}, &err);
  ck_assert_msg(model, "%s", err.message);
  return model;
}

static plan_sequence sequence_of(const int32_t *prompt, size_t count, size_t capacity) {
  return (plan_sequence){prompt, count, test_alloc(capacity * sizeof(int32_t)), capacity};
}

// [new tokens, WORDS]: the log probabilities that each was chosen from.
static const float *choices(plan_llm *model, const plan_sequence *s) {
  int32_t all[CONTEXT];
  memcpy(all, s->prompt, s->prompt_count * sizeof *all);
  memcpy(all + s->prompt_count, s->tokens, s->count * sizeof *all);
  plan_graph *g = plan_graph_new();
  plan_shape shape = PLAN_SHAPE(1, (int64_t)(s->prompt_count + s->count));
  plan_value y =
      plan_log_softmax(plan_llm_record(model, plan_constant(g, PLAN_I32, shape, all)), 2);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", y);
  plan_error err;
  plan_t *plan = plan_lower(entry, &(plan_options){PLAN_INTERP}, &err);
  ck_assert_msg(plan, "%s", err.message);
  float *out = test_alloc(sizeof(float) * CONTEXT * WORDS);
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, plan_value_shape(y), out);
  ASSERT_OK(plan_run(plan, plan_llm_state(model), NULL, 0, &fetch, 1, &err), err);
  plan_free(plan);
  plan_graph_free(g);
  return out + (s->prompt_count - 1) * WORDS;
}

TEST_BACKENDS(a_batch_takes_each_sequences_likeliest_tokens) {
  plan_llm *model = open_model();
  const int32_t prompt[] = {3, 1, 4, 1, 5, 9, 2, 6};
  plan_sequence batch[] = {sequence_of(prompt, 8, 100), sequence_of(prompt + 5, 2, 7),
                           sequence_of(prompt, 3, 0)};
  plan_error err;
  ASSERT_OK(plan_llm_generate(model, batch, 3, NULL, &err), err);
  ck_assert(batch[0].count == CONTEXT - 8 && batch[1].count == 7 && batch[2].count == 0);
  for (const plan_sequence *s = batch; s < batch + 2; s++) {
    const float *p = choices(model, s);
    for (size_t i = 0; i < s->count * WORDS; i++)
      ck_assert(p[i] <= p[i / WORDS * WORDS + (size_t)s->tokens[i / WORDS]] + 1e-5);
  }
  plan_llm_free(model);
}

// With a beam for each word, a search of two tokens tries them all.
TEST_BACKENDS(enough_beams_find_the_likeliest_text) {
  plan_llm *model = open_model();
  plan_sequence found = sequence_of((int32_t[]){7, 2}, 2, 2), other = found;
  plan_error err;
  ASSERT_OK(plan_llm_generate(model, &found, 1, &(plan_generate_options){.beams = WORDS}, &err),
            err);
  const float *p = choices(model, &found);
  float best = p[found.tokens[0]] + p[WORDS + found.tokens[1]];
  for (int32_t first = 0; first < WORDS; first++) {
    other.tokens = (int32_t[]){first};
    other.count = 1;
    p = choices(model, &other);
    for (int second = 0; second < WORDS; second++)
      ck_assert(p[first] + p[WORDS + second] <= best + 1e-5);
  }
  plan_llm_free(model);
}

static bool want_no_more(void *context, size_t sequence, int32_t token) {
  ((int32_t *)context)[sequence] = token;
  return false;
}

TEST(more_sequences_than_a_pass_takes_each_end_in_their_own_way) {
  enum { MANY = 19 };
  plan_llm *model = open_model();
  plan_sequence all[MANY];
  int32_t prompts[MANY], seen[MANY];
  for (int i = 0; i < MANY; i++) all[i] = sequence_of(&prompts[i], 1, NEW), prompts[i] = i % WORDS;
  plan_generate_options options = {.on_token = want_no_more, .context = seen};
  plan_error err;
  ASSERT_OK(plan_llm_generate(model, all, MANY, &options, &err), err);
  for (int i = 0; i < MANY; i++)
    ck_assert(all[i].count == 1 && !all[i].stopped && all[i].tokens[0] == seen[i % WORDS]);
  options = (plan_generate_options){.stop_tokens = seen, .stop_count = 1};
  ASSERT_OK(plan_llm_generate(model, all, 1, &options, &err), err);
  ck_assert(all[0].count == 1 && all[0].stopped);
  plan_llm_free(model);
}

TEST(what_cannot_be_done_is_refused) {
  plan_llm *model = open_model();
  plan_error err;
  plan_sequence s = sequence_of((int32_t[CONTEXT]){0}, CONTEXT, NEW);
  plan_llm_generate(model, &s, 1, NULL, &err);
  ASSERT_ERROR(err, PLAN_OUT_OF_RANGE, "has 12 tokens, but the model's context holds 12");
  s.prompt_count = 0;
  plan_llm_generate(model, &s, 1, NULL, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "no tokens");
  plan_llm_generate(model, &s, 1, &(plan_generate_options){.beams = 17}, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "17 beams");
  plan_llm_free(model);

  const char *weights = test_temp_path("model.safetensors");
  ck_assert_ptr_null(plan_llm_open(weights, NULL, &err));
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, "names no architecture");
  ck_assert_ptr_null(plan_llm_open(write_model(), &(plan_llm_options){.adapter = weights}, &err));
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, "no LoRA adapter");
  test_write_text("config.json", "{\"model_type\": ");
  ck_assert_ptr_null(plan_llm_open(test_temp_path("."), NULL, &err));
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, "config.json, line 1");
}
