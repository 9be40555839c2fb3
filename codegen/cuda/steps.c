// Hands each step to its generator.
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/generator.h"

typedef struct copying {
  int from, to;
  plan_dtype dtype;
} copying;

static void describe_copy(recipe *b, const kir_index *at, void *context) {
  const copying *c = context;
  kir_value *x = kir_load(b->k, kir_buffer(b->k, c->from, c->dtype, false), at[0], NULL);
  recipe_store(b, 0, kir_buffer(b->k, c->to, c->dtype, true), at[0], x);
}

// The driver's copy cannot look at the status word.
static void guard_copy(generator *g) {
  const int *buffers = g->step->launches.items[0].buffers.items;
  const sched_buffer *to = &g->schedule->buffers.items[buffers[1]];
  if (!cuda_is_guarded(g, buffers[1]) || to->place.bytes == 0) return;
  copying c = {buffers[0], buffers[1], ir_dtype(to->node)};
  g->step->launches.count = 0;
  cuda_launch_nest(g, &(plan_shape){.rank = 1, .dims = {ir_count(to->node)}},
                   (nest_spec){.describe = describe_copy, .context = &c}, false);
}

void cuda_generate_step(generator *g) {
  const ir_node *anchor = g->step->anchor;
  if (g->step->kind == STEP_COPY) guard_copy(g);
  if (g->step->kind != STEP_KERNEL) return;
  if (!anchor)
    cuda_generate_rows(g);
  else if (ir_class_of(anchor) == CLASS_COMPOSITE)
    cuda_generate_attention(g);
  else if (ir_class_of(anchor) == CLASS_CONTRACT)
    cuda_generate_contraction(g);
  else
    cuda_generate_placement(g);
}
