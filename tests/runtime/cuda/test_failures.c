// What is missing, full or failing, on the stand-in driver: each gives an error that the caller
// survives, and never a wrong number.
#include "tests/runtime/cuda/trainer.h"

TEST_ROWS(a_missing_device_is_named, 3) {
  standin()->devices = row > 0;
  plan_options options = plan_options_default();
  options.backend = PLAN_CUDA;
  options.device = row == 2 ? -1 : row;
  plan_error err;
  ck_assert(!plan_lower(trainer_new()->step, &options, &err));
  const char *reasons[] = {"the driver finds no GPU", "there is no device 1; expected 0 to 0",
                           "device"};
  ASSERT_CONTAINS(err.message, reasons[row]);
}

// The second row profiles, and so launches the steps one by one.
TEST_ROWS(a_failed_check_leaves_the_state_as_it_was, 2) {
  trainer *t = trainer_new();
  plan_t *plan = lower_on(t->step, PLAN_CUDA, 0), *reference = lower_on(t->step, PLAN_INTERP, 0);
  plan_state *state = fresh_state(), *expected = fresh_state();
  plan_error err;
  plan_runner *runner = plan_runner_new(plan, state, &err);
  plan_runner_set_profiling(runner, row);
  for (int round = 0; round < 2; round++) {
    t->labels[1] = 0;
    ASSERT_OK(plan_runner_run(runner, t->feeds, 2, NULL, 0, &err), err);
    loss_of(t, reference, expected);
    t->labels[1] = 70 + round;
    plan_runner_run(runner, t->feeds, 2, NULL, 0, &err);
    ASSERT_ERROR(err, PLAN_OUT_OF_RANGE, round ? "71" : "70");
  }
  ck_assert(states_match(state, expected));
  plan_runner_free(runner), plan_state_free(state), plan_state_free(expected), plan_free(plan),
      plan_free(reference);
}

static void add_one(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_add(args[0], plan_scalar(test_graph(), 1));
}

// A body writes through ports, which know nothing of variables.
TEST(a_scan_after_a_failed_check_writes_no_variable) {
  plan_graph *g = test_graph();
  plan_value total = plan_buffer(g, "total", PLAN_F32, PLAN_SHAPE(1), (plan_init){0});
  plan_value picked = plan_index_select(INPUT(PLAN_F32, PLAN_SHAPE(2), 1, 2), 0,
                                        INPUT(PLAN_I64, PLAN_SHAPE(1), 9)),
             next;
  plan_scan(g, plan_function_of(add_one, NULL, 1, 1), &picked, 1, 3, NULL, &next);
  plan_entry *entry = plan_entry_new(g);
  plan_assign(entry, total, next);
  plan_t *plan = lower_on(entry, PLAN_CUDA, 0);
  plan_state *state = fresh_state(), *expected = fresh_state();
  size_t count;
  plan_feed *feeds = (plan_feed *)test_feeds(&count);
  int64_t *index = (int64_t *)feeds[feeds[1].dtype == PLAN_I64].data;
  plan_error err;
  *index = 0;
  ASSERT_OK(plan_run(plan, state, feeds, count, NULL, 0, &err), err);
  *index = 9;
  ck_assert_int_eq(plan_run(plan, state, feeds, count, NULL, 0, &err), PLAN_OUT_OF_RANGE);
  ASSERT_OK(plan_state_write(expected, "total", PLAN_F32, PLAN_SHAPE(1), &(float){4}, &err), err);
  ck_assert(states_match(state, expected));
  plan_state_free(state), plan_state_free(expected), plan_free(plan);
}

TEST(running_out_of_device_memory_is_survived_at_every_size) {
  trainer *t = trainer_new();
  plan_t *plan = lower_on(t->step, PLAN_CUDA, 0), *reference = lower_on(t->step, PLAN_INTERP, 0);
  plan_state *state = fresh_state(), *expected = fresh_state();
  int failures = 0;
  float loss;
  plan_error err;
  standin()->memory_bytes = standin()->live_bytes;
  for (; try_run(t, plan, state, &loss, &err) != PLAN_OK; failures++) {
    ASSERT_ERROR(err, PLAN_OUT_OF_MEMORY, "out of device memory");
    ck_assert(states_match(state, expected));
    standin()->memory_bytes += 8;
  }
  ck_assert_int_gt(failures, 1);
  ASSERT_LOSS(loss, loss_of(t, reference, expected));
  ck_assert(states_match(state, expected));
  plan_state_free(state), plan_state_free(expected), plan_free(plan), plan_free(reference);
}

