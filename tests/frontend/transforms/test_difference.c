// plan_compare_tensors, by which every check of results is made.
#include "tests/support/support.h"

#include <fenv.h>

static plan_error err;

static plan_difference pair(plan_dtype dtype, const void *actual, const void *expected,
                            double least_scale) {
  plan_difference d;
  ASSERT_OK(plan_compare_tensors(dtype, PLAN_SHAPE(2), actual, expected, 0, least_scale, &d, &err),
            err);
  return d;
}

#define DOUBLES(a, b, c, d, least) pair(PLAN_F64, (double[]){a, b}, (double[]){c, d}, least)

TEST(errors_are_relative_to_the_largest_expected_value) {
  plan_difference d = DOUBLES(3, -3, 3, -4, 0);
  ck_assert(d.first == 1 && d.error == 0.25 && d.scale == 4 && d.tolerance == 1e-9);
  ck_assert_double_eq_tol(d.l2_error, 0.2, 1e-15);
  ck_assert(DOUBLES(3, -3, 3, -4, 8).error == 0.125);
  ck_assert_int_eq(DOUBLES(2e-12, 0, 1e-12, 0, 0).first, 0);
  ck_assert_int_eq(DOUBLES(2e-12, 0, 1e-12, 0, 1).first, -1);
  ck_assert_double_eq_tol(DOUBLES(3e300, -3e300, 3e300, -4e300, 0).l2_error, 0.2, 1e-15);
  ck_assert_int_eq(pair(PLAN_F32, (float[]){1.00005F, 1.0002F}, (float[]){1, 1}, 0).first, 1);
}

TEST(what_is_not_finite_matches_only_its_like) {
  ck_assert(DOUBLES(NAN, INFINITY, -NAN, INFINITY, 0).error == 0);
  ck_assert(DOUBLES(0.0, 1, -0.0, 1, 0).error == 0);
  ck_assert(DOUBLES(NAN, 1, 1, 1, 0).error == INFINITY);
  ck_assert(DOUBLES(1, 1, 1, NAN, 0).error == INFINITY);
  ck_assert(DOUBLES(-INFINITY, 1, INFINITY, 1, 0).error == INFINITY);
  ck_assert_int_eq(DOUBLES(INFINITY, 2, INFINITY, 1, 0).first, 1);
}

TEST(the_hosts_flags_are_left_alone) {
  feclearexcept(FE_ALL_EXCEPT);
  plan_difference d = DOUBLES(INFINITY, 1, 3, 7, 0);
  ck_assert(fetestexcept(FE_ALL_EXCEPT) == 0 && d.first == 0);
}

TEST(integers_must_be_equal) {
  ck_assert_int_eq(
      pair(PLAN_I64, (int64_t[]){7, INT64_MAX - 1}, (int64_t[]){7, INT64_MAX}, 0).first, 1);
  ck_assert_int_eq(pair(PLAN_U8, "ab", "ab", 0).first, -1);
}

TEST(bad_arguments_are_named) {
  plan_difference d;
  plan_compare_tensors(PLAN_U8, PLAN_SHAPE(1), NULL, "", 0, 0, &d, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "is NULL");
  plan_compare_tensors(PLAN_U8, PLAN_SHAPE(1), "", "", NAN, 0, &d, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "0 or more");
  ck_assert_int_eq(plan_compare_tensors(PLAN_U8, PLAN_SHAPE(-1), "", "", 0, 0, &d, &err),
                   PLAN_BAD_SHAPE);
}
