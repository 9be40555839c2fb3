// Kernels that walk an operand and place its elements in the result: a scatter, and an update at a
// run-time index.
#include "codegen/cpu/generator.h"

#include <string.h>

// Blocks that fit L1 are worth no more tasks than this for each that the work asks for.
#define MAX_FINER 16
// More lines at once than this would fight for the sets of L1.
#define MAX_LINES_AT_ONCE 4

// ---- A scatter along the innermost axis goes an element at a time. Lines that share their indices
// go together, and so find each place once. ----

typedef struct scattering {
  placing placing;
  int across, lines; // an axis, and how many along it go together
  kir_index origin;  // of the task, along that axis
} scattering;

// Makes the tiling's blocks whole groups of lines.
static scattering group_lines(generator *g, tiling *t) {
  const ir_node *node = g->step->anchor, *index = node->inputs[1];
  int axis = (int)node->attrs->axis, across = axis - 1;
  scattering s = {{g, node->inputs[2], .indexed = true}, .lines = 1};
  while (across >= 0 && ir_dim(node, across) == 1) across--;
  if (across < 0 || index->op != OP_EXPAND || ir_dim(index->inputs[0], across) > 1 ||
      shape_count_over(ir_shape(node), ~axes_all(axis + 1)) > 1 ||
      sched_value_of(g->block, node)->minor >= 0 || g->kernels->target->sizes_vary)
    return s;
  int lines = MAX_LINES_AT_ONCE;
  while (ir_dim(node, across) % lines) lines--;
  tiling grouped = *t;
  grouped.block[across] = round_up(t->block[across], lines);
  if (tiling_blocks(&grouped) < min_i64(tiling_blocks(t), 4 * (int64_t)g->kernels->target->cores))
    return s;
  *t = grouped;
  return (scattering){s.placing, across, lines};
}

static void describe_lines(recipe *b, const kir_index *at, void *context) {
  scattering *s = context;
  kir_index own[PLAN_MAX_RANK];
  memcpy(own, at, (size_t)ir_rank(s->placing.source) * sizeof *at);
  kir_index group = kir_add_scaled(b->k, at[s->across], s->origin, -1);
  own[s->across] = kir_add_scaled(b->k, s->origin, group, s->lines);
  for (int i = 0; i < s->lines; i++, own[s->across].constant++)
    describe_placing(b, own, &s->placing);
}

// Along the `serial` axis, later elements see or replace what earlier ones wrote.
static ir_axes serial_axis(const ir_node *node) {
  return node->op == OP_UPDATE_AT ? 0 : axes_one((int)node->attrs->axis);
}

// `spec` has a task's box of the source.
static void scatter_box(kir_function *k, scattering s, nest_spec spec) {
  span *lines = &spec.box[s.across];
  spec.serial = serial_axis(s.placing.generator->step->anchor);
  spec.describe = describe_lines;
  spec.context = &s;
  s.origin = lines->origin;
  if (s.lines > 1)
    *lines = (span){lines->origin, kir_div(k, lines->count, s.lines), lines->least / s.lines,
                    lines->most / s.lines, UINT64_MAX};
  nest_emit(k, &spec);
}

// ---- Launches ----

static tiling tile_source(const generator *g, const plan_shape *shape, ir_axes serial) {
  int64_t tasks = launch_tasks_for(g, rows_cost(g) * (double)shape_count(shape));
  return rows_tile(shape, sched_value_of(g->block, g->step->anchor)->minor, ~serial, tasks);
}

static void walk_source(generator *g, const plan_shape *shape, nest_spec spec) {
  tiling t = tile_source(g, shape, spec.serial);
  spec.rank = shape->rank;
  rows_launch(g, &t, &spec);
}

static void scatter(generator *g) {
  const ir_node *node = g->step->anchor;
  tiling t = tile_source(g, ir_shape(node->inputs[2]), serial_axis(node));
  scattering s = group_lines(g, &t);
  nest_spec spec = {ir_rank(node)};
  kir_index task;
  kir_function *k = launch_begin(g, tiling_blocks(&t), true, &task);
  tiling_locate(k, &t, task, spec.box, NULL);
  scatter_box(k, s, spec);
  launch_end(g, k, false);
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

  placing copying = {g, node->inputs[0]};
  scattering s = group_lines(g, &t);
  nest_spec spec = {ir_rank(node), .describe = describe_placing, .context = &copying};
  kir_index task;
  kir_function *k = launch_begin(g, tiling_blocks(&t), wanted > 1, &task);
  tiling_locate(k, &t, task, spec.box, NULL);
  nest_emit(k, &spec);
  spec.box[axis] = span_of(ir_dim(source, axis));
  scatter_box(k, s, spec);
  launch_end(g, k, false);
  return true;
}

void generate_placement(generator *g) {
  const ir_node *node = g->step->anchor, *x = node->inputs[0];
  if (node->op == OP_CONCAT) {
    generate_concat(g);
  } else if (node->op == OP_ARGSORT) {
    generate_sort(g);
  } else if (op_is_running(node->op)) {
    generate_running(g);
  } else {
    bool copies = sched_value_of(g->block, x)->buffer != sched_value_of(g->block, node)->buffer;
    if (copies && copy_and_scatter(g)) return;
    if (copies)
      walk_source(g, ir_shape(x),
                  (nest_spec){.describe = describe_placing, .context = &(placing){g, x}});
    if (g->step->undoable) prepare_to_undo(*g, serial_axis(node));
    scatter(g);
  }
}
