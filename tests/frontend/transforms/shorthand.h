// Short spellings for the tests of transforms.
#ifndef TESTS_FRONTEND_TRANSFORMS_SHORTHAND_H
#define TESTS_FRONTEND_TRANSFORMS_SHORTHAND_H

#include "tests/support/support.h"

// Defines a plan_recorder with the parameters `context`, `in` and `out`.
#define RECORDER(name)                                                                             \
  static void name(__attribute__((unused)) void *context,                                          \
                   __attribute__((unused)) const plan_value *in,                                   \
                   __attribute__((unused)) plan_value *out)

#define VALUES(...) ((plan_value[]){__VA_ARGS__})

static inline plan_value number(double value) { return plan_scalar(test_graph(), value); }
static inline plan_value random_f64(plan_shape shape) {
  return test_random(PLAN_F64, shape, -1, 1);
}
static inline plan_value random_like(plan_value x) { return random_f64(plan_value_shape(x)); }
static inline plan_value dot(plan_value a, plan_value b) { return plan_sum(plan_mul(a, b)); }

static inline plan_function function(plan_recorder *record, size_t args, size_t results) {
  return plan_function_of(record, NULL, args, results);
}

static inline plan_value grad_of(plan_value y, plan_value x) {
  plan_value gradient;
  plan_grad(y, &x, 1, &gradient);
  return gradient;
}

static inline plan_value jvp_of(plan_value y, plan_value x, plan_value tangent) {
  plan_value result;
  plan_jvp(&y, 1, &x, &tangent, 1, &result);
  return result;
}

// Computes the listed values in one plan. The first must equal the second, the third the fourth...
#define ASSERT_PAIRS(...)                                                                          \
  assert_pairs(TEST_HERE, VALUES(__VA_ARGS__), sizeof VALUES(__VA_ARGS__) / sizeof(plan_value))
void assert_pairs(test_place place, const plan_value *values, size_t count);

// plan_check_grad finds nothing wrong with y, on the test's backend.
#define ASSERT_GRADIENTS(y, ...)                                                                   \
  assert_gradients(TEST_HERE, y, VALUES(__VA_ARGS__),                                              \
                   sizeof VALUES(__VA_ARGS__) / sizeof(plan_value))
void assert_gradients(test_place place, plan_value y, const plan_value *wrt, size_t count);

// A plan with one output, for the test's backend.
plan_t *lower_value(plan_value x);

#endif
