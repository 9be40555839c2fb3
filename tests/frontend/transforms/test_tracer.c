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

TEST_BACKENDS(the_plans_that_are_kept_are_bounded_by_bytes) {
  int calls = 0;
  plan_tracer *tracer = new_tracer(&calls, 0);
  step(tracer, NULL, 1, NULL);
  plan_tracer_options options = {test_options()};
  options.byte_limit = (size_t)plan_tracer_get_stats(tracer).bytes * 5 / 2;
  plan_tracer_free(tracer);
  tracer = plan_tracer_new(record_step, &calls, names, 2, &options, NULL);
  for (int i = 0; i < 4; i++) { // on the tracer's own state
    ck_assert_float_eq(step(tracer, NULL, 1 + i, NULL), (i + 1) * (xs[i] - 1));
    ck_assert_int_le(plan_tracer_get_stats(tracer).bytes, options.byte_limit);
  }
  ck_assert_int_eq(plan_tracer_get_stats(tracer).plans, 2);
  plan_tracer_free(tracer);
}

// ---- Cuts ----

static int doublings;

static bool twice(void *context, const plan_feed *args, const plan_fetch *results,
                  plan_error *err) {
  (void)context, (void)err;
  doublings++;
  for (int i = 0; i < 4; i++) ((float *)results->data)[i] = 2 * ((const float *)args->data)[i];
  return true;
}

// z is the first y elements of w x. Each run moves w on by the gradient of their sum.
static void record_head(void *context, plan_graph *g, plan_entry *entry, const plan_value *inputs) {
  (void)context;
  plan_value w = plan_param(g, "w", PLAN_F32, PLAN_SCALAR, plan_init_of(PLAN_INIT_CONSTANT, 1, 0));
  plan_value all = plan_mul(w, inputs[0]), dw;
  int64_t count = 0;
  plan_tracer_cut(plan_cast(inputs[1], PLAN_I64), &all, 1, &count);
  plan_value z = plan_slice(all, 0, 0, count, 1);
  plan_grad(plan_sum(z), &w, 1, &dw);
  plan_output(entry, "z", z);
  plan_assign(entry, w, plan_add(w, dw));
}

static float last_of_head(plan_tracer *tracer, float count) {
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(4), xs),
                       plan_feed_of("y", PLAN_F32, PLAN_SCALAR, &count)};
  plan_fetch z = {"z"};
  plan_error err;
  ASSERT_OK(plan_tracer_call(tracer, NULL, feeds, 2, &z, 1, &err), err);
  ASSERT_SHAPE(z.shape, PLAN_SHAPE((int64_t)count));
  float last = ((float *)z.data)[z.shape.dims[0] - 1];
  plan_tracer_release(&z, 1);
  return last;
}

TEST_BACKENDS(a_model_trains_across_a_cut) {
  plan_tracer_options options = {test_options()};
  plan_tracer *tracer = plan_tracer_new(record_head, NULL, names, 2, &options, NULL);
  ck_assert_float_eq(last_of_head(tracer, 2), 6);
  ck_assert_float_eq(last_of_head(tracer, 1), 12 * 5);
  ck_assert_float_eq(last_of_head(tracer, 2), 17 * 6);
  ck_assert_int_eq(plan_tracer_get_stats(tracer).recordings, 2);
  plan_tracer_free(tracer);
}

// z is the first elements of 2 x, as many as the first of them less 8.
static void record_costly(void *keeps, plan_graph *g, plan_entry *entry, const plan_value *inputs) {
  plan_value all;
  plan_tensor_info result = {NULL, PLAN_F32, PLAN_SHAPE(4)};
  plan_custom(g, &(plan_custom_op){"twice", twice, NULL, 1, 1, &result}, inputs, &all);
  float first = 0;
  plan_tracer_cut(plan_select(all, 0, 0), &all, *(bool *)keeps, &first);
  plan_output(entry, "z", plan_slice(all, 0, 0, (int64_t)first - 8, 1));
}

TEST_ROWS(what_is_kept_is_computed_once, 2) {
  plan_tracer_options options = {test_options()};
  plan_tracer *tracer = plan_tracer_new(record_costly, &(bool){row}, names, 2, &options, NULL);
  for (int call = 1; call <= 2; call++) {
    ck_assert_float_eq(last_of_head(tracer, 2), 12);
    ck_assert_int_eq(doublings, call * (row ? 1 : 2));
  }
  plan_tracer_free(tracer);
}

// Drops half of 64 ones, twice over. With `cuts`, it asks in between how many are left.
static void record_dropping(void *cuts, plan_graph *g, plan_entry *entry,
                            const plan_value *inputs) {
  (void)inputs;
  plan_value half = plan_dropout(plan_full(g, PLAN_F32, PLAN_SHAPE(64), 0.5), "drop", 0.5);
  plan_value total = plan_sum(half);
  float count = 0;
  if (*(bool *)cuts) {
    plan_tracer_cut(total, &half, 1, &count);
    total = plan_full(g, PLAN_F32, PLAN_SCALAR, count);
  }
  plan_value mixed = plan_mul(plan_dropout(half, "drop", 0.5), plan_iota(g, PLAN_F32, 64));
  plan_output(entry, "z", plan_reshape(plan_add(plan_sum(mixed), total), PLAN_SHAPE(1)));
}

TEST_BACKENDS(a_cut_changes_no_effect) {
  plan_tracer_options options = {test_options()};
  bool cuts[] = {false, true};
  plan_tracer *whole = plan_tracer_new(record_dropping, &cuts[0], names, 2, &options, NULL);
  plan_tracer *staged = plan_tracer_new(record_dropping, &cuts[1], names, 2, &options, NULL);
  float before = 0;
  for (int call = 0; call < 4; call++) {
    ck_assert_float_nan(step(staged, NULL, 2, NULL)); // the last stage fails, on the fetch's shape
    float z = step(whole, NULL, 1, NULL);
    ck_assert_float_eq(step(staged, NULL, 1, NULL), z);
    ck_assert_float_ne(z, before);
    before = z;
  }
  plan_tracer_free(staged);
  plan_tracer_free(whole);
}

TEST(a_cut_needs_a_tracer) {
  plan_error err;
  plan_tracer_cut(INPUT(PLAN_F32, PLAN_SCALAR, 1), NULL, 0, &(float){0});
  plan_graph_status(test_graph(), &err);
  ASSERT_ERROR(err, PLAN_UNSUPPORTED, "record it with a tracer");
}
