// Kernels that walk an operand and place its elements in the result: concat, an update at a
// run-time index, and a scatter with enough lines to give each a thread.
#include "codegen/cuda/grid.h"

static nest_spec spec_of(placing *p, ir_axes serial) {
  return (nest_spec){
      .reduced = serial, .serial = serial, .describe = describe_placing, .context = p};
}

// Along a `serial` axis, later elements see or replace what earlier ones wrote.
static void place(placing p, ir_axes serial) {
  cuda_launch_nest(p.generator, ir_shape(p.source), spec_of(&p, serial), false);
}

// Threads whose indices are equal put back the same value.
static void prepare_to_undo(generator g) {
  saving job = saving_new(&g);
  const plan_shape *shape = ir_shape(g.step->anchor->inputs[2]);
  nest_spec spec = {.describe = describe_saving, .context = &job};
  cuda_launch_nest(&g, shape, spec, false);
  g.undoing = true;
  cuda_launch_nest(&g, shape, spec, false);
}

static void concatenate(generator *g) {
  const ir_node *node = g->step->anchor;
  grid_group parts = {g};
  placing part = {g};
  for (int i = 0; i < node->input_count; i++) {
    part.source = node->inputs[i];
    grid_group_add(&parts, ir_shape(part.source), spec_of(&part, 0));
    part.offset += ir_dim(part.source, (int)node->attrs->axis);
  }
  grid_group_launch(&parts);
}

void cuda_generate_placement(generator *g) {
  const ir_node *node = g->step->anchor, *x = node->inputs[0];
  if (node->op == OP_CONCAT) {
    concatenate(g);
  } else if (node->op == OP_ARGSORT) {
    cuda_generate_sort(g);
  } else if (op_is_running(node->op)) {
    cuda_generate_running(g);
  } else {
    if (sched_value_of(g->block, x)->buffer != sched_value_of(g->block, node)->buffer)
      place((placing){g, x, 0, false}, 0);
    if (g->step->undoable) prepare_to_undo(*g);
    if (node->op == OP_UPDATE_AT)
      place((placing){g, node->inputs[2], 0, true}, 0);
    else if (!cuda_scatter_by_sorting(g))
      place((placing){g, node->inputs[2], 0, true}, axes_one((int)node->attrs->axis));
  }
}
