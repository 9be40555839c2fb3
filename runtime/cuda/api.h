// The parts of the CUDA driver, NVRTC, cuBLAS and NCCL that we use, declared here so that the
// library builds without the toolkit. tests/runtime/test_cuda_api.c holds them against the real
// ones.
#ifndef RUNTIME_CUDA_API_H
#define RUNTIME_CUDA_API_H

#include "ir/base/error.h"

typedef unsigned long long cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUmod_st *cu_module;
typedef struct CUfunc_st *cu_function;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUgraph_st *cu_graph;
typedef struct CUgraphExec_st *cu_graph_exec;
typedef struct cu_uuid {
  char bytes[16];
} cu_uuid;
typedef struct _nvrtcProgram *nvrtc_program; // NOLINT(bugprone-reserved-identifier,cert-dcl*)
typedef struct cublasContext *cublas_handle;
typedef struct cublasLtContext *cublas_lt_handle;
typedef struct cublasLtMatmulDescOpaque *cublas_lt_product;
typedef struct cublasLtMatrixLayoutOpaque *cublas_lt_layout;
typedef struct cublasLtMatmulPreferenceOpaque *cublas_lt_wishes;
typedef struct cublas_lt_algorithm {
  uint64_t data[8];
} cublas_lt_algorithm;
typedef struct cublas_lt_choice {
  cublas_lt_algorithm algorithm;
  size_t workspace_bytes;
  unsigned status;
  float waves;
  int reserved[4];
} cublas_lt_choice;
typedef struct ncclComm *nccl_comm;
typedef struct nccl_id {
  char bytes[128];
} nccl_id;

// Each has its own name with NV_ in front.
#define CUDA_CONSTANTS(X)                                                                          \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                   \
  X(CUDA_ERROR_NO_DEVICE, 100)                                                                     \
  X(CUDA_ERROR_NOT_READY, 600)                                                                     \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                  \
  X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                                         \
  X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)                                        \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                              \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                              \
  X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                     \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                            \
  X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                           \
  X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                            \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                        \
  X(CU_MEMORYTYPE_DEVICE, 2)                                                                       \
  X(CU_STREAM_NON_BLOCKING, 1)                                                                     \
  X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                                                        \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                             \
  X(CU_EVENT_DEFAULT, 0)                                                                           \
  X(CU_EVENT_DISABLE_TIMING, 2)                                                                    \
  X(NVRTC_ERROR_OUT_OF_MEMORY, 1)                                                                  \
  X(NVRTC_ERROR_COMPILATION, 6)                                                                    \
  X(CUBLAS_STATUS_ALLOC_FAILED, 3)                                                                 \
  X(CUBLAS_OP_N, 0)                                                                                \
  X(CUBLAS_OP_T, 1)                                                                                \
  X(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, 16)                                          \
  X(CUBLAS_COMPUTE_32F, 68)                                                                        \
  X(CUBLAS_COMPUTE_64F, 70)                                                                        \
  X(CUBLAS_COMPUTE_32F_FAST_TF32, 77)                                                              \
  X(CUBLAS_GEMM_DEFAULT, -1)                                                                       \
  X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                                                                \
  X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                                                                \
  X(CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                                                              \
  X(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                                                          \
  X(CUBLASLT_EPILOGUE_BIAS, 4)                                                                     \
  X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)                                                   \
  X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)                                                 \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)                                                 \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)                                                 \
  X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)                                                     \
  X(CUDA_R_32F, 0)                                                                                 \
  X(CUDA_R_64F, 1)                                                                                 \
  X(CUDA_R_16F, 2)                                                                                 \
  X(CUDA_R_16BF, 14)

#define CUDA_NCCL_CONSTANTS(X)                                                                     \
  X(ncclInProgress, 7)                                                                             \
  X(ncclSum, 0)                                                                                    \
  X(ncclMax, 2)                                                                                    \
  X(ncclMin, 3)                                                                                    \
  X(ncclInt8, 0)                                                                                   \
  X(ncclUint8, 1)                                                                                  \
  X(ncclInt32, 2)                                                                                  \
  X(ncclUint32, 3)                                                                                 \
  X(ncclInt64, 4)                                                                                  \
  X(ncclUint64, 5)                                                                                 \
  X(ncclFloat32, 7)                                                                                \
  X(ncclFloat64, 8)

