// Comparing tensors, errors and text, with failures reported at the caller's line.
#include "tests/support/support.h"

#include "runtime/interp/interp.h"

#include <string.h>

#define FAIL_AT(place, ...) _ck_assert_failed((place).file, (place).line, "Failed", __VA_ARGS__)

double test_at(test_tensor tensor, int64_t index) {
  if (index < 0 || index >= tensor.count)
    ck_abort_msg("no element %lld in shape %s", (long long)index, shape_text(&tensor.shape).text);
  return ir_scalar_real(tensor.dtype, interp_load(tensor.dtype, tensor.data, index));
}

bool test_numbers_match(double actual, double expected, double tolerance) {
  if (isnan(expected)) return isnan(actual);
  if (isinf(expected)) return actual == expected;
  return fabs(actual - expected) <= tolerance * fmax(1, fabs(expected));
}

static void check_element(test_place place, test_tensor actual, int64_t index, double expected,
                          double tolerance) {
  static const double by_dtype[DTYPE_COUNT] = {
      [PLAN_F32] = 1e-5, [PLAN_F64] = 1e-12, [PLAN_F16] = 2e-3, [PLAN_BF16] = 2e-2};
  if (tolerance == TEST_DTYPE_TOLERANCE) tolerance = by_dtype[actual.dtype];
  if (!test_numbers_match(test_at(actual, index), expected, tolerance))
    FAIL_AT(place, "element %lld of %s%s is %.17g, expected %.17g within %g", (long long)index,
            plan_dtype_name(actual.dtype), shape_text(&actual.shape).text, test_at(actual, index),
            expected, tolerance);
}

void test_assert_values(test_place place, test_tensor actual, double tolerance,
                        const double *expected, size_t count) {
  if (actual.count != (int64_t)count)
    FAIL_AT(place, "got shape %s, expected %zu elements", shape_text(&actual.shape).text, count);
  for (int64_t i = 0; i < actual.count; i++)
    check_element(place, actual, i, expected[i], tolerance);
}

void test_assert_close(test_place place, test_tensor actual, test_tensor expected,
                       double tolerance) {
  test_assert_shape(place, actual.shape, expected.shape);
  for (int64_t i = 0; i < actual.count; i++)
    check_element(place, actual, i, test_at(expected, i), tolerance);
}

void test_assert_shape(test_place place, plan_shape actual, plan_shape expected) {
  if (!shape_equal(&actual, &expected))
    FAIL_AT(place, "got shape %s, expected %s", shape_text(&actual).text,
            shape_text(&expected).text);
}

void test_assert_error(test_place place, const plan_error *err, plan_status code,
                       const char *part) {
  if (err->code != code)
    FAIL_AT(place, "got status %d (%s), expected %d", err->code,
            err->code == PLAN_OK ? "no error" : err->message, code);
  test_assert_contains(place, err->message, part);
}

void test_assert_contains(test_place place, const char *text, const char *part) {
  if (!text || !strstr(text, part))
    FAIL_AT(place, "expected \"%s\" in \"%.3000s\"", part, text ? text : "(null)");
}
