// Products, convolutions and attention on tensor cores, against the interpreter; and what cuBLAS is
// given of half floats.
#include "tests/codegen/cuda/devices.h"

#include <string.h>

static const plan_dtype dtypes[] = {PLAN_BF16, PLAN_F16, PLAN_F32};

static char *source_of(const plan_value *values, size_t count, const plan_options *options) {
  plan_entry *entry = plan_entry_new(test_graph());
  for (size_t i = 0; i < count; i++) plan_output(entry, test_printf("y%zu", i), values[i]);
  char *source = plan_stage_text(entry, PLAN_STAGE_CUDA, options, NULL);
  char *copy = test_printf("%s", source);
  plan_text_free(source);
  return copy;
}

// Every value is within `tolerance` of its tensor's largest. Returns the source.
static const char *check(const plan_value *values, size_t count, double tolerance) {
  plan_error err;
  plan_options options = {PLAN_CUDA, .allow_tf32 = true};
  test_tensor expected[4], got[4];
  test_eval_all(values, count, expected);
  ASSERT_OK(test_try_eval(values, count, &options, got, &err), err);
  ck_assert_int_eq(standin()->idle_barriers, 0);
  for (size_t i = 0; i < count; i++) {
    double largest = 0, worst = 0;
    for (int64_t at = 0; at < plan_shape_count(got[i].shape); at++) {
      double error = fabs(test_at(got[i], at) - test_at(expected[i], at));
      largest = fmax(largest, fabs(test_at(expected[i], at)));
      worst = error <= worst || isnan(worst) ? worst : error;
    }
    ck_assert_msg(worst <= tolerance * largest, "value %zu is off by %g of %g", i, worst, largest);
  }
  return source_of(values, count, &options);
}

// Every dtype holds these and their products' sums in f32, so results must be the same.
static plan_value small_integers(plan_dtype dtype, plan_shape shape) {
  plan_value x = plan_cast(test_random(PLAN_I32, shape, -3, 4), dtype);
  return test_input_bytes(dtype, shape, test_eval(x).data);
}

static plan_value matrix(plan_dtype dtype, int64_t rows, int64_t columns, bool transposed) {
  return transposed ? plan_transpose(small_integers(dtype, PLAN_SHAPE(columns, rows)), 0, 1)
                    : small_integers(dtype, PLAN_SHAPE(rows, columns));
}

static const char *instruction_for(plan_dtype dtype) {
  return test_printf("  multiply_%s(v", plan_dtype_name(dtype));
}

// Too small for cuBLAS. Sizes that are multiples of 8 are copied, and odd ones pass through
// registers.
TEST_ROWS(products, test_setting("GRADPLAN_SEEDS", 12)) {
  test_seed((uint64_t)row);
  use_multiprocessors(PICK(2, 2, 108));
  plan_dtype dtype = dtypes[row % 3];
  int64_t unit = PICK(1, 2, 8, 8), m = unit * test_integer(8 / unit, 64 / unit),
          n = unit * test_integer(8 / unit, 64 / unit), k = unit * test_integer(2, 120 / unit);
  plan_value y = plan_matmul(matrix(dtype, m, k, row / 3 % 2), matrix(dtype, k, n, row / 6 % 2));
  ck_assert(strstr(check(&y, 1, 0), instruction_for(dtype)));
}

TEST_ROWS(convolutions_in_each_direction, test_setting("GRADPLAN_SEEDS", 6)) {
  test_seed((uint64_t)row);
  use_multiprocessors(PICK(1, 1, 108));
  plan_dtype dtype = dtypes[row % 3];
  bool is_large = row % 6 == 0; // enough for the largest tile
  if (is_large) use_multiprocessors(1);
  int64_t ins = is_large ? 16 : PICK(3, 8, 20), outs = is_large ? 128 : PICK(8, 18, 40),
          size = PICK(1, 3, 3);
  plan_value wrt[] = {small_integers(dtype, PLAN_SHAPE(2, ins, is_large ? 16 : 7, 8)),
                      small_integers(dtype, PLAN_SHAPE(outs, ins, size, size))};
  plan_value x =
      plan_permute(small_integers(dtype, PLAN_SHAPE(2, 8, 8, ins)), PLAN_AXES(0, 3, 1, 2));
  if (row % 2 == 0) wrt[0] = x; // channels last
  plan_conv_options options = {.stride = PLAN_SHAPE(1 + row / 3 % 2), .padding = PLAN_SHAPE(1)};
  plan_value values[4] = {plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &options)};
  plan_value dy = small_integers(dtype, plan_value_shape(values[0]));
  plan_vjp(values, &dy, 1, wrt, 2, values + 1);
  values[3] = plan_sum_over(plan_cast(values[0], PLAN_F32), PLAN_AXES(0, 2, 3), false);
  ck_assert(strstr(check(values, 4, 0), instruction_for(dtype)));
}

// With its three gradients.
static void attend(plan_dtype dtype, int64_t queries, int64_t keys, int64_t depth,
                   const plan_attention_options *options, plan_value out[4]) {
  plan_value wrt[3];
  for (int i = 0; i < 3; i++)
    wrt[i] = test_random(dtype, PLAN_SHAPE(2, i ? keys : queries, depth), -1, 1);
  out[0] = plan_attention(wrt[0], wrt[1], wrt[2], options);
  plan_value dy = test_random(dtype, plan_value_shape(out[0]), -1, 1);
  plan_vjp(out, &dy, 1, wrt, 3, out + 1);
}

