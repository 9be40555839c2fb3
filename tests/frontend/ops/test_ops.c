// The ops that are formulas or index arithmetic, on values small enough to work out by hand.
#include "tests/support/support.h"

#define F32(...) INPUT(PLAN_F32, PLAN_SHAPE(sizeof((double[]){__VA_ARGS__}) / 8), __VA_ARGS__)
#define I64(...) INPUT(PLAN_I64, PLAN_SHAPE(sizeof((double[]){__VA_ARGS__}) / 8), __VA_ARGS__)

static plan_value number(double value) { return plan_scalar(test_graph(), value); }

// 0, 1, 2... in this shape.
static plan_value counting(plan_shape shape) {
  size_t count = (size_t)plan_shape_count(shape);
  double *values = test_alloc(count * sizeof *values);
  for (size_t i = 0; i < count; i++) values[i] = (double)i;
  return test_input(PLAN_F32, shape, values, count);
}

static plan_value gradient(plan_value y, plan_value x) {
  plan_value grad;
  plan_grad(plan_sum(y), &x, 1, &grad);
  return grad;
}

TEST_BACKENDS(formulas_match_libm) {
  static const struct {
    plan_value (*ours)(plan_value);
    double (*exact)(double);
  } pairs[] = {{plan_ceil, ceil}, {plan_trunc, trunc}, {plan_tan, tan},   {plan_asin, asin},
               {plan_acos, acos}, {plan_atan, atan},   {plan_sinh, sinh}, {plan_cosh, cosh}};
  enum { COUNT = sizeof pairs / sizeof *pairs, POINTS = 9 };
  const double at[POINTS] = {-1, -0.75, -1e-9, 0, 0.3, 0.999999, 2.5, -INFINITY, NAN};
  plan_value x = test_input(PLAN_F64, PLAN_SHAPE(POINTS), at, POINTS), values[COUNT];
  for (int f = 0; f < COUNT; f++) values[f] = pairs[f].ours(x);
  test_tensor results[COUNT];
  test_eval_all(values, COUNT, results);
  for (int f = 0; f < COUNT; f++) {
    double expected[POINTS];
    for (int i = 0; i < POINTS; i++) expected[i] = pairs[f].exact(at[i]);
    ASSERT_ARRAY(results[f], 1e-14, expected, POINTS);
  }
}

TEST_BACKENDS(python_division_rounds_down) {
  plan_value a = I64(-7, 7, -7, 7, -6, -5), b = I64(2, -2, -2, 2, 2, 0);
  ASSERT_VALUES(test_eval(plan_floor_div(a, b)), -4, -4, 3, 3, -3, 0);
  ASSERT_VALUES(test_eval(plan_remainder(a, b)), 1, -1, -1, 1, 0, -5);
  // 1 / 0.1 rounds up to 10, but 0.1 is a little more than a tenth.
  ASSERT_VALUES(test_eval(plan_floor_div(F32(1, -7, -1), F32(0.1, 2, 0))), 9, -4, -INFINITY);
}

TEST_BACKENDS(clamp_passes_nan_and_the_gradient_at_its_bounds) {
  plan_value x = F32(-2, -1, 0, 1, 2), y = plan_clamp(x, number(-1), number(1));
  ASSERT_VALUES(test_eval(y), -1, -1, 0, 1, 1);
  ASSERT_VALUES(test_eval(gradient(y, x)), 0, 1, 1, 1, 0);
  ASSERT_VALUES(test_eval(plan_clamp(F32(NAN, 1), F32(0, NAN), PLAN_NONE)), NAN, NAN);
}

TEST_BACKENDS(activations_stay_finite) {
  plan_value x = F32(-200, 0, 200);
  ASSERT_VALUES(test_eval(gradient(plan_elu(x, 2), x)), 0, 2, 1);
  ASSERT_VALUES(test_eval(gradient(plan_silu(x), x)), 0, 0.5, 1);
  ASSERT_VALUES(test_eval(plan_log_sigmoid(x)), -200, -M_LN2, 0);
}

TEST(a_function_of_scalars_is_a_scalar) {
  plan_value scale = plan_rsqrt(plan_floor_div(plan_ceil(number(8.5)), number(2)));
  ASSERT_VALUES(test_eval(plan_mul(F32(3), plan_clamp(scale, number(0), number(1)))), 1.5);
}

TEST_BACKENDS(reductions_drop_or_keep_axes) {
  plan_value x = counting(PLAN_SHAPE(2, 3));
  ASSERT_SHAPE(plan_value_shape(plan_max_over(x, PLAN_AXES(-1), true)), PLAN_SHAPE(2, 1));
  ASSERT_SHAPE(plan_value_shape(plan_sum(x)), PLAN_SCALAR);
  ASSERT_VALUES(test_eval(plan_variance_over(x, PLAN_AXES(0), false, 1)), 4.5, 4.5, 4.5);
  ASSERT_VALUES(test_eval(plan_sum(INPUT(PLAN_U8, PLAN_SHAPE(2), 200, 200))), 400);
  ASSERT_VALUES(test_eval(plan_cumsum(plan_gt(x, number(0)), 1)), 0, 1, 2, 1, 2, 3);
}

