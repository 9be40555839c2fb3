// What a step keeps for its backward pass, what it computes again, and when it frees the rest.
#include "tests/passes/plans.h"

#define WIDTH 32

static plan_error err;

static plan_value weights(void) {
  return test_random(PLAN_F32, PLAN_SHAPE(WIDTH, WIDTH), -0.3, 0.3);
}

// The gradients of a stack of layers, for its input and for its first weight.
static void differentiate_layers(plan_value (*layer)(plan_value), int64_t rows, int depth,
                                 plan_value out_grads[2]) {
  plan_value wrt[] = {floats(PLAN_SHAPE(rows, WIDTH)), weights()}, y = wrt[0];
  for (int i = 0; i < depth; i++) y = layer(plan_matmul(y, wrt[1]));
  plan_grad(plan_sum(plan_mul(y, floats(plan_value_shape(y)))), wrt, 2, out_grads);
}

static plan_value normalized(plan_value x) {
  return plan_mul(plan_layer_norm_with(x, 1, PLAN_NONE, PLAN_NONE, 1), floats(PLAN_SHAPE(WIDTH)));
}

TEST_CPU(a_norms_result_is_computed_again_for_the_weights_gradient) {
  enum { ROWS = 2048, DEPTH = 12, VALUE_BYTES = ROWS * WIDTH * 4 };
  plan_value grads[2];
  differentiate_layers(normalized, ROWS, DEPTH, grads);
  // Each layer would keep two values, and has a few for each row.
  ck_assert_int_lt(compile_all(grads, 2).stats.arena_bytes, 3 * DEPTH / 2 * VALUE_BYTES);
}

static plan_t *lower_within(plan_entry *entry, int64_t limit) {
  plan_options options = test_options();
  options.memory_limit = (uint64_t)limit;
  return plan_lower(entry, &options, &err);
}

// Its gradient compares each element with the row's maximum.
static plan_value less_its_maximum(plan_value x) {
  x = plan_sub(x, plan_max_over(x, PLAN_AXES(1), true));
  return plan_tanh(plan_matmul(plan_exp(x), weights()));
}

TEST_ROWS_COMPILED(a_memory_limit_is_met_by_computing_products_again, 2) {
  setenv("GRADPLAN_CACHE", test_temp_path("cache"), 1);
  plan_value grads[2];
  differentiate_layers(row ? less_its_maximum : plan_tanh, 256, 16, grads);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "dx", grads[0]);
  plan_output(entry, "dw", grads[1]);
  plan_t *whole = lower_within(entry, 0);
  plan_stats stats = plan_get_stats(whole);
  int64_t limit = stats.memory_bytes - stats.arena_bytes / (row ? 8 : 3);
  plan_t *lean = lower_within(entry, limit);
  ck_assert_msg(lean, "%s", err.message);
  ck_assert_int_le(plan_get_stats(lean).memory_bytes, limit);
  ck_assert_int_gt(plan_get_stats(lean).flops, stats.flops);

  test_tensor found[2], expected[2];
  ASSERT_OK(test_run(lean, NULL, found, &err), err);
  ASSERT_OK(test_run(whole, NULL, expected, &err), err);
  for (int i = 0; i < 2; i++) ASSERT_CLOSE(found[i], expected[i], 1e-3);

  ck_assert_ptr_null(lower_within(entry, stats.memory_bytes - stats.arena_bytes + 64));
  ASSERT_ERROR(err, PLAN_OUT_OF_MEMORY, "the plan needs ");
  ck_assert_int_le(strtoll(strstr(err.message, "needs ") + strlen("needs "), NULL, 10), limit);
  plan_free(whole);
  plan_free(lean);
}

TEST_CPU(each_tables_gradient_is_used_before_the_next_is_made) {
  enum { TABLES = 6, ROWS = 2048 };
  plan_value sum = number(0);
  for (int i = 0; i < TABLES; i++) {
    plan_value table = plan_param(test_graph(), test_printf("table%d", i), PLAN_F32,
                                  PLAN_SHAPE(ROWS, WIDTH), plan_init_of(PLAN_INIT_UNIFORM, -1, 1));
    sum = plan_add(sum, plan_embedding_with(test_random(PLAN_I64, PLAN_SHAPE(8), 0, ROWS), table));
  }
  plan_entry *entry = plan_entry_new(test_graph());
  plan_adam(entry, plan_sum(plan_tanh(sum)), number(0.1), NULL);
  plan_t *plan = plan_lower(entry, &(plan_options){PLAN_CPU}, &err);
  ck_assert_msg(plan, "%s", err.message);
  ck_assert_int_lt(plan_get_stats(plan).arena_bytes, 2 * ROWS * WIDTH * sizeof(float));
  ASSERT_LACKS(plan_describe(plan), "copy: f32[2048,32]");
  plan_free(plan);
}

TEST_COMPILED(indices_are_checked_where_they_lie) {
  plan_value index = test_random(PLAN_I64, PLAN_SHAPE(4096), 0, 16);
  compiled plan = COMPILE(plan_index_select(floats(PLAN_SHAPE(16)), 0, index));
  ck_assert_int_eq(plan.stats.arena_bytes, 0);
}
