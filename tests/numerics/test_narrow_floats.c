// Values and gradients in f16 and bf16, against the same graph in f64. The interpreter shares the
// derivative rules, so comparing with it in one dtype shows none of their overflows or
// cancellations.
#include "tests/numerics/shorthand.h"

#include "ir/type.h"

#define MAX_OPERANDS 8
// More elements than the largest f16, which is 65,504.
#define LONG 66001

// ---- Operands: fed in the narrow dtype, and the very same numbers in f64 ----

typedef struct regime {
  double offset, scale; // of the operands that may be any number
  double cotangent;
} regime;

static const regime regimes[] = {{12, 1, 1}, {0, 1, 1}, {0, 100, 1}, {0, 1e-3, 1024}};

static struct {
  plan_dtype dtype;
  regime regime;
  bool is_wide;
  plan_value operands[MAX_OPERANDS];
  size_t count;
} now;

static plan_value narrow_numbers(plan_shape shape, double low, double high) {
  return plan_cast(test_random(now.dtype, shape, low, high), now.is_wide ? PLAN_F64 : now.dtype);
}

static plan_value operand(plan_shape shape, double low, double high) {
  regime r = low < -1 ? now.regime : (regime){0, 1};
  return now.operands[now.count++] =
             narrow_numbers(shape, r.offset + r.scale * low, r.offset + r.scale * high);
}

// ---- The check ----

// y, its gradients, and its derivative in forward mode.
static size_t record(plan_value (*op)(void), bool is_wide, plan_value *out_values) {
  now.is_wide = is_wide;
  now.count = 0;
  test_seed(1);
  plan_value y = out_values[0] = op(), tangents[MAX_OPERANDS];
  plan_value dy =
      narrow_numbers(plan_value_shape(y), now.regime.cotangent / 2, now.regime.cotangent);
  plan_vjp(&y, &dy, 1, now.operands, now.count, out_values + 1);
  for (size_t i = 0; i < now.count; i++)
    tangents[i] = narrow_numbers(plan_value_shape(now.operands[i]), 0.5, 1);
  plan_jvp(&y, 1, now.operands, tangents, now.count, &out_values[now.count + 1]);
  return now.count + 2;
}

// Within a few roundings of the largest element. Where that is beyond the dtype, nothing is asked.
static void assert_near(test_tensor actual, test_tensor expected, double floor, size_t number) {
  bool is_f16 = now.dtype == PLAN_F16;
  double largest = 0;
  for (int64_t i = 0; i < expected.count; i++) largest = fmax(largest, fabs(test_at(expected, i)));
  if (!(largest < (is_f16 ? 60000 : 1e38))) return;
  double allowed = (is_f16 ? 0x1p-9 : 0x1p-6) * largest + floor + (is_f16 ? 0x1p-23 : 0);
  for (int64_t i = 0; i < expected.count; i++)
    if (!(fabs(test_at(actual, i) - test_at(expected, i)) <= allowed))
      ck_abort_msg(
          "%s, offset %g, scale %g: element %lld of result %zu is %g, expected %g within %g",
          plan_dtype_name(now.dtype), now.regime.offset, now.regime.scale, (long long)i, number,
          test_at(actual, i), test_at(expected, i), allowed);
}

static void check_op(plan_value (*op)(void), plan_dtype dtype) {
  now.dtype = dtype;
  // The rules are the same for every backend, so those that must compile try one regime.
  int tried = test_options().backend == PLAN_INTERP ? COUNT_OF(regimes) : 1;
  for (int r = 0; r < tried; r++) {
    now.regime = regimes[r];
    plan_value narrow[MAX_OPERANDS + 2], wide[MAX_OPERANDS + 2];
    test_tensor actual[MAX_OPERANDS + 2], expected[MAX_OPERANDS + 2];
    size_t count = record(op, false, narrow);
    record(op, true, wide);
    test_eval_all(narrow, count, actual);
    test_interpret_all(wide, count, expected);
    // What f32 itself loses where terms of this size cancel.
    double floor =
        1e-6 * now.regime.cotangent * fmax(1, pow(now.regime.offset + now.regime.scale, 2));
    for (size_t i = 0; i < count; i++) assert_near(actual[i], expected[i], floor, i);
    test_reset();
  }
}

