// Runs that are started and waited for later, and states in the caller's device memory. The
// stand-in does no work until the host waits.
#include "ir/base/memory.h"
#include "tests/runtime/cuda/trainer.h"

#include <string.h>

typedef struct race {
  trainer *t;
  plan_t *plan, *reference;
  plan_state *state, *expected;
  plan_runner *runner;
} race;

static plan_error err;

static race race_new(plan_backend backend) {
  trainer *t = trainer_new();
  race r = {t, lower_on(t->step, backend, 0), lower_on(t->step, PLAN_INTERP, 0), fresh_state(),
            fresh_state()};
  r.runner = plan_runner_new(r.plan, r.state, &err);
  return r;
}

static void race_end(const race *r) {
  plan_runner_free(r->runner);
  ck_assert(states_match(r->state, r->expected));
  plan_state_free(r->state), plan_state_free(r->expected);
  plan_free(r->plan), plan_free(r->reference);
}

static plan_status start(const race *r, const plan_feed *feeds, float *out_loss) {
  plan_fetch fetch = plan_fetch_of("loss", PLAN_F32, PLAN_SCALAR, out_loss);
  return plan_runner_start(r->runner, feeds, 2, &fetch, out_loss != NULL, &err);
}

static const plan_feed *with_a_bad_label(const trainer *t) {
  static const int64_t labels[ROWS] = {0, 70};
  plan_feed *feeds = memcpy(test_alloc(sizeof t->feeds), t->feeds, sizeof t->feeds);
  feeds[1].data = labels;
  return feeds;
}

// In the second row each run has another stream, and in the third the plan is the host's.
TEST_ROWS(many_runs_take_one_wait, 3) {
  race r = race_new(row < 2 ? PLAN_CUDA : PLAN_INTERP);
  CUcontext context;
  ASSERT_CUDA(cuInit(0));
  ASSERT_CUDA(cuDevicePrimaryCtxRetain(&context, 0));
  ASSERT_CUDA(cuCtxSetCurrent(context));
  float losses[4];
  int64_t waits = standin()->synchronizations;
  for (int i = 0; i < 4; i++) {
    CUstream stream = NULL;
    if (row == 1) ASSERT_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    ASSERT_OK(plan_runner_set_stream(r.runner, stream, &err), err);
    ASSERT_OK(start(&r, r.t->feeds, &losses[i]), err);
  }
  ck_assert_int_eq(standin()->synchronizations, waits);
  if (row < 2) ck_assert(!plan_state_copy(r.state, &err) && err.code == PLAN_BUSY);
  ASSERT_OK(plan_runner_wait(r.runner, &err), err);
  ck_assert_int_eq(standin()->synchronizations - waits, row < 2);
  for (int i = 0; i < 4; i++) ASSERT_LOSS(losses[i], loss_of(r.t, r.reference, r.expected));
  race_end(&r);
}

// It is found by the wait, by a run, by a start with a fault of its own, or by a start once the
// device has got that far.
TEST_ROWS(a_failed_run_and_those_behind_it_change_nothing, 4) {
  race r = race_new(PLAN_CUDA);
  float first = 0;
  ASSERT_OK(start(&r, r.t->feeds, &first), err);
  ASSERT_OK(start(&r, with_a_bad_label(r.t), NULL), err);
  ASSERT_OK(start(&r, r.t->feeds, NULL), err);
  if (row == 3) ASSERT_OK(plan_device_copy(0, NULL, NULL, 0, &err), err);
  if (row == 0) plan_runner_wait(r.runner, &err);
  if (row == 1) plan_runner_run(r.runner, r.t->feeds, 2, NULL, 0, &err);
  if (row >= 2) plan_runner_start(r.runner, r.t->feeds, (size_t)row - 1, NULL, 0, &err);
  ASSERT_ERROR(err, PLAN_OUT_OF_RANGE, "70");
  ck_assert(!strstr(err.message, "an earlier run failed") == (row == 0));
  ASSERT_LOSS(first, loss_of(r.t, r.reference, r.expected));
  ck_assert(states_match(r.state, r.expected));
  ASSERT_OK(start(&r, r.t->feeds, NULL), err); // which freeing waits for
  loss_of(r.t, r.reference, r.expected);
  race_end(&r);
}

