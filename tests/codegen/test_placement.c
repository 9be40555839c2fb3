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

static plan_stats stats_of(plan_value y) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, NULL);
  plan_stats stats = plan_get_stats(plan);
  plan_free(plan);
  return stats;
}

TEST_COMPILED(the_parts_of_a_concat_share_kernels) {
  enum { PARTS = 100 };
  plan_value parts[PARTS];
  for (int i = 0; i < PARTS; i++) parts[i] = any_data(PLAN_F32, PLAN_SHAPE(40, i % 30 ? 3 : 4000));
  plan_value whole = plan_concat(parts, PARTS, 1);
  assert_fused_is_exact(&whole, 1);
  ck_assert_int_le(stats_of(whole).kernels, PARTS / 10);
}

static plan_value any_join(plan_value x) {
  int64_t axis = test_integer(1, 3), length = plan_dim(x, axis), step = PICK(-3, -1, 2);
  int64_t most = length > 4 ? 3 : length - 1;
  if (PICK(0, 1))
    return plan_pad_edges(x, axis, test_integer(0, most), test_integer(0, most),
                          (plan_pad_mode)test_integer(PLAN_PAD_REFLECT, PLAN_PAD_CIRCULAR));
  if (PICK(0, 1)) return plan_roll(x, axis, test_integer(1, length));
  plan_value part = plan_slice(x, axis, test_integer(0, length - 1), step * length * 2, step);
  return plan_concat((plan_value[]){part, PICK(0, 0, 1) ? plan_neg(x) : x}, 2, axis);
}

// The gradient is a sum of thin parts, each padded to the whole.
TEST_ROWS_COMPILED(concats_of_concats, test_setting("GRADPLAN_SEEDS", 12)) {
  start_row(row);
  plan_shape shape = PLAN_SHAPE(PICK(1, 3, 16), any_size(9), PICK(1, 5, 33), PICK(2, 8, 41));
  plan_value x = whole_numbers((plan_dtype)PICK(PLAN_F32, PLAN_F64), shape, false), y = x, dx;
  if (row % 3 == 0) y = plan_permute(y, PLAN_AXES(0, 3, 1, 2));
  for (int64_t joins = PICK(2, 2, 3); joins > 0; joins--) y = any_join(y);
  plan_value weights = whole_numbers(plan_value_dtype(y), plan_value_shape(y), false);
  plan_grad(plan_sum(plan_mul(y, weights)), &x, 1, &dx);
  assert_fused_is_exact((plan_value[]){y, dx}, 2);
}

TEST_ROWS_COMPILED(padding_two_axes_stores_nothing_on_the_way, 2) {
  if (test_compiled_backend() != PLAN_CPU) return;
  plan_value y = any_data(PLAN_F32, row ? PLAN_SHAPE(6, 40, 37, 9) : PLAN_SHAPE(6, 9, 40, 37));
  if (row) y = plan_permute(y, PLAN_AXES(0, 3, 1, 2));
  y = plan_pad_edges(plan_pad_edges(y, 3, 2, 3, PLAN_PAD_REFLECT), 2, 1, 2, PLAN_PAD_REPLICATE);
  if (row) y = plan_permute(y, PLAN_AXES(0, 2, 3, 1));
  assert_fused_is_exact(&y, 1);
  ck_assert_int_eq(stats_of(y).kernels, 1);
}

TEST_ROWS_COMPILED(pads_and_crops_that_are_stored, test_setting("GRADPLAN_SEEDS", 16)) {
  start_row(row);
  plan_value y = any_data(any_dtype(), PLAN_SHAPE(PICK(1, 5), PICK(9, 32), PICK(31, 64), 70));
  if (row % 3 == 0) y = plan_permute(y, PLAN_AXES(0, 3, 1, 2));
  if (row % 4 == 0) y = plan_concat((plan_value[]){y, plan_flip(y, PLAN_AXES(2))}, 2, 1);
  for (int64_t axis = PICK(0, 1, 2, 3); axis < 4; axis++) {
    int64_t before = PICK(0, 1, 9, axis ? -2 : 0);
    y = plan_pad(y, axis, before, PICK(0, 2, 11, axis ? -3 : 0), row % 5 ? 1 : (double)(axis % 2));
  }
  if (row % 6 == 0) y = plan_permute(y, PLAN_AXES(0, 2, 3, 1));
  assert_fused_is_exact(&y, 1);
}

// Its parts are alike, and one of them is stored by a kernel that it could share.
TEST_COMPILED(a_concat_beside_a_stored_value) {
  plan_shape half = PLAN_SHAPE(200, 16);
  plan_value halves[] = {any_data(PLAN_F32, half), any_data(PLAN_F32, half)};
  plan_value stored =
      plan_mul(any_data(PLAN_F32, PLAN_SHAPE(200, 32)), any_data(PLAN_F32, PLAN_SHAPE(200, 32)));
  plan_value parts[] = {plan_concat(halves, 2, 1), stored};
  assert_fused_is_exact((plan_value[]){stored, plan_concat(parts, 2, 0)}, 2);
}

