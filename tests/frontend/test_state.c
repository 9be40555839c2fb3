// States, and what runs do to them.
#include "tests/support/support.h"

#include <pthread.h>

static plan_error err;

static plan_value weight(const char *name, plan_shape shape) {
  return plan_param(test_graph(), name, PLAN_F32, shape, plan_init_of(PLAN_INIT_NORMAL, 0, 1));
}

static plan_t *lower(const plan_entry *entry) {
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}

static test_tensor read_tensor(const plan_state *state, const char *name, plan_shape shape) {
  test_tensor tensor = {PLAN_F32, shape, plan_shape_count(shape), NULL};
  tensor.data = test_alloc((size_t)tensor.count * sizeof(float));
  ASSERT_OK(plan_state_read(state, name, PLAN_F32, shape, tensor.data, &err), err);
  return tensor;
}

TEST(initial_values_depend_on_seed_and_name_alone) {
  plan_shape shape = PLAN_SHAPE(4000);
  weight("a", shape);
  weight("b", shape);
  plan_state *both = plan_state_new(test_graph(), 7, &err),
             *other = plan_state_new(test_graph(), 8, &err);
  test_reset();
  weight("b", shape);
  plan_state *alone = plan_state_new(test_graph(), 7, &err);

  test_tensor b = read_tensor(both, "b", shape);
  ASSERT_CLOSE(read_tensor(alone, "b", shape), b, 0);
  ck_assert(test_at(read_tensor(both, "a", shape), 0) != test_at(b, 0));
  ck_assert(test_at(read_tensor(other, "b", shape), 0) != test_at(b, 0));
  double mean = 0, square = 0;
  for (int i = 0; i < b.count; i++) {
    mean += test_at(b, i) / 4000;
    square += test_at(b, i) * test_at(b, i) / 4000;
  }
  ck_assert(fabs(mean) < 0.06 && fabs(square - 1) < 0.08);
  plan_state_free(both);
  plan_state_free(other);
  plan_state_free(alone);
}

TEST(orthogonal_rows_are_orthonormal) {
  plan_value w = plan_param(test_graph(), "w", PLAN_F32, PLAN_SHAPE(2, 5),
                            plan_init_of(PLAN_INIT_ORTHOGONAL, 2, 0));
  ASSERT_VALUES(test_eval(plan_matmul(w, plan_transpose(w, 0, 1))), 4, 0, 0, 4);
}

TEST(reading_and_writing_check_name_and_type) {
  weight("w", PLAN_SHAPE(2));
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  float data[3] = {1, 2, 3};
  ASSERT_OK(plan_state_write(state, "w", PLAN_F32, PLAN_SHAPE(2), data, &err), err);
  plan_state_write(state, "v", PLAN_F32, PLAN_SHAPE(2), data, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "no tensor \"v\"");
  plan_state_write(state, "w", PLAN_F32, PLAN_SHAPE(3), data, &err);
  ASSERT_ERROR(err, PLAN_BAD_SHAPE, "got f32[3] for \"w\", which is f32[2]");
  plan_state_write(state, "w", PLAN_I32, PLAN_SHAPE(2), data, &err);
  ASSERT_ERROR(err, PLAN_BAD_DTYPE, "i32[2]");

  plan_state *copy = plan_state_copy(state, &err);
  ASSERT_OK(plan_state_write(state, "w", PLAN_F32, PLAN_SHAPE(2), data + 1, &err), err);
  ASSERT_VALUES(read_tensor(copy, "w", PLAN_SHAPE(2)), 1, 2);
  ck_assert_str_eq(plan_state_info(copy, 0).name, "w");
  ck_assert_ptr_null(plan_state_info(copy, 1).name);
  plan_state_free(copy);
  plan_state_free(state);
}

TEST(a_failed_extension_adds_nothing) {
  weight("w", PLAN_SHAPE(2));
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  test_reset();
  weight("new", PLAN_SHAPE(2));
  weight("w", PLAN_SHAPE(3));
  plan_state_extend(state, test_graph(), &err);
  ASSERT_ERROR(err, PLAN_BAD_SHAPE, "\"w\"");
  ck_assert_uint_eq(plan_state_count(state), 1);
  test_reset();
  weight("new", PLAN_SHAPE(5));
  ASSERT_OK(plan_state_extend(state, test_graph(), &err), err);
  ck_assert_uint_eq(plan_state_count(state), 2);
  plan_state_free(state);
}

