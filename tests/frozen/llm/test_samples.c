// Samples of what fine-tuning stores. They never change.
//
//   model.gguf               a tiny Llama with random weights, a token for each byte, and ChatML
//   chats.jsonl              chats whose every answer is "ok"
//   adapter.gguf             what a run on those two gave, with the options below
//   adapter.gguf.checkpoint  the same run after step 40, in version 1
#include "tests/support/files.h"

#include <gradplan_finetune.h>

#define SAMPLE(name) TEST_SOURCE_DIR "/tests/frozen/llm/" name

static void assert_answers_ok(const char *adapter) {
  plan_error err;
  plan_llm *model =
      plan_llm_open(SAMPLE("model.gguf"), &(plan_llm_options){test_options(), adapter}, &err);
  ck_assert_msg(model, "%s", err.message);
  plan_tokenizer *tokenizer = plan_tokenizer_open(SAMPLE("model.gguf"), &err);
  plan_tokens chat = {0};
  plan_message messages[] = {{"user", "7?"}, {"assistant", "ok"}};
  ASSERT_OK(plan_tokenize_chat(tokenizer, messages, 2, &chat, &err), err);
  size_t asked = 0;
  while (!chat.answers[asked]) asked++;
  int32_t said[3];
  plan_sequence sequence = {chat.ids, asked, said, 3};
  ASSERT_OK(plan_llm_generate(model, &sequence, 1, NULL, &err), err);
  ck_assert_mem_eq(said, chat.ids + asked, sizeof said);
  plan_tokens_free(&chat);
  plan_tokenizer_free(tokenizer);
  plan_llm_free(model);
}

TEST(the_adapter_loads) { assert_answers_ok(SAMPLE("adapter.gguf")); }

static bool note_first_step(void *context, const plan_finetune_progress *p) {
  plan_finetune_progress *first = context;
  if (p->event == PLAN_FINETUNE_STEPPED && !first->step) *first = *p;
  return true;
}

TEST(the_checkpoint_resumes) {
  size_t size;
  const char *bytes = test_read_file(SAMPLE("adapter.gguf.checkpoint"), &size);
  test_write_bytes("out.checkpoint", bytes, size);
  plan_error err;
  plan_llm *model = plan_llm_open(SAMPLE("model.gguf"), &(plan_llm_options){test_options()}, &err);
  plan_tokenizer *tokenizer = plan_tokenizer_open(SAMPLE("model.gguf"), &err);
  plan_finetune_progress first = {0};
  plan_finetune_options options = {.rank = 2,
                                   .rate = 0.02,
                                   .batch = 1,
                                   .steps = 60,
                                   .held_out = 0.2,
                                   .on_progress = note_first_step,
                                   .context = &first};
  const char *out = test_temp_path("out");
  ASSERT_OK(plan_llm_finetune(model, tokenizer, SAMPLE("chats.jsonl"), out, &options, &err), err);
  ck_assert_int_eq(first.step, 41);
  ck_assert_double_lt(first.loss, first.first_held_out_loss / 4);
  plan_tokenizer_free(tokenizer);
  plan_llm_free(model);
  assert_answers_ok(out);
}
