#include "tests/frontend/transforms/shorthand.h"

void assert_pairs(test_place place, const plan_value *values, size_t count) {
  test_tensor *tensors = test_alloc(count * sizeof *tensors);
  test_eval_all(values, count, tensors);
  for (size_t i = 0; i < count; i += 2) test_assert_close(place, tensors[i], tensors[i + 1], 1e-10);
}

void assert_gradients(test_place place, plan_value y, const plan_value *wrt, size_t count) {
  plan_check_options options = {.plan = test_options(), .max_elements = 24};
  size_t feed_count;
  const plan_feed *feeds = test_feeds(&feed_count);
  plan_mismatch mismatch;
  plan_error err;
  plan_status status =
      plan_check_grad(y, wrt, count, NULL, feeds, feed_count, &options, &mismatch, &err);
  ck_assert_msg(status == PLAN_OK && !mismatch.found, "%s:%d: %s", place.file, place.line,
                status == PLAN_OK ? mismatch.message : err.message);
}

plan_t *lower_value(plan_value x) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", x);
  plan_options options = test_options();
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}
