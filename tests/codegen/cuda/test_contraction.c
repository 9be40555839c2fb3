// The GPU's contractions against the interpreter, at ragged sizes. Operands are small whole
// numbers, so that every order of summing gives the same bits.
#include "tests/codegen/cuda/devices.h"

#include <string.h>

#define SEEDS(count) test_setting("GRADPLAN_SEEDS", count)

static void start(int row) {
  test_seed((uint64_t)row);
  use_multiprocessors(PICK(1, 1, 4, 108));
}

// Often a multiple of the widest access.
static int64_t any_length(int64_t most) {
  return PICK(0, 1) ? any_size(most) : 4 * any_size(most / 4);
}

// Stored either way round, and perhaps as a slice of something wider or in a narrower dtype.
static plan_value matrix(plan_dtype dtype, int64_t batch, int64_t rows, int64_t columns) {
  bool transposed = PICK(0, 1);
  int64_t length = transposed ? rows : columns, margin = PICK(0, 0, 0, 1, 4);
  plan_dtype stored = PICK(0, 0, 0, 0, 1) ? PLAN_BF16 : dtype;
  plan_shape shape = PLAN_SHAPE(batch, transposed ? columns : rows, length + margin);
  // A product with a vector stays a contraction only if the matrix is a constant or a variable.
  plan_value x = whole_numbers(stored, shape, false);
  if (rows > 1 && columns > 1 && PICK(0, 1, 1))
    x = plan_constant(test_graph(), stored, shape, test_eval(x).data);
  x = plan_cast(x, dtype);
  int64_t first = PICK(0, margin);
  x = plan_slice(x, 2, first, first + length, 1);
  return transposed ? plan_transpose(x, 1, 2) : x;
}

static void check_product(plan_dtype dtype, int64_t batch, int64_t m, int64_t n, int64_t k) {
  plan_value a = matrix(dtype, PICK(1, batch, batch), m, k);
  plan_value b = matrix(dtype, PICK(1, batch), k, n);
  plan_value y = plan_matmul(a, b);
  plan_shape added = PICK(0, 1) ? PLAN_SHAPE(n) : plan_value_shape(y); // a bias or a residual
  y = plan_relu(plan_add(y, whole_numbers(dtype, added, false)));
  plan_value sums =
      PICK(0, 0, 1) ? plan_sum(plan_cast(y, PLAN_F64)) : plan_sum_over(y, PLAN_AXES(0, 1), false);
  assert_cuda_matches((plan_value[]){y, sums}, (size_t)PICK(1, 2), 0);
}

static plan_dtype any_dtype(void) { return (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64); }

TEST_ROWS(products_in_tiles, SEEDS(16)) {
  start(row);
  int64_t m = 4 + any_length(200), n = 4 + any_length(200), batch = PICK(1, 1, 3);
  check_product(any_dtype(), batch, m, n, 1 + any_length(4 + 1000000 / (batch * m * n)));
}

// Sizes just short of whole tiles of 128 by 64, which large problems get on a real device.
TEST_ROWS(products_in_the_largest_tiles, SEEDS(8)) {
  test_seed((uint64_t)row);
  use_multiprocessors(1);
  int64_t m = 384 - PICK(0, 1, 4), n = 128 - PICK(0, 3, 4);
  check_product(PLAN_F32, 1, row % 2 ? m : n, row % 2 ? n : m, 31 - PICK(0, 3));
}

TEST_ROWS(long_sums_are_split, SEEDS(4)) {
  test_seed((uint64_t)row);
  int64_t m = 8 + any_length(12), n = 8 + any_length(12);
  check_product(any_dtype(), 1, m, n, 2000 + any_length(2000));
}

TEST_ROWS(products_with_a_vector, SEEDS(12)) {
  start(row);
  int64_t length = any_length(600), k = 1 + any_length(200000 / length), other = PICK(1, 1, 1, 2);
  check_product(any_dtype(), PICK(1, 1, 2), row % 2 ? other : length, row % 2 ? length : other, k);
}

// ---- Convolutions ----

// As a convolution leaves it, with its channels last in memory.
static plan_value image(plan_dtype dtype, plan_shape shape) {
  if (PICK(0, 0, 1)) return whole_numbers(dtype, shape, false);
  int last = shape.rank - 1;
  int64_t channels = shape.dims[1];
  for (int i = 1; i < last; i++) shape.dims[i] = shape.dims[i + 1];
  shape.dims[last] = channels;
  plan_value x = whole_numbers(dtype, shape, false);
  for (int i = last; i > 1; i--) x = plan_transpose(x, i, i - 1);
  return x;
}