// ---- Each call of the driver's, in turn ----

typedef struct attempt {
  trainer *trainer;
  plan_t *step, *measure; // the references
  bool profile;
} attempt;

// Every tensor is what the runs that succeeded made of it, or says that it was lost.
static void assert_right_or_lost(plan_state *state, const plan_state *expected) {
  if (states_match(state, expected)) return;
  float weight[CLASSES * FEATURES];
  plan_shape shape = PLAN_SHAPE(CLASSES, FEATURES);
  plan_error err;
  plan_state_read(state, "head.weight", PLAN_F32, shape, weight, &err);
  ASSERT_ERROR(err, PLAN_DEVICE_ERROR, "\"head.weight\" was lost");
  ASSERT_OK(plan_state_write(state, "head.weight", PLAN_F32, shape, weight, &err), err);
  ASSERT_OK(plan_state_read(state, "head.weight", PLAN_F32, shape, weight, &err), err);
}

// Lowers two plans, trains twice and measures. Returns whether it got to the call that was to fail.
static bool attempt_failing(const attempt *a, int call) {
  const trainer *t = a->trainer;
  plan_options options = plan_options_default();
  options.backend = PLAN_CUDA;
  options.threads = 1;
  plan_state *state = fresh_state(), *expected = fresh_state();
  plan_error err = {0};
  standin()->fail_call = standin()->calls + call;

  plan_t *step = plan_lower(t->step, &options, &err);
  plan_t *measure = step ? plan_lower(t->measure, &options, &err) : NULL;
  plan_runner *runner = measure ? plan_runner_new(step, state, &err) : NULL;
  plan_runner_set_profiling(runner, a->profile);
  float loss;
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss);
  int steps = 0;
  for (; runner && steps < 2 && plan_runner_run(runner, t->feeds, 2, &fetch, 1, &err) == PLAN_OK;
       steps++)
    ASSERT_LOSS(loss, loss_of(t, a->step, expected));
  if (steps == 2 && try_run(t, measure, state, &loss, &err) == PLAN_OK)
    ASSERT_LOSS(loss, loss_of(t, a->measure, expected));
  else
    ASSERT_CONTAINS(err.message, "CUDA: ");

  bool reached = standin()->calls >= standin()->fail_call;
  standin()->fail_call = 0;
  if (steps == 1)
    assert_right_or_lost(state, expected);
  else
    ck_assert_msg(states_match(state, expected), "after %s", err.message);
  if (runner && steps == 0) { // the runner goes on working
    ASSERT_OK(plan_runner_run(runner, t->feeds, 2, &fetch, 1, &err), err);
    ASSERT_LOSS(loss, loss_of(t, a->step, expected));
  }
  plan_runner_free(runner), plan_free(step), plan_free(measure), plan_state_free(state),
      plan_state_free(expected);
  return reached;
}

TEST_ROWS(each_call_may_fail, 2) {
  trainer *t = trainer_new();
  attempt a = {t, lower_on(t->step, PLAN_INTERP, 0), lower_on(t->measure, PLAN_INTERP, 0), row};
  plan_free(lower_on(t->step, PLAN_CUDA, 0)); // starts the driver, which happens only once
  int64_t objects = standin()->live_objects;
  int call = 1;
  for (; attempt_failing(&a, call); call++) {
    CUcontext current;
    ASSERT_CUDA(cuCtxGetCurrent(&current));
    ck_assert_ptr_null(current);
    ck_assert_msg(standin()->live_objects == objects, "a leak after call %d failed", call);
  }
  ck_assert_int_gt(call, 20);
  plan_free(a.step), plan_free(a.measure);
}
