// The public calls on a GPU's memory, on the stand-in driver.
#include "tests/runtime/cuda/trainer.h"

TEST(a_run_takes_buffers_from_plan_device_alloc) {
  plan_error err;
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_neg(plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(2))));
  plan_t *plan = lower_on(entry, PLAN_CUDA, 0);
  float values[] = {1, -2};
  void *x = plan_device_alloc(0, sizeof values, &err), *y = plan_device_alloc(0, 8, &err);
  ASSERT_OK(plan_device_copy(0, x, values, sizeof values, &err), err);
  plan_feed feed = {"x", PLAN_F32, PLAN_SHAPE(2), x, .on_device = true};
  plan_fetch fetch = {"y", PLAN_F32, PLAN_SHAPE(2), y, .on_device = true};
  ASSERT_OK(plan_run(plan, NULL, &feed, 1, &fetch, 1, &err), err);
  ASSERT_OK(plan_device_copy(0, x, y, sizeof values, &err), err);
  ASSERT_OK(plan_device_copy(0, values, x, sizeof values, &err), err);
  ck_assert(values[0] == -1 && values[1] == 2);
  plan_device_free(0, x), plan_device_free(0, y), plan_device_free(0, NULL), plan_free(plan);
}

TEST(a_device_is_described_or_said_to_be_absent) {
  plan_error err;
  plan_device_info info;
  ASSERT_OK(plan_device_describe(0, &info, &err), err);
  ck_assert(*info.name && info.driver_version >= 11000);
  ck_assert_ptr_null(plan_device_alloc(63, 8, &err));
  ASSERT_ERROR(err, PLAN_UNAVAILABLE, "no device 63");
}
