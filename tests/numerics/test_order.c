// Sorting, searching and running totals, on ties, NaNs and empty tensors. The values are NumPy's
// and PyTorch's.
#include "tests/numerics/shorthand.h"

#include "ir/dtype.h"

static plan_value gradient(plan_value y, plan_value x) {
  plan_value dx;
  plan_grad(plan_sum(y), &x, 1, &dx);
  return dx;
}

// Ten elements are sorted by a network, and five by counting.
TEST_ROWS_BACKENDS(sorting_is_stable_with_nan_last, 4) {
  plan_dtype dtype = (plan_dtype[]){PLAN_F32, PLAN_F64, PLAN_F16, PLAN_BF16}[row];
  plan_value x = vector(dtype, TEST_LIST(2, NAN, 0, -INFINITY, -0.0, 2, -NAN, INFINITY, -3, 0));
  plan_value up, down, least;
  ASSERT_VALUES(test_eval(plan_sort(x, 0, false, &up)), -INFINITY, -3, 0, 0, 0, 2, 2, INFINITY, NAN,
                NAN);
  plan_sort(x, -1, true, &down);
  plan_bottom_k(x, 4, 0, &least);
  plan_value few = plan_argsort(plan_slice(x, 0, 0, 5, 1), 0, true);
  ASSERT_VALUES(test_eval(plan_concat((plan_value[]){up, down, least, few}, 4, 0)), //
                3, 8, 2, 4, 9, 0, 5, 7, 1, 6, /**/ 1, 6, 7, 0, 5, 2, 4, 9, 8, 3, /**/ 3, 8, 2, 4,
                /**/ 1, 0, 2, 4, 3);
}

TEST_BACKENDS(integers_sort_over_their_whole_range) {
  plan_value orders[DTYPE_COUNT];
  size_t count = 0;
  for (plan_dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    if (!dtype_is_integer(dtype)) continue;
    plan_value x = vector(PLAN_F64, TEST_LIST(1e30, 3, -1e30, 1e30, 1, 100, -1e30, 2, 1e30));
    orders[count++] = plan_argsort(plan_cast(x, dtype), 0, true);
  }
  test_tensor results[DTYPE_COUNT];
  test_eval_all(orders, count, results);
  for (size_t i = 0; i < count; i++) ASSERT_VALUES(results[i], 0, 3, 8, 5, 1, 7, 4, 2, 6);
  ASSERT_VALUES(test_eval(plan_argsort(vector(PLAN_BOOL, TEST_LIST(1, 0, 1, 0)), 0, false)), 1, 3,
                0, 2);
}

TEST_BACKENDS(searching_finds_either_end_of_equals) {
  plan_value table = F32(-INFINITY, 1, 2, 2, 2, 5, NAN), values = F32(2, 0, 9, NAN, -INFINITY, 5);
  ASSERT_VALUES(test_eval(plan_searchsorted(table, values, false)), 2, 1, 6, 6, 0, 5);
  ASSERT_VALUES(test_eval(plan_searchsorted(table, values, true)), 5, 1, 6, 7, 1, 6);
  ASSERT_VALUES(test_eval(plan_searchsorted(table, number(1.5), true)), 2);
  plan_value lines = INPUT(PLAN_I32, PLAN_SHAPE(2, 3), 1, 3, 5, 2, 4, 6);
  plan_value sought = INPUT(PLAN_I32, PLAN_SHAPE(2, 2), 3, 6, 3, 6);
  ASSERT_VALUES(test_eval(plan_searchsorted(lines, sought, false)), 1, 3, 1, 2);
  ASSERT_FAILS(plan_searchsorted(lines, plan_select(sought, 0, 0), false), PLAN_BAD_SHAPE,
               "searchsorted: got sorted [2,3] and values [2]");
}

TEST_BACKENDS(empty_tensors_stay_empty) {
  plan_value none = test_random(PLAN_F32, PLAN_SHAPE(3, 0), 0, 1), at;
  for (int axis = 0; axis < 2; axis++) {
    plan_value values[] = {plan_sort(none, axis, false, NULL), plan_cumprod(none, axis),
                           plan_cummin(none, axis, &at), plan_logcumsumexp(none, axis)};
    for (int i = 0; i < COUNT_OF(values); i++)
      ASSERT_SHAPE(test_eval(plan_add(values[i], gradient(values[i], none))).shape,
                   PLAN_SHAPE(3, 0));
    ASSERT_SHAPE(test_eval(at).shape, PLAN_SHAPE(3, 0));
  }
  ASSERT_VALUES(test_eval(plan_searchsorted(plan_select(none, 0, 0), F32(1, 2), true)), 0, 0);
}

