// The suite `lora`, on a tiny model.
#include "tests/bench/shell.h"
#include "tests/support/files.h"

#define RUN "GRADPLAN_BENCH_MODELS=. gradplan-bench run -v --small --rounds 1 -B interp torch "

// The peer is Gradplan's worker, whose replies pass through a sed script.
static void set_up(const char *script) {
  if (!GRADPLAN_HAS_LLM) test_skip("libgradplan_llm is not built");
  write_text("python",
             test_printf("#!/bin/sh\ngradplan-bench worker interp | sed -u '%s'\n", script));
  shell_expect(0, "chmod +x python && cp '" TEST_SOURCE_DIR
                  "/tests/frozen/llm/model.gguf' tiny-q4_0.gguf");
}

TEST(steps_are_timed_and_judged) {
  set_up("");
  shell_expect(0, RUN "-b 'lora/*-q4_0' --json a.json && gradplan-bench report a.json >a.md");
  ck_assert_int_eq(count_of(read_text("a.json"), "\"trained_tokens\": 32"), 4);
  ck_assert_int_eq(count_of(read_text("a.json"), "\"target_bytes\""), 1);
  ASSERT_CONTAINS(line_with(read_text("a.md"), "| lora/1.1b-q4", "B |"), "B | met");
}

TEST(another_loss_fails) {
  set_up("s/first_loss\": */&1/");
  ASSERT_CONTAINS(shell_expect(1, RUN "-b lora/135m-q4_0 --no-timing").out,
                  "FAILED lora/135m-q4_0 on torch: wrong result");
}
