#include "tests/frontend/nn/stepper.h"

stepper stepper_of(const plan_entry *entry) {
  plan_options options = test_options();
  plan_error err;
  stepper s = {plan_lower(entry, &options, &err)};
  ck_assert_msg(s.plan, "%s", err.message);
  s.state = plan_state_new(test_graph(), 1, &err);
  ck_assert_msg(s.state, "%s", err.message);
  return s;
}

stepper stepper_for_value(plan_value x) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", x);
  return stepper_of(entry);
}

void stepper_free(stepper s) {
  plan_state_free(s.state);
  plan_free(s.plan);
}

test_tensor stepper_run(stepper s) {
  test_tensor output = {0};
  plan_error err;
  ASSERT_OK(test_run(s.plan, s.state, &output, &err), err);
  return output;
}

test_tensor stepper_read(stepper s, const char *name) {
  plan_value variable = plan_find_variable(test_graph(), name);
  test_tensor tensor = {plan_value_dtype(variable), plan_value_shape(variable)};
  tensor.count = plan_shape_count(tensor.shape);
  tensor.data = test_alloc((size_t)tensor.count * plan_dtype_size(tensor.dtype));
  plan_error err;
  ASSERT_OK(plan_state_read(s.state, name, tensor.dtype, tensor.shape, tensor.data, &err), err);
  return tensor;
}
