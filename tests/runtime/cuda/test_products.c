// Row-major products on a column-major cuBLAS, with every transposition, and padded rows.
#include "runtime/cuda/backend.h"
#include "runtime/cuda/run.h"
#include "tests/runtime/cuda/trainer.h"

#include <stdlib.h>

enum { M = 3, N = 5, K = 4, ROOM = 128, BYTES = ROOM * sizeof(double) };

static double element(const image_product *p, const double *values, int which, int64_t matrix,
                      int64_t row, int64_t column) {
  bool transposed = which == 0 ? p->transpose_left : which == 1 && p->transpose_right;
  int64_t at = transposed ? column * p->leading[which] + row : row * p->leading[which] + column;
  return values[matrix * p->batch_stride[which] + at];
}

TEST_ROWS(a_product_matches_three_loops, 8) {
  image_product p = {PLAN_F64,
                     row & 1,
                     row & 2,
                     .m = M,
                     .n = N,
                     .k = K,
                     .batch = row & 4 ? 2 : 1,
                     .leading = {6, 7, 8},
                     .batch_stride = {40, 0, 50}};
  plan_error err;
  const cuda_device *device;
  ASSERT_OK(cuda_device_open(0, &device, &err), err);
  ck_assert_msg(cuda_blas_available(&err), "%s", err.message);
  ASSERT_OK(cuda_enter(device, &err), err);
  cuda_runner d = {.loaded = &(cuda_plan){device, .workspace_bytes = 4 << 20},
                   .stream = NV_CU_STREAM_PER_THREAD};
  ASSERT_OK(cuda_allocate(4 << 20, &d.workspace, &err), err);
  ASSERT_OK(cuda_products_open(&d, &err), err);
  double values[3][ROOM];
  void *buffers[3];
  for (int i = 0; i < 3; i++) {
    for (int j = 0; j < ROOM; j++) values[i][j] = (double)test_integer(-9, 9);
    ASSERT_OK(cuda_allocate(BYTES, &buffers[i], &err), err);
    ASSERT_OK(cuda_copy(buffers[i], values[i], BYTES, COPY_TO_DEVICE, d.stream, &err), err);
  }
  ASSERT_OK(cuda_product(&d, &p, buffers, &err), err);
  ASSERT_OK(cuda_copy(values[2], buffers[2], BYTES, COPY_TO_HOST, d.stream, &err), err);
  ASSERT_CUDA(cuStreamSynchronize(d.stream));

  for (int64_t at = 0; at < p.batch * M * N; at++) {
    int64_t matrix = at / N / M, i = at / N % M, j = at % N;
    double sum = 0;
    for (int k = 0; k < K; k++)
      sum += element(&p, values[0], 0, matrix, i, k) * element(&p, values[1], 1, matrix, k, j);
    ck_assert_double_eq(element(&p, values[2], 2, matrix, i, j), sum);
  }
  cuda_products_close(&d);
  cuda_release(d.workspace);
  for (int i = 0; i < 3; i++) cuda_release(buffers[i]);
}

// 2049 needs 12 bits, and TF32 has 11.
TEST_ROWS(tf32_is_used_only_on_request, 2) {
  enum { SIDE = 128 };
  setenv("STANDIN_MULTIPROCESSORS", "1", 1); // which a small product fills
  plan_value left = test_random(PLAN_F32, PLAN_SHAPE(SIDE, SIDE), 2049, 2049);
  plan_value product = plan_matmul(left, test_random(PLAN_F32, PLAN_SHAPE(SIDE, SIDE), 1, 1));
  plan_options options = plan_options_default();
  options.backend = PLAN_CUDA;
  options.allow_tf32 = row;
  test_tensor result;
  plan_error err;
  ASSERT_OK(test_try_eval(&product, 1, &options, &result, &err), err);
  ck_assert_int_eq(standin_calls_of("cublasGemmEx"), 1);
  ck_assert_double_eq(fabs(test_at(result, 0) / SIDE - 2049), row);
}
