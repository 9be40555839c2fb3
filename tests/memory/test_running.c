// Any allocation of lowering or running may fail. The call then says so, the state is as it was,
// and nothing is leaked.
#include "tests/support/failing.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INPUT_SHAPE PLAN_SHAPE(2, 3)
#define WEIGHT_SHAPE PLAN_SHAPE(2, 3)

static const float examples[] = {0.1F, 0, -0.2F, 0, 0.3F, 0};

// The first layer is frozen, so that its weights are prepared.
static void record_step(void *unused, plan_graph *g, plan_entry *step, const plan_value *x) {
  (void)unused;
  static const float frozen[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  static const int64_t labels[] = {1, 0};
  plan_value h =
      plan_matmul(*x, plan_buffer(g, "frozen", PLAN_F32, PLAN_SHAPE(3, 3), plan_init_data(frozen)));
  plan_value loss = plan_cross_entropy(plan_linear(h, "head", 2, NULL),
                                       plan_constant(g, PLAN_I64, PLAN_SHAPE(2), labels), NULL);
  plan_output(step, "loss", loss);
  plan_sgd(step, loss, plan_scalar(g, 0.1), NULL);
}

static plan_entry *new_step(plan_graph *g) {
  plan_value x = plan_input(g, "x", PLAN_F32, INPUT_SHAPE);
  plan_entry *step = plan_entry_new(g);
  record_step(NULL, g, step, &x);
  return step;
}

static plan_t *lower_step(plan_error *err) {
  plan_options options = test_options();
  plan_graph *g = plan_graph_new();
  plan_t *plan = plan_lower(new_step(g), &options, err);
  plan_graph_free(g);
  return plan;
}

static plan_feed feed(void) { return plan_feed_of("x", PLAN_F32, INPUT_SHAPE, examples); }

// Every way of taking one step from seed 1 must end with the weights that the first one did.
static void assert_stepped_once(const plan_state *state) {
  static float expected[6];
  float weight[6];
  plan_error err;
  test_stop_failing();
  ASSERT_OK(plan_state_read(state, "head.weight", PLAN_F32, WEIGHT_SHAPE, weight, &err), err);
  if (expected[0] == 0) memcpy(expected, weight, sizeof weight);
  for (int i = 0; i < 6; i++)
    if (weight[i] != expected[i]) ck_abort_msg("the weights differ");
}

// A run that fails is tried again, and so must have changed nothing.
static plan_status take_step(const plan_t *plan, plan_state *state, plan_error *err) {
  plan_feed x = feed();
  plan_status status = plan_run(plan, state, &x, 1, NULL, 0, err);
  test_stop_failing();
  if (status != PLAN_OK) ck_assert_int_eq(plan_run(plan, state, &x, 1, NULL, 0, NULL), PLAN_OK);
  assert_stepped_once(state);
  return status;
}

static plan_status train(void *unused, plan_error *err) {
  (void)unused;
  plan_t *plan = lower_step(err);
  plan_state *state = plan ? plan_state_new_for_plan(plan, 1, err) : NULL;
  plan_status status = state ? take_step(plan, state, err) : err->code;
  plan_state_free(state);
  plan_free(plan);
  return status;
}

TEST_BACKENDS(each_allocation_of_a_training_step_may_fail) {
  ck_assert_int_gt(test_fail_each_allocation(train, NULL), 10);
  ck_assert_int_gt(test_fail_arena_items(train, NULL, 20), 500);
}

// A failure while the cache is read or written costs a recompile at most. The first attempt fills
// the cache, so unless it is emptied, all the others read it.
static plan_status train_with_cache(void *entries, plan_error *err) {
  glob_t found = {0};
  if (entries) glob(entries, 0, NULL, &found);
  for (size_t i = 0; i < found.gl_pathc; i++) remove(found.gl_pathv[i]);
  globfree(&found);
  return train(NULL, err);
}

TEST_ROWS_COMPILED(each_allocation_of_using_the_cache_may_fail, 2) {
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), 1);
  void *entries = row ? (void *)test_temp_path("cache/*") : NULL;
  test_fail_each_allocation(train_with_cache, entries);
  test_fail_arena_items(train_with_cache, entries, row ? 4 : 20);
  plan_t *plan = lower_step(NULL);
  ck_assert(plan_get_stats(plan).from_cache);
  plan_free(plan);
}

static plan_status export_step(void *path, plan_error *err) {
  plan_graph *g = plan_graph_new();
  plan_status status = plan_export(new_step(g), path, NULL, NULL, err);
  plan_graph_free(g);
  return status;
}

TEST(each_allocation_of_an_export_may_fail) {
  if (!plan_backend_available(PLAN_CPU, NULL)) test_skip("no CPU back end");
  ck_assert_int_gt(test_fail_each_allocation(export_step, (void *)test_temp_path("step.o")), 10);
}

