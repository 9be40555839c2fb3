// Every case runs once on each backend, at its reduced size, and agrees with the interpreter.
#include "tests/bench/shell.h"

static const char *const suites[] = {"pattern", "hot", "tape", "large", "sweep", "model"};

TEST_ROWS(every_case_is_right, sizeof suites / sizeof *suites) {
  int cases =
      count_of(shell_expect(0, "gradplan-bench list").out, test_printf("\n%s/", suites[row]));
  ck_assert_int_gt(cases, 0);
  outcome o = shell_expect(
      0, test_printf("gradplan-bench run -b %s -B interp cpu --small --no-timing -v", suites[row]));
  ck_assert_int_eq(count_of(o.err, "interp ok"), cases);
  ck_assert_int_eq(count_of(o.err, "cpu ok"), plan_backend_available(PLAN_CPU, NULL) ? cases : 0);
}