static void check_convolution(int64_t groups, int64_t ins, int64_t outs) {
  plan_dtype dtype = any_dtype();
  int rank = (int)PICK(1, 2, 2, 3);
  plan_shape x = PLAN_SHAPE(PICK(1, 2, 3), groups * ins), w = PLAN_SHAPE(groups * outs, ins);
  plan_conv_options options = {.groups = groups};
  options.stride.rank = options.padding.rank = options.dilation.rank = rank;
  plan_shape others = PLAN_AXES(0);
  for (int i = 0; i < rank; i++) {
    int64_t size = w.dims[w.rank++] = rank == 3 ? PICK(1, 2, 3) : PICK(1, 2, 3, 3, 3, 5);
    options.stride.dims[i] = PICK(1, 1, 2, 2, 3);
    options.padding.dims[i] = PICK(0, 1, 1, 2);
    options.dilation.dims[i] = PICK(1, 1, 1, 2);
    x.dims[x.rank++] =
        (size - 1) * options.dilation.dims[i] + any_length(rank == 1 ? 80 : 24 / rank);
    others.dims[others.rank++] = 2 + i;
  }
  plan_value wrt[] = {image(dtype, x), whole_numbers(dtype, w, PICK(0, 1))};
  plan_value values[5] = {plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &options)};
  plan_value dy = image(dtype, plan_value_shape(values[0]));
  plan_vjp(values, &dy, 1, wrt, 2, values + 1);
  for (int i = 0; i < 3; i++)
    if (PICK(0, 1)) values[i] = plan_add(values[i], i ? wrt[i - 1] : dy);
  values[3] = plan_sum_over(values[0], others, false);
  values[4] = plan_sum_over(values[1], others, false);
  if (PICK(0, 1)) // an output is stored channels first, and anything else channels last
    for (int i = 0; i < 2; i++) values[i] = plan_flip(values[i], PLAN_AXES(-1));
  assert_cuda_matches(values, (size_t)PICK(3, 5), 0);
}

TEST_ROWS(convolutions, SEEDS(16)) {
  start(row);
  int64_t ins = PICK(1, 3, 8, 16, 21), outs = PICK(3, 8, 20, 33);
  check_convolution(PICK(1, 1, 1, 2), ins, outs);
}

TEST_ROWS(depthwise_convolutions, SEEDS(8)) {
  start(row);
  int64_t groups = 1 + any_length(40), ins = PICK(1, 1, 1, 2);
  check_convolution(PICK(groups, groups - 1), ins, PICK(1, 1, 1, 2));
}

TEST_ROWS(convolutions_in_the_largest_tiles, 2) {
  use_multiprocessors(1);
  plan_shape shape = row ? PLAN_SHAPE(6, 15, 15, 64) : PLAN_SHAPE(3, 11, 11, 64);
  plan_value wrt[] = {plan_permute(whole_numbers(PLAN_F32, shape, false), PLAN_AXES(0, 3, 1, 2)),
                      whole_numbers(PLAN_F32, PLAN_SHAPE(64, 64, 3, 3), true)};
  plan_conv_options options = {.stride = PLAN_SHAPE(1 + row), .padding = PLAN_SHAPE(1)};
  plan_value values[4] = {plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &options)};
  plan_value dy = plan_sign(values[0]);
  plan_vjp(values, &dy, 1, wrt, 2, values + 1);
  values[3] = plan_sum_over(values[0], PLAN_AXES(0, 2, 3), false);
  assert_cuda_matches(values + 1, 3, 0);
}

// Weights that change are packed in each run, if there are enough pixels to repay that.
TEST(weights_are_packed_for_a_large_image) {
  plan_value x = whole_numbers(PLAN_F32, PLAN_SHAPE(1, 8, 50, 50), false);
  plan_value w = whole_numbers(PLAN_F32, PLAN_SHAPE(8, 8, 3, 3), false);
  plan_value y = plan_conv_with(x, w, PLAN_NONE, NULL), dx;
  plan_vjp(&y, &y, 1, &x, 1, &dx);
  assert_cuda_matches((plan_value[]){y, dx}, 2, 0);
}

