// Values that are easy to get wrong: NaN, infinities, overflow, cancellation, empty and huge
// tensors, integer division and bad indices. GRADPLAN_HUGE_TESTS=1 adds those that take gigabytes.
#include "tests/numerics/shorthand.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static plan_value filled(plan_shape shape, float value) {
  size_t count;
  plan_value x = test_input_bytes(PLAN_F32, shape, NULL);
  const plan_feed *feeds = test_feeds(&count);
  float *data = (float *)feeds[count - 1].data;
  for (int64_t i = 0, n = plan_shape_count(shape); i < n; i++) data[i] = value;
  return x;
}

// Around every vector width, so that each case meets whole vectors and partial ones.
static const int64_t lengths[] = {1, 3, 8, 17, 67};

// ---- NaN and infinities ----

// Row i of x has its NaN at position i, so every lane has its turn.
TEST_ROWS_BACKENDS(nan_passes_through_every_position, 2 * COUNT_OF(lengths)) {
  int64_t n = lengths[row / 2];
  float *data = test_alloc((size_t)(n * n) * sizeof *data);
  for (int64_t i = 0; i < n * n; i++) data[i] = i / n == i % n ? NAN : (float)test_uniform(-2, 2);
  plan_value x = row % 2 ? plan_constant(test_graph(), PLAN_F32, PLAN_SHAPE(n, n), data)
                         : test_input_bytes(PLAN_F32, PLAN_SHAPE(n, n), data);
  plan_value kept[] = {plan_relu(x),
                       plan_clamp(x, number(-1), number(1)),
                       plan_maximum(x, number(0)),
                       plan_maximum(number(0), x),
                       plan_minimum(x, number(0)),
                       plan_minimum(number(0), x),
                       plan_mul(number(0), x),
                       plan_sub(x, x),
                       plan_div(x, x)};
  plan_value spread[] = {plan_max_over(x, PLAN_AXES(0), false),
                         plan_max_over(x, PLAN_AXES(1), false),
                         plan_min_over(x, PLAN_AXES(0), false),
                         plan_min_over(x, PLAN_AXES(1), false),
                         plan_max_pool(plan_unsqueeze(x, 0), PLAN_SHAPE(n), NULL),
                         plan_softmax(x, 1),
                         plan_matmul(x, plan_full(test_graph(), PLAN_F32, PLAN_SHAPE(n, 2), 0))};

  test_tensor results[COUNT_OF(kept)];
  test_eval_all(kept, COUNT_OF(kept), results);
  for (int k = 0; k < COUNT_OF(kept); k++)
    for (int64_t i = 0; i < n * n; i++)
      if (!isnan(test_at(results[k], i)) != !isnan(data[i]))
        ck_abort_msg("op %d gives %g for %g", k, test_at(results[k], i), data[i]);
  test_eval_all(spread, COUNT_OF(spread), results);
  for (int k = 0; k < COUNT_OF(spread); k++)
    for (int64_t i = 0; i < results[k].count; i++)
      if (!isnan(test_at(results[k], i))) ck_abort_msg("reduction %d drops a NaN", k);
  ASSERT_CLOSE(test_eval(plan_argmax_over(x, PLAN_AXES(1), false)),
               test_eval(plan_iota(test_graph(), PLAN_I64, n)), 0);
}

TEST_BACKENDS(infinities_and_subnormals_survive) {
  plan_value x = F32(INFINITY, -INFINITY, 0x1p-140);
  ASSERT_NEAR(test_eval(plan_mul(x, number(0))), 0, NAN, NAN, 0);
  ASSERT_NEAR(test_eval(plan_sub(x, x)), 0, NAN, NAN, 0);
  ASSERT_NEAR(test_eval(plan_add(x, x)), 0, INFINITY, -INFINITY, 0x1p-139);
  ASSERT_NEAR(test_eval(plan_matmul(F32(0x1p-140, 0x1p-141), F32(1, 2))), 0, 0x1p-139);
}

TEST_ROWS_BACKENDS(softmax_of_nothing_but_minus_infinity, COUNT_OF(lengths)) {
  plan_shape shape = PLAN_SHAPE(2, lengths[row]);
  plan_value x = filled(shape, -INFINITY);
  test_tensor nans = test_eval(filled(shape, NAN));
  ASSERT_CLOSE(test_eval(plan_softmax(x, 1)), nans, 0);
  ASSERT_CLOSE(test_eval(plan_softmax(x, 0)), nans, 0);
  ASSERT_CLOSE(test_eval(plan_log_softmax(x, 1)), nans, 0);
  ASSERT_VALUES(test_eval(plan_logsumexp_over(x, PLAN_AXES(1), false)), -INFINITY, -INFINITY);
}