TEST_BACKENDS(top_k_orders_nan_ties_and_infinities) {
  plan_value x = F32(3, -INFINITY, 7, NAN, 7, -INFINITY), indices;
  plan_value largest = plan_top_k(x, 6, 0, &indices);
  ASSERT_VALUES(test_eval(largest), NAN, 7, 7, 3, -INFINITY, -INFINITY);
  ASSERT_VALUES(test_eval(indices), 3, 2, 4, 0, 1, 5);
  ASSERT_VALUES(test_eval(gradient(plan_top_k(x, 2, 0, NULL), x)), 0, 0, 1, 1, 0, 0);
  ASSERT_SHAPE(test_eval(plan_top_k(x, 0, 0, NULL)).shape, PLAN_SHAPE(0));
}

TEST_BACKENDS(einsum_and_vector_products) {
  plan_value m = counting(PLAN_SHAPE(2, 2)), v = F32(1, 10);
  ASSERT_VALUES(test_eval(plan_matmul(v, m)), 20, 31);
  ASSERT_VALUES(test_eval(plan_matmul(m, v)), 10, 32);
  ASSERT_VALUES(test_eval(plan_einsum("ii", &m, 1)), 3);
  ASSERT_VALUES(test_eval(plan_einsum("ba", &m, 1)), 0, 2, 1, 3);
  ASSERT_VALUES(test_eval(plan_einsum("...j, j, k -> k...", (plan_value[]){m, v, v}, 3)), 10, 32,
                100, 320);
}

TEST(slices_follow_python) {
  plan_value x = counting(PLAN_SHAPE(5));
  ASSERT_VALUES(test_eval(plan_slice(x, 0, -4, INT64_MAX, 2)), 1, 3);
  ASSERT_VALUES(test_eval(plan_slice(x, 0, INT64_MAX, INT64_MIN, -2)), 4, 2, 0);
  ASSERT_VALUES(test_eval(plan_slice(x, 0, 3, 0, INT64_MIN)), 3);
  ASSERT_VALUES(test_eval(plan_slice(x, 0, 1, 9, INT64_MAX)), 1);
  ASSERT_SHAPE(plan_value_shape(plan_slice(x, 0, 1, 3, -1)), PLAN_SHAPE(0));
}

TEST_BACKENDS(padding_and_repeating) {
  plan_value x = F32(1, 2, 3);
  ASSERT_VALUES(test_eval(plan_pad(x, 0, -1, 2, 9)), 2, 3, 9, 9);
  ASSERT_VALUES(test_eval(plan_pad_edges(x, 0, 2, 1, PLAN_PAD_REFLECT)), 3, 2, 1, 2, 3, 2);
  ASSERT_VALUES(test_eval(plan_pad_edges(x, 0, 2, 1, PLAN_PAD_REPLICATE)), 1, 1, 1, 2, 3, 3);
  ASSERT_VALUES(test_eval(plan_pad_edges(x, 0, 2, 1, PLAN_PAD_CIRCULAR)), 2, 3, 1, 2, 3, 1);
  ASSERT_VALUES(test_eval(plan_tile(plan_roll(x, 0, -4), PLAN_SHAPE(2))), 2, 3, 1, 2, 3, 1);
  ASSERT_VALUES(test_eval(plan_triu(counting(PLAN_SHAPE(2, 3)), 1)), 0, 1, 2, 0, 0, 5);
}

TEST_BACKENDS(an_index_may_cover_only_a_corner) {
  plan_value x = counting(PLAN_SHAPE(2, 3)), index = INPUT(PLAN_I32, PLAN_SHAPE(1, 2), 2, 2);
  ASSERT_VALUES(test_eval(plan_gather(x, 1, index)), 2, 2);
  ASSERT_VALUES(test_eval(plan_scatter(x, 1, index, x)), 0, 1, 1, 3, 4, 5);
  ASSERT_VALUES(test_eval(plan_scatter_add(x, 1, index, number(10))), 0, 1, 22, 3, 4, 5);
  ASSERT_VALUES(test_eval(plan_index_select(x, -1, index)), 2, 2, 5, 5);
  ASSERT_VALUES(test_eval(plan_one_hot(index, PLAN_F32, 3)), 0, 0, 1, 0, 0, 1);
}

TEST_BACKENDS(an_index_out_of_range_fails_the_run) {
  plan_value x = F32(1, 2, 3), two = INPUT(PLAN_I64, PLAN_SCALAR, 2);
  ASSERT_FAILS(plan_gather(x, 0, I64(3)), PLAN_OUT_OF_RANGE, "gather: index");
  ASSERT_FAILS(plan_scatter(x, 0, I64(-1), x), PLAN_OUT_OF_RANGE, "scatter: index");
  ASSERT_FAILS(plan_index_select(x, 0, I64(0, 3)), PLAN_OUT_OF_RANGE, "index_select: index");
  ASSERT_FAILS(plan_one_hot(I64(0x1p32), PLAN_F32, 3), PLAN_OUT_OF_RANGE, "one_hot: index");
  ASSERT_FAILS(plan_slice_at(x, 0, two, 2), PLAN_OUT_OF_RANGE, "slice_at: start");
  ASSERT_FAILS(plan_update_at(x, 0, two, F32(8, 9)), PLAN_OUT_OF_RANGE, "update_at: start");
  ASSERT_VALUES(test_eval(plan_update_at(x, 0, two, F32(9))), 1, 2, 9);
}

