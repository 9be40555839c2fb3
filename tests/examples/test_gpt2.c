// The GPT-2 example, on a tiny model with random weights.
#include "tests/support/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Its tokens are the visible ASCII characters, so this model writes nothing else.
#define VOCABULARY 94
#define WIDTH 64

static void write_tokenizer(void) {
  const char *pieces = "\"!\": 0";
  for (int i = 1; i < VOCABULARY; i++)
    pieces = test_printf("%s, \"\\u%04x\": %d", pieces, '!' + i, i);
  test_write_text(
      "tokenizer.json",
      test_printf("{\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false},"
                  " \"model\": {\"vocab\": {%s}, \"merges\": []}}",
                  pieces));
}

static void add_weight(const char *name, plan_shape shape) {
  plan_param(test_graph(), name, PLAN_F32, shape, plan_init_of(PLAN_INIT_NORMAL, 0, 0.5));
}

// A norm has no `inputs`.
static void add_layer(const char *name, int64_t inputs, int64_t outputs) {
  add_weight(test_printf("%s.weight", name),
             inputs ? PLAN_SHAPE(inputs, outputs) : PLAN_SHAPE(outputs));
  add_weight(test_printf("%s.bias", name), PLAN_SHAPE(outputs));
}

static void write_model(void) {
  const int64_t width = WIDTH;
  add_weight("wte.weight", PLAN_SHAPE(VOCABULARY, width));
  add_weight("wpe.weight", PLAN_SHAPE(16, width));
  add_layer("h.0.ln_1", 0, width);
  add_layer("h.0.attn.c_attn", width, 3 * width);
  add_layer("h.0.attn.c_proj", width, width);
  add_layer("h.0.ln_2", 0, width);
  add_layer("h.0.mlp.c_fc", width, 4 * width);
  add_layer("h.0.mlp.c_proj", 4 * width, width);
  add_layer("ln_f", 0, width);
  plan_error err;
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  ASSERT_OK(plan_state_save(state, test_temp_path("model.safetensors"), NULL, &err), err);
  plan_state_free(state);
  write_tokenizer();
}

// The prompt goes through the environment, since the model's own text holds quotes.
static char *generate(const char *prompt, const char *options) {
  setenv("PROMPT", prompt, 1);
  // NOLINTNEXTLINE(cert-env33-c): the command is the test's own
  FILE *program = popen(test_printf("'%s/bin/gpt2' %s -- '%s' \"$PROMPT\"", TEST_BINARY_DIR,
                                    options, test_temp_path(".")),
                        "r");
  char *output = test_alloc(256);
  ck_assert(program && fread(output, 1, 255, program) > 0 && pclose(program) == 0);
  return output;
}

TEST(decoding_from_the_cache_matches_reading_the_whole_text) {
  write_model();
  char *whole = generate("Hi", "--tokens 10");
  ck_assert_uint_eq(strlen(whole), 13);
  // With one candidate, every decode that samples must be the greedy one.
  ck_assert_str_eq(
      generate(test_printf("%.9s", whole), "--tokens 3 --temperature 5 --top-k 1 --decodes 2"),
      test_printf("%s---\n%s", whole, whole));
}