TEST_BACKENDS(softmax_of_extremes) {
  ASSERT_NEAR(test_eval(plan_softmax(F32(-INFINITY, 2), 0)), 0, 0, 1);
  ASSERT_NEAR(test_eval(plan_softmax(plan_div(F32(3e10, 0), number(0.7)), 0)), 0, 1, 0);
  // An FMA that formed x * scale - peak would see the rounding error of the product.
  ASSERT_NEAR(test_eval(plan_softmax(plan_mul(F32(3e10, 0), number(1 / 0.7)), 0)), 0, 1, 0);
  ASSERT_VALUES(test_eval(plan_log_softmax(plan_mul(F32(3e10, 0), F32(1.3, 1)), 0)), 0, -3.9e10);
}

// Of one 0 among others at `-gap`, and so of ties too.
TEST_ROWS_BACKENDS(a_nearly_certain_class_keeps_its_log_probability, 4) {
  double gap = (double[]){0, 3.6, 4, 30}[row], expected = -log1p(20 * exp(-gap));
  plan_value x = plan_pad(F32(0), 0, 13, 7, -gap);
  double got = test_at(test_eval(plan_log_softmax(x, 0)), 13);
  ck_assert_double_eq_tol(got / expected, 1, 1e-6);
}

TEST_ROWS_BACKENDS(attention_over_a_masked_row_is_zero, COUNT_OF(lengths)) {
  plan_shape keys = PLAN_SHAPE(lengths[row], 2);
  plan_value q = test_random(PLAN_F32, PLAN_SHAPE(2, 2), -1, 1);
  plan_value k = test_random(PLAN_F32, keys, -1, 1), v = filled(keys, 3);
  plan_value masks[] = {INPUT(PLAN_BOOL, PLAN_SHAPE(2, 1), 0, 1),
                        INPUT(PLAN_F32, PLAN_SHAPE(2, 1), -INFINITY, 0)};
  for (int i = 0; i < COUNT_OF(masks); i++) {
    plan_value y = plan_attention(q, k, v, &(plan_attention_options){.mask = masks[i]}), dq;
    plan_grad(plan_sum(y), &q, 1, &dq);
    ASSERT_VALUES(test_eval(y), 0, 0, 3, 3);
    ASSERT_VALUES(test_eval(dq), 0, 0, 0, 0);
  }
}

TEST_BACKENDS(activations_far_from_and_near_to_zero) {
  ASSERT_VALUES(test_eval(plan_gelu(F32(15, -15, 1e30))), 15, 0, 1e30);
  ASSERT_VALUES(test_eval(plan_gelu_tanh(F32(15, -15, 1e30))), 15, 0, 1e30);
  ASSERT_NEAR(test_eval(plan_tanh(F32(60, -60, 1e-6))), 1e-12, 1, -1, 1e-6);
}

// ---- Sums ----

// Adding ones to an f32 stops making progress at 2^24.
#define MANY_ONES ((int64_t)1 << 26)

TEST_ROWS_BACKENDS(the_mean_of_many_ones_is_one, 3) {
  const plan_shape shapes[] = {PLAN_SHAPE(MANY_ONES), PLAN_SHAPE(MANY_ONES, 2),
                               PLAN_SHAPE(2, MANY_ONES)};
  if (row > 0 && !test_setting("GRADPLAN_HUGE_TESTS", 0)) return;
  test_tensor mean = test_eval(plan_mean_over(filled(shapes[row], 1), PLAN_AXES(row / 2), false));
  for (int64_t i = 0; i < mean.count; i++) ck_assert_double_eq(test_at(mean, i), 1);
}

// Broadcast ones take no memory once fused, so the other axes can be tried there by default.
TEST_BACKENDS(the_mean_of_many_broadcast_ones_is_one) {
  if (test_options().backend == PLAN_INTERP && !test_setting("GRADPLAN_HUGE_TESTS", 0)) return;
  plan_value half = filled(PLAN_SHAPE(1 << 13, 1, 1), 0.5F);
  plan_value x = plan_add(half, filled(PLAN_SHAPE(1 << 13, 2), 0.5F));
  ASSERT_NEAR(test_eval(plan_mean_over(x, PLAN_AXES(0, 1), false)), 0, 1, 1);
  x = plan_permute(x, PLAN_AXES(2, 0, 1));
  ASSERT_NEAR(test_eval(plan_mean_over(x, PLAN_AXES(1, 2), false)), 0, 1, 1);
}

