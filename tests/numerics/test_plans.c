// Whole plans that tempt a compiler to cut a corner: shared weights, aliased buffers, updates that
// read what they write, and very long graphs.
#include "tests/numerics/shorthand.h"

#include <pthread.h>

static plan_value param(const char *name, plan_shape shape, const float *data) {
  return plan_param(test_graph(), name, PLAN_F32, shape, plan_init_data(data));
}

static plan_entry *entry_of(plan_value y) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  return entry;
}

static plan_t *lower(const plan_entry *entry) {
  plan_error err;
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}

// Runs a plan of one output.
static test_tensor run(const plan_t *plan, plan_state *state) {
  plan_error err;
  test_tensor y;
  ASSERT_OK(test_run(plan, state, &y, &err), err);
  return y;
}

static test_tensor read_variable(const plan_state *state, const char *name, plan_shape shape) {
  int64_t count = plan_shape_count(shape);
  test_tensor tensor = {PLAN_F32, shape, count, test_alloc((size_t)count * sizeof(float))};
  plan_error err;
  ASSERT_OK(plan_state_read(state, name, PLAN_F32, shape, tensor.data, &err), err);
  return tensor;
}

// ---- Effects ----

TEST_BACKENDS(a_batch_norm_applied_twice_updates_twice) {
  plan_value first = plan_batch_norm(INPUT(PLAN_F32, PLAN_SHAPE(2, 1), 9, 11), "bn", true, NULL);
  plan_value second = plan_batch_norm(INPUT(PLAN_F32, PLAN_SHAPE(2, 1), 18, 22), "bn", true, NULL);
  plan_t *plan = lower(entry_of(plan_add(second, first)));
  plan_state *state = plan_state_new_for_plan(plan, 1, NULL);
  run(plan, state);
  ASSERT_VALUES(read_variable(state, "bn.running_mean", PLAN_SHAPE(1)), 0.9 * 1 + 0.1 * 20);
  ASSERT_VALUES(read_variable(state, "bn.running_var", PLAN_SHAPE(1)), 0.9 * 1.1 + 0.1 * 8);
  plan_state_free(state);
  plan_free(plan);
}

static void record_dropout(void *context, const plan_value *args, plan_value *out_results) {
  (void)context;
  out_results[0] = plan_dropout(args[0], "dropout", 0.5);
}

TEST_BACKENDS(dropout_in_a_scan_draws_a_new_mask_each_turn) {
  enum { TURNS = 4, WIDTH = 64 };
  plan_value ones = test_random(PLAN_F32, PLAN_SHAPE(TURNS, WIDTH), 1, 1), masks;
  plan_scan(test_graph(), plan_function_of(record_dropout, NULL, 1, 1), &ones, 0, TURNS, NULL,
            &masks);
  plan_t *plan = lower(entry_of(masks));
  plan_state *state = plan_state_new_for_plan(plan, 1, NULL);
  uint64_t seen[2 * TURNS] = {0};
  for (int round = 0; round < 2; round++) {
    test_tensor y = run(plan, state);
    for (int i = 0; i < TURNS * WIDTH; i++)
      seen[round * TURNS + i / WIDTH] |= (uint64_t)(test_at(y, i) != 0) << i % WIDTH;
  }
  for (int i = 0; i < 2 * TURNS; i++)
    for (int j = 0; j < i; j++) ck_assert_uint_ne(seen[i], seen[j]);
  plan_state_free(state);
  plan_free(plan);
}

// ---- Patterns ----

static void assert_as_interpreted(const plan_value *values, int count) {
  test_tensor *actual = test_alloc(2 * (size_t)count * sizeof *actual), *expected = actual + count;
  plan_error err;
  plan_options reference = {PLAN_INTERP, PLAN_EXACT};
  test_eval_all(values, (size_t)count, actual);
  for (int i = 0; i < count; i++) { // alone, so that no sharing can go wrong
    ASSERT_OK(test_try_eval(&values[i], 1, &reference, &expected[i], &err), err);
    ASSERT_CLOSE(actual[i], expected[i], 1e-4);
  }
}

static plan_value images(void) { return test_random(PLAN_F32, PLAN_SHAPE(2, 3, 8, 8), -1, 1); }
static plan_value conv(plan_value x) { return plan_conv(x, "conv", 5, PLAN_SHAPE(3), NULL); }

