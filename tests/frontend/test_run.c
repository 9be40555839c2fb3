// Lowering and running: options, feeds and fetches, runners, and what is said about bad ones.
#include "tests/support/support.h"

#include <stdlib.h>
#include <sys/stat.h>

static plan_error err;

// y = 2 x and z = sum(x), for x of f32[length]. The graph has another input, which the entry lacks.
static plan_entry *record(int64_t length) {
  plan_graph *g = test_graph();
  plan_input(g, "unused", PLAN_F32, PLAN_SCALAR);
  plan_value x = plan_input(g, "x", PLAN_F32, PLAN_SHAPE(length));
  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "y", plan_mul(x, plan_scalar(g, 2)));
  plan_output(entry, "z", plan_sum(x));
  return entry;
}

static plan_t *lower(int64_t length) {
  plan_options options = test_options();
  options.threads = 3;
  plan_t *plan = plan_lower(record(length), &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}

static plan_feed feed_x(const void *data) {
  return plan_feed_of("x", PLAN_F32, PLAN_SHAPE(2), data);
}
static plan_fetch fetch_y(void *data) { return plan_fetch_of("y", PLAN_F32, PLAN_SHAPE(2), data); }

TEST_BACKENDS(a_plan_reports_its_inputs_and_outputs) {
  plan_t *plan = lower(2);
  ck_assert_uint_eq(plan_input_count(plan), 1);
  ck_assert_str_eq(plan_input_info(plan, 0).name, "x");
  ASSERT_SHAPE(plan_input_info(plan, 0).shape, PLAN_SHAPE(2));
  ck_assert_uint_eq(plan_output_count(plan), 2);
  ck_assert_str_eq(plan_output_info(plan, 1).name, "z");
  ck_assert_ptr_null(plan_output_info(plan, 2).name);
  plan_free(plan);
}

TEST_BACKENDS(fetches_may_be_fewer_or_repeated_and_unused_inputs_may_be_fed) {
  plan_t *plan = lower(2);
  float x[] = {1, 2}, y[2], again[2];
  plan_feed feeds[] = {plan_feed_of("unused", PLAN_F32, PLAN_SCALAR, x), feed_x(x)};
  ASSERT_OK(plan_run(plan, NULL, feeds, 2, (plan_fetch[]){fetch_y(y), fetch_y(again)}, 2, &err),
            err);
  ck_assert(y[0] == 2 && y[1] == 4 && again[0] == 2 && again[1] == 4);
  plan_free(plan);
}

TEST_BACKENDS(bad_buffers_are_named) {
  plan_t *plan = lower(2);
  float x[4] = {0}, y[2];
  const struct {
    plan_feed feed;
    plan_fetch fetch;
    plan_status code;
    const char *message;
  } cases[] = {
      {plan_feed_of("X", PLAN_F32, PLAN_SHAPE(2), x), fetch_y(y), PLAN_BAD_NAME,
       "no input \"X\"; it has \"x\""},
      {plan_feed_of(NULL, PLAN_F32, PLAN_SHAPE(2), x), fetch_y(y), PLAN_BAD_NAME, "NULL"},
      {plan_feed_of("unused", PLAN_F32, PLAN_SCALAR, x), fetch_y(y), PLAN_BAD_NAME,
       "\"x\" was not fed"},
      {plan_feed_of("x", PLAN_I32, PLAN_SHAPE(2), x), fetch_y(y), PLAN_BAD_DTYPE,
       "got i32[2] for input \"x\", expected f32[2]"},
      {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(2, 1), x), fetch_y(y), PLAN_BAD_SHAPE,
       "got f32[2,1]"},
      {feed_x(NULL), fetch_y(y), PLAN_INVALID_ARGUMENT, "data of input \"x\" is NULL"},
      {feed_x((char *)x + 1), fetch_y(y), PLAN_INVALID_ARGUMENT, "not aligned to 4"},
      {feed_x(x), plan_fetch_of("w", PLAN_F32, PLAN_SHAPE(2), y), PLAN_BAD_NAME,
       "it has \"y\", \"z\""},
      {feed_x(x), plan_fetch_of("z", PLAN_F32, PLAN_SHAPE(1), y), PLAN_BAD_SHAPE, "expected f32[]"},
      {feed_x(x), fetch_y(x + 1), PLAN_INVALID_ARGUMENT, "\"x\" and \"y\" overlap"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    plan_run(plan, NULL, &cases[i].feed, 1, &cases[i].fetch, 1, &err);
    ASSERT_ERROR(err, cases[i].code, cases[i].message);
  }
  plan_run(plan, NULL, (plan_feed[]){feed_x(x), feed_x(x)}, 2, NULL, 0, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "fed twice");
  plan_free(plan);
}

TEST(bad_options_are_named) {
  plan_entry *entry = record(2);
  ck_assert_ptr_null(plan_lower(entry, &(plan_options){.threads = -1}, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "got -1 threads");
  ck_assert_ptr_null(plan_lower(entry, &(plan_options){.vector_width = 3}, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "vector width 3");
  ck_assert_ptr_null(plan_lower(entry, &(plan_options){.backend = PLAN_CUDA}, &err));
  ASSERT_ERROR(err, PLAN_UNAVAILABLE, "CUDA");
  ck_assert_ptr_null(plan_lower(NULL, NULL, &err));
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "entry is NULL");
  plan_t *plan = plan_lower(entry, &(plan_options){.backend = PLAN_AUTO}, &err);
  ck_assert_int_eq(plan_get_stats(plan).backend,
                   plan_backend_available(PLAN_CPU, NULL) ? PLAN_CPU : PLAN_INTERP);
  plan_free(plan);
}

TEST(recording_errors_reach_plan_lower) {
  plan_graph *other = plan_graph_new();
  ASSERT_FAILS(plan_add(INPUT(PLAN_F32, PLAN_SCALAR, 1), plan_scalar(other, 1)),
               PLAN_INVALID_ARGUMENT, "another graph");
  plan_graph_free(other);
  test_reset();
  ASSERT_FAILS(plan_exp(plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(1LL << 40, 1LL << 40))),
               PLAN_BAD_SHAPE, "overflows");
  test_reset();
  ASSERT_FAILS(plan_add(plan_input(test_graph(), "x", PLAN_F32, PLAN_SCALAR),
                        plan_input(test_graph(), "x", PLAN_F32, PLAN_SCALAR)),
               PLAN_BAD_NAME, "two inputs named \"x\"");
  test_reset();
  ASSERT_FAILS(plan_relu(PLAN_NONE), PLAN_INVALID_ARGUMENT, "absent");
}

#define LONG 1000003

static bool doubles_a_long_vector(plan_runner *runner) {
  static float x[LONG], y[LONG];
  x[0] = x[LONG - 1] = x[0] + 1;
  plan_feed feed = plan_feed_of("x", PLAN_F32, PLAN_SHAPE(LONG), x);
  plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SHAPE(LONG), y);
  return plan_runner_run(runner, &feed, 1, &fetch, 1, &err) == PLAN_OK && y[0] == 2 * x[0] &&
         y[LONG - 1] == y[0];
}

