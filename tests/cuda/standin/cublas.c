// A stand-in for cuBLAS's general matrix products: C = alpha op(A) op(B) + beta C, where element
// (i, j) of a matrix is at i + j * ld.
#include "tests/cuda/standin/standin.h"

#include <cublas_v2.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define WORKSPACE_ALIGNMENT 256
#define MATH_MODE_BITS 15 // the others are flags
// The low bits of an f32 that TF32 lacks.
#define TF32_LOST_BITS 0x1fffU

struct cublasContext {
  CUcontext context;
  CUstream stream;
  cublasMath_t math;
  CUdeviceptr workspace;
  size_t workspace_bytes;
};

typedef struct matrix {
  CUdeviceptr address;
  cudaDataType type;
  int rows, columns, ld; // of op(matrix), but the ld as it is stored
  long long stride;
  bool transposed;
} matrix;

typedef struct product {
  matrix a, b, c;
  int batch;
  double alpha, beta;
  bool tf32;
  CUdeviceptr workspace;
  size_t workspace_bytes;
} product;

static cublasStatus_t refuse(cublasStatus_t status, const char *why) {
  standin_complain(CUDA_ERROR_INVALID_VALUE, "%s", why);
  return status;
}

// ---- Elements ----

static bool is_half(cudaDataType type) { return type == CUDA_R_16F || type == CUDA_R_16BF; }
static size_t type_size(cudaDataType type) {
  return type == CUDA_R_64F ? 8 : is_half(type) ? 2 : 4;
}
static int stored_rows(const matrix *x) { return x->transposed ? x->columns : x->rows; }

static size_t position(const matrix *x, int i, int j) {
  return x->transposed ? j + (size_t)i * x->ld : i + (size_t)j * x->ld;
}

// One matrix of the batch, which is not empty.
static void *reach(const matrix *x, int item) {
  size_t size = type_size(x->type);
  return standin_reach(x->address + item * x->stride * size,
                       (position(x, x->rows - 1, x->columns - 1) + 1) * size);
}

static double widen_half(cudaDataType type, uint16_t bits) {
  int digits = type == CUDA_R_16F ? 10 : 7, top = 0x7fff >> digits;
  int exponent = bits >> digits & top, fraction = bits & ((1 << digits) - 1);
  double size =
      ldexp(exponent ? fraction + (1 << digits) : 2 * fraction, exponent - top / 2 - digits);
  if (exponent == top) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

static double element(const matrix *x, const void *data, int i, int j, bool tf32) {
  if (x->type == CUDA_R_64F) return ((const double *)data)[position(x, i, j)];
  if (is_half(x->type)) return widen_half(x->type, ((const uint16_t *)data)[position(x, i, j)]);
  union {
    float value;
    uint32_t bits;
  } word = {((const float *)data)[position(x, i, j)]};
  if (tf32) word.bits &= ~TF32_LOST_BITS;
  return word.value;
}

// ---- The product ----

// With a beta of 0, C is not read.
static void multiply(const product *p, const void *a, const void *b, void *c) {
  int m = p->c.rows, k = p->a.columns;
  double *columns = calloc((size_t)m * (k + 1), sizeof *columns);
  if (!columns) abort();
  double *sums = columns + (size_t)m * k;
  for (int l = 0; l < k; l++)
    for (int i = 0; i < m; i++) columns[i + (size_t)l * m] = element(&p->a, a, i, l, p->tf32);
  for (int j = 0; j < p->c.columns; j++) {
    memset(sums, 0, m * sizeof *sums);
    for (int l = 0; l < k; l++) {
      double factor = element(&p->b, b, l, j, p->tf32);
      for (int i = 0; i < m; i++) sums[i] += columns[i + (size_t)l * m] * factor;
    }
    for (int i = 0; i < m; i++) {
      double sum = p->alpha * sums[i];
      if (p->beta != 0) sum += p->beta * element(&p->c, c, i, j, false);
      if (p->c.type == CUDA_R_64F)
        ((double *)c)[position(&p->c, i, j)] = sum;
      else
        ((float *)c)[position(&p->c, i, j)] = (float)sum;
    }
  }
  free(columns);
}

static CUresult run_product(const void *data) {
  const product *p = data;
  if (p->workspace_bytes) { // it is cuBLAS's to spoil
    char *workspace = standin_reach(p->workspace, p->workspace_bytes);
    if (!workspace) return CUDA_ERROR_ILLEGAL_ADDRESS;
    memset(workspace, 0xff, p->workspace_bytes < 4096 ? p->workspace_bytes : 4096);
  }
  for (int item = 0; item < p->batch; item++) {
    bool reads = p->a.columns > 0;
    void *a = reads ? reach(&p->a, item) : NULL, *b = reads ? reach(&p->b, item) : NULL;
    void *c = reach(&p->c, item);
    if (!c || (reads && (!a || !b))) return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (c == a || c == b)
      return standin_complain(CUDA_ERROR_LAUNCH_FAILED, "a product overwrites an operand");
    multiply(p, a, b, c);
  }
  return CUDA_SUCCESS;
}

static cublasStatus_t check_matrix(const matrix *x, cudaDataType type) {
  if (x->rows < 0 || x->columns < 0) return refuse(CUBLAS_STATUS_INVALID_VALUE, "a negative size");
  if (x->ld < 1 || x->ld < stored_rows(x))
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "a leading dimension is too small");
  if (x->type != type)
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the stand-in lacks this mix of types");
  if (x->address % type_size(type))
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "a matrix is misaligned");
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t submit(cublasHandle_t handle, product p, const void *alpha, const void *beta,
                             cublasComputeType_t compute) {
  CUcontext context = NULL;
  cuCtxGetCurrent(&context);
  if (!handle || handle->context != context)
    return refuse(CUBLAS_STATUS_NOT_INITIALIZED, "the handle is not of the current context");
  bool wide = compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC;
  p.tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
           (compute == CUBLAS_COMPUTE_32F &&
            (handle->math & MATH_MODE_BITS) == CUBLAS_TF32_TENSOR_OP_MATH);
  if (!wide && !p.tf32 && compute != CUBLAS_COMPUTE_32F && compute != CUBLAS_COMPUTE_32F_PEDANTIC)
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the stand-in lacks this compute type");
  const matrix *matrices[] = {&p.a, &p.b, &p.c};
  for (int i = 0; i < 3; i++) {
    cudaDataType type = wide ? CUDA_R_64F : CUDA_R_32F;
    if (i < 2 && compute == CUBLAS_COMPUTE_32F && is_half(p.a.type)) type = p.a.type;
    cublasStatus_t status = check_matrix(matrices[i], type);
    if (status) return status;
  }
  if (p.batch < 0 || (p.batch > 1 && !p.c.stride))
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "a negative batch, or results that coincide");
  if (!p.c.rows || !p.c.columns) return CUBLAS_STATUS_SUCCESS;

  p.alpha = wide ? *(const double *)alpha : *(const float *)alpha;
  p.beta = wide ? *(const double *)beta : *(const float *)beta;
  p.workspace = handle->workspace;
  p.workspace_bytes = handle->workspace_bytes;
  return standin_enqueue(handle->stream, run_product, &p, sizeof p) ? CUBLAS_STATUS_EXECUTION_FAILED
                                                                    : CUBLAS_STATUS_SUCCESS;
}

