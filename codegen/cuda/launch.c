// Starting and ending a launch on a GPU, whose tasks are blocks of threads.
#include "codegen/cuda/generator.h"
#include "codegen/elementwise.h"

kir_function *cuda_launch_begin(generator *g, int64_t blocks, int threads, kir_index *out_block) {
  kir_function *k = kir_function_new(g->schedule->arena, g->kernels->target);
  k->threads = threads;
  *out_block = kir_tasks(k, blocks);
  return k;
}

static bool plan_can_fail(const schedule *s) {
  VEC_EACH (step, s->blocks.items[0]->steps)
    if ((*step)->can_fail) return true;
  return false;
}

void cuda_launch_end(generator *g, kir_function *k, bool prepare) {
  bool writes_variable = false;
  for (int arg = 0; arg < k->buffers.count; arg++) {
    image_buffer place = g->schedule->buffers.items[k->buffers.items[arg]].place;
    // A port may be any one of a stack of slices of its size.
    k->memories.items[arg]->unaligned =
        place.space == SPACE_PORT && place.bytes % k->target->vector_bytes != 0;
    writes_variable |= place.space == SPACE_VARIABLE && k->memories.items[arg]->written;
  }
  if (writes_variable && plan_can_fail(g->schedule))
    k->guard = kir_buffer(k, g->schedule->status, PLAN_I64, false);
  launch_end(g, k, prepare);
}

// A tie between zeros of both signs makes a maximum depend on the order, so the first thread's
// wins.
kir_value *cuda_across_warp(kir_function *k, ir_op combiner, kir_value *x, int width) {
  bool commutes = combiner == OP_ADD || combiner == OP_MUL || !dtype_is_float(x->dtype);
  for (int bit = 1; bit < width; bit *= 2) {
    kir_value *pair[3] = {x, kir_from_partner(k, x, bit)};
    x = elementwise_emit(k, combiner, x->dtype, pair);
  }
  if (commutes || width == 1) return x;
  kir_index lane = kir_mod(k, kir_thread(k), KIR_WARP);
  return kir_from_lane(k, x, kir_add_scaled(k, kir_fixed(0), kir_div(k, lane, width), width));
}