TEST_BACKENDS(pools_count_the_right_taps) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(1, 1, 4), 3, 6, 9, 12);
  plan_pool_options options = {
      .stride = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1), .ceil_mode = true};
  ASSERT_VALUES(test_eval(plan_max_pool(x, PLAN_SHAPE(3), &options)), 6, 12, 12);
  ASSERT_VALUES(test_eval(plan_avg_pool(x, PLAN_SHAPE(3), &options)), 3, 9, 6);
  options.exclude_padding = true;
  ASSERT_VALUES(test_eval(plan_avg_pool(x, PLAN_SHAPE(3), &options)), 4.5, 9, 12);
  ASSERT_VALUES(test_eval(plan_adaptive_avg_pool(x, PLAN_SHAPE(3))), 4.5, 7.5, 10.5);
  ASSERT_VALUES(test_eval(gradient(plan_adaptive_max_pool(x, PLAN_SHAPE(3)), x)), 0, 1, 1, 1);
}

TEST_BACKENDS(transposed_convolution_and_resizing) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(1, 1, 2), 4, 8);
  plan_value weight = INPUT(PLAN_F32, PLAN_SHAPE(1, 1, 3), 1, 10, 100);
  plan_conv_options options = {
      .stride = PLAN_SHAPE(2), .padding = PLAN_SHAPE(1), .output_padding = PLAN_SHAPE(1)};
  ASSERT_VALUES(test_eval(plan_conv_transpose_with(x, weight, F32(1), &options)), 41, 409, 81, 801);
  ASSERT_VALUES(test_eval(plan_resize(x, PLAN_SHAPE(3), PLAN_RESIZE_NEAREST)), 4, 4, 8);
  ASSERT_VALUES(test_eval(plan_resize(x, PLAN_SHAPE(4), PLAN_RESIZE_LINEAR)), 4, 5, 7, 8);
  ASSERT_VALUES(test_eval(plan_resize(x, PLAN_SHAPE(3), PLAN_RESIZE_LINEAR_CORNERS)), 4, 6, 8);
}

TEST_ROWS_BACKENDS(a_filter_larger_than_its_image_is_still_im2col, 24) {
  int64_t size = 3 + row % 3, gap = 1 + row / 3 % 2, half = gap * (size / 2);
  plan_conv_options options = {.stride = PLAN_SHAPE(1 + row / 6 % 2),
                               .dilation = PLAN_SHAPE(gap),
                               .padding = PLAN_SHAPE(half, half + row / 12),
                               .padding_after = PLAN_SHAPE(half + row / 12, half)};
  plan_window_options windows = {.stride = options.stride,
                                 .dilation = options.dilation,
                                 .padding = options.padding,
                                 .padding_after = options.padding_after};
  plan_value x = test_random(PLAN_F64, PLAN_SHAPE(2, 3, 1, 2), -1, 1);
  plan_value weight = test_random(PLAN_F64, PLAN_SHAPE(4, 3, size, size), -1, 1);
  plan_value y = plan_flatten(plan_conv_with(x, weight, PLAN_NONE, &options), 2, 3);
  plan_value expected =
      plan_matmul(plan_flatten(weight, 1, -1), plan_unfold(x, PLAN_SHAPE(size), &windows));
  ASSERT_CLOSE(test_eval(y), test_eval(expected), 1e-12);
  for (int i = 0; i < 2; i++)
    ASSERT_CLOSE(test_eval(gradient(plan_square(y), i ? x : weight)),
                 test_eval(gradient(plan_square(expected), i ? x : weight)), 1e-12);
}

TEST_BACKENDS(unfold_is_im2col_and_fold_its_transpose) {
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(2, 3, 5, 6), -1, 1);
  plan_value weight = test_random(PLAN_F32, PLAN_SHAPE(4, 3, 2, 3), -1, 1);
  plan_value columns = plan_unfold(x, PLAN_SHAPE(2, 3), NULL);
  ASSERT_CLOSE(test_eval(plan_matmul(plan_flatten(weight, 1, -1), columns)),
               test_eval(plan_flatten(plan_conv_with(x, weight, PLAN_NONE, NULL), 2, 3)), 1e-5);
  plan_value factors = test_random(PLAN_F32, plan_value_shape(columns), -1, 1);
  ASSERT_CLOSE(test_eval(plan_fold(factors, PLAN_SHAPE(5, 6), PLAN_SHAPE(2, 3), NULL)),
               test_eval(gradient(plan_mul(columns, factors), x)), 1e-5);
}
