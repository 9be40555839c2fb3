// Launches on a GPU, whose tasks are blocks of threads, and what their threads do together.
#include "codegen/common/elementwise.h"
#include "codegen/cuda/generator.h"

// A kernel's parameters may take 4 KiB.
#define MAX_BUFFERS 512
// For threads that don't work together.
#define INDEPENDENT_THREADS 128

// ---- Launches ----

kir_function *cuda_function_new(generator *g) {
  return kir_function_new(g->schedule->arena, g->kernels->target);
}

kir_function *cuda_launch_begin(generator *g, int64_t blocks, int threads, kir_index *out_block) {
  kir_function *k = cuda_function_new(g);
  k->threads = threads;
  *out_block = kir_tasks(k, blocks);
  return k;
}

kir_function *cuda_launch_threads(generator *g, int64_t count, kir_index *out_thread) {
  int threads = (int)min_i64(round_up(count, KIR_WARP), INDEPENDENT_THREADS);
  kir_index block;
  kir_function *k = cuda_launch_begin(g, ceil_div(count, threads), threads, &block);
  *out_thread = kir_add_scaled(k, kir_thread(k), block, threads);
  return k;
}

// A run goes on after a check has failed, and must then leave the variables as they were.
static bool needs_guard(const generator *g, int buffer) {
  if (g->schedule->buffers.items[buffer].place.space != SPACE_VARIABLE) return false;
  VEC_EACH (step, g->schedule->blocks.items[0]->steps)
    if ((*step)->can_fail) return true;
  return false;
}

void cuda_launch_end(generator *g, kir_function *k, bool prepare) {
  bool is_guarded = false;
  for (int arg = 0; arg < k->buffers.count; arg++) {
    int buffer = k->buffers.items[arg];
    kir_memory *memory = k->memories.items[arg];
    image_buffer place = g->schedule->buffers.items[buffer].place;
    // A port may be any one of a stack of slices of its size.
    memory->unaligned = place.space == SPACE_PORT && place.bytes % k->target->vector_bytes != 0;
    is_guarded = is_guarded || (memory->written && needs_guard(g, buffer));
  }
  if (is_guarded) k->guard = kir_buffer(k, g->schedule->status, PLAN_I64, false);
  if (k->buffers.count > MAX_BUFFERS)
    arena_fail(k->arena, PLAN_INTERNAL_ERROR, "a CUDA kernel has %d buffers", k->buffers.count);
  launch_end(g, k, prepare);
}

// ---- Inside a kernel ----

cuda_read cuda_start_read(generator *g, kir_function *k, const ir_node *node, const kir_index *at,
                          kir_value *valid) {
  recipe *b = arena_copy(k->arena, &(recipe){k, kir_template(k)}, sizeof *b);
  evaluation e = launch_evaluation(g, b);
  kir_index axes[PLAN_MAX_RANK];
  for (int dim = 0; dim < ir_rank(node); dim++)
    axes[dim] = kir_index_of(k, kir_axis(k, dim, ir_dim(node, dim)));
  kir_value *x = evaluate(&e, node, axes, valid);
  if (valid && !(x->op == KIR_LOAD && x->args[0]))
    x = kir_select(k, valid, x, kir_real(k, x->dtype, 0));
  kir_end(k);

  instance in = instance_new(b, arena_copy(k->arena, at, (size_t)ir_rank(node) * sizeof *at));
  VEC_EACH (v, b->block->values)
    if ((*v)->op == KIR_LOAD) instance_value(&in, *v);
  return (cuda_read){x, in};
}

kir_value *cuda_finish_read(cuda_read read) {
  return read.rest.recipe ? instance_value(&read.rest, read.value) : read.value;
}

void cuda_store_if(kir_function *k, kir_value *condition, const kir_memory *memory, kir_index index,
                   kir_value *value) {
  if (condition) kir_if(k, condition);
  kir_store(k, memory, index, value);
  if (condition) kir_end(k);
}

// A tie between zeros of both signs makes a maximum depend on the order, so the first thread's
// wins.
kir_value *cuda_across_threads(kir_function *k, ir_op combiner, kir_value *x, int count,
                               int stride) {
  for (int bit = stride; bit < count * stride; bit *= 2)
    x = elementwise_emit(k, combiner, x->dtype,
                         (kir_value *[]){x, kir_from_partner(k, x, bit), NULL});
  if (count == 1 || combiner == OP_ADD || combiner == OP_MUL || !dtype_is_float(x->dtype)) return x;
  kir_index lane = kir_mod(k, kir_thread(k), KIR_WARP);
  return kir_from_lane(
      k, x, kir_add_scaled(k, lane, kir_mod(k, kir_div(k, lane, stride), count), -stride));
}
