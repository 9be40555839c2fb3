// Loop nests at sizes that are cut into tasks with ragged blocks, tails and transposing tiles.
#include "tests/codegen/sizes.h"

#define MAX_ELEMENTS 600000

static plan_shape any_shape(void) {
  plan_shape shape = {.rank = (int32_t)test_integer(1, 4)};
  int64_t room = MAX_ELEMENTS;
  for (int i = 0, first = (int)test_integer(0, 3); i < shape.rank; i++) {
    int64_t size =
        i == shape.rank - 1 ? test_integer(1 + room / 8, room) : any_size(room < 300 ? room : 300);
    shape.dims[(first + i) % shape.rank] = size;
    room /= size;
  }
  return shape;
}

// Data of this shape, stored in another order, with gaps, or only in part.
static plan_value any_view(plan_dtype dtype, plan_shape shape) {
  int64_t a = test_integer(0, shape.rank - 1), b = test_integer(0, shape.rank - 1),
          size = shape.dims[a];
  plan_shape stored = shape;
  switch (test_integer(0, 5)) {
  case 0:
    stored.dims[a] = shape.dims[b];
    stored.dims[b] = size;
    return plan_transpose(whole_numbers(dtype, stored, false), a, b);
  case 1: stored.dims[a] = 1; return plan_expand(whole_numbers(dtype, stored, false), shape);
  case 2:
    stored.dims[a] = 2 * size - 1;
    return plan_slice(whole_numbers(dtype, stored, false), a, 0, INT64_MAX, 2);
  case 3:
    return plan_pad(plan_flip(whole_numbers(dtype, stored, false), PLAN_AXES(b)), a, 1, -1, 1);
  default: return whole_numbers(dtype, stored, false);
  }
}

TEST_ROWS_COMPILED(maps_and_reductions, test_setting("GRADPLAN_SEEDS", 40)) {
  start_row(row);
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64, PLAN_I32);
  plan_shape shape = any_shape(), axes = {0};
  for (int i = 0; i < shape.rank; i++)
    if (PICK(0, 1)) axes.dims[axes.rank++] = i;
  plan_value x = any_view(dtype, shape);
  x = plan_add(x, any_view(dtype, shape));
  plan_value peak = plan_max_over(x, axes, true), gaps = plan_abs(plan_sub(x, peak));
  plan_value values[] = {x, peak, plan_add(gaps, plan_sum_over(gaps, axes, true)),
                         plan_argmax_over(x, axes, false)};
  assert_fused_is_exact(values + PICK(0, 1), (size_t)PICK(1, 2, 3));
}

// Each of three passes reads columns whose rows are a power of two apart.
TEST_ROWS_COMPILED(passes_down_crowded_columns, test_setting("GRADPLAN_SEEDS", 8)) {
  start_row(row);
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64, PLAN_I32);
  plan_shape shape = PLAN_SHAPE(PICK(70, 133), PICK(1024, 2048)), down = PLAN_AXES(0);
  int64_t columns = shape.dims[1] - PICK(0, 0, 3, 21);
  plan_value x = plan_slice(whole_numbers(dtype, shape, false), 1, 0, columns, 1);
  plan_value w = plan_slice(whole_numbers(dtype, shape, false), 1, 0, columns, 1);
  plan_value squares = plan_mul(x, plan_sub(x, plan_max_over(x, down, true)));
  plan_value y = plan_mul(plan_add(x, plan_sum_over(squares, down, true)), w);
  assert_fused_is_exact(&y, 1);
}

TEST_ROWS_COMPILED(pools_after_convolutions, test_setting("GRADPLAN_SEEDS", 10)) {
  start_row(row);
  plan_value x = whole_numbers(
                 PLAN_F32, PLAN_SHAPE(any_size(9), 2, 4 + any_size(60), 4 + any_size(60)), false),
             values[2];
  x = plan_conv_with(x, whole_numbers(PLAN_F32, PLAN_SHAPE(any_size(70), 2, 1, 1), false),
                     PLAN_NONE, NULL);
  plan_pool_options options = {.stride = PLAN_SHAPE(any_size(3), any_size(3)),
                               .padding = PLAN_SHAPE(PICK(0, 1))};
  values[0] = plan_max_pool(plan_relu(x), PLAN_SHAPE(1 + any_size(3), 1 + any_size(3)), &options);
  plan_grad(plan_sum(plan_square(values[0])), &x, 1, &values[1]);
  values[0] = plan_flatten(values[0], PICK(1, 3), -1);
  assert_fused_is_exact(values, 2);
}

// A sigmoid's denominator has code of its own. It must not matter whether the exponential is
// stored.
TEST_ROWS(exp_plus_one_has_the_bits_of_its_two_ops, ON_CPU(2)) {
  plan_dtype dtype = row ? PLAN_F64 : PLAN_F32;
  double edge = row ? 709.78 : 88.72;
  plan_value parts[] = {test_random(dtype, PLAN_SHAPE(3000), -45, 45),
                        test_random(dtype, PLAN_SHAPE(500), edge - 1, edge + 1),
                        INPUT(dtype, PLAN_SHAPE(6), NAN, INFINITY, -INFINITY, 0, 1e30, -1e30)};
  plan_value values[2] = {plan_exp(plan_concat(parts, 3, 0))};
  values[1] = plan_add(values[0], plan_scalar(test_graph(), 1));
  plan_error err;
  plan_options options = plan_options_default();
  test_tensor results[2];
  for (int i = 0; i < 2; i++)
    ASSERT_OK(test_try_eval(&values[i], 1, &options, &results[i], &err), err);
  for (int64_t i = 0; i < results[0].count; i++) {
    double power = test_at(results[0], i), sum = test_at(results[1], i);
    ck_assert(isnan(power) ? isnan(sum) : sum == (row ? power + 1 : (float)power + 1.0F));
  }
}

TEST_ROWS(vectors_of_16_lanes_mask_what_is_left_over, ON_CPU(1)) {
  plan_value x = whole_numbers(PLAN_F32, PLAN_SHAPE(5, 77), false);
  plan_value y = plan_sub(x, plan_sum_over(x, PLAN_AXES(1), true));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_error err;
  plan_options options = {PLAN_CPU, .vector_width = 16};
  char *code = plan_stage_text(entry, PLAN_STAGE_LLVM, &options, &err);
  ck_assert_msg(code, "%s", err.message);
  ASSERT_CONTAINS(code, "llvm.masked.store.v16f32");
  plan_text_free(code);
  test_tensor fused;
  ASSERT_OK(test_try_eval(&y, 1, &options, &fused, &err), err);
  ASSERT_CLOSE(fused, test_eval(y), 0);
}
