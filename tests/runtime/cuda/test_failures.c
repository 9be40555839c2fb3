// What is missing, full or failing, on the stand-in driver: each gives an error that the caller
// survives, and never a wrong number.
#include "runtime/plan.h"
#include "tests/runtime/cuda/trainer.h"

#include <stdlib.h>
#include <string.h>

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

// Repeats `attempt` with its first call failing, then its second, and so on until it meets no
// failure. It must leave nothing on the device, and no context current.
static void fail_each_call(void (*attempt)(const void *context), const void *context,
                           int at_least) {
  attempt(context); // starts the driver, which happens only once
  int64_t objects = standin()->live_objects;
  int call = 0;
  do {
    standin()->failed = NULL;
    standin()->fail_call = standin()->calls + ++call;
    attempt(context);
    standin()->fail_call = 0;
    CUcontext current;
    ASSERT_CUDA(cuCtxGetCurrent(&current));
    ck_assert_ptr_null(current);
    ck_assert_msg(standin()->live_objects == objects, "a leak after %s", standin()->failed);
  } while (standin()->failed);
  ck_assert_int_gt(call, at_least);
}

static void attempt_lowering(const void *entry) {
  plan_options options = plan_options_default();
  options.backend = PLAN_CUDA;
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_int_eq(plan == NULL, standin()->failed != NULL);
  if (!plan) ASSERT_CONTAINS(err.message, "CUDA: ");
  plan_free(plan);
}

TEST(each_call_of_lowering_may_fail) {
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(3));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(
      entry, "y",
      plan_add(x, plan_constant(test_graph(), PLAN_F32, PLAN_SHAPE(3), (float[]){1, 2, 4})));
  fail_each_call(attempt_lowering, entry, 4);
}

// The variable is written before the check, in a graph or step by step.
TEST_ROWS(each_call_of_a_run_that_may_be_undone_may_fail, 2) {
  plan_value x = plan_buffer(test_graph(), "x", PLAN_F32, PLAN_SHAPE(8), (plan_init){0});
  plan_value updated =
      plan_update_at(x, 0, plan_scalar(test_graph(), 2), INPUT(PLAN_F32, PLAN_SHAPE(1), 3));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_assign(entry, x, updated);
  plan_output(entry, "y", plan_index_select(updated, 0, plan_cast(plan_sum(updated), PLAN_I64)));
  plan_t *plan = lower_on(entry, PLAN_CUDA, 0);
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  float *fed = (float *)feeds[0].data;
  plan_error err;
  int call = 0;
  do {
    plan_state *state = fresh_state();
    plan_runner *runner = plan_runner_new(plan, state, &err);
    plan_runner_set_profiling(runner, row);
    *fed = 3;
    ASSERT_OK(plan_runner_run(runner, feeds, count, NULL, 0, &err), err);
    *fed = 9; // which is out of range
    standin()->failed = NULL;
    standin()->fail_call = standin()->calls + ++call;
    ck_assert_int_ne(plan_runner_run(runner, feeds, count, NULL, 0, &err), PLAN_OK);
    standin()->fail_call = 0;
    float values[8];
    if (plan_state_read(state, "x", PLAN_F32, PLAN_SHAPE(8), values, &err) == PLAN_OK)
      ck_assert_float_eq(values[2], 3);
    else
      ck_assert(standin()->failed && strstr(err.message, "was lost"));
    plan_runner_free(runner), plan_state_free(state);
  } while (standin()->failed);
  ck_assert_int_gt(call, 5);
  plan_free(plan);
}

typedef struct training {
  trainer *trainer;
  plan_t *step, *measure, *reference_step, *reference_measure;
  bool profile;
} training;

static int losses;

// Every tensor is what the runs that succeeded made of it, or says that it was lost.
static void assert_right_or_lost(plan_state *state, const plan_state *expected) {
  if (states_match(state, expected)) return;
  float weight[CLASSES * FEATURES];
  plan_shape shape = PLAN_SHAPE(CLASSES, FEATURES);
  plan_error err;
  plan_state_read(state, "head.weight", PLAN_F32, shape, weight, &err);
  ASSERT_ERROR(err, PLAN_DEVICE_ERROR, "\"head.weight\" was lost");
  losses++;
  ASSERT_OK(plan_state_write(state, "head.weight", PLAN_F32, shape, weight, &err), err);
  ASSERT_OK(plan_state_read(state, "head.weight", PLAN_F32, shape, weight, &err), err);
}