TEST_BACKENDS(norms_of_values_far_from_zero) {
  plan_value x = F32(65000, 65001, 65002, 65003);
  plan_value column = plan_reshape(x, PLAN_SHAPE(4, 1));
  plan_value image = plan_reshape(x, PLAN_SHAPE(1, 1, 2, 2));
  plan_value convolved = plan_conv_with(image, filled(PLAN_SHAPE(1, 1, 1, 1), 1), PLAN_NONE, NULL);
  plan_value norms[] = {plan_layer_norm(x, "layer", NULL),
                        plan_batch_norm(column, "column", true, NULL),
                        plan_batch_norm(convolved, "convolved", true, NULL),
                        plan_group_norm(image, "group", 1, NULL)};
  for (int i = 0; i < COUNT_OF(norms); i++)
    ASSERT_NEAR(test_eval(norms[i]), 1e-4, -1.3416, -0.4472, 0.4472, 1.3416);
  ASSERT_VALUES(test_eval(plan_variance_over(x, PLAN_ALL_AXES, false, 0)), 1.25);
}

// ---- Sizes ----

TEST_BACKENDS(no_pool_window_starts_in_the_padding) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(1, 1, 7), 1, 2, 3, 4, 5, 6, 7);
  plan_pool_options options = {PLAN_SHAPE(2), PLAN_SHAPE(1), .ceil_mode = true};
  ASSERT_VALUES(test_eval(plan_max_pool(x, PLAN_SHAPE(2), &options)), 1, 3, 5, 7);
  ASSERT_VALUES(test_eval(plan_max_pool(plan_neg(x), PLAN_SHAPE(2), &options)), -1, -2, -4, -6);
}

TEST_BACKENDS(sums_of_nothing) {
  plan_value a = filled(PLAN_SHAPE(3, 0), 1), b = filled(PLAN_SHAPE(0, 2), 1);
  ASSERT_VALUES(test_eval(plan_matmul(a, b)), 0, 0, 0, 0, 0, 0);
  ASSERT_VALUES(test_eval(plan_sum_over(b, PLAN_AXES(0), false)), 0, 0);
  ASSERT_VALUES(test_eval(plan_product_over(b, PLAN_AXES(0), false)), 1, 1);
  ASSERT_VALUES(test_eval(plan_mean(b)), NAN);

  plan_value w = filled(PLAN_SHAPE(1, 1, 2), 1), dw;
  plan_grad(plan_sum(plan_conv_with(filled(PLAN_SHAPE(0, 1, 3), 1), w, PLAN_NONE, NULL)), &w, 1,
            &dw);
  ASSERT_VALUES(test_eval(dw), 0, 0);
}

TEST_BACKENDS(more_than_two_billion_elements) {
  if (!test_setting("GRADPLAN_HUGE_TESTS", 0)) return;
  const int64_t rows = 65537, columns = 32771, last = rows * columns - 1;
  size_t count;
  plan_value x = test_input_bytes(PLAN_U8, PLAN_SHAPE(rows, columns), NULL);
  uint8_t *data = (uint8_t *)test_feeds(&count)->data;
  data[last] = 7;
  plan_value flat = plan_reshape(x, PLAN_SHAPE(-1));
  plan_value values[] = {plan_add(x, number(1)), plan_max_over(x, PLAN_AXES(0), false),
                         plan_gather(flat, 0, INPUT(PLAN_I64, PLAN_SHAPE(2), (double)last, 0))};
  test_tensor results[COUNT_OF(values)];
  test_eval_all(values, COUNT_OF(values), results);
  ck_assert(test_at(results[0], last) == 8 && test_at(results[0], last - 1) == 1);
  ck_assert(test_at(results[1], columns - 1) == 7 && test_at(results[1], columns - 2) == 0);
  ASSERT_VALUES(results[2], 7, 0);
}

// ---- Constants ----

TEST_BACKENDS(constants_keep_their_bits_under_a_decimal_comma) {
  test_use_decimal_comma();
  plan_value wide = plan_mul(INPUT(PLAN_F64, PLAN_SHAPE(1), 1), number(1.0 / 3));
  ASSERT_NEAR(test_eval(wide), 0, 1.0 / 3);
  ASSERT_NEAR(test_eval(plan_mul(F32(1), number(1.0 / 3))), 0, 1.0F / 3);

  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", wide);
  plan_options options = test_options();
  char *text = plan_stage_text(entry, PLAN_STAGE_GRAPH, &options, NULL);
  ASSERT_CONTAINS(text, "0.3333333333333333");
  plan_text_free(text);
  setlocale(LC_NUMERIC, "C");
}

// ---- Integers ----

TEST_ROWS_BACKENDS(integer_division, 4) {
  plan_dtype dtype = row % 2 ? PLAN_I64 : PLAN_I32;
  double min = row % 2 ? (double)INT64_MIN : INT32_MIN;
  plan_value a = vector(dtype, TEST_LIST(-7, 7, 5, min));
  plan_value b = vector(dtype, TEST_LIST(2, -2, 0, -1));
  if (row / 2) { // a divisor that the compiler can see
    size_t count;
    b = plan_constant(test_graph(), dtype, PLAN_SHAPE(4), test_feeds(&count)[1].data);
  }
  ASSERT_VALUES(test_eval(plan_floor_div(a, b)), -4, -4, 0, min);
  ASSERT_VALUES(test_eval(plan_remainder(a, b)), 1, -1, 5, 0);
  ASSERT_VALUES(test_eval(plan_div(a, b)), -3, -3, 0, min);
  ASSERT_VALUES(test_eval(plan_fmod(a, b)), -1, 1, 5, 0);
  ASSERT_VALUES(test_eval(plan_div(a, number(0))), 0, 0, 0, 0);
  ASSERT_VALUES(test_eval(plan_div(a, number(-1))), 7, -7, -5, min);
}