static plan_value trained_norm(plan_value x) {
  const char *const names[] = {"bn.running_mean", "bn.running_var"};
  for (int i = 0; i < COUNT_OF(names); i++)
    plan_buffer(test_graph(), names[i], PLAN_F32, PLAN_SHAPE(5),
                plan_init_of(PLAN_INIT_UNIFORM, 2, 4));
  return plan_batch_norm(x, "bn", false, NULL);
}

TEST_BACKENDS(folding_a_norm_leaves_the_weight_to_its_other_user) {
  plan_value values[] = {trained_norm(conv(images())), conv(images())};
  assert_as_interpreted(values, COUNT_OF(values));
}

TEST_ROWS_BACKENDS(the_inside_of_a_pattern_can_be_an_output, 6) {
  plan_value stages[4] = {conv(images())};
  stages[1] = row % 2 ? plan_batch_norm(stages[0], "bn", true, NULL) : trained_norm(stages[0]);
  stages[2] = plan_relu(stages[1]);
  stages[3] = plan_max_pool(stages[2], PLAN_SHAPE(2), NULL);
  assert_as_interpreted((plan_value[]){stages[3], stages[row / 2]}, 2);
}

TEST_BACKENDS(the_weights_of_an_attention_can_be_an_output) {
  plan_value x = images();
  plan_value scores = plan_mul(plan_matmul(x, plan_transpose(x, 2, 3)), number(0.5));
  plan_value weights = plan_softmax(scores, -1);
  assert_as_interpreted((plan_value[]){plan_matmul(weights, x), weights, scores}, 3);
}

// ---- Assignments ----

TEST_BACKENDS(assignments_read_the_old_values) {
  enum { SIDE = 130 }; // many vectors, so that writing in place would be seen
  float *ramp = test_alloc(sizeof(float) * SIDE * SIDE);
  for (int i = 0; i < SIDE * SIDE; i++) ramp[i] = (float)(i % 7);
  plan_shape shape = PLAN_SHAPE(SIDE, SIDE);
  const char *const names[] = {"flipped", "transposed", "squared", "centred", "left", "right"};
  plan_value w[COUNT_OF(names)];
  for (int i = 0; i < COUNT_OF(names); i++) {
    w[i] = param(names[i], shape, ramp);
    ramp[0]++;
  }
  plan_value next[] = {plan_add(w[0], plan_flip(w[0], PLAN_ALL_AXES)),
                       plan_transpose(w[1], 0, 1),
                       plan_matmul(w[2], w[2]),
                       plan_sub(w[3], plan_select(w[3], 0, 0)),
                       w[5],
                       w[4]};
  plan_entry *entry = entry_of(w[0]);
  for (int i = 0; i < COUNT_OF(names); i++) plan_assign(entry, w[i], next[i]);
  plan_t *plan = lower(entry);
  plan_state *state = plan_state_new_for_plan(plan, 1, NULL);
  ASSERT_CLOSE(run(plan, state), test_eval(w[0]), 0);
  for (int i = 0; i < COUNT_OF(names); i++)
    ASSERT_CLOSE(read_variable(state, names[i], shape), test_eval(next[i]), 0);
  plan_state_free(state);
  plan_free(plan);
}

TEST_BACKENDS(a_runner_sees_weights_change) {
  plan_shape shape = PLAN_SHAPE(2, 2);
  plan_value w = param("w", shape, (float[]){1, 2, 3, 4});
  plan_value y = plan_linear_with(F32(1, 10), plan_mul(w, number(2)), PLAN_NONE);
  plan_entry *training = entry_of(y);
  plan_assign(training, w, plan_add(w, number(1)));
  plan_t *infer = lower(entry_of(y)), *train = lower(training);
  plan_state *state = plan_state_new(test_graph(), 1, NULL), *other = plan_state_copy(state, NULL);
  plan_runner *runner = plan_runner_new(infer, state, NULL);
  ASSERT_VALUES(run(infer, state), 42, 86);

  run(train, state);
  ASSERT_VALUES(run(infer, state), 64, 108);
  ASSERT_VALUES(run(infer, other), 42, 86);

  plan_error err;
  ASSERT_OK(plan_state_write(state, "w", PLAN_F32, shape, (float[]){0, 1, 1, 0}, &err), err);
  float out[2];
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SHAPE(2), out);
  ASSERT_OK(plan_runner_run(runner, feeds, count, &fetch, 1, &err), err);
  ck_assert(out[0] == 20 && out[1] == 2);
  ASSERT_VALUES(run(infer, state), 20, 2);

  plan_runner_free(runner);
  plan_state_free(state);
  plan_state_free(other);
  plan_free(infer);
  plan_free(train);
}

// ---- Buffers ----

