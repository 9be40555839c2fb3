// General fusion, simplification and the memory plan, by what a graph becomes.
#include "tests/passes/plans.h"

TEST_COMPILED(a_chain_with_several_outputs_is_one_kernel) {
  plan_value x = floats(PLAN_SHAPE(300, 301)), e = plan_exp(x);
  compiled c = COMPILE(e, plan_mul(e, floats(PLAN_SHAPE(301))), plan_tanh(plan_add(e, x)));
  ASSERT_GROUPS(c, 1);
  ck_assert_int_eq(c.stats.arena_bytes, 0);
}

TEST_COMPILED(views_are_not_copies) {
  plan_value x =
      plan_flip(plan_permute(floats(PLAN_SHAPE(7, 11, 13)), PLAN_AXES(2, 0, 1)), PLAN_AXES(1));
  x = plan_pad(plan_slice(plan_reshape(x, PLAN_SHAPE(91, 11)), 0, 3, 80, 2), 1, 2, 1, 5);
  ASSERT_GROUPS(COMPILE(plan_sin(x)), 1);
}

TEST_COMPILED(reductions_over_a_row_share_a_kernel_with_the_ops_around_them) {
  plan_value x = plan_add(floats(PLAN_SHAPE(4, 50, 200)), floats(PLAN_SHAPE(4, 50, 200)));
  compiled c = COMPILE(plan_softmax(plan_gelu(plan_layer_norm(x, "norm", NULL)), -1));
  ASSERT_GROUPS(c, 1);
  ck_assert_int_eq(c.stats.arena_bytes, 0);
}

TEST_COMPILED(an_activation_is_computed_again_in_the_epilogue_of_its_gradient) {
  plan_value x = floats(PLAN_SHAPE(2, 8, 9, 9));
  plan_value dy =
      plan_conv_transpose(floats(PLAN_SHAPE(2, 5, 9, 9)), "conv", 8, PLAN_SHAPE(1), NULL);
  plan_value y = plan_exp(x), dx = plan_mul(y, dy);
  ASSERT_GROUPS(COMPILE(y, dx, plan_sum_over(dx, PLAN_AXES(0, 2, 3), false)), 1);
}

TEST_COMPILED(a_product_takes_its_epilogue_and_column_sums) {
  plan_value y = plan_gelu(plan_linear(floats(PLAN_SHAPE(5, 40, 33)), "layer", 70, NULL));
  compiled c = COMPILE(y, plan_sum_over(y, PLAN_AXES(0, 1), false));
  ASSERT_GROUPS(c, 1);
  ASSERT_CONTAINS(c.description, "matmul + bias + gelu + sum");
}

TEST_COMPILED(a_near_match_says_why_it_was_not_fused) {
  plan_value y = plan_exp(floats(PLAN_SHAPE(9, 9)));
  compiled c = COMPILE(y, plan_add(y, plan_transpose(y, 0, 1)));
  ASSERT_GROUPS(c, 2);
  ASSERT_CONTAINS(c.description, "it reads elements at other positions");
}

TEST(the_interpreter_fuses_nothing) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_exp(plan_neg(floats(PLAN_SHAPE(3)))));
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, NULL);
  ASSERT_CONTAINS(plan_describe(plan), "fused 0 groups");
  plan_free(plan);
}

TEST_COMPILED(a_stencil_chain_does_not_blow_up) {
  plan_value x = test_random(PLAN_F64, PLAN_SHAPE(200), 0, 1);
  for (int i = 0; i < 60; i++)
    x = plan_mul(plan_add(plan_slice(x, 0, 1, INT64_MAX, 1), plan_slice(x, 0, 0, -1, 1)),
                 number(0.5));
  ck_assert_int_le(COMPILE(x).stats.kernels, 60);
}

TEST_COMPILED(constants_and_repeats_are_gone) {
  plan_value x = floats(PLAN_SHAPE(8));
  plan_value scale = plan_exp(plan_log(plan_add(number(1), number(2))));
  plan_value y =
      plan_sub(plan_mul(plan_sin(x), scale), plan_mul(plan_neg(plan_neg(plan_sin(x))), number(1)));
  const char *graph = COMPILE(y).graph;
  ASSERT_LACKS(graph, "log");
  ASSERT_LACKS(strstr(graph, "= sin") + 1, "= sin");
}

