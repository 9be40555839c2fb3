// The launch of a fused node. Each thread runs the whole program for one position of the batch.
#include "codegen/common/small/small.h"

#include "codegen/cuda/generator.h"

void cuda_generate_small(generator *g) {
  const plan_shape *batch = &g->step->small->batch;
  small_position position = {.threads = shape_count(batch)};
  kir_function *k = cuda_launch_threads(g, position.threads, &position.thread);
  kir_value *exists = NULL;
  position.thread = cuda_clamp(k, position.thread, position.threads, &exists);
  if (exists) kir_if(k, exists);
  kir_unflatten(k, position.thread, batch, position.at);
  small_emit(g, k, &position);
  // On the values that a failed check leaves, a while loop might never end.
  if (cuda_run_can_fail(g)) k->guard = kir_buffer(k, g->schedule->status, PLAN_I64, false);
  cuda_launch_end(g, k, false);
}
