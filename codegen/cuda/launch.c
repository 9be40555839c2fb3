// Launches on a GPU, whose tasks are blocks of threads.
#include "codegen/cuda/generator.h"

// A kernel's parameters may take 4 KiB.
#define MAX_BUFFERS 512
// For threads that don't work together.
#define INDEPENDENT_THREADS 128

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

bool cuda_run_can_fail(const generator *g) {
  VEC_EACH (step, g->schedule->blocks.items[0]->steps)
    if ((*step)->can_fail) return true;
  return false;
}

// A run goes on after a check has failed, and must then leave the variables as they were.
static bool needs_guard(const generator *g, int buffer) {
  return !g->undoing && g->schedule->buffers.items[buffer].place.space == SPACE_VARIABLE &&
         cuda_run_can_fail(g);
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