// ---- The interface ----

static void leave(const CUresult *entered) {
  (void)entered;
  standin_end();
}
#define ENTER(allocates)                                                                           \
  __attribute__((cleanup(leave))) CUresult entered = standin_begin(__func__, allocates);           \
  if (entered) return CUBLAS_STATUS_INTERNAL_ERROR

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  ENTER(true);
  if (!(*handle = calloc(1, sizeof **handle))) return CUBLAS_STATUS_ALLOC_FAILED;
  cuCtxGetCurrent(&(*handle)->context);
  standin()->live_objects++;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (!handle) return refuse(CUBLAS_STATUS_NOT_INITIALIZED, "a null handle is destroyed");
  __atomic_fetch_sub(&standin()->live_objects, 1, __ATOMIC_RELAXED);
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  ENTER(false);
  handle->stream = streamId;
  handle->workspace_bytes = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes) {
  ENTER(false);
  if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT)
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "the workspace is not aligned to 256 bytes");
  handle->workspace = (uintptr_t)workspace;
  handle->workspace_bytes = workspaceSizeInBytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  ENTER(false);
  handle->math = mode;
  return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status) {
  return status ? "the operation failed" : "the operation succeeded";
}

// NOLINTBEGIN(readability-identifier-naming)
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void *alpha, const void *A, cudaDataType Atype,
                                          int lda, long long strideA, const void *B,
                                          cudaDataType Btype, int ldb, long long strideB,
                                          const void *beta, void *C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount,
                                          cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  ENTER(false);
  if (transa > CUBLAS_OP_C || transb > CUBLAS_OP_C || algo != CUBLAS_GEMM_DEFAULT)
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "an unknown operation or algorithm");
  product p = {.a = {(uintptr_t)A, Atype, m, k, lda, strideA, transa != CUBLAS_OP_N},
               .b = {(uintptr_t)B, Btype, k, n, ldb, strideB, transb != CUBLAS_OP_N},
               .c = {(uintptr_t)C, Ctype, m, n, ldc, strideC},
               .batch = batchCount};
  return submit(handle, p, alpha, beta, computeType);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
  ENTER(false);
  return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                    Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, computeType, algo);
}
// NOLINTEND(readability-identifier-naming)
