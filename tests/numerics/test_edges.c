// Each op that has one right answer, in each dtype, on every pair of awkward values: signed zeros,
// subnormals, extremes, infinities and NaN. Every backend must agree with the interpreter exactly,
// under Fast as under Exact.
#include "tests/numerics/shorthand.h"

#include "ir/type.h"

#include <float.h>

#define MAX_OPS 64

// Stored in an integer dtype, these saturate.
static const double awkward[] = {0,        0.5,   1,       1.5,    2.5,          3,        7,
                                 31,       32,    64,      255,    65504,        0x1p-24,  0x1p-133,
                                 1e10,     1e300, FLT_MAX, 0x1p31, DBL_TRUE_MIN, INFINITY, NAN,
                                 16777217, 0x1p63};

typedef plan_value unary_op(plan_value x);
typedef plan_value binary_op(plan_value a, plan_value b);

static int record_ops(plan_value a, plan_value b, plan_value *out_values) {
  static binary_op *const on_any[] = {plan_maximum, plan_minimum, plan_eq,
                                      plan_ne,      plan_lt,      plan_le};
  static binary_op *const on_numbers[] = {plan_add, plan_sub, plan_mul, plan_div, plan_fmod};
  static binary_op *const on_bits[] = {plan_and, plan_or, plan_xor};
  static binary_op *const on_integers[] = {plan_shift_left, plan_shift_right, plan_floor_div};
  static unary_op *const of_numbers[] = {plan_neg, plan_abs, plan_sign, plan_relu};
  static unary_op *const of_floats[] = {plan_floor, plan_ceil, plan_round, plan_trunc, plan_sqrt};
  plan_dtype dtype = plan_value_dtype(a);
  int n = 0;
#define APPLY(ops, wanted, ...)                                                                    \
  for (int i = 0; (wanted) && i < COUNT_OF(ops); i++) out_values[n++] = (ops)[i](__VA_ARGS__)
  APPLY(on_any, true, a, b);
  APPLY(on_numbers, dtype != PLAN_BOOL, a, b);
  APPLY(on_bits, !dtype_is_float(dtype), a, b);
  APPLY(on_integers, dtype_is_integer(dtype), a, b);
  APPLY(of_numbers, dtype != PLAN_BOOL, b);
  APPLY(of_floats, dtype_is_float(dtype), b);
  for (int to = 0; to < DTYPE_COUNT; to++) out_values[n++] = plan_cast(b, (plan_dtype)to);
  for (int to = 0; dtype != PLAN_BOOL && to < DTYPE_COUNT; to++)
    if (to != PLAN_BOOL && dtype_bits((plan_dtype)to) <= dtype_bits(dtype))
      out_values[n++] = plan_bitcast(b, (plan_dtype)to);
  return n;
}

static bool is_same(test_tensor a, test_tensor b, int64_t i) {
  if (!dtype_is_float(a.dtype))
    return get_integer(a.dtype, a.data, i) == get_integer(b.dtype, b.data, i);
  double x = test_at(a, i), y = test_at(b, i);
  return isnan(x) ? isnan(y) : x == y && !signbit(x) == !signbit(y);
}

TEST_ROWS_BACKENDS(awkward_values_agree, 2 * DTYPE_COUNT) {
  enum { SIDE = 2 * COUNT_OF(awkward) };
  double values[SIDE];
  for (int i = 0; i < SIDE; i++) values[i] = i % 2 ? -awkward[i / 2] : awkward[i / 2];
  plan_dtype dtype = (plan_dtype)(row / 2);
  plan_value ops[MAX_OPS], a = test_input(dtype, PLAN_SHAPE(SIDE, 1), values, SIDE);
  int count = record_ops(a, vector(dtype, values, SIDE), ops);

  plan_options options = test_options(), reference = {PLAN_INTERP, PLAN_EXACT};
  options.numerics = row % 2 ? PLAN_EXACT : PLAN_FAST;
  test_tensor actual[MAX_OPS], expected[MAX_OPS];
  plan_error err;
  ASSERT_OK(test_try_eval(ops, (size_t)count, &options, actual, &err), err);
  ASSERT_OK(test_try_eval(ops, (size_t)count, &reference, expected, &err), err);
  for (int op = 0; op < count; op++)
    for (int64_t i = 0; i < actual[op].count; i++)
      if (!is_same(actual[op], expected[op], i))
        ck_abort_msg("op %d of %s %g and %g is %a, expected %a", op, plan_dtype_name(dtype),
                     values[i / SIDE % SIDE], values[i % SIDE], test_at(actual[op], i),
                     test_at(expected[op], i));
}
