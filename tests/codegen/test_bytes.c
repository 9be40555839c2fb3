// Products and convolutions of bytes, which are exact on every machine and backend.
#include "tests/codegen/sizes.h"

#define SEEDS(count) test_setting("GRADPLAN_SEEDS", count)

static plan_value bytes_of(plan_dtype dtype, plan_shape shape, bool as_weights) {
  double least = dtype == PLAN_U8 ? 0 : -128;
  plan_value x = test_random(dtype, shape, least, least + 256);
  return as_weights ? plan_constant(test_graph(), dtype, shape, test_eval(x).data) : x;
}

static plan_value any_bytes(plan_shape shape, bool as_weights) {
  return bytes_of((plan_dtype)PICK(PLAN_U8, PLAN_I8), shape, as_weights);
}

// Either way round, and perhaps a slice of something wider, which starts inside a word.
static plan_value matrix(int64_t batch, int64_t rows, int64_t columns, bool as_weights) {
  bool transposed = PICK(0, 1);
  int64_t length = transposed ? rows : columns, margin = PICK(0, 0, 0, 1, 4),
          first = PICK(0, margin);
  plan_value x =
      any_bytes(PLAN_SHAPE(batch, transposed ? columns : rows, length + margin), as_weights);
  x = plan_slice(x, 2, first, first + length, 1);
  return transposed ? plan_transpose(x, 1, 2) : x;
}

static plan_value wide(plan_value x) { return plan_cast(x, PLAN_F64); }

// `y` is what doubles give, on the interpreter, and it is the same when compiled with an epilogue.
static void assert_exact(plan_value y, plan_value in_doubles) {
  test_tensor both[2];
  ck_assert_int_eq(plan_value_dtype(y), PLAN_I32);
  test_interpret_all((plan_value[]){y, in_doubles}, 2, both);
  ASSERT_CLOSE(both[0], both[1], 0);
  plan_value again = plan_cast(plan_add(y, y), PLAN_U8);
  assert_fused_is_exact((plan_value[]){y, again}, 2);
}

TEST_ROWS_COMPILED(products, SEEDS(18)) {
  start_row(row);
  int64_t m = PICK(1, 2, 7, 40, 67), n = PICK(1, 3, 16, 50, 96), k = PICK(1, 3, 32, 70, 260);
  int64_t batch = PICK(1, 1, 2);
  plan_value a = matrix(batch, m, k, PICK(0, 0, 1)), b = matrix(PICK(1, batch), k, n, PICK(0, 1));
  assert_exact(plan_matmul(a, b), plan_matmul(wide(a), wide(b)));
}

TEST_ROWS_COMPILED(convolutions, SEEDS(18)) {
  start_row(row);
  int64_t groups = PICK(1, 1, 2, 20), ins = groups == 20 ? PICK(1, 1, 2) : PICK(1, 3, 6, 16, 36);
  int64_t outs = groups == 20 ? PICK(1, 1, 2) : PICK(2, 16, 21);
  plan_conv_options options = {.stride = PLAN_SHAPE(PICK(1, 1, 2), PICK(1, 1, 2)),
                               .padding = PLAN_SHAPE(PICK(0, 1, 2), PICK(0, 1)),
                               .dilation = PLAN_SHAPE(PICK(1, 1, 2), 1),
                               .groups = groups};
  int64_t n = PICK(1, 2), height = PICK(5, 9), width = PICK(7, 19);
  plan_value x = PICK(0, 1)
                     ? any_bytes(PLAN_SHAPE(n, groups * ins, height, width), false)
                     : plan_permute(any_bytes(PLAN_SHAPE(n, height, width, groups * ins), false),
                                    PLAN_SHAPE(0, 3, 1, 2));
  plan_value w = any_bytes(PLAN_SHAPE(groups * outs, ins, PICK(1, 3), PICK(1, 2, 3)), PICK(0, 1));
  plan_value bias = test_random(PLAN_I32, PLAN_SHAPE(groups * outs), -1000, 1000);
  assert_exact(plan_conv_with(x, w, bias, &options),
               plan_conv_with(wide(x), wide(w), wide(bias), &options));
}

// Two of these products do not fit in 16 bits, where pmaddubsw would saturate.
TEST_ROWS_COMPILED(the_largest_bytes_do_not_saturate, TEST_MACHINES) {
  enum { M = 8, K = 64, N = 32 };
  start_row(row);
  plan_value a = test_random(PLAN_U8, PLAN_SHAPE(M, K), 255, 256);
  plan_value b = test_random(PLAN_I8, PLAN_SHAPE(K, N), -128, -127);
  test_tensor y = test_eval(plan_matmul(a, b));
  for (int i = 0; i < M * N; i++)
    if (test_at(y, i) != -255.0 * 128 * K) ck_abort_msg("element %d is %g", i, test_at(y, i));
}