TEST_ROWS(attention_in_both_directions, test_setting("GRADPLAN_SEEDS", 6)) {
  test_seed((uint64_t)row);
  standin()->architecture = row % 2 ? 86 : 80;
  plan_dtype dtype = dtypes[row % 3];
  int64_t queries = test_integer(8, 80), keys = row % 6 == 0 ? 150 : test_integer(8, 80);
  plan_attention_options options = {.causal = row % 2, .dropout = row % 6 == 4 ? 0.3 : 0};
  options.dropout_key = INPUT(PLAN_I64, PLAN_SCALAR, row);
  if (row % 6 == 2) options.mask = test_random(PLAN_BOOL, PLAN_SHAPE(queries, keys), 0, 2);
  plan_value values[4];
  attend(dtype, queries, keys, row % 6 == 3 ? 128 : PICK(6, 16, 24), &options, values);
  const char *source = check(values, 4, dtype == PLAN_BF16 ? 0.012 : 0.002);
  int kernels = 0;
  for (const char *at = source; (at = strstr(at, "__global__")); at++) {
    const char *product = strstr(at, instruction_for(dtype)), *next = strstr(at + 1, "__global__");
    kernels += product && (!next || product < next);
  }
  ck_assert_int_eq(kernels, 3);
}

TEST(attention_that_was_widened_on_purpose_keeps_f32) {
  plan_value x = plan_cast(test_random(PLAN_BF16, PLAN_SHAPE(16, 16), -1, 1), PLAN_F32);
  plan_value y = plan_attention(x, x, x, NULL);
  assert_cuda_matches(&y, 1, 1e-5);
}

// Such a multiprocessor has 100 KiB, of which the driver keeps 1 for each block.
TEST_ROWS(two_blocks_of_attention_fit_a_consumer_card, 4) {
  plan_value values[4];
  attend(dtypes[row / 2 * 2], 1024, 1024, 128, NULL, values);
  const char *at = source_of(values, 4, &(plan_options){.cuda_arch = 86, .allow_tf32 = row % 2});
  int kernels = 0;
  for (; (at = strstr(at, "shared[]; //")); kernels++)
    ck_assert_int_le(strtol(at += strlen("shared[]; //"), NULL, 10), 49 << 10);
  ck_assert_int_ge(kernels, 3);
}

// ---- cuBLAS ----

TEST_ROWS(cublas_rounds_and_adds_a_bias_by_itself, 6) {
  use_multiprocessors(1);
  plan_dtype dtype = dtypes[row % 3];
  plan_value bias = row < 3 ? small_integers(dtype, PLAN_SHAPE(72)) : PLAN_NONE;
  plan_value x = test_random(dtype, PLAN_SHAPE(2, 40, 64), -1, 1);
  plan_value y = plan_linear_with(x, matrix(dtype, 72, 64, row % 2), bias);
  ck_assert(!strstr(check(&y, 1, 0.004), "__global__"));
  ck_assert_int_eq(standin_calls_of(row < 3 ? "cublasLtMatmul" : "cublasGemmEx"), 1);
}

// Heads that are joined again, on either side and either way round; then an epilogue.
TEST_ROWS(an_operand_that_is_no_view_is_stored_for_cublas, 4) {
  use_multiprocessors(1);
  plan_value heads = test_random(PLAN_BF16, PLAN_SHAPE(2, 4, 40, 16), -1, 1);
  plan_value x = plan_reshape(plan_transpose(heads, 1, 2), PLAN_SHAPE(80, 64));
  if (row % 2) x = plan_transpose(x, 0, 1);
  plan_value y = row / 2 ? plan_matmul(matrix(PLAN_BF16, 72, plan_dim(x, 0), false), x)
                         : plan_matmul(x, matrix(PLAN_BF16, plan_dim(x, 1), 72, false));
  y = plan_relu(y);
  check(&y, 1, 0.004);
  ck_assert_int_eq(standin_calls_of("cublasGemmEx"), 1);
}

// In all three directions. A stride, padding or the channels first leave it to the tiles.
TEST_ROWS(a_pointwise_convolution_is_a_product_for_cublas, 5) {
  use_multiprocessors(1);
  plan_shape to_first = row == 4 ? PLAN_AXES(0, 1, 2, 3) : PLAN_AXES(0, 3, 1, 2);
  plan_shape shape = row == 4 ? PLAN_SHAPE(2, 64, 6, 6) : PLAN_SHAPE(2, 6, 6, 64);
  plan_value wrt[] = {plan_permute(small_integers(PLAN_BF16, shape), to_first),
                      small_integers(PLAN_BF16, PLAN_SHAPE(72, 64, 1, 1))};
  plan_conv_options options = {.stride = PLAN_SHAPE(1 + (row == 2)),
                               .padding = PLAN_SHAPE(row == 3)};
  plan_value bias = row == 1 ? small_integers(PLAN_BF16, PLAN_SHAPE(72)) : PLAN_NONE;
  plan_value values[3] = {plan_conv_with(wrt[0], wrt[1], bias, &options)};
  int64_t side = plan_dim(values[0], 2);
  plan_value dy = small_integers(PLAN_BF16, PLAN_SHAPE(2, side, side, 72));
  dy = plan_permute(dy, PLAN_AXES(0, 3, 1, 2));
  plan_vjp(values, &dy, 1, wrt, 2, values + 1);
  values[0] = plan_permute(values[0], PLAN_AXES(0, 2, 3, 1));
  check(values, 3, 0);
  int64_t calls = standin_calls_of("cublasGemmEx") + standin_calls_of("cublasLtMatmul");
  ck_assert_int_eq(calls, row < 2 ? 3 : row == 4);
}