#define CUDA_ENUMERATOR(name, value) NV_##name = (value),
enum { CUDA_CONSTANTS(CUDA_ENUMERATOR) CUDA_NCCL_CONSTANTS(CUDA_ENUMERATOR) };

// Each thread's own default stream, which is ordered with the legacy default stream.
#define NV_CU_STREAM_PER_THREAD ((cu_stream)0x2)

// X(name, suffix, parameters): the symbol is the library's prefix, the name and the suffix. The
// toolkit's headers add the suffixes by macro; without its suffix, a symbol is an older function.
// Each returns a status, which is 0 for success.
#define CUDA_DRIVER_FUNCTIONS(X)                                                                   \
  X(Init, , (unsigned flags))                                                                      \
  X(DriverGetVersion, , (int *version))                                                            \
  X(GetErrorName, , (unsigned status, const char **name))                                          \
  X(GetErrorString, , (unsigned status, const char **text))                                        \
  X(DeviceGetCount, , (int *count))                                                                \
  X(DeviceGet, , (int *device, int ordinal))                                                       \
  X(DeviceGetName, , (char *name, int capacity, int device))                                       \
  X(DeviceGetUuid, _v2, (cu_uuid *, int device))                                                   \
  X(DeviceGetAttribute, , (int *value, unsigned attribute, int device))                            \
  X(DevicePrimaryCtxRetain, , (cu_context *, int device))                                          \
  X(CtxPushCurrent, _v2, (cu_context))                                                             \
  X(CtxPopCurrent, _v2, (cu_context *))                                                            \
  X(ModuleLoadData, , (cu_module *, const void *binary))                                           \
  X(ModuleUnload, , (cu_module))                                                                   \
  X(ModuleGetFunction, , (cu_function *, cu_module, const char *name))                             \
  X(FuncSetAttribute, , (cu_function, unsigned attribute, int value))                              \
  X(LaunchKernel, ,                                                                                \
    (cu_function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,             \
     unsigned block_y, unsigned block_z, unsigned shared_bytes, cu_stream, void **parameters,      \
     void **extra))                                                                                \
  X(MemAlloc, _v2, (cu_address *, size_t bytes))                                                   \
  X(MemFree, _v2, (cu_address))                                                                    \
  X(MemAllocHost, _v2, (void **, size_t bytes))                                                    \
  X(MemFreeHost, , (void *))                                                                       \
  X(MemcpyAsync, , (cu_address to, cu_address from, size_t bytes, cu_stream))                      \
  X(MemcpyHtoDAsync, _v2, (cu_address to, const void *from, size_t bytes, cu_stream))              \
  X(MemcpyDtoHAsync, _v2, (void *to, cu_address from, size_t bytes, cu_stream))                    \
  X(MemcpyDtoDAsync, _v2, (cu_address to, cu_address from, size_t bytes, cu_stream))               \
  X(MemsetD8Async, , (cu_address, unsigned char value, size_t bytes, cu_stream))                   \
  X(PointerGetAttributes, , (unsigned count, unsigned *attributes, void **values, cu_address))     \
  X(StreamCreate, , (cu_stream *, unsigned flags))                                                 \
  X(StreamDestroy, _v2, (cu_stream))                                                               \
  X(StreamSynchronize, , (cu_stream))                                                              \
  X(StreamQuery, , (cu_stream))                                                                    \
  X(StreamWaitEvent, , (cu_stream, cu_event, unsigned flags))                                      \
  X(StreamGetCtx, , (cu_stream, cu_context *))                                                     \
  X(StreamIsCapturing, , (cu_stream, unsigned *capture_status))                                    \
  X(ThreadExchangeStreamCaptureMode, , (unsigned *mode))                                           \
  X(StreamBeginCapture, _v2, (cu_stream, unsigned mode))                                           \
  X(StreamEndCapture, , (cu_stream, cu_graph *))                                                   \
  X(GraphInstantiateWithFlags, , (cu_graph_exec *, cu_graph, unsigned long long flags))            \
  X(GraphLaunch, , (cu_graph_exec, cu_stream))                                                     \
  X(GraphDestroy, , (cu_graph))                                                                    \
  X(GraphExecDestroy, , (cu_graph_exec))                                                           \
  X(EventCreate, , (cu_event *, unsigned flags))                                                   \
  X(EventDestroy, _v2, (cu_event))                                                                 \
  X(EventSynchronize, , (cu_event))                                                                \
  X(EventRecord, , (cu_event, cu_stream))                                                          \
  /* Its _v2 takes the same arguments, and drivers before 12.8 lack it. */                         \
  X(EventElapsedTime, , (float *milliseconds, cu_event start, cu_event end))

