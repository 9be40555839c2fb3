// The check of a device before PLAN_AUTO trusts it.
#include "tests/runtime/cuda/trainer.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

// The second row's device computes wrongly.
static void use_auto(int row, bool is_known) {
  standin()->miscomputes = row;
  trainer *t = trainer_new();
  for (int i = 0; i < 2; i++) {
    int64_t launches = standin()->launches;
    plan_t *plan = lower_on(t->step, PLAN_AUTO, 0);
    ck_assert((standin()->launches == launches) == (is_known || i > 0));
    ck_assert((plan_get_stats(plan).backend == PLAN_CUDA) == !row);
    if (row) ASSERT_CONTAINS(plan_describe(plan), "PLAN_AUTO did not use the GPU. CUDA: the Stand");
    plan_free(plan);
  }
  plan_error err;
  ck_assert_int_eq(plan_device_check(0, &err), row ? PLAN_DEVICE_ERROR : PLAN_OK);
  if (row) ASSERT_CONTAINS(err.message, "in products of f16: a result is off by");
  if (row || is_known) return;
  ck_assert_int_eq(standin_calls_of("cublasGemmEx"), 1);
  ck_assert_int_eq(standin_calls_of("cublasLtMatmul"), 1);
}

TEST_ROWS(the_verdict_decides_and_is_remembered, 2) {
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), 1);
  setenv("STANDIN_MULTIPROCESSORS", "8", 1);
  pid_t child = fork();
  if (child == 0) {
    use_auto(row, false);
    _exit(0);
  }
  int status = 0;
  ck_assert(waitpid(child, &status, 0) == child && status == 0);
  use_auto(row, true);
}

TEST(want_of_memory_is_no_verdict) {
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), 1);
  standin()->memory_bytes = 1;
  standin()->miscomputes = true;
  ck_assert_int_eq(plan_device_check(0, NULL), PLAN_OUT_OF_MEMORY);
  standin()->memory_bytes = 1 << 30;
  ck_assert_int_eq(plan_device_check(0, NULL), PLAN_DEVICE_ERROR);
  ck_assert_int_eq(plan_device_check(1, NULL), PLAN_UNAVAILABLE);
}
