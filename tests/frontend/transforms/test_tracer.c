// Tracing by shape: one recording function, many plans, one state.
#include "tests/support/support.h"

#include <pthread.h>

// Gives w * (x - y), and moves the weight w on by 1. Counts its calls.
static void record_step(void *context, plan_graph *g, plan_entry *entry, const plan_value *inputs) {
  ++*(int *)context;
  plan_value w = plan_param(g, "w", PLAN_F32, PLAN_SCALAR, plan_init_of(PLAN_INIT_CONSTANT, 1, 0));
  plan_output(entry, "z", plan_mul(w, plan_sub(inputs[0], inputs[1])));
  plan_assign(entry, w, plan_add(w, plan_scalar(g, 1)));
}

static const char *const names[] = {"x", "y"};
static const float xs[] = {5, 6, 7, 8}, one = 1;

static plan_tracer *new_tracer(int *calls, size_t capacity) {
  plan_error err;
  plan_tracer *tracer = plan_tracer_new(record_step, calls, names, 2,
                                        &(plan_tracer_options){test_options(), capacity}, &err);
  ck_assert_msg(tracer, "%s", err.message);
  return tracer;
}

// The last element of z for the first `count` of xs, or NaN. The feeds are not in the names' order.
static float step(plan_tracer *tracer, plan_state *state, int64_t count, plan_error *err) {
  float z[4];
  plan_feed feeds[] = {plan_feed_of("y", PLAN_F32, PLAN_SCALAR, &one),
                       plan_feed_of("x", PLAN_F32, PLAN_SHAPE(count), xs)};
  plan_fetch fetch = plan_fetch_of("z", PLAN_F32, PLAN_SHAPE(count), z);
  return plan_tracer_run(tracer, state, feeds, 2, &fetch, 1, err) == PLAN_OK ? z[count - 1] : NAN;
}

TEST_BACKENDS(plans_are_cached_by_shape_and_share_a_state) {
  int calls = 0;
  plan_error err;
  plan_tracer *tracer = new_tracer(&calls, 2);
  plan_state *state = plan_state_new(NULL, 1, &err);
  const int counts[] = {4, 4, 3, 4, 2, 4, 3}, recordings[] = {1, 1, 2, 2, 3, 3, 4}; // 2 evicts 3
  for (int i = 0; i < 7; i++) {
    ck_assert_float_eq(step(tracer, state, counts[i], &err), (i + 1) * (xs[counts[i] - 1] - 1));
    ck_assert_int_eq(calls, recordings[i]);
  }
  plan_state_free(state);
  plan_tracer_free(tracer);
}

TEST_BACKENDS(a_child_state_gets_the_variables_that_a_run_assigns) {
  int calls = 0;
  plan_error err;
  plan_tracer *tracer = new_tracer(&calls, 0);
  plan_state *parent = plan_state_new(NULL, 1, &err);
  ck_assert_float_eq(step(tracer, parent, 1, &err), 4);
  plan_state *child = plan_state_new_child(parent, 1, &err);
  ck_assert_float_eq(step(tracer, child, 1, &err), 8);
  ck_assert_float_eq(step(tracer, parent, 1, &err), 8);
  plan_state_free(child);
  plan_state_free(parent);
  plan_tracer_free(tracer);
}

TEST(a_tracer_tells_the_shapes_of_outputs_and_its_errors) {
  int calls = 0;
  plan_error err;
  plan_tensor_info info;
  plan_tracer *tracer = new_tracer(&calls, 0);
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(3, 1), NULL),
                       plan_feed_of("y", PLAN_F32, PLAN_SHAPE(2), NULL)};
  ASSERT_OK(plan_tracer_output_info(tracer, feeds, 2, "z", &info, &err), err);
  ASSERT_SHAPE(info.shape, PLAN_SHAPE(3, 2));
  plan_tracer_output_info(tracer, feeds, 2, "w", &info, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "no output is named \"w\"");
  plan_tracer_run(tracer, NULL, feeds, 1, NULL, 0, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "input \"y\" has no feed");
  feeds[0].shape = PLAN_SHAPE(3);
  plan_tracer_run(tracer, NULL, feeds, 2, NULL, 0, &err);
  ASSERT_ERROR(err, PLAN_BAD_SHAPE, "don't broadcast");
  feeds[0].shape.rank = 99;
  ck_assert_int_eq(plan_tracer_run(tracer, NULL, feeds, 2, NULL, 0, NULL), PLAN_BAD_SHAPE);
  ck_assert_int_eq(calls, 2);
  plan_tracer_free(tracer);

  ck_assert_ptr_null(plan_tracer_new(record_step, NULL, (const char *[]){"x", "x"}, 2, NULL, &err));
  ASSERT_ERROR(err, PLAN_BAD_NAME, "two inputs are named \"x\"");
  ck_assert_ptr_null(plan_tracer_new(NULL, NULL, names, 2, NULL, NULL));
  ck_assert_int_eq(plan_tracer_run(NULL, NULL, feeds, 2, NULL, 0, NULL), PLAN_INVALID_ARGUMENT);
}

// Returns NULL if every result was right.
static void *train_alone(void *tracer) {
  plan_state *state = plan_state_new(NULL, 1, NULL);
  bool right = true;
  for (int i = 0; i < 12; i++)
    right &= step(tracer, state, 1 + i % 3, NULL) == (float)(i + 1) * (xs[i % 3] - 1);
  plan_state_free(state);
  return right ? NULL : tracer;
}

// Three shapes in a cache of one: plans are evicted while other threads run them.
TEST_BACKENDS(threads_share_a_tracer) {
  int calls = 0;
  plan_tracer *tracer = new_tracer(&calls, 1);
  pthread_t threads[4];
  for (int i = 0; i < 4; i++)
    ck_assert_int_eq(pthread_create(&threads[i], NULL, train_alone, tracer), 0);
  for (int i = 0; i < 4; i++) {
    void *wrong;
    pthread_join(threads[i], &wrong);
    ck_assert_ptr_null(wrong);
  }
  plan_tracer_free(tracer);
}
