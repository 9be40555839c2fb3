// What the tests of the passes share: looking at a compiled plan, and checking it on the way.
#ifndef TESTS_PASSES_PLANS_H
#define TESTS_PASSES_PLANS_H

#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>

// For tests that are about PLAN_CPU alone, so that a build without it has none.
#define TEST_CPU(name) TEST_ROWS(name, plan_backend_available(PLAN_CPU, NULL))

#define MAX_PLAN_OUTPUTS 8

typedef struct compiled {
  const char *description, *graph; // the graph is the one after the passes
  plan_stats stats;
} compiled;

// Compiles the values for test_compiled_backend(), and asserts that they equal the interpreter's.
static inline compiled compile_all(const plan_value *values, size_t count) {
  plan_error err;
  plan_entry *entry = plan_entry_new(test_graph());
  for (size_t i = 0; i < count; i++) plan_output(entry, test_printf("y%zu", i), values[i]);
  plan_options options = plan_options_default();
  options.backend = test_compiled_backend();
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  test_tensor fused[MAX_PLAN_OUTPUTS], interpreted[MAX_PLAN_OUTPUTS];
  ASSERT_OK(test_run(plan, state, fused, &err), err);
  test_interpret_all(values, count, interpreted);
  for (size_t i = 0; i < count; i++)
    ASSERT_CLOSE(fused[i], interpreted[i], fused[i].dtype == PLAN_F64 ? 1e-10 : 1e-3);

  char *graph = plan_stage_text(entry, PLAN_STAGE_PASSES, &options, &err);
  compiled result = {test_printf("%s", plan_describe(plan)), test_printf("%s", graph),
                     plan_get_stats(plan)};
  plan_text_free(graph);
  plan_state_free(state);
  plan_free(plan);
  return result;
}

#define COMPILE(...)                                                                               \
  compile_all((plan_value[]){__VA_ARGS__}, sizeof((plan_value[]){__VA_ARGS__}) / sizeof(plan_value))

#define ASSERT_GROUPS(result, count)                                                               \
  ASSERT_CONTAINS((result).description, "fused " #count " groups")
#define ASSERT_LACKS(text, part)                                                                   \
  ck_assert_msg(!strstr(text, part), "found \"%s\" in:\n%.1500s", part, text)

static inline plan_value floats(plan_shape shape) { return test_random(PLAN_F32, shape, -1, 1); }
static inline plan_value number(double value) { return plan_scalar(test_graph(), value); }

// The gradient of a sum with uneven weights, which a plain sum would hide faults behind.
static inline plan_value gradient(plan_value y, plan_value x) {
  plan_value dx, weights = test_random(plan_value_dtype(y), plan_value_shape(y), -1, 1);
  plan_grad(plan_sum(plan_mul(y, weights)), &x, 1, &dx);
  return dx;
}

#endif