#define CUDA_NVRTC_FUNCTIONS(X)                                                                    \
  X(Version, , (int *major, int *minor))                                                           \
  X(GetNumSupportedArchs, , (int *count))                                                          \
  X(GetSupportedArchs, , (int *archs))                                                             \
  X(CreateProgram, ,                                                                               \
    (nvrtc_program *, const char *source, const char *name, int header_count,                      \
     const char *const *headers, const char *const *header_names))                                 \
  X(DestroyProgram, , (nvrtc_program *))                                                           \
  X(CompileProgram, , (nvrtc_program, int option_count, const char *const *options))               \
  X(GetProgramLogSize, , (nvrtc_program, size_t *))                                                \
  X(GetProgramLog, , (nvrtc_program, char *))                                                      \
  X(GetPTXSize, , (nvrtc_program, size_t *))                                                       \
  X(GetPTX, , (nvrtc_program, char *))                                                             \
  X(GetCUBINSize, , (nvrtc_program, size_t *))                                                     \
  X(GetCUBIN, , (nvrtc_program, char *))

#define CUDA_CUBLAS_FUNCTIONS(X)                                                                   \
  X(Create, _v2, (cublas_handle *))                                                                \
  X(SetStream, _v2, (cublas_handle, cu_stream))                                                    \
  X(SetWorkspace, _v2, (cublas_handle, void *workspace, size_t bytes))                             \
  X(SetMathMode, , (cublas_handle, unsigned mode))                                                 \
  X(GemmEx, ,                                                                                      \
    (cublas_handle, unsigned op_a, unsigned op_b, int m, int n, int k, const void *alpha,          \
     const void *a, unsigned a_type, int lda, const void *b, unsigned b_type, int ldb,             \
     const void *beta, void *c, unsigned c_type, int ldc, unsigned compute_type, int algorithm))   \
  X(GemmStridedBatchedEx, ,                                                                        \
    (cublas_handle, unsigned op_a, unsigned op_b, int m, int n, int k, const void *alpha,          \
     const void *a, unsigned a_type, int lda, long long a_stride, const void *b, unsigned b_type,  \
     int ldb, long long b_stride, const void *beta, void *c, unsigned c_type, int ldc,             \
     long long c_stride, int batch, unsigned compute_type, int algorithm))

// libcublas.so needs the library that has these, and so gives them too.
#define CUDA_CUBLAS_LT_FUNCTIONS(X)                                                                \
  X(LtMatmulDescCreate, , (cublas_lt_product *, unsigned compute_type, unsigned scale_type))       \
  X(LtMatmulDescDestroy, , (cublas_lt_product))                                                    \
  X(LtMatmulDescSetAttribute, ,                                                                    \
    (cublas_lt_product, unsigned attribute, const void *value, size_t bytes))                      \
  X(LtMatrixLayoutCreate, ,                                                                        \
    (cublas_lt_layout *, unsigned type, uint64_t rows, uint64_t columns, int64_t leading))         \
  X(LtMatrixLayoutDestroy, , (cublas_lt_layout))                                                   \
  X(LtMatmulPreferenceCreate, , (cublas_lt_wishes *))                                              \
  X(LtMatmulPreferenceDestroy, , (cublas_lt_wishes))                                               \
  X(LtMatmulPreferenceSetAttribute, ,                                                              \
    (cublas_lt_wishes, unsigned attribute, const void *value, size_t bytes))                       \
  X(LtMatmulAlgoGetHeuristic, ,                                                                    \
    (cublas_lt_handle, cublas_lt_product, cublas_lt_layout a, cublas_lt_layout b,                  \
     cublas_lt_layout c, cublas_lt_layout d, cublas_lt_wishes, int wanted, cublas_lt_choice *,     \
     int *found))                                                                                  \
  X(LtMatmul, ,                                                                                    \
    (cublas_lt_handle, cublas_lt_product, const void *alpha, const void *a, cublas_lt_layout,      \
     const void *b, cublas_lt_layout, const void *beta, const void *c, cublas_lt_layout, void *d,  \
     cublas_lt_layout, const cublas_lt_algorithm *, void *workspace, size_t workspace_bytes,       \
     cu_stream))