TEST_COMPILED(algebra_keeps_nan_and_the_sign_of_zero) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(4), -0.0, NAN, INFINITY, -INFINITY);
  COMPILE(plan_reciprocal(plan_add(x, number(0))), plan_mul(x, number(0)), plan_sub(x, x),
          plan_div(x, x), plan_reciprocal(plan_pow(x, number(0.5))), plan_pow(x, number(0)));
}

static plan_stats stats_of_products(bool no_memory_reuse) {
  plan_value x = floats(PLAN_SHAPE(64, 64)), w = floats(PLAN_SHAPE(64, 64));
  for (int i = 0; i < 12; i++) x = plan_tanh(plan_matmul(x, w));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", x);
  plan_options options = test_options();
  options.no_memory_reuse = no_memory_reuse;
  plan_t *plan = plan_lower(entry, &options, NULL);
  plan_stats stats = plan_get_stats(plan);
  plan_free(plan);
  return stats;
}

TEST_BACKENDS(memory_is_reused_unless_that_is_switched_off) {
  int64_t matrix = (int64_t)sizeof(float) * 64 * 64;
  ck_assert_int_le(stats_of_products(false).arena_bytes, 3 * matrix);
  ck_assert_int_ge(stats_of_products(true).arena_bytes, 11 * matrix);
}

TEST_CPU(an_optimizer_updates_weights_in_the_kernel_that_makes_their_gradient) {
  plan_value hidden = plan_relu(plan_linear(floats(PLAN_SHAPE(16, 300)), "hidden", 200, NULL));
  plan_value labels = test_random(PLAN_I64, PLAN_SHAPE(16), 0, 10);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_adam(entry, plan_cross_entropy(plan_linear(hidden, "head", 10, NULL), labels, NULL),
            number(1e-3), NULL);
  plan_t *plan = plan_lower(entry, NULL, NULL);
  ASSERT_CONTAINS(plan_describe(plan), "matmul + update: f32[200,300]");
  ck_assert_int_lt(plan_get_stats(plan).arena_bytes, (int64_t)sizeof(float) * 200 * 300);
  plan_free(plan);
}

TEST_CPU(a_cache_is_updated_in_place) {
  plan_value cache =
      plan_buffer(test_graph(), "cache", PLAN_F32, PLAN_SHAPE(4, 1000, 16), (plan_init){0});
  plan_value updated =
      plan_update_at(cache, 1, INPUT(PLAN_I64, PLAN_SCALAR, 7), floats(PLAN_SHAPE(4, 1, 16)));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_assign(entry, cache, updated);
  plan_output(entry, "sum", plan_sum(updated));
  plan_t *plan = plan_lower(entry, NULL, NULL);
  ck_assert_int_lt(plan_get_stats(plan).arena_bytes, 1000);
  plan_free(plan);
}

TEST_COMPILED(dropout_is_one_kernel) {
  ASSERT_GROUPS(COMPILE(plan_dropout(floats(PLAN_SHAPE(50, 70)), "drop", 0.25)), 1);
}

// Its stores go past the cache where the buffer is aligned for that.
TEST_CPU(an_output_larger_than_the_caches_is_written_at_any_alignment) {
  const int64_t count = 9000001;
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y",
              plan_add(plan_iota(test_graph(), PLAN_F32, count), INPUT(PLAN_F32, PLAN_SCALAR, 1)));
  plan_t *plan = plan_lower(entry, NULL, NULL);
  float *memory = test_alloc((size_t)(count + 1) * sizeof(float));
  for (float *y = memory; y <= memory + 1; y++) {
    plan_fetch fetch = plan_fetch_of("y", PLAN_F32, PLAN_SHAPE(count), y);
    ck_assert_int_eq(plan_run(plan, NULL, test_feeds(&(size_t){0}), 1, &fetch, 1, NULL), PLAN_OK);
    for (int64_t i = 0; i < count; i++)
      if (y[i] != (float)(i + 1)) ck_abort_msg("element %ld is %g", i, y[i]);
  }
  plan_free(plan);
}