// Of x, y and places, with their gradients by x. `context` may have a y for all the slices.
static void use_each_op(void *context, const plan_value *args, plan_value *out_results) {
  plan_value x = args[0], y = context ? *(plan_value *)context : args[1], at = args[2], found;
  plan_value parts[] = {plan_sort(x, 0, true, NULL),
                        plan_top_k(x, 3, -1, &found),
                        plan_cumprod(x, 0),
                        plan_cummin(x, 0, NULL),
                        plan_logcumsumexp(x, 0),
                        plan_polygamma(2, plan_exp(x)),
                        plan_nextafter(x, y),
                        plan_index(y, PLAN_AXES(0), &at, &(plan_index_options){PLAN_BOUNDS_DROP}),
                        plan_index_put(y, PLAN_AXES(0), &at, x,
                                       &(plan_index_options){PLAN_BOUNDS_DROP, PLAN_COMBINE_MUL}),
                        plan_index_put(x, PLAN_AXES(0), &at, y,
                                       &(plan_index_options){PLAN_BOUNDS_CLAMP, PLAN_COMBINE_MAX})};
  out_results[0] = plan_concat(parts, COUNT_OF(parts), 0);
  out_results[1] = gradient(plan_sin(out_results[0]), x);
  plan_value places[] = {found, plan_searchsorted(plan_sort(y, 0, false, NULL), x, false)};
  out_results[2] = plan_concat(places, COUNT_OF(places), 0);
}

TEST_ROWS_BACKENDS(mapping_is_a_loop_over_slices, 2) {
  plan_shape shape = PLAN_SHAPE(3, 11);
  plan_value args[] = {test_random(PLAN_F64, shape, -1, 1), test_random(PLAN_F64, shape, -1, 1),
                       test_random(PLAN_I32, shape, -2, 13)};
  plan_value shared = plan_select(args[1], 0, 0), results[6];
  plan_function f = plan_function_of(use_each_op, row ? &shared : NULL, 3, 3);
  plan_vmap(f, args, results);
  plan_scan(test_graph(), f, args, 0, 3, NULL, results + 3);
  test_tensor actual[6], expected[3];
  test_eval_all(results, 6, actual);
  test_interpret_all(results + 3, 3, expected);
  for (int i = 0; i < 6; i++) ASSERT_CLOSE(actual[i], expected[i % 3], 1e-12);
}

TEST_BACKENDS(running_extremes_take_the_last_of_equals) {
  plan_value x = F32(1, 3, 3, 2, 4, NAN, 5), at;
  ASSERT_VALUES(test_eval(plan_cummax(x, 0, &at)), 1, 3, 3, 3, 4, NAN, NAN);
  ASSERT_VALUES(test_eval(at), 0, 1, 2, 2, 4, 5, 5);
  ASSERT_VALUES(test_eval(gradient(plan_cummin(plan_neg(x), 0, NULL), x)), -1, -1, -2, 0, -1, -2,
                0);
  ASSERT_VALUES(test_eval(plan_cummin(vector(PLAN_BOOL, TEST_LIST(1, 1, 0, 1)), 0, NULL)), 1, 1, 0,
                0);
}

// The sum is a + ab + abc + abcd.
TEST_BACKENDS(running_products_have_derivatives_at_zeros) {
  plan_value x = F32(2, 0, 5, 0), dx = gradient(plan_cumprod(x, 0), x);
  ASSERT_VALUES(test_eval(dx), 1, 12, 0, 0);
  ASSERT_VALUES(test_eval(gradient(dx, x)), 6, 18, 2, 10);
  plan_value wide = vector(PLAN_F64, TEST_LIST(0, 1e200, 1e200, 1e200));
  if (test_options().backend != PLAN_CUDA)
    ASSERT_VALUES(test_eval(plan_cumprod(wide, 0)), 0, 0, 0, 0);
}

TEST_BACKENDS(logcumsumexp_neither_overflows_nor_drifts) {
  plan_value x = F32(-INFINITY, -INFINITY, -1000, -1000, 1000, 0), y = plan_logcumsumexp(x, 0);
  ASSERT_VALUES(test_eval(y), -INFINITY, -INFINITY, -1000, -1000 + M_LN2, 1000, 1000);
  ASSERT_VALUES(test_eval(gradient(y, x)), 0, 0, 1.5, 0.5, 2, 0);
  ASSERT_VALUES(test_eval(plan_logcumsumexp(F32(0, INFINITY, 1, INFINITY, NAN, 2), 0)), 0, INFINITY,
                INFINITY, INFINITY, NAN, NAN);
  enum { LENGTH = 200000 };
  plan_value rising = plan_mul(plan_iota(test_graph(), PLAN_F32, LENGTH), F32(0x1p-20));
  ASSERT_NEAR(test_eval(plan_select(plan_logcumsumexp(rising, 0), 0, -1)), 2e-7,
              log(expm1(LENGTH * 0x1p-20) / expm1(0x1p-20)));
}
