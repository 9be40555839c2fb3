// CUDA plans in the disk cache, on the stand-in driver.
#include "tests/cuda/standin/standin.h"
#include "tests/support/support.h"

#include <stdlib.h>

static plan_error err;

// It has kernels, a constant, a check and a product.
static plan_entry *record(void) {
  plan_graph *g = test_graph();
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(128, 256), -1, 1);
  plan_value y = plan_matmul(x, test_random(PLAN_F32, PLAN_SHAPE(256, 128), -1, 1));
  y = plan_gather(y, 1, test_random(PLAN_I64, PLAN_SHAPE(128, 2), 0, 128));
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", plan_mul(y, plan_constant(g, PLAN_F32, PLAN_SHAPE(2), (float[]){2, 3})));
  return entry;
}

static test_tensor run(const plan_entry *entry, plan_options options, bool is_hit) {
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  ck_assert_int_eq(plan_get_stats(plan).from_cache, is_hit);
  test_tensor y;
  ASSERT_OK(test_run(plan, NULL, &y, &err), err);
  plan_free(plan);
  return y;
}

TEST(a_hit_has_the_same_bits) {
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), true);
  plan_entry *entry = record();
  test_tensor cold = run(entry, (plan_options){PLAN_CUDA}, false);
  ASSERT_CLOSE(cold, run(entry, (plan_options){PLAN_INTERP}, false), 1e-4);
  ASSERT_CLOSE(run(entry, (plan_options){PLAN_CUDA}, true), cold, 0);
}

TEST(a_like_device_hits_and_other_settings_miss) {
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), true);
  standin()->devices = 3;
  plan_entry *entry = record();
  test_tensor first = run(entry, (plan_options){PLAN_CUDA}, false);
  ASSERT_CLOSE(run(entry, (plan_options){PLAN_CUDA, .device = 1}, true), first, 0);
  run(entry, (plan_options){PLAN_CUDA, .allow_tf32 = true}, false);
  standin()->architecture = 90;
  run(entry, (plan_options){PLAN_CUDA, .device = 2}, false);
}
