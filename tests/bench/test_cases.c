// Every case runs once on each backend, at its reduced size, and agrees with the interpreter.
#include "tests/bench/shell.h"

static const char *const suites[] = {"pattern", "hot",   "tape",    "large", "sweep",
                                     "model",   "scale", "science", "linalg"};

TEST_ROWS_COMPILED(every_case_is_right, sizeof suites / sizeof *suites) {
  const char *backend = test_compiled_backend() == PLAN_CUDA ? "cuda" : "cpu";
  int cases =
      count_of(shell_expect(0, "gradplan-bench list").out, test_printf("\n%s/", suites[row]));
  ck_assert_int_gt(cases, 0);
  outcome o =
      shell_expect(0, test_printf("gradplan-bench run -b %s -B interp %s --small --no-timing -v",
                                  suites[row], backend));
  ck_assert_int_eq(count_of(o.err, "interp ok"), cases);
  ck_assert_int_eq(count_of(o.err, test_printf("%s ok", backend)), cases);
}

// The peer only says where it was told to run.
TEST_COMPILED(the_peers_and_the_floor_go_with_the_backend) {
  bool on_gpu = test_compiled_backend() == PLAN_CUDA;
  write_text("python", "#!/bin/sh\n"
                       "echo \"{\\\"error\\\": \\\"told to use $GRADPLAN_BENCH_DEVICE\\\"}\"\n");
  outcome o = shell_expect(
      0, test_printf("chmod +x python; gradplan-bench run -b hot/add -B %s jax --small --rounds 1 "
                     "--json a.json",
                     on_gpu ? "cuda" : "cpu"));
  ASSERT_CONTAINS(o.out, on_gpu ? "Skipped jax: told to use cuda" : "Skipped jax: told to use cpu");
  const char *json = read_text("a.json");
  ck_assert_int_eq(count_of(json, "\"gpu_copy_gb_per_s\""), on_gpu);
  ck_assert_int_eq(count_of(json, "\"floor_us\"") - count_of(json, "\"floor_us\": null"), 1);
}
