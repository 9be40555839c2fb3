// plan_options.assume_finite.
#include "tests/numerics/shorthand.h"

static test_tensor evaluate(plan_value y, bool assume_finite, plan_numerics numerics) {
  plan_options options = test_options();
  options.assume_finite = assume_finite;
  options.numerics = numerics;
  plan_error err;
  test_tensor result;
  ASSERT_OK(test_try_eval(&y, 1, &options, &result, &err), err);
  return result;
}

TEST_COMPILED(known_zeros_absorb_only_when_asked) {
  plan_value x = F32(NAN, INFINITY, 0, 3), y = F32(1, 2, 3, 4);
  plan_value zeros = plan_constant(test_graph(), PLAN_F32, PLAN_SHAPE(4, 4), (float[16]){0});
  plan_value nothing = plan_add(plan_mul(x, number(0)), plan_div(number(0), x));
  nothing = plan_sum_over(plan_pad(plan_add(nothing, plan_matmul(zeros, x)), 0, 1, 1, 0),
                          PLAN_ALL_AXES, true);
  plan_value z = plan_add(plan_sub(plan_mul(nothing, x), y), plan_mul(y, number(3)));
  ASSERT_VALUES(evaluate(z, true, PLAN_FAST), 2, 4, 6, 8);
  ASSERT_VALUES(evaluate(z, false, PLAN_FAST), NAN, NAN, NAN, NAN);
  if (test_compiled_backend() == PLAN_CPU)
    ASSERT_VALUES(evaluate(z, true, PLAN_EXACT), NAN, NAN, NAN, NAN);
}

// The infinities that ops use themselves, and those of a mask, still work.
TEST_COMPILED(finite_results_stay_the_same) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(2, 9, 8), -1, 1), dx;
  plan_attention_options causal = {.causal = true};
  plan_value y = plan_logcumsumexp(plan_attention(x, x, plan_tril(x, 0), &causal), 1);
  y = plan_softmax(plan_pad(plan_pow(plan_abs(y), number(1.5)), 2, 0, 2, -INFINITY), 2);
  plan_grad(plan_sum(plan_square(y)), &x, 1, &dx);
  ASSERT_CLOSE(evaluate(dx, true, PLAN_FAST), evaluate(dx, false, PLAN_FAST), 1e-6);
}
