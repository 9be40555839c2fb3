// Every case runs once on each backend, at its reduced size, and agrees with the interpreter.
#include "tests/bench/shell.h"

static const char *const suites[] = {"pattern", "hot", "tape", "large", "sweep", "model"};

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