TEST_BACKENDS(casts_saturate) {
  plan_value x = F32(NAN, INFINITY, -3e9, -1.9, 300);
  ASSERT_VALUES(test_eval(plan_cast(x, PLAN_I32)), 0, INT32_MAX, INT32_MIN, -1, 300);
  ASSERT_VALUES(test_eval(plan_cast(x, PLAN_I64)), 0, (double)INT64_MAX, -3e9, -1, 300);
  ASSERT_VALUES(test_eval(plan_cast(x, PLAN_U8)), 0, 255, 0, 0, 255);
  ASSERT_VALUES(test_eval(plan_cast(x, PLAN_BOOL)), 1, 1, 1, 1, 1);
}

// ---- Indices ----

static plan_value use_index(int kind, plan_value table, plan_value index) {
  switch (kind) {
  case 0: return plan_gather(table, 1, plan_unsqueeze(index, 1));
  case 1: return plan_scatter(table, 1, plan_unsqueeze(index, 1), number(1));
  case 2: return plan_scatter_add(table, 1, plan_unsqueeze(index, 1), table);
  case 3: return plan_index_select(table, 0, index);
  case 4: return plan_embedding_with(index, table);
  case 5: return plan_mul(table, plan_one_hot(index, PLAN_F32, 3));
  case 6: return plan_cross_entropy(table, index, NULL);
  case 7: return plan_slice_at(table, 0, plan_select(index, 0, 2), 1);
  default: return plan_update_at(table, 0, plan_select(index, 0, 2), filled(PLAN_SHAPE(1, 3), 1));
  }
}

static const char *const index_users[] = {"gather",        "scatter",   "scatter_add",
                                          "index_select",  "embedding", "one_hot",
                                          "cross_entropy", "slice_at",  "update_at"};

// The last two would be far outside the process, and inside the table if cut to 32 bits.
static const int64_t bad_indices[] = {3, -1, INT64_MIN, (int64_t)1 << 40};

TEST_ROWS_BACKENDS(a_bad_index_fails_the_run_and_spares_the_state, COUNT_OF(index_users)) {
  plan_shape shape = PLAN_SHAPE(3, 3);
  plan_value index = INPUT(PLAN_I64, PLAN_SHAPE(3), 0, 1, 2);
  plan_value table =
      plan_param(test_graph(), "table", PLAN_F32, shape, plan_init_of(PLAN_INIT_UNIFORM, 1, 2));
  plan_value loss = plan_sum(plan_square(use_index(row, table, index)));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "loss", loss);
  plan_sgd(entry, loss, number(0.1), NULL);

  plan_error err;
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 1, &err);
  uint32_t before[9], after[9];
  ASSERT_OK(plan_state_read(state, "table", PLAN_F32, shape, before, &err), err);

  size_t count;
  test_tensor output;
  int64_t *last = (int64_t *)test_feeds(&count)->data + 2;
  for (int i = 0; i < COUNT_OF(bad_indices); i++) {
    *last = bad_indices[i];
    ck_assert_int_eq(test_run(plan, state, &output, &err), PLAN_OUT_OF_RANGE);
    ASSERT_CONTAINS(err.message, index_users[row]);
    ASSERT_OK(plan_state_read(state, "table", PLAN_F32, shape, after, &err), err);
    ck_assert_mem_eq(before, after, sizeof before);
  }
  *last = 2;
  ASSERT_OK(test_run(plan, state, &output, &err), err);
  ASSERT_OK(plan_state_read(state, "table", PLAN_F32, shape, after, &err), err);
  ck_assert_mem_ne(before, after, sizeof before);
  plan_state_free(state);
  plan_free(plan);
}

TEST_BACKENDS(an_index_into_one_number_is_still_checked) {
  plan_value ones = plan_full(test_graph(), PLAN_F32, PLAN_SHAPE(3), 1);
  ASSERT_FAILS(plan_gather(ones, 0, INPUT(PLAN_I64, PLAN_SHAPE(1), 3)), PLAN_OUT_OF_RANGE,
               "index 3");
  ASSERT_FAILS(plan_slice_at(ones, 0, INPUT(PLAN_I64, PLAN_SCALAR, 2), 2), PLAN_OUT_OF_RANGE,
               "start 2");
}