TEST_ROWS_COMPILED(channels_stay_last, test_setting("GRADPLAN_SEEDS", 8)) {
  start_row(row);
  plan_shape shape = PLAN_SHAPE(PICK(1, 3), test_integer(3, 20), 11, PICK(4, 13, 32));
  plan_value x = whole_numbers(PLAN_F32, shape, false), dx;
  plan_value y = plan_permute(x, PLAN_AXES(0, 3, 1, 2));
  plan_value lines[] = {test_random(PLAN_I64, PLAN_SHAPE(14, 1), 0, 3),
                        test_random(PLAN_I64, PLAN_SHAPE(9), 0, 11)};
  if (row % 4 == 0) y = plan_index(y, PLAN_AXES(2, 3), lines, NULL);
  if (row % 4 == 1) y = plan_index_select(y, row % 8 == 1 ? 1 : 3, plan_select(lines[0], 1, 0));
  if (row % 4 == 2) y = plan_adaptive_max_pool(y, PLAN_SHAPE(7, 4));
  if (row % 4 == 3) y = plan_max_pool(y, PLAN_SHAPE(2), NULL);
  y = plan_permute(y, PLAN_AXES(0, 2, 3, 1));
  plan_grad(plan_sum(plan_mul(y, whole_numbers(PLAN_F32, plan_value_shape(y), false))), &x, 1, &dx);
  assert_fused_is_exact((plan_value[]){y, dx}, 2);
}

// Rows that are long enough to have an interior, read at a stride or backwards.
TEST_ROWS_COMPILED(windows_with_borders, test_setting("GRADPLAN_SEEDS", 8)) {
  start_row(row);
  plan_shape shape = PLAN_SHAPE(2, 3, test_integer(7, 20), test_integer(60, 300));
  plan_value x = whole_numbers(row % 4 ? PLAN_F32 : PLAN_F64, shape, false), values[3];
  plan_pool_options options = {.stride = PLAN_SHAPE(1 + row % 2),
                               .padding = PLAN_SHAPE(PICK(0, 1), 1)};
  values[0] = plan_max_pool(x, PLAN_SHAPE(3, PICK(2, 3, 11)), &options);
  plan_grad(plan_sum(values[0]), &x, 1, &values[1]);
  values[2] = plan_slice(plan_pad(x, 3, PICK(0, 1, 4), 3, 7), 3, -1, 0, -2);
  assert_fused_is_exact(values, 3);
}

// Odd rows have indices that are out of range, and dropped.
TEST_ROWS_COMPILED(histograms, 6) {
  start_row(row);
  int64_t bins = PICK(1, 7, 64, 1000), beyond = 2 * (int64_t)(row % 2);
  plan_shape terms = PLAN_SHAPE(PICK(65536, 100003));
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F64, PLAN_I32);
  plan_value index = test_random(PLAN_I64, terms, (double)-beyond, (double)(bins + beyond));
  plan_index_options options = {.combine = PLAN_COMBINE_ADD,
                                .bounds = beyond ? PLAN_BOUNDS_DROP : PLAN_BOUNDS_CHECK};
  plan_value y = plan_index_put(whole_numbers(dtype, PLAN_SHAPE(bins), false), PLAN_AXES(0), &index,
                                whole_numbers(dtype, terms, false), &options);
  assert_fused_is_exact(&y, 1);
}

// The second scatter goes on in the first one's memory.
TEST_ROWS_COMPILED(lines_that_share_their_indices, 5) {
  start_row(row);
  plan_shape shape = PLAN_SHAPE(PICK(1, 3), 200 + row, 301), result = shape;
  result.dims[2] = PICK(7, 500);
  plan_value index = plan_expand(test_random(PLAN_I64, PLAN_SHAPE(301), 0, 7), shape);
  plan_value source = whole_numbers(PLAN_F32, shape, false);
  plan_value y = plan_scatter(whole_numbers(PLAN_F32, result, false), 2, index, source);
  y = plan_neg(plan_scatter_add(y, 2, index, source));
  assert_fused_is_exact(&y, 1);
}

// Two of the scatters share an index, and one only counts, the same in each column.
TEST_ROWS_COMPILED(sums_of_scatters, 3) {
  start_row(row);
  plan_shape shape = PLAN_SHAPE(17, 23, 70), line = PLAN_SHAPE(1, 1, 1);
  line.dims[row] = shape.dims[row];
  plan_value zeros = plan_full(test_graph(), PLAN_F32, shape, 0), indices[2], terms[3];
  for (int i = 0; i < 2; i++) indices[i] = plan_expand(test_random(PLAN_I64, line, 0, 17), shape);
  for (int i = 0; i < 3; i++)
    terms[i] = plan_scatter_add(zeros, row, indices[i % 2], whole_numbers(PLAN_F32, shape, false));
  plan_value values[] = {plan_add(plan_add(terms[0], terms[1]), terms[2]),
                         plan_scatter_add(zeros, row, indices[0], plan_scalar(test_graph(), 1))};
  assert_fused_is_exact(values, 2);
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
