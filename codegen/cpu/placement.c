// Kernels that walk an operand and place its elements in the result: concat, scatter, an update at
// a run-time index, and the cumulative sum.
#include "codegen/cpu/generator.h"

// Along a `serial` axis, later elements see or replace what earlier ones wrote.
static void place(placing p, ir_axes serial) {
  generator *g = p.generator;
  const plan_shape *shape = ir_shape(p.source);
  int64_t tasks = launch_tasks_for(g, rows_cost(g) * (double)shape_count(shape));
  tiling t = rows_tile(shape, sched_value_of(g->block, g->step->anchor)->minor, ~serial, tasks);
  rows_launch(
      g, &t,
      &(nest_spec){shape->rank, .serial = serial, .describe = describe_placing, .context = &p});
}

void generate_placement(generator *g) {
  const ir_node *node = g->step->anchor, *x = node->inputs[0];
  int axis = (int)node->attrs->axis;
  if (node->op == OP_CONCAT) {
    int64_t offset = 0;
    for (int i = 0; i < node->input_count; offset += ir_dim(node->inputs[i++], axis))
      place((placing){g, node->inputs[i], offset, false}, 0);
  } else if (node->op == OP_CUMSUM) {
    place((placing){g, x, 0, false}, axes_one(axis));
  } else {
    if (sched_value_of(g->block, x)->buffer != sched_value_of(g->block, node)->buffer)
      place((placing){g, x, 0, false}, 0);
    place((placing){g, node->inputs[2], 0, true}, node->op == OP_UPDATE_AT ? 0 : axes_one(axis));
  }
}
