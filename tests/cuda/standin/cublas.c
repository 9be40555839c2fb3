// A stand-in for cuBLAS's general matrix products: C = alpha op(A) op(B) + beta C, where element
// (i, j) of a matrix is at i + j * ld.
#include "tests/cuda/standin/standin.h"

#include <cublasLt.h>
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
  CUdeviceptr bias; // an element like C's for each row, or 0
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

// To the nearest, and to the even one in a tie.
static uint16_t narrow(bool is_bf16, float x) {
  uint16_t low = 0, high = is_bf16 ? 0x7f80 : 0x7c00, infinity = high;
  if (isnan(x)) return 0x7fff;
  while (high - low > 1) {
    uint16_t middle = (low + high) / 2;
    *(standin_widen(is_bf16, middle) <= fabsf(x) ? &low : &high) = middle;
  }
  double above = high == infinity ? (is_bf16 ? 0x1p128 : 0x1p16) : standin_widen(is_bf16, high);
  double lean = 2.0 * fabsf(x) - standin_widen(is_bf16, low) - above;
  return (lean > 0 || (lean == 0 && low % 2) ? high : low) | (signbit(x) ? 0x8000 : 0);
}

static double element(const matrix *x, const void *data, int i, int j, bool tf32) {
  if (x->type == CUDA_R_64F) return ((const double *)data)[position(x, i, j)];
  if (is_half(x->type))
    return standin_widen(x->type == CUDA_R_16BF, ((const uint16_t *)data)[position(x, i, j)]);
  union {
    float value;
    uint32_t bits;
  } word = {((const float *)data)[position(x, i, j)]};
  if (tf32) word.bits &= ~TF32_LOST_BITS;
  return word.value;
}

// ---- The product ----

// With a beta of 0, C is not read.
static void multiply(const product *p, const void *a, const void *b, const void *bias, void *c) {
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
      if (bias) sum += element(&p->c, bias, i, 0, false);
      if (is_half(p->c.type))
        ((uint16_t *)c)[position(&p->c, i, j)] = narrow(p->c.type == CUDA_R_16BF, (float)sum);
      else if (p->c.type == CUDA_R_64F)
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
    void *bias = p->bias ? standin_reach(p->bias, p->c.rows * type_size(p->c.type)) : NULL;
    if (!c || (p->bias && !bias) || (reads && (!a || !b))) return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (c == a || c == b)
      return standin_complain(CUDA_ERROR_LAUNCH_FAILED, "a product overwrites an operand");
    multiply(p, a, b, bias, c);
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
    if ((i < 2 || is_half(p.c.type)) && compute == CUBLAS_COMPUTE_32F && is_half(p.a.type))
      type = p.a.type;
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
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (!handle) return refuse(CUBLAS_STATUS_NOT_INITIALIZED, "a null handle is destroyed");
  ENTER(true); // it waits for the whole device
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

// ---- cuBLASLt: one product with a bias. Its opaque structs hold the attributes by number. ----

#define LT_OBJECT(Name, parameters, ...)                                                           \
  cublasStatus_t cublasLt##Name##Create parameters {                                               \
    ENTER(false);                                                                                  \
    if (!(*made = malloc(sizeof **made))) abort();                                                 \
    **made = (cublasLt##Name##Opaque_t){{__VA_ARGS__}};                                            \
    standin()->live_objects++;                                                                     \
    return CUBLAS_STATUS_SUCCESS;                                                                  \
  }                                                                                                \
  cublasStatus_t cublasLt##Name##Destroy(cublasLt##Name##_t object) {                              \
    __atomic_fetch_sub(&standin()->live_objects, 1, __ATOMIC_RELAXED);                             \
    free(object);                                                                                  \
    return CUBLAS_STATUS_SUCCESS;                                                                  \
  }
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
LT_OBJECT(MatmulDesc,
          (cublasLtMatmulDesc_t * made, cublasComputeType_t compute, cudaDataType scale), compute,
          scale)
LT_OBJECT(MatrixLayout,
          (cublasLtMatrixLayout_t * made, cudaDataType type, uint64_t rows, uint64_t columns,
           int64_t ld),
          type, rows, columns, (uint64_t)ld)
LT_OBJECT(MatmulPreference, (cublasLtMatmulPreference_t * made), 0)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static cublasStatus_t set_attribute(uint64_t *slot, bool is_wide, const void *value, size_t bytes) {
  if (bytes != (is_wide ? 8 : 4)) return refuse(CUBLAS_STATUS_INVALID_VALUE, "an attribute's size");
  memcpy(slot, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
  return set_attribute(&matmulDesc->data[attr], attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER, buf,
                       sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
  return set_attribute(&pref->data[attr - 1], attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, buf,
                       sizeInBytes);
}

// The algorithm needs the alignment that it was allowed to expect, and all the workspace.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
  (void)lightHandle, (void)operationDesc, (void)Adesc, (void)Bdesc, (void)Cdesc, (void)Ddesc;
  ENTER(false);
  uint64_t alignment = preference->data[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES - 1];
  heuristicResultsArray->algo =
      (cublasLtMatmulAlgo_t){{alignment ? alignment : WORKSPACE_ALIGNMENT,
                              preference->data[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES - 1]}};
  *returnAlgoCount = requestedAlgoCount > 0;
  return CUBLAS_STATUS_SUCCESS;
}

static matrix matrix_of(const void *address, cublasLtMatrixLayout_t layout, bool transposed) {
  const uint64_t *of = layout->data;
  return (matrix){(uintptr_t)address,
                  (cudaDataType)of[0],
                  (int)of[1 + transposed],
                  (int)of[2 - transposed],
                  (int)of[3],
                  0,
                  transposed};
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  ENTER(false);
  const uint64_t *how = computeDesc->data;
  product p = {matrix_of(A, Adesc, how[CUBLASLT_MATMUL_DESC_TRANSA]),
               matrix_of(B, Bdesc, how[CUBLASLT_MATMUL_DESC_TRANSB]), matrix_of(D, Ddesc, false),
               how[CUBLASLT_MATMUL_DESC_BIAS_POINTER], 1};
  if (C != D || Cdesc != Ddesc || how[CUBLASLT_MATMUL_DESC_EPILOGUE] != CUBLASLT_EPILOGUE_BIAS)
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the stand-in has only products with a bias");
  if (p.a.rows != p.c.rows || p.b.columns != p.c.columns || p.a.columns != p.b.rows)
    return refuse(CUBLAS_STATUS_INVALID_VALUE, "the matrices' sizes differ");
  if ((p.a.address | p.b.address | p.c.address | p.bias) % algo->data[0] ||
      workspaceSizeInBytes < algo->data[1])
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "the algorithm needs more alignment or workspace");
  struct cublasContext call = {((cublasHandle_t)lightHandle)->context, stream, CUBLAS_DEFAULT_MATH,
                               (uintptr_t)workspace, workspaceSizeInBytes};
  return submit(&call, p, alpha, beta, (cublasComputeType_t)how[0]);
}
// NOLINTEND(readability-identifier-naming)
