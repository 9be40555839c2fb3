// Sampling, and the tokenizer's calls on small and damaged input. tests/frontend/python/llm
// compares tokenizers and chats with independent ones.
#include "tests/support/files.h"

#include <gradplan_tokenizer.h>
#include <string.h>

static const char *write_tokenizer(const char *model) {
  test_write_text(
      "tokenizer.json",
      test_printf("{\"added_tokens\": [{\"id\": 6, \"content\": \"</s>\", \"special\": true}],"
                  "\"pre_tokenizer\": {\"type\": \"Metaspace\", \"replacement\": \"▁\"},"
                  "\"model\": {\"byte_fallback\": true, %s}}",
                  model));
  return test_temp_path(".");
}

static plan_tokenizer *small_tokenizer(void) {
  plan_error err;
  plan_tokenizer *t = plan_tokenizer_open(
      write_tokenizer(
          "\"vocab\": {\"▁\": 0, \"a\": 1, \"aa\": 2, \"▁aa\": 3, \"<0xC3>\": 4, \"<0xA9>\": 5},"
          "\"merges\": [\"a a\", [\"▁\", \"aa\"]]"),
      &err);
  ck_assert_msg(t, "%s", err.message);
  return t;
}

TEST(text_is_appended_or_refused_whole) {
  plan_tokenizer *t = small_tokenizer();
  plan_tokens tokens = {0};
  plan_error err;
  ASSERT_OK(plan_tokenize(t, "aaa é</s>", 10, NULL, &tokens, &err), err);
  plan_tokenize(t, "a</s>\xe9", 6, NULL, &tokens, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "not UTF-8: byte 5 is 0xe9");
  const int32_t expected[] = {3, 1, 0, 4, 5, 6};
  ck_assert_uint_eq(tokens.count, 6);
  ck_assert_mem_eq(tokens.ids, expected, sizeof expected);
  ck_assert(plan_tokenizer_stops(t, 6) && !plan_tokenizer_stops(t, 5) &&
            !plan_tokenizer_stops(t, 7));
  plan_tokens_free(&tokens);
  plan_tokenizer_free(t);
}

TEST(a_stream_holds_back_part_of_a_character) {
  plan_tokenizer *t = small_tokenizer();
  plan_text_stream *stream = plan_text_stream_new(t, true, NULL);
  const int32_t tokens[] = {3, 3, 4, 5, 5, 4, 3, 99, 4, -1};
  const char *texts[] = {"aa", " aa", "", "é", "\uFFFD", "", "\uFFFD aa", "", "", "\uFFFD"};
  for (int i = 0; i < 10; i++)
    ck_assert_str_eq(plan_text_stream_add(stream, tokens[i], NULL), texts[i]);
  plan_text_stream_free(stream);
  plan_tokenizer_free(t);
}

// Jinja reads each kind of line end in a template as \n.
TEST(a_folder_may_have_been_saved_on_windows) {
  const char *folder = write_tokenizer("\"vocab\": {\"<0x0A>\": 0, \"<0x0D>\": 1}, \"merges\": []");
  test_write_text("tokenizer_config.json", "\xef\xbb\xbf{\r\n\"eos_token\": \"</s>\"\r\n}\r\n");
  test_write_text("chat_template.jinja", "{{ '<|user|>\r\n' + message['content'] + eos_token }}");
  plan_error err;
  plan_tokenizer *t = plan_tokenizer_open(folder, &err);
  ck_assert_msg(t, "%s", err.message);
  plan_tokens tokens = {0};
  ASSERT_OK(plan_tokenize_chat(t, &(plan_message){"user", ""}, 1, &tokens, &err), err);
  const int32_t expected[] = {0, 6, 0, 0}; // the vocabulary has only the line ends and </s>
  ck_assert_uint_eq(tokens.count, 4);
  ck_assert_mem_eq(tokens.ids, expected, sizeof expected);
  plan_tokens_free(&tokens);
  plan_tokenizer_free(t);
}

static const char *const damaged[][2] = {
    {"\"vocab\": {\"a\": -1}, \"merges\": []", "an id is -1"},
    {"\"vocab\": {\"a\": 1e30}, \"merges\": []", "expected 1 to"},
    {"\"vocab\": {\"a\": 0, \"b\": 0}, \"merges\": []", "two tokens have the number 0"},
    {"\"vocab\": {\"a\": 0}, \"merges\": [\"a\"]", "merge 0 is not a pair"},
    {"\"vocab\": [", "tokenizer.json, line 1"},
};

TEST_ROWS(a_damaged_tokenizer_is_refused, 5) {
  plan_error err;
  ck_assert(!plan_tokenizer_open(write_tokenizer(damaged[row][0]), &err));
  ASSERT_ERROR(err, PLAN_BAD_FORMAT, damaged[row][1]);
}

// Each token's share, for probabilities of 0.1, 0.4, 0, 0.2 and 0.3.
static const struct {
  plan_sampling sampling;
  double shares[5];
} draws[] = {
    {{0}, {0, 1, 0, 0, 0}},
    {{.temperature = 1}, {0.1, 0.4, 0, 0.2, 0.3}},
    {{.temperature = 0.5, .seed = 7}, {1 / 30.0, 16 / 30.0, 0, 4 / 30.0, 9 / 30.0}},
    {{.temperature = 1, .top_k = 3}, {0, 4 / 9.0, 0, 2 / 9.0, 3 / 9.0}},
    {{.temperature = 1, .top_p = 0.75}, {0, 4 / 9.0, 0, 2 / 9.0, 3 / 9.0}},
    {{.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4 / 7.0, 0, 0, 3 / 7.0}},
    {{.temperature = 1e-30, .top_k = 9, .top_p = 1}, {0, 1, 0, 0, 0}},
};

TEST_ROWS(draws_follow_the_probabilities_that_are_kept, 7) {
  const float logits[] = {logf(1), logf(4), -INFINITY, logf(2), logf(3)};
  int counts[5] = {0};
  for (uint64_t draw = 0; draw < 20000; draw++) {
    int32_t token;
    if (plan_sample(logits, 5, &draws[row].sampling, draw, &token, NULL)) ck_abort_msg("failed");
    counts[token]++;
  }
  for (int i = 0; i < 5; i++) {
    ck_assert_double_eq_tol(counts[i] / 20000.0, draws[row].shares[i], 0.012);
    ck_assert((counts[i] == 0) == (draws[row].shares[i] == 0));
  }
}

TEST(sampling_refuses_nonsense) {
  int32_t token;
  plan_error err;
  plan_sample((float[]){1, NAN, 2}, 3, NULL, 0, &token, &err);
  ASSERT_ERROR(err, PLAN_NOT_FINITE, "token 1");
  plan_sample((float[]){1}, 1, &(plan_sampling){.top_p = 2}, 0, &token, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "top-p 2");
}
