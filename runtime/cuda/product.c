// Matrix products by cuBLAS, and by cuBLASLt if they have a bias.
//
// Both are column-major, so they see each of our matrices as its transpose. We ask for
// result^T[n, m] = right^T[n, k] left^T[k, m]: the operands change places, and so do m and n.
#include "runtime/cuda/backend.h"
#include "runtime/cuda/run.h"
#include "runtime/system/fork.h"

enum { LEFT, RIGHT, RESULT, BIAS };

bool cuda_blas_available(plan_error *err) { return cuda_open_cublas(err) == PLAN_OK; }

// ---- Handles ----

// Destroying one waits for the whole device, so each goes on from runner to runner instead.
static cuda_blas *idle[CUDA_MOST_DEVICES];
static fork_mutex idle_lock;

static plan_status make_handle(cuda_runner *d, plan_error *err) {
  cuda_blas *made = mem_alloc_zero(sizeof *made);
  if (!made) return error_out_of_memory(err, sizeof *made);
  plan_status status = CUBLAS_CALL(err, Create, &made->handle);
  if (status == PLAN_OK)
    d->blas = made;
  else
    mem_free(made);
  return status;
}

plan_status cuda_products_open(cuda_runner *d, plan_error *err) {
  cuda_blas **first = &idle[d->loaded->device->ordinal];
  fork_mutex_lock(&idle_lock);
  d->blas = *first;
  if (d->blas) *first = d->blas->next;
  fork_mutex_unlock(&idle_lock);
  plan_status status = d->blas ? PLAN_OK : make_handle(d, err);
  if (!d->blas) return status;
  // By default, the parts of a split sum may be rounded to f16 or bf16 before they are added.
  return CUBLAS_CALL(err, SetMathMode, d->blas->handle,
                     NV_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

void cuda_products_close(cuda_runner *d) {
  if (!d->blas) return;
  cuda_blas **first = &idle[d->loaded->device->ordinal];
  fork_mutex_lock(&idle_lock);
  d->blas->next = *first;
  *first = d->blas;
  fork_mutex_unlock(&idle_lock);
}

// Without a workspace of ours, cuBLAS would allocate one inside each captured graph. Setting the
// stream makes it forget the workspace.
static plan_status follow_stream(cuda_runner *d, plan_error *err) {
  if (d->blas_stream == d->stream) return PLAN_OK;
  plan_status status = CUBLAS_CALL(err, SetStream, d->blas->handle, d->stream);
  if (status == PLAN_OK)
    status = CUBLAS_CALL(err, SetWorkspace, d->blas->handle, d->workspace,
                         (size_t)d->loaded->workspace_bytes);
  d->blas_stream = status == PLAN_OK ? d->stream : NULL;
  return status;
}

// ---- Products ----

static const float scales_f32[] = {1, 0};

static unsigned element_type(plan_dtype dtype) {
  if (dtype == PLAN_F16) return NV_CUDA_R_16F;
  if (dtype == PLAN_BF16) return NV_CUDA_R_16BF;
  return dtype == PLAN_F64 ? NV_CUDA_R_64F : NV_CUDA_R_32F;
}

static unsigned compute_type(const image_product *p) {
  if (p->dtype == PLAN_F64) return NV_CUBLAS_COMPUTE_64F;
  return p->tf32 ? NV_CUBLAS_COMPUTE_32F_FAST_TF32 : NV_CUBLAS_COMPUTE_32F;
}

static unsigned type_of_result(const image_product *p) {
  return element_type(dtype_is_half(p->dtype) && !p->is_narrow ? PLAN_F32 : p->dtype);
}

static unsigned operation(bool transposed) { return transposed ? NV_CUBLAS_OP_T : NV_CUBLAS_OP_N; }

// What cuBLASLt is told of a product. All of it is in the host's memory.
typedef struct description {
  cublas_lt_product product;
  cublas_lt_layout layouts[BIAS];
  cublas_lt_wishes wishes;
} description;

static plan_status describe_product(description *out, const image_product *p, const void *bias,
                                    plan_error *err) {
  const uint32_t settings[][2] = {{NV_CUBLASLT_MATMUL_DESC_TRANSA, operation(p->transpose_right)},
                                  {NV_CUBLASLT_MATMUL_DESC_TRANSB, operation(p->transpose_left)},
                                  {NV_CUBLASLT_MATMUL_DESC_EPILOGUE, NV_CUBLASLT_EPILOGUE_BIAS}};
  plan_status status =
      CUBLAS_CALL(err, LtMatmulDescCreate, &out->product, compute_type(p), NV_CUDA_R_32F);
  for (int i = 0; status == PLAN_OK && i < COUNT_OF(settings); i++)
    status = CUBLAS_CALL(err, LtMatmulDescSetAttribute, out->product, settings[i][0],
                         &settings[i][1], sizeof(uint32_t));
  if (status == PLAN_OK)
    status = CUBLAS_CALL(err, LtMatmulDescSetAttribute, out->product,
                         NV_CUBLASLT_MATMUL_DESC_BIAS_POINTER, (const void *)&bias, sizeof bias);

  const int64_t sides[][2] = {{p->m, p->k}, {p->k, p->n}, {p->m, p->n}};
  const bool transposed[] = {p->transpose_left, p->transpose_right, false};
  for (int i = LEFT; status == PLAN_OK && i <= RESULT; i++)
    status = CUBLAS_CALL(err, LtMatrixLayoutCreate, &out->layouts[i],
                         i == RESULT ? type_of_result(p) : element_type(p->dtype),
                         sides[i][!transposed[i]], sides[i][transposed[i]], p->leading[i]);
  return status;
}

static plan_status describe_wishes(description *out, uint64_t workspace_bytes, plan_error *err) {
  const uint32_t alignment = CUDA_ALIGNMENT, splits = NV_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  plan_status status = CUBLAS_CALL(err, LtMatmulPreferenceCreate, &out->wishes);
  if (status == PLAN_OK)
    status = CUBLAS_CALL(err, LtMatmulPreferenceSetAttribute, out->wishes,
                         NV_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes,
                         sizeof workspace_bytes);
  if (status == PLAN_OK)
    status = CUBLAS_CALL(err, LtMatmulPreferenceSetAttribute, out->wishes,
                         NV_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &splits, sizeof splits);
  for (unsigned matrix = NV_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
       status == PLAN_OK && matrix <= NV_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; matrix++)
    status = CUBLAS_CALL(err, LtMatmulPreferenceSetAttribute, out->wishes, matrix, &alignment,
                         sizeof alignment);
  return status;
}

// A handle of cuBLAS serves cuBLASLt too.
static plan_status product_with_bias(cuda_runner *d, const image_product *p, void *const *buffers,
                                     plan_error *err) {
  cublas_lt_handle handle = (cublas_lt_handle)d->blas->handle;
  size_t workspace_bytes = (size_t)d->loaded->workspace_bytes;
  description all = {NULL};
  const cublas_lt_layout *layouts = all.layouts;
  cublas_lt_choice best = {.status = 0};
  int found = 0;
  plan_status status = describe_product(&all, p, buffers[BIAS], err);
  if (status == PLAN_OK) status = describe_wishes(&all, workspace_bytes, err);
  if (status == PLAN_OK)
    status =
        CUBLAS_CALL(err, LtMatmulAlgoGetHeuristic, handle, all.product, layouts[RIGHT],
                    layouts[LEFT], layouts[RESULT], layouts[RESULT], all.wishes, 1, &best, &found);
  if (status == PLAN_OK && !found)
    status = error_set(err, PLAN_DEVICE_ERROR, "CUDA: cuBLASLt has no kernel for a product");
  if (status == PLAN_OK)
    status = CUBLAS_CALL(err, LtMatmul, handle, all.product, &scales_f32[0], buffers[RIGHT],
                         layouts[RIGHT], buffers[LEFT], layouts[LEFT], &scales_f32[1],
                         buffers[RESULT], layouts[RESULT], buffers[RESULT], layouts[RESULT],
                         &best.algorithm, d->workspace, workspace_bytes, d->stream);
  if (all.wishes) cublas.LtMatmulPreferenceDestroy(all.wishes);
  for (int i = LEFT; i <= RESULT; i++)
    if (layouts[i]) cublas.LtMatrixLayoutDestroy(layouts[i]);
  if (all.product) cublas.LtMatmulDescDestroy(all.product);
  return status;
}

plan_status cuda_product(cuda_runner *d, const image_product *p, void *const *buffers,
                         plan_error *err) {
  if (p->has_bias) return product_with_bias(d, p, buffers, err);
  static const double scales_f64[] = {1, 0};
  bool is_f64 = p->dtype == PLAN_F64;
  const void *one = is_f64 ? (const void *)&scales_f64[0] : &scales_f32[0];
  const void *zero = is_f64 ? (const void *)&scales_f64[1] : &scales_f32[1];
  unsigned left_op = operation(p->transpose_left), right_op = operation(p->transpose_right);
  unsigned type = element_type(p->dtype), result_type = type_of_result(p);

  plan_status status = follow_stream(d, err);
  if (status != PLAN_OK) return status;
  if (p->batch == 1)
    return CUBLAS_CALL(err, GemmEx, d->blas->handle, right_op, left_op, (int)p->n, (int)p->m,
                       (int)p->k, one, buffers[RIGHT], type, (int)p->leading[RIGHT], buffers[LEFT],
                       type, (int)p->leading[LEFT], zero, buffers[RESULT], result_type,
                       (int)p->leading[RESULT], compute_type(p), NV_CUBLAS_GEMM_DEFAULT);
  return CUBLAS_CALL(err, GemmStridedBatchedEx, d->blas->handle, right_op, left_op, (int)p->n,
                     (int)p->m, (int)p->k, one, buffers[RIGHT], type, (int)p->leading[RIGHT],
                     p->batch_stride[RIGHT], buffers[LEFT], type, (int)p->leading[LEFT],
                     p->batch_stride[LEFT], zero, buffers[RESULT], result_type,
                     (int)p->leading[RESULT], p->batch_stride[RESULT], (int)p->batch,
                     compute_type(p), NV_CUBLAS_GEMM_DEFAULT);
}
