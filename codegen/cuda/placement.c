// Kernels that walk an operand and place its elements in the result: concat, an update at a
// run-time index, and a scatter with enough lines to give each a thread.
#include "codegen/cuda/grid.h"

// A concat's parts share a launch, up to these limits. More save launches; fewer keep it small.
#define MAX_PARTS_A_LAUNCH 16
#define MAX_BUFFERS_BEFORE_PART 64
#define CONCAT_THREADS 128

static nest_spec spec_of(placing *p, ir_axes serial) {
  return (nest_spec){
      .reduced = serial, .serial = serial, .describe = describe_placing, .context = p};
}

// Along a `serial` axis, later elements see or replace what earlier ones wrote.
static void place(placing p, ir_axes serial) {
  cuda_launch_nest(p.generator, ir_shape(p.source), spec_of(&p, serial), false);
}

// Gives each grid a run of the launch's blocks.
static void launch_side_by_side(generator *g, kir_function *k, grid *const *grids, int count) {
  int64_t blocks = 0, shared_bytes = 0;
  for (int i = 0; i < count; i++) blocks += grids[i]->blocks;
  kir_index block = kir_tasks(k, blocks);
  for (int i = 0; i < count; block = kir_plus(block, -grids[i++]->blocks)) {
    kir_value *is_own = kir_within(k, block, 0, grids[i]->blocks);
    if (is_own) kir_if(k, is_own);
    k->scratch_bytes = 0;
    grid_emit(grids[i],
              kir_min(k, kir_max(k, block, kir_fixed(0)), kir_fixed(grids[i]->blocks - 1)));
    shared_bytes = max_i64(shared_bytes, k->scratch_bytes);
    if (is_own) kir_end(k);
  }
  k->scratch_bytes = shared_bytes;
  cuda_launch_end(g, k, false);
}

static void concatenate(generator *g) {
  const ir_node *node = g->step->anchor;
  placing part = {g};
  for (int i = 0; i < node->input_count;) {
    kir_function *k = cuda_function_new(g);
    k->threads = CONCAT_THREADS;
    grid *grids[MAX_PARTS_A_LAUNCH];
    int count = 0;
    while (i < node->input_count && count < MAX_PARTS_A_LAUNCH &&
           k->buffers.count < MAX_BUFFERS_BEFORE_PART) {
      part.source = node->inputs[i++];
      grids[count++] = grid_plan(k, ir_shape(part.source), spec_of(&part, 0), 1);
      part.offset += ir_dim(part.source, (int)node->attrs->axis);
    }
    launch_side_by_side(g, k, grids, count);
  }
}

void cuda_generate_placement(generator *g) {
  const ir_node *node = g->step->anchor, *x = node->inputs[0];
  if (node->op == OP_CONCAT) {
    concatenate(g);
  } else if (node->op == OP_CUMSUM) {
    cuda_generate_cumsum(g);
  } else {
    if (sched_value_of(g->block, x)->buffer != sched_value_of(g->block, node)->buffer)
      place((placing){g, x, 0, false}, 0);
    if (node->op == OP_UPDATE_AT)
      place((placing){g, node->inputs[2], 0, true}, 0);
    else if (!cuda_scatter_by_sorting(g))
      place((placing){g, node->inputs[2], 0, true}, axes_one((int)node->attrs->axis));
  }
}
