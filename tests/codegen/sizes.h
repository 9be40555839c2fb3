// What the tests of the generators share: seeded sizes, and data whose sums are exact in any order.
#ifndef TESTS_CODEGEN_SIZES_H
#define TESTS_CODEGEN_SIZES_H

#include "tests/support/support.h"

#define ON_CPU(count) (plan_backend_available(PLAN_CPU, NULL) ? (count) : 0)

// Each row of a test has its own seed, and is planned for the next machine.
static inline void start_row(int row) {
  test_seed((uint64_t)row);
  test_plan_for_machine(row);
}

static inline plan_value whole_numbers(plan_dtype dtype, plan_shape shape, bool as_weights) {
  if (!as_weights) return plan_cast(test_random(PLAN_I32, shape, -2, 3), dtype);
  plan_value uniform =
      plan_param(test_graph(), "w", dtype, shape, plan_init_of(PLAN_INIT_UNIFORM, -2, 3));
  return plan_floor(uniform);
}

static inline int64_t pick(const int64_t *choices, int count) {
  return choices[test_integer(0, count - 1)];
}
#define PICK(...)                                                                                  \
  pick((const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

// Any size at all, from 1 to `most`, small ones as often as large.
static inline int64_t any_size(int64_t most) {
  return (int64_t)exp(test_uniform(0, log((double)most + 1)));
}

static inline void assert_fused_is_exact(const plan_value *values, size_t count) {
  plan_error err;
  test_tensor expected[4], fused[4];
  test_interpret_all(values, count, expected);
  plan_options options = plan_options_default();
  options.backend = test_compiled_backend();
  options.vector_width = (int32_t)PICK(0, 0, 4, 16);
  options.threads = (int32_t)PICK(1, 3);
  options.no_winograd = true;
  ASSERT_OK(test_try_eval(values, count, &options, fused, &err), err);
  for (size_t i = 0; i < count; i++) ASSERT_CLOSE(fused[i], expected[i], 0);
}

#endif
