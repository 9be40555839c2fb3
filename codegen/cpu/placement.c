// Kernels that walk an operand and place its elements in the result: a scatter, and an update at a
// run-time index.
#include "codegen/cpu/generator.h"

// Blocks that fit L1 are worth no more tasks than this for each that the work asks for.
#define MAX_FINER 16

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

// If the axes outside a scatter's own make enough tasks, each copies its rows and scatters into
// them while they are in its cache. Returns whether they do.
static bool copy_and_scatter(generator *g) {
  const ir_node *node = g->step->anchor, *source = node->inputs[2];
  const ir_target *target = g->kernels->target;
  int axis = (int)node->attrs->axis, minor = sched_value_of(g->block, node)->minor;
  ir_axes outer = axes_all(axis) & ~(minor >= 0 ? axes_one(minor) : 0);
  int64_t wanted = launch_tasks_for(g, rows_cost(g) * (double)(ir_count(node) + ir_count(source)));
  int64_t fitting = ceil_div(ir_bytes(node), wanted * target->l1_bytes);
  tiling t = rows_tile(ir_shape(node), minor, outer, wanted * min_i64(fitting, MAX_FINER));
  int64_t blocks = tiling_blocks(&t);
  if (g->step->undoable || (blocks < wanted && blocks % target->cores)) return false;

  placing copying = {g, node->inputs[0]}, scattering = {g, source, .indexed = true};
  nest_spec spec = {ir_rank(node), .describe = describe_placing, .context = &copying};
  kir_index task;
  kir_function *k = launch_begin(g, blocks, wanted > 1, &task);
  tiling_locate(k, &t, task, spec.box, NULL);
  nest_emit(k, &spec);
  spec.box[axis] = span_of(ir_dim(source, axis));
  spec.serial = node->op == OP_UPDATE_AT ? 0 : axes_one(axis);
  spec.context = &scattering;
  nest_emit(k, &spec);
  launch_end(g, k, false);
  return true;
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
    bool copies = sched_value_of(g->block, x)->buffer != sched_value_of(g->block, node)->buffer;
    if (copies && copy_and_scatter(g)) return;
    if (copies) place((placing){g, x, 0, false}, 0);
    ir_axes serial = node->op == OP_UPDATE_AT ? 0 : axes_one(axis);
    if (g->step->undoable) prepare_to_undo(*g, serial);
    place((placing){g, node->inputs[2], 0, true}, serial);
  }
}