// The variable is written before the check.
TEST(a_started_run_is_undone) {
  plan_value x = plan_buffer(test_graph(), "x", PLAN_F32, PLAN_SHAPE(8), (plan_init){0});
  plan_value one = plan_input(test_graph(), "one", PLAN_F32, PLAN_SHAPE(1));
  plan_value updated = plan_update_at(x, 0, plan_scalar(test_graph(), 2), one);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_assign(entry, x, updated);
  plan_output(entry, "y", plan_index_select(updated, 0, plan_cast(plan_sum(updated), PLAN_I64)));
  plan_t *plan = lower_on(entry, PLAN_CUDA, 0);
  plan_state *state = fresh_state();
  plan_runner *runner = plan_runner_new(plan, state, &err);
  float fed[] = {3, 9, 5}, values[8];
  for (int i = 0; i < 3; i++) {
    plan_feed feed = plan_feed_of("one", PLAN_F32, PLAN_SHAPE(1), &fed[i]);
    ck_assert_int_eq(plan_runner_start(runner, &feed, 1, NULL, 0, &err),
                     i < 2 ? PLAN_OK : PLAN_OUT_OF_RANGE);
  }
  ASSERT_OK(plan_state_read(state, "x", PLAN_F32, PLAN_SHAPE(8), values, &err), err);
  ck_assert_float_eq(values[2], 3);
  plan_runner_free(runner), plan_state_free(state), plan_free(plan);
}

TEST(each_call_of_starting_and_waiting_may_fail) {
  race r = race_new(PLAN_CUDA);
  int call = 0;
  do {
    plan_runner_free(r.runner), plan_state_free(r.state), plan_state_free(r.expected);
    r.runner = plan_runner_new(r.plan, r.state = fresh_state(), &err);
    r.expected = fresh_state();
    standin()->failed = NULL;
    standin()->fail_call = standin()->calls + ++call;
    int started = 0;
    for (; started < 2 && start(&r, r.t->feeds, NULL) == PLAN_OK; started++)
      loss_of(r.t, r.reference, r.expected);
    plan_status status = started < 2 ? err.code : plan_runner_wait(r.runner, &err);
    standin()->fail_call = 0;
    if (states_match(r.state, r.expected)) continue;
    ck_assert_int_eq(status, PLAN_DEVICE_ERROR);
    float bias[CLASSES];
    plan_state_read(r.state, "head.bias", PLAN_F32, PLAN_SHAPE(CLASSES), bias, &err);
    ASSERT_ERROR(err, PLAN_DEVICE_ERROR, "was lost");
  } while (standin()->failed);
  ck_assert_int_gt(call, 10);
  race_end(&r);
}

// On the host in the first row, and on the device in the second.
TEST_ROWS(borrowed_memory_has_the_new_values_after_the_wait, 2) {
  race r = race_new(PLAN_CUDA);
  plan_shape shape = PLAN_SHAPE(CLASSES, FEATURES);
  float weight[CLASSES * FEATURES], expected[CLASSES * FEATURES];
  void *memory = plan_device_alloc(0, sizeof weight, &err);
  ASSERT_OK(row ? plan_state_borrow_device(r.state, "head.weight", PLAN_F32, shape, 0,
                                           (uintptr_t)memory, &err)
                : plan_state_borrow(r.state, "head.weight", PLAN_F32, shape, weight,
                                    &(plan_borrow_options){.writable = true}, &err),
            err);
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < COUNT_OF(weight); i++) weight[i] = (float)test_uniform(-1, 1);
    ASSERT_OK(plan_device_copy(0, memory, weight, sizeof weight, &err), err);
    ASSERT_OK(plan_state_changed(r.state, "head.weight", &err), err);
    ASSERT_OK(plan_state_write(r.expected, "head.weight", PLAN_F32, shape, weight, &err), err);
    for (int i = 0; i < 2; i++) {
      ASSERT_OK(start(&r, r.t->feeds, NULL), err);
      loss_of(r.t, r.reference, r.expected);
    }
    ASSERT_OK(plan_runner_wait(r.runner, &err), err);
    if (row) ASSERT_OK(plan_device_copy(0, weight, memory, sizeof weight, &err), err);
    ASSERT_OK(plan_state_read(r.expected, "head.weight", PLAN_F32, shape, expected, &err), err);
    for (int i = 0; i < COUNT_OF(weight); i++) ASSERT_LOSS(weight[i], expected[i]);
    ck_assert(states_match(r.state, r.expected));
  }
  // Another loan ends the first.
  ASSERT_OK(plan_state_borrow(r.state, "head.weight", PLAN_F32, shape, expected, NULL, &err), err);
  plan_device_free(0, memory);
  ASSERT_OK(start(&r, r.t->feeds, NULL), err);
  loss_of(r.t, r.reference, r.expected);
  race_end(&r);
}

TEST(only_aligned_memory_of_the_device_is_borrowed) {
  plan_state *state = fresh_state();
  char *memory = plan_device_alloc(0, 64, &err);
  plan_state_borrow_device(state, "x", PLAN_F32, PLAN_SHAPE(4), 0, (uintptr_t)memory + 4, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "not aligned to 16 bytes");
  _Alignas(16) float host[4];
  plan_state_borrow_device(state, "x", PLAN_F32, PLAN_SHAPE(4), 0, (uintptr_t)host, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "is not in device memory");
  ck_assert_uint_eq(plan_state_count(state), 0);
  plan_state_free(state), plan_device_free(0, memory);
}
