// Plans that don't run at once take turns with one arena.
#include "tests/runtime/weights/layers.h"

#include <pthread.h>
#include <string.h>

static plan_error err;

TEST_CPU(plan_run_has_one_arena_for_all_plans_until_they_end) {
  enum { PLANS = 6 };
  count_bytes();
  plan_t *plans[PLANS];
  for (int i = 0; i < PLANS; i++) plans[i] = layers_lower((layers){MOST_ROWS - 10 * i}, PLAN_CPU);
  plan_state *state = plan_state_new_for_plan(plans[0], 1, &err);
  ASSERT_OK(layers_try(plans[0], NULL, state, NULL, &err), err);
  int64_t before = held_bytes(), arena = plan_get_stats(plans[PLANS - 1]).arena_bytes;
  ck_assert_int_gt(arena, 100000);
  for (int i = 0; i < PLANS; i++) ASSERT_OK(layers_try(plans[i], NULL, state, NULL, &err), err);
  ck_assert_int_lt(held_bytes() - before, arena / 4);

  uint64_t allocations = plan_allocation_count();
  for (int i = 0; i < PLANS; i++) ASSERT_OK(layers_try(plans[i], NULL, state, NULL, &err), err);
  ck_assert_uint_eq(plan_allocation_count(), allocations);
  for (int i = 0; i < PLANS; i++) plan_free(plans[i]);
  plan_state_free(state);
  ck_assert_int_eq(held_bytes(), 0);
}

static void record_running_sums(void *unused, plan_graph *g, plan_entry *entry,
                                const plan_value *inputs) {
  (void)unused, (void)g;
  plan_value x = plan_pad(inputs[0], 0, 0, plan_dim(inputs[0], 0) << 16, 1);
  plan_output(entry, "y", plan_sum(plan_cumsum(x, 0)));
}

TEST_CPU(a_tracers_large_arena_makes_way_for_the_compiler) {
  enum { LARGE = 32 << 20 };
  count_bytes();
  plan_tracer_options options = {.plan = {PLAN_CPU, .no_cache = true}};
  plan_tracer *tracer =
      plan_tracer_new(record_running_sums, NULL, (const char *[]){"x"}, 1, &options, &err);
  static const double zeros[80];
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F64, PLAN_SHAPE(80), zeros),
                       plan_feed_of("x", PLAN_F32, PLAN_SHAPE(1), zeros)};
  for (int turn = 0; turn < 3; turn++) {
    ASSERT_OK(plan_tracer_run(tracer, NULL, &feeds[turn % 2], 1, NULL, 0, &err), err);
    ck_assert((held_bytes() > LARGE) == (turn != 1));
  }
  plan_tracer_free(tracer);
}

typedef struct worker {
  const plan_t *plans[2];
  plan_state *state;
  test_tensor expected[2];
  float *found;
  bool is_right;
} worker;

static void *alternate(void *context) {
  worker *w = context;
  for (int turn = 0; turn < 40; turn++) {
    const test_tensor *y = &w->expected[turn % 2];
    w->is_right &= !layers_try(w->plans[turn % 2], NULL, w->state, w->found, NULL) &&
                   !memcmp((void *)w->found, y->data, (size_t)y->count * sizeof(float));
  }
  return NULL;
}

TEST_CPU(runs_at_the_same_time_have_an_arena_each) {
  plan_t *small = layers_lower((layers){20}, PLAN_CPU),
         *large = layers_lower((layers){60}, PLAN_CPU);
  worker workers[3];
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) {
    plan_state *state = plan_state_new_for_plan(small, (uint64_t)i, &err);
    workers[i] = (worker){{small, large},
                          state,
                          {layers_run(small, state), layers_run(large, state)},
                          test_alloc(WEIGHT_BYTES),
                          true};
  }
  for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, alternate, &workers[i]);
  for (int i = 0; i < 3; i++) {
    pthread_join(threads[i], NULL);
    ck_assert(workers[i].is_right);
    plan_state_free(workers[i].state);
  }
  plan_free(small);
  plan_free(large);
}

TEST_CPU(runners_share_an_arena_and_still_allocate_nothing) {
  plan_t *plans[] = {layers_lower((layers){200}, PLAN_CPU),
                     layers_lower((layers){MOST_ROWS}, PLAN_CPU)};
  plan_state *state = plan_state_new_for_plan(plans[0], 1, &err);
  test_tensor expected[] = {layers_run(plans[0], state), layers_run(plans[1], state)};
  float *found = test_alloc(WEIGHT_BYTES);
  count_bytes();
  plan_runner *runners[] = {plan_runner_new(plans[0], state, &err),
                            plan_runner_new(plans[1], state, &err)};
  int64_t before = held_bytes();
  ASSERT_OK(plan_runner_share_arena(runners[1], runners[0], &err), err);
  ck_assert_int_ge(before - held_bytes(), plan_get_stats(plans[0]).arena_bytes);

  uint64_t allocations = plan_allocation_count();
  for (int turn = 0; turn < 4; turn++) {
    if (turn == 3) plan_runner_free(runners[0]);
    test_tensor y = expected[turn % 2];
    y.data = found;
    ASSERT_OK(layers_try(plans[turn % 2], runners[turn % 2], NULL, found, &err), err);
    ASSERT_CLOSE(y, expected[turn % 2], 0);
  }
  ck_assert_uint_eq(plan_allocation_count(), allocations);
  plan_runner_free(runners[1]);
  plan_state_free(state);
  for (int i = 0; i < 2; i++) plan_free(plans[i]);
}

static plan_t *inner_plan;
static plan_runner *inner;

static bool run_inner(void *unused, const plan_feed *args, const plan_fetch *results,
                      plan_error *cause) {
  (void)unused, (void)cause;
  layers_try(inner_plan, inner, NULL, NULL, &err);
  return memcpy(results->data, args->data, sizeof(float));
}

TEST(a_run_that_meets_another_on_its_arena_is_refused) {
  plan_custom_op op = {"nested", run_inner, NULL, 1, 1, &(plan_tensor_info){.dtype = PLAN_F32}};
  plan_value x = INPUT(PLAN_F32, PLAN_SCALAR, 1), y;
  plan_custom(test_graph(), &op, &x, &y);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &err);
  inner_plan = layers_lower((layers){1}, PLAN_INTERP);
  plan_state *state = plan_state_new_for_plan(inner_plan, 1, &err);
  inner = plan_runner_new(inner_plan, state, &err);
  plan_runner *outer = plan_runner_new(plan, NULL, &err);
  ASSERT_OK(plan_runner_share_arena(inner, outer, &err), err);
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  ck_assert_int_eq(plan_runner_run(outer, feeds, count, NULL, 0, NULL), PLAN_OK);
  ASSERT_ERROR(err, PLAN_BUSY, "arena");
  ASSERT_OK(layers_try(inner_plan, inner, NULL, NULL, &err), err);
  plan_runner_free(outer);
  plan_runner_free(inner);
  plan_state_free(state);
  plan_free(inner_plan);
  plan_free(plan);
}
