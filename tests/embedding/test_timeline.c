// The timeline is a Chrome trace that agrees with the profile. Jansson reads it.
#include "tests/support/failing.h"
#include "tests/support/files.h"

#if GRADPLAN_HAS_JANSSON
#include <jansson.h>

static plan_error err;

static json_t *saved_trace(const plan_runner *runner) {
  ASSERT_OK(plan_runner_save_timeline(runner, test_temp_path("trace.json"), &err), err);
  json_error_t error;
  json_t *trace = json_load_file(test_temp_path("trace.json"), JSON_REJECT_DUPLICATES, &error);
  ck_assert_msg(trace, "line %d: %s", error.line, error.text);
  return trace;
}

typedef struct event {
  const char *name;
  double start, length;
  int number; // in the profile, or -1 for a run
} event;

// Event 0 only names the track.
static event event_at(json_t *trace, size_t index) {
  event e = {.number = -1};
  const char *phase;
  int process, thread;
  ck_assert_int_eq(json_unpack(json_array_get(json_object_get(trace, "traceEvents"), index + 1),
                               "{s:s,s:s,s:i,s:i,s:F,s:F,s?{s:i}}", "ph", &phase, "name", &e.name,
                               "pid", &process, "tid", &thread, "ts", &e.start, "dur", &e.length,
                               "args", "number", &e.number),
                   0);
  ck_assert_str_eq(phase, "X");
  return e;
}

static size_t event_count(json_t *trace) {
  return json_array_size(json_object_get(trace, "traceEvents")) - 1;
}

static plan_t *lower_small_step(void) {
  plan_value y = plan_sum(plan_linear(INPUT(PLAN_F32, PLAN_SHAPE(1, 2), 1, 2), "fc", 3, NULL));
  plan_entry *step = plan_entry_new(test_graph());
  plan_sgd(step, y, plan_scalar(test_graph(), 0.1), NULL);
  plan_options options = test_options();
  return plan_lower(step, &options, &err);
}

static void run_times(plan_runner *runner, int runs) {
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  for (int i = 0; i < runs; i++)
    ASSERT_OK(plan_runner_run(runner, feeds, count, NULL, 0, &err), err);
}

TEST_BACKENDS(kernels_lie_within_their_runs_and_add_up_to_the_profile) {
  const double rounding = 0.003; // of microseconds
  test_use_decimal_comma();
  plan_t *plan = lower_small_step();
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  plan_runner *runner = plan_runner_new(plan, state, &err);
  ASSERT_OK(plan_runner_start_timeline(runner, 10000, &err), err);
  run_times(runner, 3);

  plan_kernel_time totals[100];
  size_t kernels = plan_runner_profile(runner, totals, 100), runs = 0;
  json_t *trace = saved_trace(runner);
  double first_start = INFINITY, last_end = 0;
  for (size_t i = 0; i < event_count(trace); i++) {
    event e = event_at(trace, i);
    if (e.number < 0) { // it comes after its kernels
      ck_assert(e.start <= first_start && e.start + e.length >= last_end - rounding);
      first_start = INFINITY;
      runs++;
    } else {
      ck_assert_str_eq(e.name, totals[e.number].name);
      ck_assert_double_ge(e.start, last_end - rounding);
      totals[e.number].seconds -= 1e-6 * e.length;
      first_start = fmin(first_start, e.start);
    }
    last_end = e.start + e.length;
  }
  ck_assert_uint_eq(runs, 3);
  ck_assert_uint_ge(event_count(trace), 3 * (kernels + 1));
  for (size_t i = 0; i < kernels; i++) ck_assert_double_eq_tol(totals[i].seconds, 0, 1e-7);
  json_decref(trace);
  plan_runner_free(runner);
  plan_state_free(state);
  plan_free(plan);
}

static plan_status start_and_save(void *runner, plan_error *failure) {
  plan_status status = plan_runner_start_timeline(runner, 10, failure);
  if (status == PLAN_OK) status = plan_runner_save_timeline(runner, "/dev/null", failure);
  plan_runner_set_profiling(runner, false);
  return status;
}

TEST(a_timeline_keeps_the_latest_events_and_allocates_only_at_its_start) {
  plan_t *plan = lower_small_step();
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  plan_runner *runner = plan_runner_new(plan, state, &err);
  plan_runner_save_timeline(runner, test_temp_path("none"), &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "plan_runner_start_timeline");
  ck_assert_int_eq(plan_runner_start_timeline(runner, 0, &err), PLAN_INVALID_ARGUMENT);
  ck_assert_int_eq(plan_runner_start_timeline(runner, SIZE_MAX, &err), PLAN_OUT_OF_MEMORY);
  test_fail_each_allocation(start_and_save, runner);

  ASSERT_OK(plan_runner_start_timeline(runner, 2000, &err), err); // more than one piece of text
  uint64_t allocations = plan_allocation_count();
  run_times(runner, 1500);
  ck_assert_uint_eq(plan_allocation_count(), allocations);
  json_t *trace = saved_trace(runner);
  ck_assert_uint_eq(event_count(trace), 2000);
  ck_assert_str_eq(event_at(trace, 1999).name, "run");
  ck_assert_double_lt(event_at(trace, 0).start, event_at(trace, 1998).start);
  json_decref(trace);
  ck_assert_int_eq(plan_runner_save_timeline(runner, test_temp_path("no/folder"), &err),
                   PLAN_IO_ERROR);
  plan_runner_free(runner);
  plan_state_free(state);
  plan_free(plan);
}

#else
TEST(the_trace_is_json) { test_skip("this build has no Jansson"); }
#endif