TEST_BACKENDS(a_child_reads_its_parent_and_writes_only_itself) {
  const float rows[] = {1, 2, 3, 4};
  plan_value w = plan_param(test_graph(), "w", PLAN_F32, PLAN_SHAPE(2, 2), plan_init_data(rows));
  plan_value total = plan_buffer(test_graph(), "total", PLAN_F32, PLAN_SHAPE(2, 2), (plan_init){0});
  plan_entry *entry = plan_entry_new(test_graph());
  plan_assign(entry, total,
              plan_add(total, plan_matmul(INPUT(PLAN_F32, PLAN_SHAPE(2, 2), 1, 0, 0, 2), w)));
  plan_t *plan = lower(entry);
  plan_state *parent = plan_state_new_for_plan(plan, 1, &err),
             *child = plan_state_new_child(parent, 1, &err);

  test_run(plan, child, NULL, &err);
  ASSERT_ERROR(err, PLAN_BAD_NAME, "\"total\" of its own");
  ASSERT_OK(plan_state_extend_for_plan(child, plan, &err), err);
  ck_assert_uint_eq(plan_state_count(child), 1);
  ASSERT_OK(test_run(plan, child, NULL, &err), err);
  ASSERT_OK(
      plan_state_write(parent, "w", PLAN_F32, PLAN_SHAPE(2, 2), (float[]){10, 10, 10, 10}, &err),
      err);
  ASSERT_OK(test_run(plan, child, NULL, &err), err);
  ASSERT_VALUES(read_tensor(child, "total", PLAN_SHAPE(2, 2)), 11, 12, 26, 28);
  ASSERT_VALUES(read_tensor(parent, "total", PLAN_SHAPE(2, 2)), 0, 0, 0, 0);
  plan_free(plan);
  plan_state_free(child);
  plan_state_free(parent);
}

TEST_BACKENDS(a_state_that_does_not_match_is_refused) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", weight("w", PLAN_SHAPE(2)));
  plan_t *plan = lower(entry);
  plan_run(plan, NULL, NULL, 0, NULL, 0, &err);
  ASSERT_ERROR(err, PLAN_INVALID_ARGUMENT, "the state is NULL");
  plan_state *state = plan_state_new(NULL, 1, &err);
  ck_assert_ptr_null(plan_runner_new(plan, state, &err));
  ASSERT_ERROR(err, PLAN_BAD_NAME, "no variable \"w\"");
  test_reset();
  weight("w", PLAN_SHAPE(3));
  ASSERT_OK(plan_state_extend(state, test_graph(), &err), err);
  plan_run(plan, state, NULL, 0, NULL, 0, &err);
  ASSERT_ERROR(err, PLAN_BAD_SHAPE, "has f32[3] for variable \"w\", expected f32[2]");
  plan_free(plan);
  plan_state_free(state);
}

#define WRITERS 4
#define RUNS_A_WRITER 300

typedef struct writer {
  const plan_t *plan;
  plan_state *state;
  int done, other_errors;
} writer;

static void *keep_running(void *context) {
  writer *w = context;
  for (int i = 0; i < RUNS_A_WRITER; i++) {
    plan_status status = plan_run(w->plan, w->state, NULL, 0, NULL, 0, NULL);
    w->done += status == PLAN_OK;
    w->other_errors += status != PLAN_OK && status != PLAN_BUSY;
  }
  return NULL;
}

TEST_BACKENDS(racing_writers_succeed_whole_or_are_told_busy) {
  plan_shape shape = PLAN_SHAPE(70001);
  plan_value count = plan_buffer(test_graph(), "count", PLAN_F32, shape, (plan_init){0});
  plan_entry *entry = plan_entry_new(test_graph());
  plan_assign(entry, count, plan_add(count, plan_scalar(test_graph(), 1)));
  plan_t *plan = lower(entry);
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);

  writer writers[WRITERS];
  pthread_t threads[WRITERS];
  int done = 0;
  for (int i = 0; i < WRITERS; i++) {
    writers[i] = (writer){plan, state, 0, 0};
    pthread_create(&threads[i], NULL, keep_running, &writers[i]);
  }
  for (int i = 0; i < WRITERS; i++) {
    pthread_join(threads[i], NULL);
    ck_assert_int_eq(writers[i].other_errors, 0);
    done += writers[i].done;
  }
  test_tensor counts = read_tensor(state, "count", shape);
  for (int64_t i = 0; i < counts.count; i++)
    if (test_at(counts, i) != done)
      ck_abort_msg("element %ld is %g after %d runs", i, test_at(counts, i), done);
  plan_free(plan);
  plan_state_free(state);
}
