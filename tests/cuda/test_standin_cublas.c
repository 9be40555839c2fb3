// The stand-in for cuBLAS against OpenBLAS's Fortran interface, whose conventions cuBLAS follows:
// they must agree on every result, and on which arguments are valid.
#include "tests/cuda/kernels.h"

#include <cublas_v2.h>
#include <dlfcn.h>

#define ROOM 64 // elements for each matrix
#define CASES 400

typedef void fortran_sgemm(const char *, const char *, const int *, const int *, const int *,
                           const float *, const float *, const int *, const float *, const int *,
                           const float *, float *, const int *);

static bool blas_refused;

// BLAS reports a bad argument by calling this, which a program may replace.
// NOLINTNEXTLINE(readability-identifier-naming)
int xerbla_(const char *name, const int *argument, int length) {
  (void)name, (void)argument, (void)length;
  blas_refused = true;
  return 0;
}

// NOLINTBEGIN(performance-no-int-to-ptr)
TEST(products_match_openblas) {
  void *library = dlopen("libopenblas.so.0", RTLD_NOW);
  if (!library) test_skip("OpenBLAS is missing");
  fortran_sgemm *sgemm = (fortran_sgemm *)dlsym(library, "sgemm_");
  use_device(0);
  cublasHandle_t handle = NULL;
  ck_assert(!cublasCreate(&handle));
  CUdeviceptr device = device_ramp(6 * ROOM);
  float *on_device = (float *)(uintptr_t)device;

  int valid = 0;
  for (int i = 0; i < CASES; i++) {
    float host[3][2][ROOM]; // A, B and C, for a batch of two. Small integers sum exactly.
    for (int e = 0; e < 6 * ROOM; e++) ((float *)host)[e] = (float)test_integer(-4, 4);
    ASSERT_CUDA(cuMemcpyHtoD(device, host, sizeof host));
    int m = (int)test_integer(1, 5), n = (int)test_integer(1, 5), k = (int)test_integer(1, 5);
    int lda = (int)test_integer(2, 7), ldb = (int)test_integer(2, 7), ldc = (int)test_integer(2, 7);
    bool ta = test_integer(0, 1), tb = test_integer(0, 1);
    float alpha = (float)test_integer(1, 2), beta = (float)test_integer(0, 2);

    blas_refused = false;
    for (int b = 0; b < 2; b++)
      sgemm(ta ? "T" : "N", tb ? "T" : "N", &m, &n, &k, &alpha, host[0][b], &lda, host[1][b], &ldb,
            &beta, host[2][b], &ldc);
    cublasStatus_t status = cublasGemmStridedBatchedEx(
        handle, ta ? CUBLAS_OP_T : CUBLAS_OP_N, tb ? CUBLAS_OP_T : CUBLAS_OP_N, m, n, k, &alpha,
        on_device, CUDA_R_32F, lda, ROOM, on_device + 2 * ROOM, CUDA_R_32F, ldb, ROOM, &beta,
        on_device + 4 * ROOM, CUDA_R_32F, ldc, ROOM, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    ck_assert_int_eq(status, blas_refused ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS);
    const float *result = device_floats(device, 6 * ROOM);
    for (int e = 0; e < 6 * ROOM; e++)
      if (result[e] != ((float *)host)[e]) ck_abort_msg("case %d differs at element %d", i, e);
    valid += !status;
  }
  ck_assert(valid > CASES / 4 && valid < CASES * 3 / 4);
  ck_assert(!cublasDestroy(handle));
}

// 2049 needs 12 bits, and TF32 has 11. With a beta of 0, the garbage in C is not read.
TEST_ROWS(tf32_loses_bits_only_on_request, 2) {
  use_device(0);
  cublasHandle_t handle = NULL;
  ck_assert(!cublasCreate(&handle));
  ck_assert(!cublasSetMathMode(handle, row ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH));
  const float *ramp = (float *)(uintptr_t)device_ramp(2050);
  CUdeviceptr c = 0;
  ASSERT_CUDA(cuMemAlloc(&c, sizeof(float)));
  ck_assert(!cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &(float){1}, ramp + 2049,
                          CUDA_R_32F, 1, ramp + 1, CUDA_R_32F, 1, &(float){0}, (void *)(uintptr_t)c,
                          CUDA_R_32F, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  ck_assert_float_eq(*device_floats(c, 1), row ? 2048 : 2049);
  ck_assert(!cublasDestroy(handle));
}
// NOLINTEND(performance-no-int-to-ptr)