// Copies a state, publishes it, and runs on a child of it.
static plan_status serve(void *plan, plan_error *err) {
  plan_state *original = plan_state_new_for_plan(plan, 1, err);
  plan_state *copy = original ? plan_state_copy(original, err) : NULL;
  plan_slot *slot = copy ? plan_slot_new(err) : NULL;
  if (!slot || plan_slot_publish(slot, copy, err) != PLAN_OK) plan_state_free(copy);
  plan_state *weights = plan_slot_acquire(slot);
  plan_state *child = weights ? plan_state_new_child(weights, 1, err) : NULL;
  bool extended = child && plan_state_extend_for_plan(child, plan, err) == PLAN_OK;
  if (!extended) ck_assert_uint_eq(plan_state_count(child), 0);
  plan_runner *runner = extended ? plan_runner_new(plan, child, err) : NULL;
  plan_feed x = feed();
  plan_status status = runner ? plan_runner_run(runner, &x, 1, NULL, 0, err) : err->code;
  if (status == PLAN_OK) assert_stepped_once(child);
  plan_runner_free(runner);
  plan_state_free(child);
  plan_slot_release(slot, weights);
  plan_slot_free(slot);
  plan_state_free(original);
  return status;
}

TEST_BACKENDS(each_allocation_of_states_slots_and_runners_may_fail) {
  plan_t *plan = lower_step(NULL);
  ck_assert_int_gt(test_fail_each_allocation(serve, plan), 10);
  test_fail_arena_items(serve, plan, 1000);
  plan_free(plan);
}

static plan_status trace(void *unused, plan_error *err) {
  (void)unused;
  plan_tracer_options options = {test_options()};
  plan_tracer *tracer = plan_tracer_new(record_step, NULL, (const char *[]){"x"}, 1, &options, err);
  plan_state *state = tracer ? plan_state_new(NULL, 1, err) : NULL;
  plan_feed x = feed();
  plan_status status = state ? plan_tracer_run(tracer, state, &x, 1, NULL, 0, err) : err->code;
  test_stop_failing();
  if (state && status != PLAN_OK)
    ck_assert_int_eq(plan_tracer_run(tracer, state, &x, 1, NULL, 0, NULL), PLAN_OK);
  if (state) assert_stepped_once(state);
  plan_state_free(state);
  plan_tracer_free(tracer);
  return status;
}

TEST(each_allocation_of_a_tracer_may_fail) {
  ck_assert_int_gt(test_fail_each_allocation(trace, NULL), 10);
}

static plan_status check_and_describe(void *unused, plan_error *err) {
  (void)unused;
  plan_check_options options = {test_options()};
  plan_graph *g = plan_graph_new();
  plan_value x = plan_input(g, "x", PLAN_F32, INPUT_SHAPE), y = plan_sum(plan_tanh(x));
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", y);
  plan_feed fed = feed();
  plan_mismatch worst;
  char *text = plan_stage_text(entry, PLAN_STAGE_KERNEL, &options.plan, err);
  bool done = text && !plan_compare(entry, NULL, &fed, 1, &options, &worst, err) &&
              !plan_check_grad(y, &x, 1, NULL, &fed, 1, &options, &worst, err);
  plan_text_free(text);
  plan_graph_free(g);
  return done ? PLAN_OK : err->code;
}

TEST(each_allocation_of_the_debugging_aids_may_fail) {
  ck_assert_int_gt(test_fail_each_allocation(check_and_describe, NULL), 10);
}

// ---- Where memory goes back to ----

static void *count_allocate(void *held, size_t bytes, size_t alignment) {
  ck_assert(bytes > 0 && bytes % alignment == 0);
  *(size_t *)held += bytes;
  return aligned_alloc(alignment, bytes);
}

static void count_release(void *held, void *memory, size_t bytes) {
  *(size_t *)held -= bytes;
  free(memory);
}

TEST(each_block_goes_back_to_the_allocator_that_gave_it) {
  size_t held[2] = {0};
  plan_allocator first = {count_allocate, count_release, &held[0]};
  plan_allocator second = {count_allocate, count_release, &held[1]};
  plan_t *plan = lower_step(NULL);
  plan_set_allocator(&first, NULL);
  plan_state *state = plan_state_new_for_plan(plan, 1, NULL);
  plan_set_allocator(&second, NULL);
  plan_state *copy = plan_state_copy(state, NULL);
  ck_assert(held[0] > 0 && held[1] > 0);
  plan_free(plan);
  plan_state_free(state);
  ck_assert(held[0] == 0 && held[1] > 0);
  plan_set_allocator(NULL, NULL);
  plan_state_free(copy);
  ck_assert_uint_eq(held[1], 0);
}
