// Hands a large plain product to cuBLAS, which reads transposed operands where they are.
//
// Its kernels are taken to be a quarter faster than generated ones, once they fill the device. But
// they take no epilogue, which then costs a launch, and a store and a load of each result.
#include "codegen/cuda/gemm.h"
#include "runtime/cuda/backend.h"

// Multiply-adds for each multiprocessor: about 5 us, of which a quarter is about one launch.
#define MIN_WORK_A_CORE (1 << 20)
// With fewer rows, columns or terms, the speed is that of memory, whoever wrote the kernel.
#define MIN_SIDE 32
// Storing and loading a result takes as long as a quarter of this many multiply-adds.
#define MIN_TERMS_BEFORE_EPILOGUE 256
// With tensor cores nearly all the time is saved, not a quarter, so this much less work repays.
#define TENSOR_CORE_GAIN 4
#define FIRST_WITH_BF16_AND_TF32 80

// Whether axes `first` to `end - 1` walk a side's memory as one would. Gives its stride.
static bool merges(const gemm *m, con_side side, int first, int end, int64_t *out_stride) {
  int64_t inside = 1;
  *out_stride = 0;
  for (int i = end - 1; i >= first; inside *= m->form.axes[i--].extent) {
    if (m->form.axes[i].extent == 1) continue;
    if (inside == 1) *out_stride = m->strides[side][i];
    if (m->strides[side][i] != *out_stride * inside) return false;
  }
  return true;
}

static int64_t volume(const gemm *m, int first, int end) {
  int64_t product = 1;
  for (int i = first; i < end; i++) product *= m->form.axes[i].extent;
  return product;
}

// A matrix must be contiguous one way, and must not overlap itself the other.
static bool find_layout(int64_t rows, int64_t row_stride, int64_t columns, int64_t column_stride,
                        bool *out_transposed, int64_t *out_leading) {
  *out_transposed = column_stride != 1;
  *out_leading = *out_transposed ? column_stride : row_stride;
  return (!*out_transposed || row_stride == 1) && *out_leading <= INT32_MAX &&
         *out_leading >= (*out_transposed ? rows : columns);
}

// A matmul's axes are the batch's, the row, the column and the term. Those from `first_row` up to
// the column are taken as rows.
static bool describe_product(const gemm *m, int first_row, image_product *out) {
  int term = m->form.count - 1, column = term - 1;
  *out = (image_product){m->sources[LEFT].dtype, .m = volume(m, first_row, column),
                         .n = m->form.axes[column].extent, .k = m->form.axes[term].extent,
                         .batch = volume(m, 0, first_row)};
  out->leading[OUT] = out->n;
  out->batch_stride[OUT] = out->m * out->n;
  int64_t rows[2];
  for (con_side side = LEFT; side <= RIGHT; side++)
    if (!merges(m, side, 0, first_row, &out->batch_stride[side]) ||
        !merges(m, side, first_row, column, &rows[side]))
      return false;
  return rows[RIGHT] == 0 &&
         max_i64(max_i64(out->m, out->n), max_i64(out->k, out->batch)) <= INT32_MAX &&
         find_layout(out->m, rows[LEFT], out->k, m->strides[LEFT][term], &out->transpose_left,
                     &out->leading[LEFT]) &&
         find_layout(out->k, m->strides[RIGHT][term], out->n, m->strides[RIGHT][column],
                     &out->transpose_right, &out->leading[RIGHT]);
}

// The buffer that cuBLAS can leave the step's whole result in, or -1. A variable may be written
// only by a kernel that first looks whether the run has failed.
static int final_buffer(const generator *g) {
  const sched_value *value = sched_value_of(g->block, g->step->anchor);
  bool is_all = g->step->members.count == 1 && value->buffer >= 0 && value->minor < 0;
  return is_all && g->schedule->buffers.items[value->buffer].place.space != SPACE_VARIABLE
             ? value->buffer
             : -1;
}

static bool pays(const generator *g, const image_product *p, bool has_epilogue) {
  const ir_target *target = g->kernels->target;
  bool is_recent = target->architecture >= FIRST_WITH_BF16_AND_TF32;
  if (p->dtype == PLAN_BF16 && !is_recent) return false;
  bool is_tf32 = p->dtype == PLAN_F32 && g->kernels->allow_tf32 && is_recent;
  int gain = dtype_is_half(p->dtype) || is_tf32 ? TENSOR_CORE_GAIN : 1;
  double work = (double)p->batch * (double)p->m * (double)p->n * (double)p->k;
  return gain * work >= (double)MIN_WORK_A_CORE * target->cores &&
         min_i64(min_i64(p->m, p->n), p->k) >= MIN_SIDE &&
         (!has_epilogue || gain * p->k >= MIN_TERMS_BEFORE_EPILOGUE);
}

bool gemm_by_library(const gemm *m) {
  generator *g = m->generator;
  const ir_node *anchor = g->step->anchor;
  image_product product;
  if (anchor->op != OP_MATMUL || !dtype_is_float(ir_dtype(anchor)) ||
      !(describe_product(m, 0, &product) || describe_product(m, ir_rank(anchor) - 2, &product)))
    return false;
  int buffers[SIDES] = {m->sources[LEFT].buffer, m->sources[RIGHT].buffer, final_buffer(g)};
  bool has_epilogue = buffers[OUT] < 0;
  if (buffers[LEFT] < 0 || buffers[RIGHT] < 0 || m->sources[RIGHT].dtype != product.dtype ||
      !pays(g, &product, has_epilogue) || !cuda_blas_available(NULL))
    return false;

  arena *a = g->schedule->arena;
  if (has_epilogue) buffers[OUT] = launch_workspace(g, m->form.dtype, ir_count(anchor), false);
  sched_launch launch = {RUN_PRODUCT, g->step->prepare,
                         .product = arena_copy(a, &product, sizeof product)};
  for (int side = 0; side < SIDES; side++) VEC_PUSH(a, launch.buffers, buffers[side]);
  VEC_PUSH(a, g->step->launches, launch);
  if (has_epilogue) cuda_rows_epilogue(g, buffers[OUT]);
  return true;
}
