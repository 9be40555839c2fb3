// Kernels that walk an operand and place its elements in the result: a scatter, and an update at a
// run-time index.
#include "codegen/cpu/generator.h"

// Along a `serial` axis, later elements see or replace what earlier ones wrote.
static void walk_source(generator *g, const plan_shape *shape, nest_spec spec) {
  int64_t tasks = launch_tasks_for(g, rows_cost(g) * (double)shape_count(shape));
  tiling t =
      rows_tile(shape, sched_value_of(g->block, g->step->anchor)->minor, ~spec.serial, tasks);
  spec.rank = shape->rank;
  rows_launch(g, &t, &spec);
}

static void place(placing p, ir_axes serial) {
  walk_source(p.generator, ir_shape(p.source),
              (nest_spec){.serial = serial, .describe = describe_placing, .context = &p});
}

static void prepare_to_undo(generator g, ir_axes serial) {
  saving job = saving_new(&g);
  const plan_shape *shape = ir_shape(g.step->anchor->inputs[2]);
  walk_source(&g, shape, (nest_spec){.describe = describe_saving, .context = &job});
  g.undoing = true;
  walk_source(&g, shape,
              (nest_spec){.serial = serial, .describe = describe_saving, .context = &job});
}

void generate_placement(generator *g) {
  const ir_node *node = g->step->anchor, *x = node->inputs[0];
  int axis = (int)node->attrs->axis;
  if (node->op == OP_CONCAT) {
    generate_concat(g);
  } else if (node->op == OP_ARGSORT) {
    generate_sort(g);
  } else if (op_is_running(node->op)) {
    generate_running(g);
  } else {
    if (sched_value_of(g->block, x)->buffer != sched_value_of(g->block, node)->buffer)
      place((placing){g, x, 0, false}, 0);
    ir_axes serial = node->op == OP_UPDATE_AT ? 0 : axes_one(axis);
    if (g->step->undoable) prepare_to_undo(*g, serial);
    place((placing){g, node->inputs[2], 0, true}, serial);
  }
}
