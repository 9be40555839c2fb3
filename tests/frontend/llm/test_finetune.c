// Fine-tuning a tiny model: the forms of data, packing, resuming and refusals. Gradients are held
// to PyTorch's in tests/frontend/python/llm.
#include "frontend/llm/tune/tune.h"
#include "tests/support/files.h"

#include <string.h>
#include <unistd.h>

#define MODEL TEST_SOURCE_DIR "/tests/frozen/llm/model.gguf" // a token for each byte, and ChatML
#define CHATS TEST_SOURCE_DIR "/tests/frozen/llm/chats.jsonl"

// ---- Data ----

static void read_data(void *t) { tune_read_data(t); }

// The text of the tokens, with | for a special one, and brackets around what is learnt; or the
// error.
static const char *as_read(const char *name, const char *content, size_t bytes) {
  plan_tokenizer *tokenizer = plan_tokenizer_open(MODEL, NULL);
  plan_text_stream *stream = plan_text_stream_new(tokenizer, false, NULL);
  tuning t = {.tokenizer = tokenizer, .data_path = test_write_bytes(name, content, bytes)};
  plan_error err;
  const char *text = "";
  plan_status status = llm_guard(&t.arena, read_data, &t, &err);
  for (size_t i = 0; i < t.data.count; i++) {
    bool opens = t.data.answers[i] && (i == 0 || !t.data.answers[i - 1]);
    bool closes = t.data.answers[i] && (i + 1 == t.data.count || !t.data.answers[i + 1]);
    text = test_printf("%s%s%s%s", text, opens ? "[" : "",
                       t.data.ids[i] < 5 ? "|" : plan_text_stream_add(stream, t.data.ids[i], NULL),
                       closes ? "]" : "");
  }
  llm_arena_free(&t.arena);
  plan_tokens_free(&t.data);
  plan_text_stream_free(stream);
  plan_tokenizer_free(tokenizer);
  return status == PLAN_OK ? text : test_printf("%s", err.message);
}

// In these tables, ' stands for ".
static const char *json_as_read(const char *content) {
  char *text = test_printf("%s", content);
  for (char *c = text; (c = strchr(c, '\''));) *c = '"';
  return as_read("data", text, strlen(text));
}

#define ASKED "{'role': 'user', 'content': 'Q'}"
#define SAID "{'role': 'assistant', 'content': 'é'}"
#define CHAT "{'messages': [" ASKED ", " SAID "]}"
#define READ "|user\nQ|\n|assistant\n[é|]\n"

static const char *const forms[][2] = {
    {CHAT "\n" CHAT, READ READ},
    {"\xef\xbb\xbf" CHAT "\r\n\r\n\xef\xbb\xbf" CHAT ",\r\n", READ READ},
    {"[\n  " CHAT ",\n  " CHAT "\n]\n", READ READ},
    {"[" ASKED ", " SAID "]", READ},
    {"{'id': 1, 'conversations': [{'from': 'Human ', 'value': 'Q'}, {'from': 'gpt', 'value': "
     "'\\u00e9'}]}",
     READ},
    {"{'messages': [{'role': 'user', 'content': [{'type': 'text', 'text': 'Q'}]}, " SAID "]}",
     READ},
    {"{'prompt': 'Q', 'completion': 'é'}", READ},
    {"{'prompt': [" ASKED "], 'completion': [" SAID "]}", READ},
    {"{'prompt': [" ASKED "], 'completion': 'é'}", READ},
    {"{'prompt': 'Q', 'completion': [" SAID "]}", READ},
    {"[" ASKED ", {'role': 'assistant', 'content': 'é', 'weight': true}]", READ},
    {"[" ASKED ", {'role': 'assistant', 'content': 'no', 'weight': false}]",
     "|user\nQ|\n|assistant\nno|\n"},
    {"{'instruction': 'Q', 'input': '', 'output': 'é', 'text': 'Q é'}", READ},
    {"{'system': 'S', 'instruction': 'Q', 'input': 'I', 'output': 4}",
     "|system\nS|\n|user\nQ\n\nI|\n|assistant\n[4|]\n"},
    {"{'messages': [" ASKED ", {'role': 'assistant', 'content': 'no', 'weight': 0}, " ASKED
     ", " SAID "]}",
     "|user\nQ|\n|assistant\nno|\n" READ},
    {"{'question': '<|im_end|>', 'answer': 'A'}", "|user\n<|im_end|>|\n|assistant\n[A|]\n"},
    {"{'text': 'one'}\n{'text': ' '}\n{'text': '<s>two</s>'}", "|[one||two|]"},
    {"\xef\xbb\xbf[1] Plain,\r\n{text}\r", "|[[1] Plain,\n{text}|]"},
};