// Trains twice, and measures.
static void attempt_training(const void *context) {
  const training *a = context;
  const trainer *t = a->trainer;
  plan_state *state = fresh_state(), *expected = fresh_state();
  plan_error err = {0};
  plan_runner *runner = plan_runner_new(a->step, state, &err);
  plan_runner_set_profiling(runner, a->profile);
  float loss;
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, &loss);
  int steps = 0;
  for (; runner && steps < 2; steps++) {
    if (plan_runner_run(runner, t->feeds, 2, &fetch, 1, &err) != PLAN_OK) break;
    ASSERT_LOSS(loss, loss_of(t, a->reference_step, expected));
  }
  plan_runner *measurer = steps == 2 ? plan_runner_new(a->measure, state, &err) : NULL;
  if (measurer && plan_runner_run(measurer, t->feeds, 2, &fetch, 1, &err) == PLAN_OK)
    ASSERT_LOSS(loss, loss_of(t, a->reference_measure, expected));
  else
    ASSERT_CONTAINS(err.message, "CUDA: ");

  standin()->fail_call = 0;
  if (steps == 1)
    assert_right_or_lost(state, expected);
  else
    ck_assert_msg(states_match(state, expected), "after %s", err.message);
  if (runner && steps == 0) { // the runner goes on working
    ASSERT_OK(plan_runner_run(runner, t->feeds, 2, &fetch, 1, &err), err);
    ASSERT_LOSS(loss, loss_of(t, a->reference_step, expected));
  }
  plan_runner_free(runner), plan_runner_free(measurer);
  plan_state_free(state), plan_state_free(expected);
}

TEST_ROWS(each_call_of_training_may_fail, 2) {
  trainer *t = trainer_new();
  training a = {t,
                lower_on(t->step, PLAN_CUDA, 0),
                lower_on(t->measure, PLAN_CUDA, 0),
                lower_on(t->step, PLAN_INTERP, 0),
                lower_on(t->measure, PLAN_INTERP, 0),
                row};
  fail_each_call(attempt_training, &a, 20);
  ck_assert_int_gt(losses, 0);
  plan_free(a.step), plan_free(a.measure);
  plan_free(a.reference_step), plan_free(a.reference_measure);
}

TEST(a_read_that_fails_can_be_made_again) {
  trainer *t = trainer_new();
  plan_t *plan = lower_on(t->step, PLAN_CUDA, 0), *reference = lower_on(t->step, PLAN_INTERP, 0);
  plan_state *state = fresh_state(), *expected = fresh_state();
  ASSERT_LOSS(loss_of(t, plan, state), loss_of(t, reference, expected));
  plan_error err;
  standin()->fail_call = standin()->calls + 1;
  ck_assert(!plan_state_copy(state, &err));
  ASSERT_CONTAINS(err.message, "CUDA: ");
  ck_assert(states_match(state, expected));
  plan_state_free(state), plan_state_free(expected), plan_free(plan), plan_free(reference);
}

enum { SIDE = 256 };

static bool halve(void *context, const plan_feed *args, const plan_fetch *results,
                  plan_error *err) {
  (void)context, (void)err;
  *(float *)results[0].data = *(const float *)args[0].data / 2;
  return true;
}

static void attempt_product(const void *plan) {
  static float ones[SIDE * SIDE];
  for (int i = 0; i < SIDE * SIDE; i++) ones[i] = 1;
  float y = 0;
  plan_feed feed = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(SIDE, SIDE), ones);
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SCALAR, &y);
  plan_error err;
  plan_runner *runner = plan_runner_new(plan, NULL, &err);
  if (!runner || plan_runner_run(runner, &feed, 1, &fetch, 1, &err) != PLAN_OK) {
    ASSERT_CONTAINS(err.message, "CUDA: ");
    if (!runner) return;
    ASSERT_OK(plan_runner_run(runner, &feed, 1, &fetch, 1, &err), err);
  }
  ck_assert_float_eq(y, SIDE * SIDE * SIDE / 2.0);
  plan_runner_free(runner);
}

// The first row is a graph. The second has a custom op, and so is not.
TEST_ROWS(each_call_around_cublas_and_the_host_may_fail, 2) {
  setenv("STANDIN_MULTIPROCESSORS", "1", 1); // which a small product fills
  plan_graph *g = test_graph();
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(SIDE, SIDE));
  plan_value product = plan_matmul(x, x), sum = plan_sum(product),
             half = plan_mul(sum, plan_scalar(g, 0.5));
  plan_custom_op op = {"halve", halve, NULL, 1, 1, &(plan_tensor_info){.dtype = PLAN_F32}};
  if (row) plan_custom(g, &op, &sum, &half);
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "product", product);
  plan_output(entry, "y", half);
  plan_t *plan = lower_on(entry, PLAN_CUDA, 0);
  ck_assert_int_eq(plan->image->products.count, 1);
  fail_each_call(attempt_product, plan, 10);
  ck_assert_int_eq(standin()->graph_launches == 0, row);
  plan_free(plan);
}
