// Hands each step to its generator.
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/grid.h"

typedef struct copying {
  int from, to;
  plan_dtype dtype;
} copying;

static void describe_copy(recipe *b, const kir_index *at, void *context) {
  const copying *c = context;
  kir_value *x = kir_load(b->k, kir_buffer(b->k, c->from, c->dtype, false), at[0], NULL);
  recipe_store(b, 0, kir_buffer(b->k, c->to, c->dtype, true), at[0], x);
}

static bool is_copy_into_variable(const generator *g, const sched_step *step) {
  const sched_launch *launch = step->launches.items;
  return step->kind == STEP_COPY && step->launches.count && launch->kind == RUN_COPY &&
         g->schedule->buffers.items[launch->buffers.items[1]].place.space == SPACE_VARIABLE;
}

// The copies into variables end the entry, and read none of the variables that they write. As
// kernels they can share launches, and can look at the status word, which the driver's copy cannot.
// The first such step does them all.
static void copy_into_variables(generator *g) {
  grid_group group = {g};
  for (int i = g->step->index; i < g->block->steps.count; i++) {
    sched_step *step = g->block->steps.items[i];
    if (!is_copy_into_variable(g, step)) continue;
    const int *buffers = step->launches.items[0].buffers.items;
    const ir_node *variable = g->schedule->buffers.items[buffers[1]].node;
    copying c = {buffers[0], buffers[1], ir_dtype(variable)};
    step->launches.count = 0;
    if (ir_count(variable))
      grid_group_add(&group, &(plan_shape){.rank = 1, .dims = {ir_count(variable)}},
                     (nest_spec){.describe = describe_copy, .context = &c});
  }
  grid_group_launch(&group);
}

void cuda_generate_step(generator *g) {
  const ir_node *anchor = g->step->anchor;
  if (is_copy_into_variable(g, g->step)) copy_into_variables(g);
  if (g->step->kind != STEP_KERNEL) return;
  if (!anchor)
    cuda_generate_rows(g);
  else if (anchor->op == OP_FUSED)
    cuda_generate_small(g);
  else if (anchor->op == OP_BLOCK_MATMUL)
    cuda_generate_blocks(g);
  else if (ir_class_of(anchor) == CLASS_COMPOSITE)
    cuda_generate_attention(g);
  else if (ir_class_of(anchor) == CLASS_CONTRACT)
    cuda_generate_contraction(g);
  else
    cuda_generate_placement(g);
}