#define CUDA_NCCL_FUNCTIONS(X)                                                                     \
  X(GetUniqueId, , (nccl_id *))                                                                    \
  X(CommInitRank, , (nccl_comm *, int ranks, nccl_id, int rank))                                   \
  X(CommGetAsyncError, , (nccl_comm, unsigned *result))                                            \
  X(CommAbort, , (nccl_comm))                                                                      \
  X(Broadcast, ,                                                                                   \
    (const void *from, void *to, size_t count, unsigned type, int root, nccl_comm, cu_stream))     \
  X(AllReduce, ,                                                                                   \
    (const void *from, void *to, size_t count, unsigned type, unsigned op, nccl_comm, cu_stream))  \
  X(ReduceScatter, ,                                                                               \
    (const void *from, void *to, size_t share, unsigned type, unsigned op, nccl_comm, cu_stream))  \
  X(AllGather, , (const void *from, void *to, size_t share, unsigned type, nccl_comm, cu_stream))

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CUDA_POINTER(name, suffix, parameters) unsigned(*name) parameters;

extern struct cuda_driver_table {
  CUDA_DRIVER_FUNCTIONS(CUDA_POINTER)
} cu;

extern struct cuda_nvrtc_table {
  CUDA_NVRTC_FUNCTIONS(CUDA_POINTER)
  const char *(*GetErrorString)(unsigned status);
} nvrtc;

extern struct cuda_cublas_table {
  CUDA_CUBLAS_FUNCTIONS(CUDA_POINTER)
  CUDA_CUBLAS_LT_FUNCTIONS(CUDA_POINTER)
  const char *(*GetStatusString)(unsigned status);
} cublas;

extern struct cuda_nccl_table {
  CUDA_NCCL_FUNCTIONS(CUDA_POINTER)
  const char *(*GetErrorString)(unsigned status);
} nccl;

// Each fills its table at the first call, or fails with PLAN_UNAVAILABLE. None starts the driver.
plan_status cuda_open_driver(plan_error *err);
plan_status cuda_open_nvrtc(plan_error *err);
plan_status cuda_open_cublas(plan_error *err);
plan_status cuda_open_nccl(plan_error *err);
// Tells of an architecture that NVRTC and cuBLAS should serve, if they are not open yet.
void cuda_expect_architecture(int arch);
// The newest CUDA that the driver runs, as 1000 * major + 10 * minor; or 0 if there is no driver.
int cuda_driver_version(void);

// Calls a function of a table, and gives a plan_status: CUDA_CALL(err, MemFree, address).
#define CUDA_CALL(err, name, ...) cuda_check(cu.name(__VA_ARGS__), "cu" #name, err)
#define NVRTC_CALL(err, name, ...) cuda_check_nvrtc(nvrtc.name(__VA_ARGS__), "nvrtc" #name, err)
#define CUBLAS_CALL(err, name, ...) cuda_check_cublas(cublas.name(__VA_ARGS__), "cublas" #name, err)
#define NCCL_CALL(err, name, ...) cuda_check_nccl(nccl.name(__VA_ARGS__), "nccl" #name, err)

plan_status cuda_check(unsigned result, const char *function, plan_error *err);
plan_status cuda_check_nvrtc(unsigned result, const char *function, plan_error *err);
plan_status cuda_check_cublas(unsigned result, const char *function, plan_error *err);
plan_status cuda_check_nccl(unsigned result, const char *function, plan_error *err);

#endif
