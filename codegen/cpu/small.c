#include "codegen/cpu/small.h"

#include "codegen/common/small/small.h"
#include "codegen/cpu/generator.h"

// A step of fewer instructions than this is over too soon to repay a slower compile.
#define MIN_TANGLED_TIME 20000

void generate_small(generator *g) {
  const small_kernel *kernel = g->step->small;
  plan_shape vectors = kernel->batch;
  int last = vectors.rank - 1;
  int64_t lanes = kernel->lanes, length = last < 0 ? 1 : vectors.dims[last];
  if (last >= 0) vectors.dims[last] /= lanes;
  int64_t count = shape_count(&vectors);
  int64_t share = ceil_div(count, launch_tasks_for(g, kernel->time * (double)(count * lanes)));

  kir_index task;
  kir_function *k = launch_begin(g, ceil_div(count, share), true, &task);
  k->is_tangled = kernel->time * (double)count >= MIN_TANGLED_TIME;
  kir_index first = kir_add_scaled(k, kir_fixed(0), task, share);
  kir_index turn =
      kir_loop(k, kir_min(k, kir_fixed(share), kir_add_scaled(k, kir_fixed(count), first, -1)));
  small_position position = {0};
  kir_unflatten(k, kir_add_scaled(k, first, turn, 1), &vectors, position.at);
  if (last >= 0) {
    kir_index vector = position.at[last];
    // The leftover positions overlap the last whole vector, so its task does them, and after it.
    if (length % lanes) {
      kir_index extra = kir_div(k, kir_plus(vector, 1), vectors.dims[last]);
      vector = kir_add_scaled(k, vector, kir_loop(k, kir_plus(extra, 1)), 1);
    }
    position.at[last] =
        kir_min(k, kir_add_scaled(k, kir_fixed(0), vector, lanes), kir_fixed(length - lanes));
  }
  small_emit(g, k, &position);
  launch_end(g, k, false);
}