TEST_BACKENDS(a_runner_allocates_nothing_and_profiles_each_kernel) {
  plan_t *plan = lower(LONG);
  plan_runner *runner = plan_runner_new(plan, NULL, &err);
  plan_runner_set_profiling(runner, true);
  uint64_t allocations = plan_allocation_count();
  for (int i = 0; i < 3; i++) ck_assert(doubles_a_long_vector(runner));
  ck_assert_uint_eq(plan_allocation_count(), allocations);

  plan_kernel_time times[16];
  size_t count = plan_runner_profile(runner, times, 16);
  int64_t flops = 0;
  for (size_t i = 0; i < count; i++) {
    ck_assert_int_eq(times[i].calls, 3);
    flops += times[i].flops;
  }
  ck_assert_int_eq(flops, 2 * LONG);
  plan_runner_free(runner);
  plan_free(plan);
}

TEST_BACKENDS(check_finite_names_the_first_bad_node) {
  plan_value y = plan_exp(
      plan_log(plan_sub(INPUT(PLAN_F32, PLAN_SHAPE(3), 5, 1, 4), plan_scalar(test_graph(), 2))));
  plan_options options = test_options();
  options.check_finite = true;
  test_tensor out;
  test_try_eval(&y, 1, &options, &out, &err);
  ASSERT_ERROR(err, PLAN_NOT_FINITE, "log of f32[3], gave NaN at element 1");
  y = plan_softmax(INPUT(PLAN_F32, PLAN_SHAPE(2), -INFINITY, 1), 0);
  ASSERT_OK(test_try_eval(&y, 1, &options, &out, &err), err);
  y = plan_exp(INPUT(PLAN_F32, PLAN_SHAPE(1), 100));
  test_try_eval(&y, 1, &options, &out, &err);
  ASSERT_ERROR(err, PLAN_NOT_FINITE, "gave an infinity");
}

TEST_ROWS(every_stage_can_be_shown_and_dumped, plan_backend_available(PLAN_CPU, NULL)) {
  static const char *const signs[] = {"cast",  "fill", "fused 1 groups",
                                      "store", "fmul", "gradplan_kernel_0:"};
  plan_entry *entry = record(64);
  for (int stage = 0; stage <= PLAN_STAGE_ASM; stage++) {
    char *shown = plan_stage_text(entry, (plan_stage)stage, NULL, &err);
    ASSERT_CONTAINS(shown, signs[stage]);
    plan_text_free(shown);
  }
  setenv("GRADPLAN_DUMP", test_temp_path("dump"), 1);
  plan_free(plan_lower(entry, NULL, &err));
  struct stat file;
  ck_assert(stat(test_temp_path("dump/0.ll"), &file) == 0 && file.st_size > 0);
  setenv("GRADPLAN_DUMP", test_temp_path("no/such/folder"), 1);
  ck_assert_ptr_null(plan_lower(entry, NULL, &err));
  ASSERT_ERROR(err, PLAN_IO_ERROR, "GRADPLAN_DUMP");
}

TEST(entries_report_the_graphs_status_and_absent_names) {
  plan_value x = plan_param(test_graph(), "x", PLAN_F32, PLAN_SCALAR, (plan_init){0});
  plan_entry *entry = plan_entry_new(test_graph());
  ck_assert_int_eq(plan_output(entry, "y", x), PLAN_OK);
  ck_assert_int_eq(plan_assign(entry, x, x), PLAN_OK);
  ck_assert(!plan_value_is_none(plan_find_output(entry, "y")));
  ck_assert(plan_value_is_none(plan_find_output(entry, "z")));
  ck_assert_int_eq(plan_assign(entry, x, x), PLAN_BAD_NAME);
  ck_assert(!plan_value_is_none(plan_neg(x))); // poisoned is not absent
  ck_assert_int_eq(plan_output(NULL, "y", x), PLAN_INVALID_ARGUMENT);
}
