// Matrix products by cuBLAS.
#include "runtime/cuda/backend.h"
#include "runtime/cuda/run.h"

bool cuda_blas_available(plan_error *err) { return cuda_open_cublas(err) == PLAN_OK; }

plan_status cuda_products_open(cuda_runner *d, plan_error *err) {
  cublas_handle handle = NULL;
  plan_status status = CUBLAS_CALL(err, Create, &handle);
  if (status != PLAN_OK) return status;
  d->blas = handle;
  // By default, the parts of a split sum may be rounded to f16 or bf16 before they are added.
  return CUBLAS_CALL(err, SetMathMode, handle, NV_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

// Without a workspace of ours, cuBLAS would allocate one inside each captured graph. Setting the
// stream makes it forget the workspace.
static plan_status follow_stream(cuda_runner *d, plan_error *err) {
  if (d->blas_stream == d->stream) return PLAN_OK;
  plan_status status = CUBLAS_CALL(err, SetStream, d->blas, d->stream);
  if (status == PLAN_OK)
    status =
        CUBLAS_CALL(err, SetWorkspace, d->blas, d->workspace, (size_t)d->loaded->workspace_bytes);
  d->blas_stream = status == PLAN_OK ? d->stream : NULL;
  return status;
}

static unsigned element_type(plan_dtype dtype) {
  if (dtype == PLAN_F16) return NV_CUDA_R_16F;
  if (dtype == PLAN_BF16) return NV_CUDA_R_16BF;
  return dtype == PLAN_F64 ? NV_CUDA_R_64F : NV_CUDA_R_32F;
}

static unsigned compute_type(const image_product *p) {
  if (p->dtype == PLAN_F64) return NV_CUBLAS_COMPUTE_64F;
  return p->tf32 ? NV_CUBLAS_COMPUTE_32F_FAST_TF32 : NV_CUBLAS_COMPUTE_32F;
}

// cuBLAS is column-major, so it sees each of our matrices as its transpose. We ask it for
// result^T[n, m] = right^T[n, k] left^T[k, m]: the operands change places, and so do m and n.
plan_status cuda_product(cuda_runner *d, const image_product *p, void *const *buffers,
                         plan_error *err) {
  enum { LEFT, RIGHT, RESULT };
  static const float scales_f32[] = {1, 0};
  static const double scales_f64[] = {1, 0};
  bool is_f64 = p->dtype == PLAN_F64;
  const void *one = is_f64 ? (const void *)&scales_f64[0] : &scales_f32[0];
  const void *zero = is_f64 ? (const void *)&scales_f64[1] : &scales_f32[1];
  unsigned left_op = p->transpose_left ? NV_CUBLAS_OP_T : NV_CUBLAS_OP_N;
  unsigned right_op = p->transpose_right ? NV_CUBLAS_OP_T : NV_CUBLAS_OP_N;
  unsigned type = element_type(p->dtype), result_type = is_f64 ? NV_CUDA_R_64F : NV_CUDA_R_32F;

  plan_status status = follow_stream(d, err);
  if (status != PLAN_OK) return status;
  if (p->batch == 1)
    return CUBLAS_CALL(err, GemmEx, d->blas, right_op, left_op, (int)p->n, (int)p->m, (int)p->k,
                       one, buffers[RIGHT], type, (int)p->leading[RIGHT], buffers[LEFT], type,
                       (int)p->leading[LEFT], zero, buffers[RESULT], result_type,
                       (int)p->leading[RESULT], compute_type(p), NV_CUBLAS_GEMM_DEFAULT);
  return CUBLAS_CALL(err, GemmStridedBatchedEx, d->blas, right_op, left_op, (int)p->n, (int)p->m,
                     (int)p->k, one, buffers[RIGHT], type, (int)p->leading[RIGHT],
                     p->batch_stride[RIGHT], buffers[LEFT], type, (int)p->leading[LEFT],
                     p->batch_stride[LEFT], zero, buffers[RESULT], result_type,
                     (int)p->leading[RESULT], p->batch_stride[RESULT], (int)p->batch,
                     compute_type(p), NV_CUBLAS_GEMM_DEFAULT);
}