TEST_BACKENDS(outputs_that_need_no_computing_are_written) {
  const float data[] = {1, 2, 3};
  plan_value x = F32(1, 2, 3), w = param("w", PLAN_SHAPE(3), data), y = plan_abs(x);
  plan_value constant = plan_constant(test_graph(), PLAN_F32, PLAN_SHAPE(3), data);
  plan_value values[] = {x,
                         x,
                         w,
                         w,
                         constant,
                         constant,
                         y,
                         y,
                         plan_reshape(y, PLAN_SHAPE(1, 3)),
                         plan_mul(x, number(1)),
                         plan_abs(w),
                         plan_abs(constant)};
  test_tensor results[COUNT_OF(values)];
  test_eval_all(values, COUNT_OF(values), results);
  for (int i = 0; i < COUNT_OF(values); i++) ASSERT_VALUES(results[i], 1, 2, 3);
}

TEST_ROWS_BACKENDS(a_fetch_that_overlaps_a_feed_is_refused, 3) {
  plan_shape shape = PLAN_SHAPE(4);
  plan_t *plan =
      lower(entry_of(plan_flip(plan_input(test_graph(), "x", PLAN_F32, shape), PLAN_AXES(0))));
  float memory[10] = {0};
  plan_feed feed = plan_feed_of("x", PLAN_F32, shape, memory + 3);
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, shape, memory + 3 * row);
  plan_error err;
  ck_assert_int_eq(plan_run(plan, NULL, &feed, 1, &fetch, 1, &err), PLAN_INVALID_ARGUMENT);
  ASSERT_CONTAINS(err.message, "overlap");
  plan_free(plan);
}

TEST_BACKENDS(a_second_fetch_of_an_output_needs_its_own_memory) {
  plan_shape shape = PLAN_SHAPE(4);
  plan_t *plan = lower(entry_of(plan_neg(plan_input(test_graph(), "x", PLAN_F32, shape))));
  float x[4] = {1, 2, 3, 4}, memory[8];
  plan_feed feed = plan_feed_of("x", PLAN_F32, shape, x);
  plan_fetch fetches[] = {plan_fetch_of("y", PLAN_F32, shape, memory),
                          plan_fetch_of("y", PLAN_F32, shape, memory + 3)};
  plan_error err;
  ck_assert_int_eq(plan_run(plan, NULL, &feed, 1, fetches, 2, &err), PLAN_INVALID_ARGUMENT);
  ASSERT_CONTAINS(err.message, "overlap");
  fetches[1].data = memory + 4;
  ASSERT_OK(plan_run(plan, NULL, &feed, 1, fetches, 2, &err), err);
  for (int i = 0; i < 8; i++) ck_assert_float_eq(memory[i], -x[i % 4]);
  plan_free(plan);
}

// ---- Long graphs ----

static plan_value chain(plan_value x, int length) {
  plan_value step = F32(1);
  for (int i = 0; i < length; i++) x = i % 2 ? plan_neg(x) : plan_sub(step, x);
  return x;
}

static void *interpret_a_million_nodes(void *context) {
  plan_value x = F32(0), values[2] = {chain(x, 1000000)};
  plan_grad(values[0], &x, 1, &values[1]);
  test_tensor results[2];
  test_eval_all(values, 2, results);
  ASSERT_VALUES(results[0], -500000);
  ASSERT_VALUES(results[1], 1);
  test_reset();
  return context;
}

TEST(a_million_nodes_fit_a_small_stack) {
  if (TEST_SANITIZED) test_skip("a sanitizer has frames of its own, and takes a minute");
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  ck_assert_int_eq(pthread_create(&thread, &attributes, interpret_a_million_nodes, NULL), 0);
  pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
}

// LLVM's time grows faster than a function's size. So compile time is linear if kernels have a
// bounded size, which shows, with no clock, as a number of kernels that follows the length.
TEST_BACKENDS(long_chains_become_kernels_of_bounded_size) {
  enum { MOST_NODES_IN_A_KERNEL = 1000 };
  for (int length = 100; length <= 10000; length *= 10) {
    plan_value x = F32(0), one = F32(1);
    for (int i = 0; i < length; i++) x = i % 2 ? plan_mul(x, one) : plan_add(x, one);
    plan_t *plan = lower(entry_of(x));
    ASSERT_VALUES(run(plan, NULL), length / 2.0);
    ck_assert_int_ge(plan_get_stats(plan).kernels, length / MOST_NODES_IN_A_KERNEL);
    plan_free(plan);
  }
}