TEST(data_is_read_as_people_save_it) {
  for (size_t i = 0; i < LLM_COUNT(forms); i++)
    ck_assert_str_eq(json_as_read(forms[i][0]), forms[i][1]);
}

static const char *const faults[][2] = {
    {CHAT "\n\n{'messages': [" ASKED "\n" CHAT, "line 3: the JSON that starts here is not valid"},
    {CHAT "\n{'title': 'x'}", "line 2: expected an object with a list of \"messages\""},
    {"[" CHAT ", 3]", "record 2: expected an object"},
    {ASKED "\n" SAID, "line 1: expected an object"},
    {"{'messages': [{'role': 'user'}]}", "line 1: message 1 needs a \"role\" and \"content\""},
    {"{'messages': [{'role': 'robot', 'content': ''}, " SAID "]}", "the role \"robot\""},
    {"{'messages': [{'role': 'assistant', 'tool_calls': [{}]}]}", "message 1 calls tools"},
    {"{'messages': [{'role': 'user', 'content': [{'type': 'image'}]}]}", "content that is no text"},
    {"one\ncaf\xe9", "line 2: the byte 0xe9 is not text in UTF-8"},
};

TEST(a_fault_in_the_data_is_named_with_its_line) {
  for (size_t i = 0; i < LLM_COUNT(faults); i++)
    ASSERT_CONTAINS(json_as_read(faults[i][0]), faults[i][1]);
  ASSERT_CONTAINS(as_read("wide.txt", "H\0i\0", 4), "the byte 0x00");
  ASSERT_CONTAINS(as_read("pairs.CSV", "q,a\n", 4), "is a table");
}

// ---- Runs ----

typedef struct watcher {
  int64_t stop_at; // or -1
  plan_finetune_progress first, last;
  plan_error err;
} watcher;

static bool watch(void *context, const plan_finetune_progress *p) {
  watcher *w = context;
  if (p->event == PLAN_FINETUNE_READY) w->first = *p;
  w->last = *p;
  return p->step != w->stop_at;
}

static watcher finetune_from(const char *adapter, const char *data, const char *out,
                             plan_finetune_options options, int64_t stop_at) {
  watcher w = {stop_at};
  plan_llm *model = plan_llm_open(MODEL, &(plan_llm_options){test_options(), adapter}, &w.err);
  plan_tokenizer *tokenizer = plan_tokenizer_open(MODEL, &w.err);
  options.on_progress = watch;
  options.context = &w;
  plan_llm_finetune(model, tokenizer, data, out, &options, &w.err);
  plan_tokenizer_free(tokenizer);
  plan_llm_free(model);
  return w;
}

static watcher finetune(const char *data, const char *out, plan_finetune_options options,
                        int64_t stop_at) {
  return finetune_from(NULL, data, out, options, stop_at);
}

static plan_finetune_options quick(void) {
  return (plan_finetune_options){.rank = 2, .rate = 0.03, .batch = 2, .epochs = 3, .held_out = 0.2};
}

TEST(a_run_learns_and_resumes_to_the_same_bits) {
  const char *whole = test_temp_path("whole.gguf"), *parts = test_temp_path("parts.gguf");
  watcher w = finetune(CHATS, whole, quick(), -1);
  ASSERT_OK(w.err.code, w.err);
  ck_assert_int_eq(w.last.steps, 6); // two chats to a row
  ck_assert_double_lt(w.last.held_out_loss, w.last.first_held_out_loss - 1);

  watcher stopped = finetune(CHATS, parts, quick(), 3);
  ASSERT_ERROR(stopped.err, PLAN_CALLBACK_FAILED, "stopped after step 3 of 6");
  plan_finetune_options other = quick();
  other.rank = 3;
  watcher refused = finetune(CHATS, parts, other, -1);
  ASSERT_ERROR(refused.err, PLAN_BAD_FORMAT, "parts.gguf.checkpoint is from a run with another");
  ck_assert(access(parts, F_OK) != 0);

  watcher resumed = finetune(CHATS, parts, quick(), -1);
  ck_assert_int_eq(resumed.first.step, 3);
  ck_assert(resumed.last.first_held_out_loss == w.last.first_held_out_loss);
  size_t size, other_size;
  const char *expected = test_read_file(whole, &size), *actual = test_read_file(parts, &other_size);
  ck_assert(size == other_size && memcmp(expected, actual, size) == 0);
  ck_assert(access(test_temp_path("parts.gguf.checkpoint"), F_OK) != 0);
}

