// The contraction generator at sizes that take several blocks, tasks and ragged tiles. Operands are
// small whole numbers, so that every order of summing gives the same bits.
#include "tests/support/support.h"

#define ON_CPU(count) (plan_backend_available(PLAN_CPU, NULL) ? (count) : 0)

static plan_value whole_numbers(plan_dtype dtype, plan_shape shape, bool as_weights) {
  if (!as_weights) return plan_cast(test_random(PLAN_I32, shape, -2, 3), dtype);
  plan_value uniform =
      plan_param(test_graph(), "w", dtype, shape, plan_init_of(PLAN_INIT_UNIFORM, -2, 3));
  return plan_floor(uniform);
}

static int64_t pick(const int64_t *choices, int count) {
  return choices[test_integer(0, count - 1)];
}
#define PICK(...)                                                                                  \
  pick((const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

static void assert_fused_is_exact(const plan_value *values, size_t count) {
  plan_error err;
  test_tensor expected[4], fused[4];
  test_eval_all(values, count, expected);
  plan_options options = plan_options_default();
  options.vector_width = (int32_t)PICK(0, 0, 4, 16);
  options.threads = (int32_t)PICK(1, 3);
  options.no_winograd = true;
  ASSERT_OK(test_try_eval(values, count, &options, fused, &err), err);
  for (size_t i = 0; i < count; i++) ASSERT_CLOSE(fused[i], expected[i], 0);
}

static plan_value matrix(plan_dtype dtype, int64_t batch, int64_t rows, int64_t columns,
                         bool as_weights) {
  bool transposed = PICK(0, 1);
  plan_shape shape =
      transposed ? PLAN_SHAPE(batch, columns, rows) : PLAN_SHAPE(batch, rows, columns);
  plan_value x = whole_numbers(dtype, shape, as_weights);
  return transposed ? plan_transpose(x, 1, 2) : x;
}

TEST_ROWS(products, ON_CPU(test_setting("GRADPLAN_SEEDS", 30))) {
  test_seed((uint64_t)row);
  plan_dtype dtype = (plan_dtype)PICK(PLAN_F32, PLAN_F32, PLAN_F64);
  int64_t m = PICK(1, 2, 7, 64, 131, 517), n = PICK(1, 3, 16, 96, 257, 600),
          k = PICK(2, 33, 512, 1031);
  if (m * n < 2000 && PICK(0, 1)) k = 20011;
  int64_t batch = m * n * k < 4000000 ? PICK(1, 3) : 1;
  plan_value a = matrix(dtype, batch, m, k, false),
             b = matrix(dtype, PICK(1, batch), k, n, PICK(0, 1));
  plan_value y = plan_relu(plan_add(plan_matmul(a, b), whole_numbers(dtype, PLAN_SHAPE(n), false)));
  assert_fused_is_exact((plan_value[]){y, plan_sum_over(y, PLAN_AXES(0, 1), false)},
                        (size_t)PICK(1, 2));
}

TEST_ROWS(convolutions, ON_CPU(test_setting("GRADPLAN_SEEDS", 30))) {
  test_seed((uint64_t)row);
  int64_t groups = PICK(1, 1, 1, 2, 20),
          ins = groups == 20 ? PICK(1, 1, 2) : PICK(1, 3, 16, 70, 300);
  int64_t outs = groups == 20 ? PICK(1, 1, 2) : PICK(2, 16, 41);
  int64_t height = ins > 16 ? PICK(7, 10) : PICK(14, 29, 90),
          width = ins > 16 ? PICK(7, 13) : PICK(14, 37, 101);
  plan_conv_options options = {.stride = PLAN_SHAPE(PICK(1, 1, 2), PICK(1, 1, 2, 3)),
                               .padding = PLAN_SHAPE(PICK(0, 1, 4), PICK(0, 1)),
                               .dilation = PLAN_SHAPE(PICK(1, 1, 2), PICK(1, 1, 1, 2)),
                               .groups = groups};
  plan_value wrt[] = {
      whole_numbers(PLAN_F32, PLAN_SHAPE(PICK(1, 5), groups * ins, height, width), false),
      whole_numbers(PLAN_F32, PLAN_SHAPE(groups * outs, ins, PICK(1, 3, 3), PICK(1, 2, 3, 3)),
                    PICK(0, 1))};
  plan_value values[4] = {plan_conv_with(wrt[0], wrt[1], PLAN_NONE, &options)};
  plan_value dy = whole_numbers(PLAN_F32, plan_value_shape(values[0]), false);
  plan_grad(plan_sum(plan_mul(values[0], dy)), wrt, 2, values + 1);
  values[3] = plan_sum_over(values[1], PLAN_AXES(0, 2, 3), false);
  assert_fused_is_exact(values, (size_t)PICK(3, 4));
}

// The bound that the manual states.
#define WINOGRAD_ERROR 1e-5

TEST_ROWS(winograd_stays_within_its_error, ON_CPU(6)) {
  static const int64_t cases[][6] = {// batch, ins, outs, height, width, padding
                                     {1, 64, 64, 28, 28, 1},  {2, 67, 45, 13, 30, 1},
                                     {1, 256, 200, 7, 7, 1},  {3, 48, 96, 17, 9, 0},
                                     {1, 512, 64, 14, 14, 1}, {1, 40, 40, 5, 150, 3}};
  const int64_t *size = cases[row];
  plan_value x =
      plan_relu(test_random(PLAN_F32, PLAN_SHAPE(size[0], size[1], size[3], size[4]), -1, 1));
  plan_value y = plan_conv(x, "conv", size[2], PLAN_SHAPE(3),
                           &(plan_conv_options){.padding = PLAN_SHAPE(size[5])});
  y = plan_abs(y);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", y);
  char *description = plan_stage_text(entry, NULL, PLAN_STAGE_PLAN, NULL);
  ASSERT_CONTAINS(description, "from_winograd + bias");
  plan_text_free(description);

  plan_error err;
  plan_options options = plan_options_default();
  test_tensor expected = test_eval(y), fused;
  ASSERT_OK(test_try_eval(&y, 1, &options, &fused, &err), err);
  double largest = 0, worst = 0;
  for (int64_t i = 0; i < expected.count; i++) {
    double error = fabs(test_at(fused, i) - test_at(expected, i));
    largest = fmax(largest, test_at(expected, i));
    worst = error <= worst ? worst : error;
  }
  ck_assert_double_le(worst / largest, WINOGRAD_ERROR);
}

TEST_ROWS(openblas_gives_the_same_products, ON_CPU(1)) {
  plan_error err;
  plan_options options = plan_options_default();
  options.use_blas = true;
  for (int transposed = 0; transposed < 4; transposed++) {
    plan_value a = whole_numbers(PLAN_F32, PLAN_SHAPE(9, 9), false),
               b = whole_numbers(PLAN_F32, PLAN_SHAPE(9, 9), false);
    plan_value y = plan_relu(
        plan_matmul(plan_transpose(a, 0, transposed & 1), plan_transpose(b, 0, transposed >> 1)));
    test_tensor fused;
    plan_status status = test_try_eval(&y, 1, &options, &fused, &err);
    if (status == PLAN_UNAVAILABLE)
      ASSERT_ERROR(err, PLAN_UNAVAILABLE, "OpenBLAS");
    else
      ASSERT_CLOSE(fused, test_eval(y), 0);
  }
}