TEST(side_sums_count_the_phases_of_a_single_row) {
  plan_value x = whole_numbers(PLAN_F32, PLAN_SHAPE(2, 8, 1, 20), false), values[2];
  plan_value w = whole_numbers(PLAN_F32, PLAN_SHAPE(8, 8, 3, 3), false);
  plan_conv_options options = {.stride = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1)};
  plan_value y = plan_conv_with(x, w, PLAN_NONE, &options);
  plan_vjp(&y, &y, 1, &x, 1, values);
  values[1] = plan_sum_over(values[0], PLAN_AXES(0, 2, 3), false);
  assert_cuda_matches(values, 2, 0);
}

// With a stride of 2, three taps reach some inputs twice and others once. The tap that those lack
// is no zero to be multiplied.
TEST_ROWS(an_infinite_gradient_reaches_only_its_window, 2) {
  int64_t groups = row ? 8 : 1;
  double dy_values[8 * 10] = {[4] = INFINITY};
  plan_value x = whole_numbers(PLAN_F32, PLAN_SHAPE(1, 8, 21), false), dx;
  plan_value w = test_random(PLAN_F32, PLAN_SHAPE(8, 8 / groups, 3), 1, 2);
  plan_value y = plan_conv_with(x, w, PLAN_NONE,
                                &(plan_conv_options){.stride = PLAN_SHAPE(2), .groups = groups});
  plan_value dy = test_input(PLAN_F32, PLAN_SHAPE(1, 8, 10), dy_values, 8 * 10);
  plan_vjp(&y, &dy, 1, &x, 1, &dx);
  assert_cuda_matches(&dx, 1, 0);
}

TEST(split_sums_give_the_same_bits_in_any_order_of_threads) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(4, 4, 30, 30), -1, 1), values[2];
  plan_value w = test_random(PLAN_F32, PLAN_SHAPE(12, 4, 3, 3), -1, 1);
  plan_value y = plan_conv_with(x, w, PLAN_NONE, NULL);
  plan_vjp(&y, &y, 1, &w, 1, values);
  values[1] = plan_sum_over(y, PLAN_AXES(0, 2, 3), false);
  assert_order_does_not_matter(values, 2);
}

// ---- Offsets past 2^31, with GRADPLAN_HUGE_TESTS=1 ----

// The operands are the far corners of one tensor's images, so that there is little to compute.
TEST_ROWS(operands_lie_beyond_two_billion_elements, test_setting("GRADPLAN_HUGE_TESTS", 0)) {
  const int64_t images = 24, channels = 4, side = 5000, corner = 12;
  size_t count;
  plan_value x = test_input_bytes(PLAN_U8, PLAN_SHAPE(images, channels, side, side), NULL);
  uint8_t *data = (uint8_t *)test_feeds(&count)->data;
  for (int64_t line = 0; line < images * channels * side; line++)
    for (int64_t i = 1; i <= corner; i++) data[(line + 1) * side - i] = (uint8_t)test_integer(0, 3);
  plan_value values[5], corners[5];
  for (int i = 0; i < 5; i++) { // each has its own, or they would share a copy
    corners[i] = plan_slice(x, 2, side - corner - i, side - i, 1);
    corners[i] = plan_cast(plan_slice(corners[i], 3, side - corner, side, 1), PLAN_F32);
  }
  plan_value w = whole_numbers(PLAN_F32, PLAN_SHAPE(8, channels, 3, 3), false);
  plan_conv_options padded = {.padding = PLAN_SHAPE(1)}, depthwise = {.groups = channels};
  values[0] = plan_matmul(corners[0], whole_numbers(PLAN_F32, PLAN_SHAPE(corner, 20), false));
  values[1] = plan_matmul(whole_numbers(PLAN_F32, PLAN_SHAPE(20, corner), false), corners[1]);
  values[2] = plan_conv_with(corners[2], w, PLAN_NONE, &padded);
  values[3] = plan_conv_with(corners[3], plan_slice(w, 1, 0, 1, 1), PLAN_NONE, &depthwise);
  plan_value y = plan_conv_with(corners[4], w, PLAN_NONE, &padded);
  plan_vjp(&y, &values[2], 1, &w, 1, &values[4]);
  assert_cuda_matches(values, 5, 0);
}

TEST_ROWS(results_lie_beyond_two_billion_elements, test_setting("GRADPLAN_HUGE_TESTS", 0)) {
  const int64_t side = 46400, terms = 4;
  plan_value a = test_random(PLAN_I32, PLAN_SHAPE(side, terms), 0, 7);
  plan_value b = test_random(PLAN_I32, PLAN_SHAPE(terms, side), 0, 7);
  plan_value y = plan_cast(plan_matmul(plan_cast(a, PLAN_F32), plan_cast(b, PLAN_F32)), PLAN_U8);
  test_tensor left = test_eval(a), right = test_eval(b), result;
  plan_error err;
  ASSERT_OK(test_try_eval(&y, 1, &(plan_options){PLAN_CUDA}, &result, &err), err);
  for (int64_t at = side * side - 1; at >= 0; at -= 10007) {
    double sum = 0;
    for (int64_t i = 0; i < terms; i++)
      sum += test_at(left, at / side * terms + i) * test_at(right, i * side + at % side);
    if (test_at(result, at) != sum) ck_abort_msg("element %lld is wrong", (long long)at);
  }
}