#define CASE(name, ...)                                                                            \
  static plan_value record_##name(void) { return __VA_ARGS__; }                                    \
  TEST_ROWS_BACKENDS(name, 2) { check_op(record_##name, row ? PLAN_BF16 : PLAN_F16); }

#include "tests/numerics/every_op.h"

// clang-format off

// ---- Sums of more terms than f16 can count ----

CASE(long_mean, plan_mean(ANY(LONG)))
CASE(long_sum, plan_sum_over(UNIT(LONG, 2), PLAN_AXES(0), false))
CASE(long_maximum, plan_max_over(plan_round(ANY(2, LONG)), PLAN_AXES(1), false))
CASE(long_variance, plan_variance_over(ANY(LONG, 2), PLAN_AXES(0), false, 1))
CASE(long_norm, plan_norm_over(ANY(LONG), PLAN_AXES(0), false))
CASE(long_logsumexp, plan_logsumexp_over(ANY(2, LONG), PLAN_AXES(1), false))
CASE(long_softmax, plan_softmax(ANY(LONG), 0))
CASE(long_log_softmax, plan_log_softmax(ANY(2, 100000), 1))
CASE(long_cumsum, plan_cumsum(UNIT(LONG), 0))
CASE(long_layer_norm, plan_layer_norm_with(ANY(1, LONG), 1, PLAN_NONE, PLAN_NONE, 1e-3))
CASE(long_batch_norm, plan_batch_norm_with(ANY(LONG, 2), PLAN_NONE, PLAN_NONE, UNIT(2), UNIT(2), 1e-3))
CASE(long_average_pool, plan_adaptive_avg_pool(ANY(1, 1, LONG), PLAN_SHAPE(1)))
CASE(long_cross_entropy, plan_cross_entropy(ANY(LONG, 2), BELOW(2, LONG), NULL))
CASE(long_mse_loss, plan_mse_loss(ANY(LONG), ANY(LONG), NULL))

// ---- Attention whose scores are large, in each form that its derivative takes ----

#define SHIFTED(...) operand(PLAN_SHAPE(__VA_ARGS__), 3, 5)
CASE(attention_of_one_width, plan_attention(SHIFTED(16, 64), SHIFTED(16, 64), UNIT(16, 64), NULL))
CASE(attention_of_two_widths, plan_attention(SHIFTED(16, 64), SHIFTED(16, 64), UNIT(16, 32), NULL))
CASE(attention_with_learned_bias, plan_attention(SHIFTED(16, 64), SHIFTED(16, 64), UNIT(16, 64),
                                                 &(plan_attention_options){.mask = UNIT(16, 16)}))

// ---- Numbers that the dtype cannot hold ----

CASE(over_a_large_number, plan_div(operand(PLAN_SHAPE(5), 2e4, 3e4), number(1e5)))
CASE(a_large_number_over, plan_div(number(1e5), operand(PLAN_SHAPE(5), 20, 30)))
CASE(times_a_small_number, plan_mul(operand(PLAN_SHAPE(5), 2e4, 3e4), number(1e-8)))
CASE(less_a_near_number, plan_sub(operand(PLAN_SHAPE(5), 1000, 1001), number(1000.3)))
CASE(power_of_a_number, plan_pow(operand(PLAN_SHAPE(5), 2e4, 3e4), number(0.9003)))
CASE(remainder_by_a_number, plan_remainder(operand(PLAN_SHAPE(5), 100, 200), number(0.1)))
CASE(loss_against_a_number, plan_l1_loss(operand(PLAN_SHAPE(5), 5e4, 6e4), number(1e5), NULL))

// clang-format on

TEST_BACKENDS(the_gradient_of_a_long_mean_is_exact) {
  plan_value x = test_random(PLAN_F16, PLAN_SHAPE(65536), 0, 1), y = plan_mean(x), dx;
  plan_value dy = INPUT(PLAN_F16, PLAN_SCALAR, 1024);
  plan_vjp(&y, &dy, 1, &x, 1, &dx);
  ck_assert(test_at(test_eval(dx), 65535) == 0.015625);
}

// As in PyTorch, so that x == 0.1 holds where x was made from 0.1.
TEST_BACKENDS(a_number_that_is_compared_is_rounded) {
  ASSERT_VALUES(test_eval(plan_eq(INPUT(PLAN_F16, PLAN_SHAPE(2), 0.1, 0.2), number(0.1))), 1, 0);
}

TEST_BACKENDS(a_bias_is_added_before_rounding) {
  plan_value x = INPUT(PLAN_F16, PLAN_SHAPE(1, 1, 1), 300),
             bias = INPUT(PLAN_F16, PLAN_SHAPE(1), -60000);
  ASSERT_VALUES(test_eval(plan_linear_with(x, plan_squeeze(x, 0), bias)), 30000);
  ASSERT_VALUES(test_eval(plan_conv_with(x, x, bias, NULL)), 30000);
}

// ---- f32 that varies only in its last digits ----

static double variance_of(test_tensor x, int64_t first, int64_t step, int64_t count) {
  double mean = 0, squares = 0, pivot = test_at(x, first);
  for (int64_t i = 0; i < count; i++)
    mean += (test_at(x, first + i * step) - pivot) / (double)count;
  for (int64_t i = 0; i < count; i++)
    squares += pow(test_at(x, first + i * step) - pivot - mean, 2);
  return squares / (double)count;
}

TEST_ROWS_BACKENDS(a_variance_survives_a_large_offset, 6) {
  enum { LENGTH = 100000, LINES = 4 };
  double offset = row % 2 ? 1234567.3 : 1e6;
  int axis = row / 2 == 1;
  plan_value x = test_random(PLAN_F32, axis ? PLAN_SHAPE(LINES, LENGTH) : PLAN_SHAPE(LENGTH, LINES),
                             offset - 0.2, offset + 0.2);
  if (row / 2 == 2)
    x = plan_matmul(x, plan_one_hot(plan_iota(test_graph(), PLAN_I64, LINES), PLAN_F32, LINES));
  test_tensor results[2];
  test_eval_all((plan_value[]){x, plan_variance_over(x, PLAN_AXES(axis), false, 0)}, 2, results);
  for (int64_t line = 0; line < LINES; line++) {
    double expected =
        variance_of(results[0], axis ? line * LENGTH : line, axis ? 1 : LINES, LENGTH);
    ck_assert_double_eq_tol(test_at(results[1], line) / expected, 1, 1e-4);
  }
}
