// The gradient of a table, of which a step looks up a few rows.
#include "tests/passes/plans.h"

enum { ROWS = 4099, WIDTH = 19, LOOKUPS = 211, TABLE_BYTES = ROWS * WIDTH * 4 };

static plan_error err;

static plan_value some_rows(void) { // with many repeats
  plan_value index = test_random(PLAN_I64, PLAN_SHAPE(LOOKUPS), 0, 100);
  return plan_sub(number(ROWS - 1), plan_mul(index, number(41)));
}

typedef struct trained {
  float *table;
  int64_t arena_bytes;
} trained;

// Three steps. A gradient that is also an output has to be built whole.
static trained train(plan_value table, plan_value loss, int optimizer, bool shows_gradient) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_value grad;
  plan_grad(loss, &table, 1, &grad);
  if (shows_gradient) plan_output(entry, "gradient", grad);
  plan_adam_options adam = plan_adamw_options_default();
  plan_sgd_options sgd = plan_sgd_options_default();
  adam.common.params = sgd.common.params = &table;
  adam.common.grads = sgd.common.grads = &grad;
  adam.common.param_count = sgd.common.param_count = 1;
  sgd.momentum = 0.9;
  if (optimizer == 0) plan_adamw(entry, PLAN_NONE, number(0.1), &adam);
  if (optimizer == 1) plan_sgd(entry, PLAN_NONE, number(0.1), &sgd);
  plan_t *plan = plan_lower(entry, &(plan_options){PLAN_CPU}, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  test_tensor shown;
  for (int i = 0; i < 3; i++) ASSERT_OK(test_run(plan, state, &shown, &err), err);
  trained t = {test_alloc(TABLE_BYTES), plan_get_stats(plan).arena_bytes};
  ASSERT_OK(plan_state_read(state, "table", PLAN_F32, PLAN_SHAPE(ROWS, WIDTH), t.table, &err), err);
  plan_state_free(state);
  plan_free(plan);
  return t;
}

static plan_value new_table(void) {
  return plan_param(test_graph(), "table", PLAN_F32, PLAN_SHAPE(ROWS, WIDTH),
                    plan_init_of(PLAN_INIT_UNIFORM, -1, 1));
}

static plan_value loss_of(plan_value table, int lookups) {
  plan_value rows = plan_embedding_with(some_rows(), table);
  if (lookups == 2) rows = plan_mul(rows, plan_embedding_with(some_rows(), table));
  return plan_sum(plan_mul(plan_tanh(rows), floats(PLAN_SHAPE(LOOKUPS, WIDTH))));
}

TEST_ROWS(an_optimizer_has_the_dense_ones_bits, 3 * plan_backend_available(PLAN_CPU, NULL)) {
  plan_value table = new_table(), loss = loss_of(table, 1 + row / 2);
  trained sparse = train(table, loss, row % 2, false), dense = train(table, loss, row % 2, true);
  ck_assert_mem_eq(sparse.table, dense.table, TABLE_BYTES);
  ck_assert_int_lt(sparse.arena_bytes, TABLE_BYTES / 2);
}

TEST_CPU(plain_descent_writes_only_the_rows_looked_up) {
  plan_value table = new_table();
  plan_entry *entry = plan_entry_new(test_graph());
  plan_sgd(entry, loss_of(table, 2), test_random(PLAN_F32, PLAN_SCALAR, 0.1, 0.2), NULL);
  test_tensor tables[2];
  for (int i = 0; i < 2; i++) {
    plan_t *plan = plan_lower(entry, &(plan_options){i ? PLAN_CPU : PLAN_INTERP}, &err);
    ck_assert_msg(plan, "%s", err.message);
    plan_state *state = plan_state_new_for_plan(plan, 1, &err);
    for (int step = 0; step < 3; step++) ASSERT_OK(test_run(plan, state, NULL, &err), err);
    test_tensor *t = &tables[i];
    *t = (test_tensor){PLAN_F32, PLAN_SHAPE(ROWS, WIDTH), TABLE_BYTES / 4, test_alloc(TABLE_BYTES)};
    ASSERT_OK(plan_state_read(state, "table", t->dtype, t->shape, t->data, &err), err);
    if (i) {
      ASSERT_CONTAINS(plan_describe(plan), "scatter + update: f32[4099,19]");
      ck_assert_int_lt(plan_get_stats(plan).arena_bytes, TABLE_BYTES / 2);
    }
    plan_state_free(state);
    plan_free(plan);
  }
  ASSERT_CLOSE(tables[1], tables[0], 1e-5);
}

TEST_CPU(a_tied_tables_gradient_is_never_stored) {
  plan_value table = floats(PLAN_SHAPE(ROWS, 64)), grad;
  plan_value x = plan_embedding_with(test_random(PLAN_I64, PLAN_SHAPE(5), 0, ROWS), table);
  plan_grad(plan_cross_entropy(plan_linear_with(plan_tanh(x), table, PLAN_NONE),
                               test_random(PLAN_I64, PLAN_SHAPE(5), 0, ROWS), NULL),
            &table, 1, &grad);
  compiled plan = COMPILE(plan_sub(table, plan_mul(grad, number(100))));
  const char *only = strstr(plan.description, ": f32[4099,64]");
  ck_assert_ptr_nonnull(only);
  ASSERT_LACKS(only + 1, ": f32[4099,64]");
}

TEST_CPU(rows_out_of_range_are_dropped) {
  plan_index_options options = plan_index_options_default();
  options.combine = PLAN_COMBINE_ADD;
  options.bounds = PLAN_BOUNDS_DROP;
  plan_value index = plan_mul(test_random(PLAN_I32, PLAN_SHAPE(LOOKUPS), -20, 120), number(41));
  plan_value zeros = plan_full(test_graph(), PLAN_F32, PLAN_SHAPE(ROWS, WIDTH), 0);
  plan_value sums =
      plan_index_put(zeros, PLAN_AXES(0), &index, floats(PLAN_SHAPE(LOOKUPS, WIDTH)), &options);
  ASSERT_CONTAINS(COMPILE(plan_tanh(sums)).description, "f32[212,19]");
}

// So many that tasks share them out, by the rows that they land on, and long ones by parts too.
TEST_ROWS(rows_land_in_order, 4 * plan_backend_available(PLAN_CPU, NULL)) {
  const plan_combiner combiners[] = {PLAN_COMBINE_ADD, PLAN_COMBINE_REPLACE, PLAN_COMBINE_MAX};
  test_plan_for_machine(2 * row + 1);
  plan_index_options options = plan_index_options_default();
  options.combine = combiners[row % 3];
  options.bounds = row % 2 ? PLAN_BOUNDS_DROP : PLAN_BOUNDS_CLAMP;
  plan_dtype dtype = row == 3 ? PLAN_F64 : PLAN_F32;
  int64_t width = row == 3 ? 131 : 7;
  plan_value index = test_random(PLAN_I64, PLAN_SHAPE(1553), -9, 530);
  plan_value y =
      plan_index_put(test_random(dtype, PLAN_SHAPE(521, 3, width), -1, 1), PLAN_AXES(0), &index,
                     test_random(dtype, PLAN_SHAPE(1553, 3, width), -1, 1), &options);
  test_tensor found, expected;
  ASSERT_OK(test_try_eval(&y, 1, &(plan_options){PLAN_CPU, .cores = 2 + 2 * row}, &found, &err),
            err);
  test_interpret_all(&y, 1, &expected);
  ASSERT_CLOSE(found, expected, 0);
}
