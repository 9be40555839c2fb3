// Hands a large plain product to cuBLAS, which reads transposed operands where they are. A
// convolution is one if its memory allows, as with a window of 1 and the channels last.
//
// Its kernels are taken to be a quarter faster than generated ones, once they fill the device. But
// they take no epilogue beyond a bias and a rounding, so any other costs a launch, and a store and
// a load of each result. So does an operand that is no strided view, and has to be stored first.
#include "codegen/cuda/gemm.h"
#include "runtime/cuda/backend.h"

// Multiply-adds for each multiprocessor: about 5 us, of which a quarter is about one launch.
#define MIN_WORK_A_CORE (1 << 20)
// With fewer rows, columns or terms, the speed is that of memory, whoever wrote the kernel.
#define MIN_SIDE 32
// Storing and loading an element takes as long as a quarter of this many multiply-adds.
#define MIN_USES_OF_STORED 256
// With tensor cores nearly all the time is saved, not a quarter, so this much less work repays.
#define TENSOR_CORE_GAIN 4

// ---- Layouts ----

// Whether a group's axes walk memory as one would. Gives its stride.
static bool merges(const gemm *m, const int64_t *strides, const gemm_group *group,
                   int64_t *out_stride) {
  int64_t inside = 1;
  *out_stride = group->count ? strides[group->axes[group->count - 1]] : 0;
  for (int i = group->count - 1; i >= 0; inside *= m->form.axes[group->axes[i--]].extent)
    if (strides[group->axes[i]] != *out_stride * inside) return false;
  return true;
}

static gemm_group axes_between(const gemm *m, int first, int end) {
  gemm_group group = {.size = 1};
  for (int i = first; i < end; i++)
    if (m->form.axes[i].extent > 1)
      gemm_append(&group, &(gemm_group){{i}, 1, m->form.axes[i].extent});
  return group;
}

// A matrix must be contiguous one way, and must not overlap itself the other.
static bool find_layout(int64_t rows, int64_t row_stride, int64_t columns, int64_t column_stride,
                        bool *out_transposed, int64_t *out_leading) {
  *out_transposed = column_stride != 1;
  *out_leading = *out_transposed ? column_stride : row_stride;
  return (!*out_transposed || row_stride == 1) && *out_leading <= INT32_MAX &&
         *out_leading >= (*out_transposed ? rows : columns);
}

// One way to see the contraction as products with row-major results.
typedef struct reading {
  gemm_group batch, rows, columns, terms;
  con_side first; // the operand that has the rows
} reading;

static bool describe_product(const gemm *m, const reading *r, image_product *out) {
  *out = (image_product){m->narrowest, .m = r->rows.size, .n = r->columns.size, .k = r->terms.size,
                         .batch = r->batch.size};
  out->leading[OUT] = out->n;
  out->batch_stride[OUT] = out->m * out->n;
  int64_t rows[2], columns[2], terms[2];
  for (int i = 0; i < 2; i++) {
    const int64_t *strides = m->strides[i ? !r->first : r->first];
    if (!merges(m, strides, &r->batch, &out->batch_stride[i]) ||
        !merges(m, strides, &r->rows, &rows[i]) || !merges(m, strides, &r->columns, &columns[i]) ||
        !merges(m, strides, &r->terms, &terms[i]))
      return false;
  }
  return rows[RIGHT] == 0 &&
         max_i64(max_i64(out->m, out->n), max_i64(out->k, out->batch)) <= INT32_MAX &&
         find_layout(out->m, rows[LEFT], out->k, terms[LEFT], &out->transpose_left,
                     &out->leading[LEFT]) &&
         find_layout(out->k, terms[RIGHT], out->n, columns[RIGHT], &out->transpose_right,
                     &out->leading[RIGHT]);
}

// A matmul's axes are the batch's, the row, the column and the term. The batch is more rows if it
// can be.
static bool read_matmul(const gemm *m, reading *out, image_product *out_product) {
  int term = m->form.count - 1, column = term - 1, first_rows[] = {0, column - 1};
  for (int i = 0; i < COUNT_OF(first_rows); i++) {
    *out = (reading){axes_between(m, 0, first_rows[i]), axes_between(m, first_rows[i], column),
                     axes_between(m, column, term), axes_between(m, term, term + 1), LEFT};
    if (describe_product(m, out, out_product)) return true;
  }
  return false;
}

static bool read_convolution(const gemm *m, reading *out, image_product *out_product) {
  const contraction *c = &m->form;
  for (con_side side = LEFT; side < SIDES; side++)
    for (int dim = 0; dim < ir_rank(c->sides[side].node); dim++)
      if (c->sides[side].offset[dim] || contraction_overhangs(c, side, dim)) return false;
  const ir_node *anchor = c->sides[OUT].node;
  int64_t by_dim[PLAN_MAX_RANK], strides[CON_MAX_AXES], row = 0, column = 0;
  sched_strides(ir_shape(anchor), sched_value_of(m->generator->block, anchor)->minor, by_dim);
  for (int i = 0; i < c->count; i++)
    strides[i] = c->axes[i].moves[OUT].step * by_dim[c->axes[i].moves[OUT].dim];
  for (con_side first = LEFT; first <= RIGHT; first++) {
    *out = (reading){{.size = 1}, m->own[first], m->own[!first], m->terms, first};
    if (out->rows.size * out->columns.size == ir_count(anchor) && m->batch.size == 1 &&
        merges(m, strides, &out->rows, &row) && merges(m, strides, &out->columns, &column) &&
        column == 1 && row == out->columns.size)
      return describe_product(m, out, out_product);
  }
  return false;
}