// ---- cuBLAS ----

static int64_t library_calls(void) {
  return standin_calls_of("cublasGemmEx") + standin_calls_of("cublasGemmStridedBatchedEx");
}

// Each operand is stored either way, in wider rows, and one or the other may serve the whole batch.
TEST_ROWS(large_plain_products_go_to_cublas, 12) {
  test_seed((uint64_t)row);
  use_multiprocessors(1);
  plan_dtype dtype = any_dtype();
  plan_value sides[2];
  for (int i = 0; i < 2; i++) {
    bool lengthwise = row >> i & 1;
    int64_t batch = row / 4 == i && (i == 0 || row & 1) ? 1 : 3, width = i ? 40 : 37,
            length = lengthwise ? 260 : width;
    plan_shape shape = PLAN_SHAPE(batch, lengthwise ? width : 260, length + 3);
    sides[i] = plan_slice(test_random(dtype, shape, -1, 1), 2, 0, length, 1);
    if (lengthwise == i) sides[i] = plan_transpose(sides[i], 1, 2);
  }
  plan_value values[2] = {plan_matmul(sides[0], sides[1])};
  if (row % 3) values[0] = plan_relu(values[0]);
  values[1] = plan_sum_over(values[0], PLAN_AXES(0, 1), false);
  assert_cuda_matches(values, row % 3 == 2 ? 2 : 1, 1e-4);
  ck_assert_int_gt(library_calls(), 0);
}

TEST_ROWS(half_products_go_to_cublas_if_both_sides_match, 3) {
  use_multiprocessors(1);
  plan_value a = whole_numbers(row ? PLAN_BF16 : PLAN_F16, PLAN_SHAPE(40, 300), false);
  plan_value b = whole_numbers(row == 1 ? PLAN_BF16 : PLAN_F16, PLAN_SHAPE(36, 300), false);
  a = test_input_bytes(plan_value_dtype(a), plan_value_shape(a), test_eval(plan_exp(a)).data);
  b = test_input_bytes(plan_value_dtype(b), plan_value_shape(b), test_eval(b).data);
  plan_value y = plan_matmul(plan_cast(a, PLAN_F32), plan_transpose(plan_cast(b, PLAN_F32), 0, 1));
  assert_cuda_matches(&y, 1, 1e-4);
  ck_assert_int_eq(library_calls(), row < 2);
}

TEST(a_short_sum_keeps_its_epilogue) {
  use_multiprocessors(1);
  plan_value a = test_random(PLAN_F32, PLAN_SHAPE(192, 32), -1, 1);
  plan_value y = plan_relu(plan_matmul(a, plan_transpose(a, 0, 1)));
  assert_cuda_matches(&y, 1, 1e-5);
  ck_assert_int_eq(library_calls(), 0);
}

// ---- Quantized weights ----

// For one token and for a prompt, which is large enough for cuBLAS, nothing but the result is
// stored.
TEST_ROWS(a_product_reads_the_blocks_of_its_weight, 4) {
  plan_block_format format = row % 2 ? PLAN_Q4_K : PLAN_Q4_0;
  plan_block_info info = plan_block_format_info(format);
  plan_value blocks =
      plan_buffer(test_graph(), "w", PLAN_U8, PLAN_SHAPE(4096, 2048 / info.values * info.bytes),
                  (plan_init){0});
  plan_value x = plan_input(test_graph(), "x", PLAN_F32, PLAN_SHAPE(row / 2 ? 512 : 1, 2048));
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_linear_with(x, plan_dequantize(blocks, format), PLAN_NONE));
  plan_error err;
  plan_t *plan = plan_lower(entry, &(plan_options){PLAN_CUDA}, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_stats stats = plan_get_stats(plan);
  ck_assert((strstr(plan_describe(plan), "block_matmul") == NULL) == (row / 2));
  ck_assert(stats.kernels == 1 && stats.prepared_bytes == 0 && stats.arena_bytes < 1 << 20);
  plan_free(plan);
}
