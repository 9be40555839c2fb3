// Moving elements about, at sizes that a GPU sorts, scans in parts, tiles or packs into vectors.
#include "tests/codegen/sizes.h"

#define MAX_ELEMENTS 60000

// One of the axes, `out_long_axis`, takes the room that the others leave.
static plan_shape any_shape(int64_t *out_long_axis) {
  plan_shape shape = {.rank = (int32_t)test_integer(1, 3)};
  int64_t room = MAX_ELEMENTS;
  *out_long_axis = test_integer(0, shape.rank - 1);
  for (int i = 0; i < shape.rank; i++)
    if (i != *out_long_axis) room /= shape.dims[i] = any_size(12) * PICK(1, 1, 4, 8);
  shape.dims[*out_long_axis] = PICK(any_size(room), test_integer(1 + room / 8, room));
  return shape;
}

static plan_value any_data(plan_dtype dtype, plan_shape shape) {
  return test_random(dtype, shape, 0, dtype == PLAN_BOOL ? 2 : 100);
}

static plan_dtype any_dtype(void) {
  return (plan_dtype)PICK(PLAN_F32, PLAN_F64, PLAN_F16, PLAN_BF16, PLAN_I64, PLAN_U8, PLAN_BOOL);
}

TEST_ROWS_COMPILED(scatters, test_setting("GRADPLAN_SEEDS", 10)) {
  test_seed((uint64_t)row);
  int64_t axis;
  plan_shape shape = any_shape(&axis), result = shape, own = shape;
  result.dims[axis] = PICK(any_size(5), any_size(2000));
  for (int i = 0; i < shape.rank; i++)
    if (i != axis && PICK(0, 1)) own.dims[i] = 1;
  plan_value index = plan_expand(test_random(PLAN_I64, own, 0, (double)result.dims[axis]), shape);
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F64, PLAN_I32);
  plan_value x = whole_numbers(dtype, result, false), source = whole_numbers(dtype, shape, false);
  plan_value values[] = {plan_scatter_add(x, axis, index, source),
                         plan_scatter(x, axis, index, source)};
  assert_fused_is_exact(values, 2);
}

TEST_ROWS_COMPILED(running_sums, test_setting("GRADPLAN_SEEDS", 10)) {
  test_seed((uint64_t)row);
  int64_t axis;
  plan_shape shape = any_shape(&axis);
  plan_value x = whole_numbers((plan_dtype)PICK(PLAN_F32, PLAN_F64, PLAN_I32), shape, false);
  plan_value values[] = {plan_cumsum(x, axis), plan_cumsum(x, test_integer(0, shape.rank - 1))};
  assert_fused_is_exact(values, 2);
}

TEST_ROWS_COMPILED(transposes_and_concats, test_setting("GRADPLAN_SEEDS", 12)) {
  test_seed((uint64_t)row);
  int64_t axis;
  plan_shape shape = any_shape(&axis);
  plan_dtype dtype = any_dtype();
  int64_t other = test_integer(0, shape.rank - 1), count = PICK(2, 3, 20);
  plan_value parts[20], x = any_data(dtype, shape);
  for (int i = 0; i < count; i++) {
    plan_shape own = shape;
    own.dims[axis] = any_size(1 + shape.dims[axis] / count) * PICK(1, 8);
    parts[i] = any_data(dtype, own);
    if (PICK(0, 1)) continue;
    own.dims[other] = own.dims[axis];
    if (other != axis) own.dims[axis] = shape.dims[other];
    parts[i] = plan_transpose(any_data(dtype, own), axis, other);
  }
  plan_value values[] = {plan_concat(parts, (size_t)count, axis), plan_transpose(x, axis, other),
                         plan_cast(x, any_dtype())};
  assert_fused_is_exact(values, 3);
}

TEST_COMPILED(the_parts_of_a_concat_share_kernels) {
  enum { PARTS = 100 };
  plan_value parts[PARTS];
  for (int i = 0; i < PARTS; i++) parts[i] = any_data(PLAN_F32, PLAN_SHAPE(40, i % 30 ? 3 : 4000));
  plan_value whole = plan_concat(parts, PARTS, 1);
  assert_fused_is_exact(&whole, 1);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "whole", whole);
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, NULL);
  ck_assert_int_le(plan_get_stats(plan).kernels, PARTS / 10);
  plan_free(plan);
}

// Small values share a kernel, which on a GPU has room for only so many pointers and shared totals.
TEST_COMPILED(hundreds_of_operands_and_sums) {
  enum { OUTPUTS = 200, SUMS = 40 };
  plan_value values[OUTPUTS + SUMS];
  for (int i = 0; i < OUTPUTS; i++) {
    plan_value x[3];
    for (int j = 0; j < 3; j++) x[j] = test_random(PLAN_I32, PLAN_SHAPE(3), -9, 9);
    values[i] =
        plan_where(test_random(PLAN_BOOL, PLAN_SHAPE(3), 0, 2), x[0], PICK(0, 1) ? x[1] : x[2]);
  }
  plan_value table = whole_numbers(PLAN_F64, PLAN_SHAPE(64, 32), false);
  for (int i = 0; i < SUMS; i++)
    values[OUTPUTS + i] =
        plan_sum_over(plan_mul(table, plan_scalar(test_graph(), i + 2)), PLAN_AXES(0), false);
  test_tensor expected[OUTPUTS + SUMS], fused[OUTPUTS + SUMS];
  test_interpret_all(values, OUTPUTS + SUMS, expected);
  test_eval_all(values, OUTPUTS + SUMS, fused);
  for (int i = 0; i < OUTPUTS + SUMS; i++) ASSERT_CLOSE(fused[i], expected[i], 0);
}