// ---- Operands that are stored first ----

// An operand in its own order, but for the last two dimensions if memory has them the other way,
// and without the batch that it is broadcast along.
typedef struct storing {
  const gemm *gemm;
  con_side side;
  plan_shape shape;
  bool swaps;
  int buffer;
} storing;

// Gives the side the strides that it will have.
static storing plan_storing(gemm *m, con_side side) {
  storing job = {m, side, *ir_shape(m->form.sides[side].node)};
  int last = job.shape.rank - 1, term = m->form.count - 1;
  int64_t *inner = &m->strides[side][side == LEFT ? term : term - 1],
          *outer = &m->strides[side][side == LEFT ? term - 2 : term];
  job.swaps = *outer == 1;
  if (job.swaps) {
    job.shape.dims[last] = ir_dim(m->form.sides[side].node, last - 1);
    job.shape.dims[last - 1] = ir_dim(m->form.sides[side].node, last);
  }
  *(job.swaps ? outer : inner) = 1;
  *(job.swaps ? inner : outer) = job.shape.dims[last];
  for (int dim = last - 2; dim >= 0; dim--) {
    bool varies = axes_has(m->varying[side], dim);
    if (!varies) job.shape.dims[dim] = 1;
    m->strides[side][dim] = varies ? shape_count_over(&job.shape, ~axes_all(dim + 1)) : 0;
  }
  return job;
}

static void describe_storing(recipe *b, const kir_index *at, void *context) {
  const storing *job = context;
  const gemm *m = job->gemm;
  int rank = job->shape.rank;
  kir_index from[PLAN_MAX_RANK];
  for (int i = 0; i < rank; i++) from[i] = at[job->swaps && i >= rank - 2 ? 2 * rank - 3 - i : i];
  evaluation e = launch_evaluation(m->generator, b);
  kir_value *x =
      operand_as(b->k, evaluate(&e, m->form.sides[job->side].node, from, NULL), m->narrowest);
  recipe_store(b, 0, kir_buffer(b->k, job->buffer, x->dtype, true),
               kir_flatten(b->k, at, &job->shape), x);
}

// It is stored in each run even if it never changes: a weight would be kept twice.
static int store_operand(storing job) {
  generator *g = job.gemm->generator;
  job.buffer = launch_workspace(g, job.gemm->narrowest, shape_count(&job.shape), false);
  cuda_launch_nest(g, &job.shape, (nest_spec){.describe = describe_storing, .context = &job},
                   false);
  return job.buffer;
}

// ---- Results ----

typedef struct ending {
  int buffer;     // where cuBLAS can leave the step's whole result, or -1 if there is an epilogue
  int bias;       // a buffer, or -1
  bool is_narrow; // nothing wants the sums before they are rounded to the operands' dtype
} ending;

static bool is_math(const kir_value *x, ir_op op) { return x->op == KIR_MATH && x->alu == op; }

static bool is_rounded_at_once(const gemm_epilogue *e) {
  VEC_EACH (each, e->recipe.effects)
    if (each->value == e->anchor) return false;
  VEC_EACH (v, e->recipe.block->values) {
    bool rounds = is_math(*v, OP_CAST) && (*v)->dtype == e->gemm->narrowest;
    for (int i = 0; i < COUNT_OF((*v)->args); i++)
      if ((*v)->args[i] == e->anchor && !rounds) return false;
  }
  return true;
}

// The buffer of a vector of `dtype`, if `sum` is the anchor plus that in each row; or -1.
static int find_bias(const gemm_epilogue *e, const gemm_group *columns, const kir_value *sum,
                     plan_dtype dtype) {
  if (!is_math(sum, OP_ADD) || (sum->args[0] != e->anchor && sum->args[1] != e->anchor)) return -1;
  const kir_value *x = sum->args[sum->args[0] == e->anchor];
  if (is_math(x, OP_CAST)) x = x->args[0];
  kir_index column = kir_atom(e->recipe.axes[e->gemm->form.axes[columns->axes[0]].moves[OUT].dim]);
  bool fits =
      x->op == KIR_LOAD && x->dtype == dtype && !x->args[0] && kir_index_equal(x->index, &column);
  return fits ? e->recipe.k->buffers.items[x->memory->arg] : -1;
}

// cuBLASLt has a kernel with a bias for any one product whose rows all start at 16 bytes.
static bool takes_bias(const image_product *p) {
  return p->batch == 1 && p->dtype != PLAN_F64 &&
         (p->m | p->n | p->k | p->leading[LEFT] | p->leading[RIGHT]) % tile_lanes(p->dtype) == 0;
}