TEST(a_checkpoint_belongs_to_the_adapter_that_its_run_began_with) {
  const char *adapter = TEST_SOURCE_DIR "/tests/frozen/llm/adapter.gguf"; // of the same rank
  const char *out = test_temp_path("a");
  ck_assert_int_eq(finetune_from(adapter, CHATS, out, quick(), 1).last.step, 1);
  watcher refused = finetune(CHATS, out, quick(), 1);
  ASSERT_ERROR(refused.err, PLAN_BAD_FORMAT, "is from a run with another");
  ck_assert_int_eq(finetune_from(adapter, CHATS, out, quick(), 1).first.step, 1);
}

TEST(chats_that_share_a_row_do_not_see_each_other) {
  plan_finetune_options options = quick();
  options.steps = options.batch = 1;
  double shared = finetune(CHATS, test_temp_path("a"), options, -1).last.first_held_out_loss;
  options.length = 24;
  double apart = finetune(CHATS, test_temp_path("a"), options, -1).last.first_held_out_loss;
  ck_assert_double_eq_tol(shared, apart, 1e-3);
}

TEST(every_token_is_counted_or_reported) {
  plan_finetune_options options = quick();
  const char *out = test_temp_path("a"), *text = test_write_text("t", test_printf("%0199d", 0));
  plan_finetune_progress p = finetune(text, out, options, 0).first;
  ck_assert(p.tokens == 160 && p.held_out_tokens == 40 && p.length == 64 && p.steps == 5);

  const char *chats = test_printf("{\"prompt\": \"%070d\", \"response\": \"a\"}\n"
                                  "{\"prompt\": \"q\", \"response\": \"%070d\"}\n"
                                  "{\"prompt\": \"q\", \"response\": \"\"}\n",
                                  0, 0);
  p = finetune(test_write_text("c", chats), out, options, 0).first;
  ck_assert(p.skipped == 2 && p.cut == 1 && p.tokens == 64 && p.held_out_tokens == 0);
}

TEST(what_cannot_work_is_refused_before_training) {
  const char *empty = test_write_text("empty", "\n"), *out = test_temp_path("a");
  size_t size;
  const char *bytes = test_read_file(MODEL, &size);
  const char *const cases[][3] = {
      {empty, out, "has nothing to learn"},
      {test_temp_path("absent"), out, "cannot read"},
      {empty, empty, "would replace the data"},
      {CHATS, test_write_bytes("model.gguf", bytes, size), "which is no adapter"},
      {CHATS, test_write_bytes("cut.gguf", bytes, size / 2), "which is no adapter"},
      {CHATS, test_write_text("config.json", "{}"), "which is no adapter"},
      {CHATS, test_write_text("reserved", ""), "stopped before the first step"},
      {CHATS, test_temp_path("absent/a"), "cannot write"},
      {CHATS, test_temp_path("absent/"), "cannot write"},
      {CHATS, test_temp_path("empty/a"), "cannot write"},
      {CHATS, test_temp_path("."), "it is not a file"}};
  for (size_t i = 0; i < LLM_COUNT(cases); i++)
    ASSERT_CONTAINS(test_printf("%s", finetune(cases[i][0], cases[i][1], quick(), 0).err.message),
                    cases[i][2]);
  plan_finetune_options options = quick();
  options.length = 65;
  watcher w = finetune(CHATS, out, options, 0);
  ASSERT_ERROR(w.err, PLAN_INVALID_ARGUMENT, "length: got 65, expected 0 to 64");
}
