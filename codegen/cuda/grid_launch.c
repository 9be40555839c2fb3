// Makes launches of grids: of one, or of several side by side.
#include "codegen/cuda/grid.h"

// A group takes no more nests once it has this many buffers, which leaves room for the last one's.
#define MAX_GROUP_BUFFERS 64
#define GROUP_THREADS 128

void grid_launch(generator *g, const grid *planned, bool prepare) {
  kir_function *k = planned->nest.recipe.k;
  grid_emit(planned, kir_tasks(k, planned->blocks));
  cuda_launch_end(g, k, prepare);
}

void cuda_launch_nest(generator *g, const plan_shape *shape, nest_spec spec, bool prepare) {
  grid_launch(g, grid_plan(cuda_function_new(g), shape, spec, 1), prepare);
}

void grid_group_add(grid_group *group, const plan_shape *shape, nest_spec spec) {
  if (group->count == COUNT_OF(group->grids) ||
      (group->k && group->k->buffers.count >= MAX_GROUP_BUFFERS))
    grid_group_launch(group);
  if (!group->k) group->k = cuda_function_new(group->generator);
  group->k->threads = GROUP_THREADS;
  group->grids[group->count++] = grid_plan(group->k, shape, spec, 1);
}

// Each grid has a run of the launch's blocks, and all of their shared memory.
void grid_group_launch(grid_group *group) {
  kir_function *k = group->k;
  if (!k) return;
  int64_t blocks = 0, shared_bytes = 0;
  for (int i = 0; i < group->count; i++) blocks += group->grids[i]->blocks;
  kir_index block = kir_tasks(k, blocks);
  for (int i = 0; i < group->count; i++) {
    const grid *g = group->grids[i];
    kir_value *is_own = kir_within(k, block, 0, g->blocks);
    if (is_own) kir_if(k, is_own);
    k->scratch_bytes = 0;
    grid_emit(g, kir_min(k, kir_max(k, block, kir_fixed(0)), kir_fixed(g->blocks - 1)));
    shared_bytes = max_i64(shared_bytes, k->scratch_bytes);
    if (is_own) kir_end(k);
    block = kir_plus(block, -g->blocks);
  }
  k->scratch_bytes = shared_bytes;
  cuda_launch_end(group->generator, k, false);
  *group = (grid_group){group->generator};
}