// A variable may be written only by a kernel that first looks whether the run has failed.
static ending find_ending(const gemm *m, const reading *r, const image_product *p) {
  generator *g = m->generator;
  kir_function *k = cuda_function_new(g);
  gemm_epilogue e = gemm_members(k, m, NULL, 1);
  ending apart = {-1, -1, is_rounded_at_once(&e) && dtype_is_half(m->narrowest)};
  const effect *only = e.recipe.effects.items;
  if (e.recipe.effects.count != 1 || only->kind != EFFECT_STORE) return apart;

  const plan_shape *shape = ir_shape(g->step->anchor);
  kir_index at[PLAN_MAX_RANK];
  for (int dim = 0; dim < shape->rank; dim++) at[dim] = kir_index_of(k, e.recipe.axes[dim]);
  evaluation layout = launch_evaluation(g, &e.recipe);
  kir_index in_order = evaluate_offset(&layout, g->step->anchor, at);
  const kir_value *x = only->value;
  ending whole = {k->buffers.items[only->memory->arg], -1,
                  is_math(x, OP_CAST) && dtype_is_half(x->dtype) && x->dtype == m->narrowest};
  if (whole.is_narrow) x = x->args[0];
  if (takes_bias(p) && r->columns.count == 1)
    whole.bias = find_bias(&e, &r->columns, x, only->value->dtype);
  bool fits = (x == e.anchor || whole.bias >= 0) && kir_index_equal(&only->index, &in_order) &&
              g->schedule->buffers.items[whole.buffer].place.space != SPACE_VARIABLE;
  return fits ? whole : apart;
}

// ---- The choice ----

// `stored` has a bit for each side that costs a launch.
static bool pays(const generator *g, const image_product *p, int stored) {
  const ir_target *target = g->kernels->target;
  if (p->dtype == PLAN_BF16 && !target->has_tensor_cores) return false;
  bool is_tf32 = p->dtype == PLAN_F32 && g->kernels->allow_tf32 && target->has_tensor_cores;
  int gain = dtype_is_half(p->dtype) || is_tf32 ? TENSOR_CORE_GAIN : 1;
  int64_t uses[SIDES] = {p->n, p->m, p->k};
  for (int side = 0; side < SIDES; side++)
    if (uses[side] < MIN_SIDE || (stored >> side & 1 && gain * uses[side] < MIN_USES_OF_STORED))
      return false;
  double work = (double)p->batch * (double)p->m * (double)p->n * (double)p->k;
  return gain * work >= (double)MIN_WORK_A_CORE * target->cores;
}

// Its floats are promised never to be stored.
static bool is_quantized(const ir_node *x) {
  while (ir_class_of(x) == CLASS_VIEW) x = x->inputs[0];
  return x->origin && x->origin->op == OP_DEQUANTIZE;
}

static bool try_library(gemm m, int stored) {
  generator *g = m.generator;
  const ir_node *anchor = g->step->anchor;
  storing jobs[2] = {{NULL}};
  for (con_side side = LEFT; side <= RIGHT; side++) {
    if (is_quantized(m.form.sides[side].node)) return false;
    if (stored >> side & 1)
      jobs[side] = plan_storing(&m, side);
    else if (m.sources[side].buffer < 0 || m.sources[side].dtype != m.narrowest)
      return false;
  }
  image_product product;
  reading r;
  if (!(anchor->op == OP_MATMUL ? read_matmul : read_convolution)(&m, &r, &product) ||
      !pays(g, &product, stored))
    return false;
  ending end = find_ending(&m, &r, &product);
  if (!pays(g, &product, stored | (end.buffer < 0) << OUT) || !cuda_blas_available(NULL))
    return false;

  arena *a = g->schedule->arena;
  product.is_narrow = end.is_narrow;
  product.has_bias = end.bias >= 0;
  sched_launch launch = {RUN_PRODUCT, g->step->prepare,
                         .product = arena_copy(a, &product, sizeof product)};
  for (int i = 0; i < 2; i++) {
    con_side side = i ? !r.first : r.first;
    int buffer = jobs[side].gemm ? store_operand(jobs[side]) : m.sources[side].buffer;
    VEC_PUSH(a, launch.buffers, buffer);
  }
  plan_dtype dtype = end.is_narrow ? m.narrowest : m.form.dtype;
  int results = end.buffer >= 0 ? end.buffer : launch_workspace(g, dtype, ir_count(anchor), false);
  VEC_PUSH(a, launch.buffers, results);
  if (product.has_bias) VEC_PUSH(a, launch.buffers, end.bias);
  VEC_PUSH(a, g->step->launches, launch);
  if (end.buffer < 0) cuda_rows_epilogue(g, results, dtype);
  return true;
}

bool gemm_by_library(const gemm *m) {
  const ir_node *anchor = m->generator->step->anchor;
  if (!dtype_is_float(ir_dtype(anchor))) return false;
  for (int stored = 0; stored < (anchor->op == OP_MATMUL ? 1 << OUT : 1); stored++)
    if (try_library(*m, stored)) return true;
  return false;
}
