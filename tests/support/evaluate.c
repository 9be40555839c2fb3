// Compiling and running values of the test's graph.
#include "tests/support/support.h"

#include <string.h>

plan_status test_run(const plan_t *plan, plan_state *state, test_tensor *out_tensors,
                     plan_error *err) {
  size_t feed_count, count = plan_output_count(plan);
  const plan_feed *feeds = test_feeds(&feed_count);
  plan_fetch *fetches = test_alloc(count * sizeof *fetches);
  for (size_t i = 0; i < count; i++) {
    plan_tensor_info info = plan_output_info(plan, i);
    int64_t elements = plan_shape_count(info.shape);
    size_t bytes = (size_t)elements * plan_dtype_size(info.dtype);
    // An element that the plan leaves unwritten should not pass for a zero.
    void *data = memset(test_alloc(bytes), 0x5a, bytes);
    out_tensors[i] = (test_tensor){info.dtype, info.shape, elements, data};
    fetches[i] = plan_fetch_of(info.name, info.dtype, info.shape, data);
  }
  return plan_run(plan, state, feeds, feed_count, fetches, count, err);
}

plan_status test_try_eval(const plan_value *values, size_t count, const plan_options *options,
                          test_tensor *out_tensors, plan_error *err) {
  plan_options chosen = options ? *options : test_options();
  plan_entry *entry = plan_entry_new(test_graph());
  for (size_t i = 0; i < count; i++) plan_output(entry, test_printf("out%zu", i), values[i]);

  plan_error failure = {PLAN_OK};
  plan_t *plan = plan_lower(entry, &chosen, &failure);
  plan_state *state = plan ? plan_state_new_for_plan(plan, 1, &failure) : NULL;
  plan_status status = state ? test_run(plan, state, out_tensors, &failure) : failure.code;
  plan_state_free(state);
  plan_free(plan);
  if (err) *err = failure;
  return status;
}

static void eval_on(plan_backend backend, const plan_value *values, size_t count,
                    test_tensor *out_tensors) {
  plan_options options = test_options();
  options.backend = backend;
  plan_error err;
  if (test_try_eval(values, count, &options, out_tensors, &err) != PLAN_OK)
    ck_abort_msg("evaluation failed: %s", err.message);
}

void test_eval_all(const plan_value *values, size_t count, test_tensor *out_tensors) {
  eval_on(test_options().backend, values, count, out_tensors);
}

void test_interpret_all(const plan_value *values, size_t count, test_tensor *out_tensors) {
  eval_on(PLAN_INTERP, values, count, out_tensors);
}

test_tensor test_eval(plan_value x) {
  test_tensor tensor = {0};
  test_eval_all(&x, 1, &tensor);
  return tensor;
}

void test_assert_fails(test_place place, plan_value x, plan_status code, const char *part) {
  plan_error err;
  test_tensor tensor;
  test_try_eval(&x, 1, NULL, &tensor, &err);
  test_assert_error(place, &err, code, part);
}