// A few of these in a tile's term decide whether it can be added in 16 bits, alone or with another.
static plan_value borderline_weights(plan_shape shape) {
  int64_t count = plan_shape_count(shape), one_in = PICK(2, 6, 20), sign = PICK(-1, 1);
  int8_t *w = test_alloc((size_t)count);
  for (int64_t i = 0; i < count; i++)
    w[i] = (int8_t)(test_integer(1, one_in) > 1 ? test_integer(-1, 1)
                                                : sign * PICK(32, 33, 63, 64, 65, 66, 127, 128));
  return plan_constant(test_graph(), PLAN_I8, shape, w);
}

// The most that 7 bits hold, and here and there the most that 8 do.
static plan_value borderline_inputs(plan_shape shape, int64_t terms) {
  plan_value is_small =
      plan_cast(test_random(PLAN_I32, shape, 0, (double)PICK(1, 2, terms, 8 * terms)), PLAN_BOOL);
  return plan_where(is_small, test_random(PLAN_U8, shape, 127, 128),
                    test_random(PLAN_U8, shape, 255, 256));
}

TEST_ROWS_COMPILED(weights_near_the_limits_of_16_bits, SEEDS(16)) {
  static const int without_dot_product[] = {2, 2, 6, 8};
  start_row(row);
  test_plan_for_machine(without_dot_product[row / 2 % 4]);
  int64_t n = PICK(1, 2), outs = PICK(20, 32, 50);
  if (row % 2) {
    int64_t k = PICK(6, 64, 200);
    plan_value a = borderline_inputs(PLAN_SHAPE(n, PICK(1, 7, 45), k), k);
    plan_value b = borderline_weights(PLAN_SHAPE(PICK(1, n), k, outs));
    assert_exact(plan_matmul(a, b), plan_matmul(wide(a), wide(b)));
    return;
  }
  int64_t ins = PICK(3, 32, 68), groups = PICK(1, 2), size = PICK(1, 3);
  plan_conv_options options = {.stride = PLAN_SHAPE(1, PICK(1, 2)),
                               .padding = PLAN_SHAPE(PICK(0, 1), PICK(0, 1)),
                               .groups = groups};
  plan_value x = borderline_inputs(PLAN_SHAPE(n, 5, 9, groups * ins), ins * size * size);
  x = plan_permute(x, PLAN_SHAPE(0, 3, 1, 2));
  plan_value w = borderline_weights(PLAN_SHAPE(groups * outs, ins, size, size));
  assert_exact(plan_conv_with(x, w, PLAN_NONE, &options),
               plan_conv_with(wide(x), wide(w), PLAN_NONE, &options));
}

TEST_BACKENDS(a_sum_past_32_bits_wraps) {
  enum { K = 40000 };
  plan_value a = test_random(PLAN_U8, PLAN_SHAPE(2, K), 255, 256);
  const double sum = 255.0 * 255 * K - 0x1p32;
  ASSERT_VALUES(test_eval(plan_matmul(a, plan_transpose(a, 0, 1))), sum, sum, sum, sum);
}

TEST_COMPILED(a_packed_variable_reads_back_as_it_was_written) {
  enum { N = 272, K = 260 };
  plan_shape shape = PLAN_SHAPE(N, K);
  plan_value w =
      plan_buffer(test_graph(), "w", PLAN_I8, shape, plan_init_of(PLAN_INIT_CONSTANT, 0, 0));
  plan_value x = bytes_of(PLAN_U8, PLAN_SHAPE(5, K), false);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_matmul(x, plan_transpose(w, 0, 1)));
  plan_error err;
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new(test_graph(), 1, &err);
  int8_t *written = test_alloc(N * K), *read = test_alloc(N * K);
  for (int i = 0; i < N * K; i++) written[i] = (int8_t)test_integer(-128, 127);
  ASSERT_OK(plan_state_write(state, "w", PLAN_I8, shape, written, &err), err);
  test_tensor y;
  ASSERT_OK(test_run(plan, state, &y, &err), err);
  ASSERT_OK(plan_state_read(state, "w", PLAN_I8, shape, read, &err), err);
  ck_assert_mem_eq(read, written, N * K);
  plan_value same = plan_constant(test_graph(), PLAN_I8, shape, written);
  ASSERT_CLOSE(y, test_eval(plan_matmul(wide(x), plan_transpose(wide(same), 0, 1))), 0);
  plan_state_free(state);
  plan_free(plan);
}

TEST(only_bytes_and_floats_are_multiplied) {
  plan_shape shape = PLAN_SHAPE(2, 2);
  plan_value bytes = test_random(PLAN_U8, shape, 0, 9);
  ASSERT_FAILS(plan_matmul(bytes, test_random(PLAN_I32, shape, 0, 9)), PLAN_BAD_DTYPE,
               "u8 or i8 in both");
}
