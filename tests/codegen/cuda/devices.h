// Running on stand-in devices of several sizes. With few multiprocessors, small problems get the
// large tiles; with many, they get split sums.
#ifndef TESTS_CODEGEN_CUDA_DEVICES_H
#define TESTS_CODEGEN_CUDA_DEVICES_H

#include "tests/codegen/sizes.h"
#include "tests/cuda/standin/standin.h"

#include <stdlib.h>

// Before the test's first use of CUDA.
static inline void use_multiprocessors(int64_t count) {
  setenv("STANDIN_MULTIPROCESSORS", test_printf("%d", (int)count), 1);
}

static inline void assert_cuda_matches(const plan_value *values, size_t count, double tolerance) {
  plan_error err;
  test_tensor expected[8], fused[8];
  test_eval_all(values, count, expected);
  plan_options options = plan_options_default();
  options.backend = PLAN_CUDA;
  ASSERT_OK(test_try_eval(values, count, &options, fused, &err), err);
  ck_assert_int_eq(standin()->idle_barriers, 0);
  for (size_t i = 0; i < count; i++) ASSERT_CLOSE(fused[i], expected[i], tolerance);
}

static inline void assert_order_does_not_matter(const plan_value *values, size_t count) {
  plan_error err;
  test_tensor results[2][8];
  for (int i = 0; i < 2; i++) {
    standin()->order = i ? STANDIN_REVERSE : STANDIN_FORWARD;
    ASSERT_OK(test_try_eval(values, count, &(plan_options){PLAN_CUDA}, results[i], &err), err);
  }
  for (size_t i = 0; i < count; i++) ASSERT_CLOSE(results[0][i], results[1][i], 0);
}

#endif
