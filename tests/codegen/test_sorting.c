// Sorts, running totals and scatters that combine, at sizes that take each way through the
// generators.
#include "ir/base/memory.h"
#include "tests/codegen/sizes.h"

// [outer, length, inner], and how many are kept.
static const int64_t sorts[][4] = {
    {1, 9, 1, 9},         {3, 16, 1, 1},        {37, 30, 1, 30},     {2, 100, 19, 7},
    {1, 257, 1, 257},     {5, 1000, 1, 5},      {2, 700, 3, 90},     {1, 4096, 1, 4096},
    {1, 16385, 1, 16385}, {2, 33000, 1, 33000}, {1, 50000, 1, 1},    {3, 20000, 1, 300},
    {1, 70000, 1, 20001}, {900, 70, 1, 2},      {1, 30001, 1, 1000}, {2, 4097, 1, 3}};

TEST_ROWS_COMPILED(sorts_of_every_kind, COUNT_OF(sorts)) {
  start_row(row);
  const int64_t *sizes = sorts[row];
  plan_shape shape = PLAN_SHAPE(sizes[0], sizes[1], sizes[2]);
  plan_value tied = test_random(row % 2 ? PLAN_I64 : PLAN_I32, shape, -20, 20), values[3];
  plan_bottom_k(tied, sizes[3], 1, &values[0]);
  plan_bottom_k(test_random(row % 2 ? PLAN_F32 : PLAN_F64, shape, -1, 1), sizes[3], 1, &values[1]);
  plan_bottom_k(plan_neg(plan_cumsum(plan_abs(tied), 1)), sizes[3], 1,
                &values[2]); // each beats all before it
  assert_fused_is_exact(values, 3);
}

// Keys that differ in every digit, along an axis that is not the last.
TEST_ROWS_COMPILED(long_sorts_of_wide_keys, 2) {
  start_row(row + 3);
  plan_dtype dtype = row ? PLAN_I64 : PLAN_I32;
  enum { LENGTH = 17011, LINES = 2 };
  uint64_t *bits = test_alloc(sizeof(uint64_t[LENGTH][LINES]));
  for (int i = 0; i < LENGTH * LINES; i++) bits[i] = test_random_bits();
  plan_value order;
  plan_bottom_k(test_input_bytes(dtype, PLAN_SHAPE(LENGTH, LINES), bits), LENGTH, 0, &order);
  assert_fused_is_exact(&order, 1);
}

static plan_shape any_lines(void) {
  int64_t outer = any_size(6), inner = PICK(1, 1, 2, any_size(70));
  return PLAN_SHAPE(outer, PICK(any_size(40), test_integer(1, 40000 / outer / inner)), inner);
}

// Products of signs are exact in any order, and their gradient is a recurrence.
TEST_ROWS_COMPILED(running_totals, test_setting("GRADPLAN_SEEDS", 12)) {
  start_row(row);
  plan_shape shape = any_lines();
  plan_dtype dtype = row % 3 ? PLAN_F32 : PLAN_F64;
  plan_value signs = plan_sign(test_random(dtype, shape, -1, 1)), values[4];
  values[0] = plan_cumprod(signs, 1);
  plan_grad(plan_sum(plan_mul(values[0], whole_numbers(dtype, shape, false))), &signs, 1,
            &values[1]);
  plan_dtype any = (plan_dtype)PICK(PLAN_F32, PLAN_F16, PLAN_I64, PLAN_U8, PLAN_I16);
  values[2] = (row % 2 ? plan_cummax : plan_cummin)(test_random(any, shape, 0, 250), 1, &values[3]);
  assert_fused_is_exact(values, 4);
}

TEST_ROWS_COMPILED(scatters_that_combine_and_drop, test_setting("GRADPLAN_SEEDS", 10)) {
  start_row(row);
  plan_shape shape = any_lines(), result = shape;
  result.dims[1] = PICK(any_size(5), any_size(2000));
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F64, PLAN_I32);
  plan_value index = test_random(PLAN_I32, PLAN_SHAPE(shape.dims[0], shape.dims[1]), -2,
                                 (double)result.dims[1] + 2);
  plan_value x = whole_numbers(dtype, result, false), source = whole_numbers(dtype, shape, false);
  plan_index_options options = {PLAN_BOUNDS_DROP, row % 5, .batch_axes = 1};
  if (options.combine == PLAN_COMBINE_MUL)
    source = plan_cast(plan_sign(test_random(PLAN_F32, shape, -1, 1)), dtype);
  plan_value y = plan_index_put(x, PLAN_AXES(1), &index, source, &options);
  assert_fused_is_exact(&y, 1);
}
