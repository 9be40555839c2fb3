// The suite `serve`, on tiny models that have the published ones' inputs.
#include "tests/bench/shell.h"
#include "tests/support/files.h"

#include <stdlib.h>
#include <string.h>

#define RUN "GRADPLAN_BENCH_MODELS=. gradplan-bench run -v "

// An input i64[batch, length].
static const char *input(const char *name, const char *length) {
  return test_onnx_input(name, /*INT64*/ 7, "batch", length);
}

static void write_models(void) {
  if (!GRADPLAN_HAS_ONNX) test_skip("no ONNX import");
  test_write_onnx("minilm.onnx",
                  test_printf("%s%s%s", input("input_ids", "length"),
                              input("attention_mask", "length"),
                              test_onnx_output("Mul", "input_ids", "attention_mask", "y")));
  test_write_onnx("whisper-decoder.onnx",
                  test_printf("%s%s", input("past_key_values.0", "past"),
                              test_onnx_output("Equal", "past_key_values.0", "past_key_values.0",
                                               "present.0")));
}

// The peer is Gradplan's worker, behind a sed script that sees each request.
static void fake_peer(const char *script) {
  write_text("python",
             test_printf("#!/bin/sh\ntee -a requests | sed -u '%s' | gradplan-bench worker "
                         "interp\n",
                         script));
  shell_expect(0, "chmod +x python");
}

TEST(both_cases_come_from_the_same_new_processes) {
  write_models();
  fake_peer("");
  outcome o = shell_expect(0, RUN "-b 'serve/minilm-*' -B interp onnxruntime jax --rounds 2 --json "
                                  "a.json && gradplan-bench report a.json >a.md");
  ck_assert_int_eq(count_of(read_text("requests"), "\"serve\""), 2);
  ASSERT_CONTAINS(line_with(o.out, "serve/minilm-again", "interp"), "1.3×");
  ck_assert_str_eq(line_with(o.out, "serve/", "jax"), "");
  ASSERT_CONTAINS(read_text("a.md"), "ms for a new size");
  const char *json = read_text("a.json");
  ck_assert_int_eq(count_of(json, "\"median_us\""), 4);
  ck_assert_int_eq(count_of(json, "\"new_size_ms\": "), 2);
  ck_assert_int_eq(count_of(json, "\"new_size_ms\": null"), 0);
  ck_assert_double_gt(strtod(strchr(strstr(json, "\"process_bytes\""), ':') + 1, NULL), 1e6);
}

TEST(a_wrong_result_fails) {
  write_models();
  test_write_onnx("other.onnx",
                  test_printf("%s%s", input("input_ids", "length"),
                              test_onnx_output("Add", "input_ids", "input_ids", "y")));
  fake_peer("s/minilm/other/");
  ASSERT_CONTAINS(
      shell_expect(1, RUN "-b serve/minilm-first -B onnxruntime --small --no-timing").out,
      "FAILED serve/minilm-first on onnxruntime: wrong result");
}

// This model's present is a bool, which it refuses as its past.
TEST(a_decoders_present_becomes_its_past) {
  write_models();
  ASSERT_CONTAINS(shell_expect(1, RUN "-b serve/whisper-again -B interp --small --no-timing").out,
                  "bool");
}

TEST(a_model_that_cannot_be_had_is_skipped) {
  ASSERT_CONTAINS(shell_expect(3, RUN "-b serve/vit-small -B interp --no-timing").out,
                  "cannot get the model vit-small: cannot start Python");
}

// Its peer runs another model, which gives twice the result.
TEST(a_model_with_a_tolerance_is_checked_against_the_peer) {
  write_models();
  for (int i = 0; i < 2; i++)
    test_write_onnx(i ? "other.onnx" : "piper.onnx",
                    test_printf("%s%s", input("input", "length"),
                                test_onnx_output(i ? "Add" : "Max", "input", "input", "y")));
  fake_peer("");
  shell_expect(0, RUN "-b serve/piper-first -B interp --small --no-timing");
  fake_peer("s/piper/other/");
  ASSERT_CONTAINS(shell_expect(1, RUN "-b serve/piper-first -B interp --small --no-timing").out,
                  "by 0.5, and 1e-02 is allowed");
}
