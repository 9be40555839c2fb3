// Chooses the tiles and the tasks of a product with a quantized matrix.
#include "codegen/cpu/blocks/blocks.h"

#include <math.h>

// With no more rows than this, memory sets the pace.
#define MAX_STREAMING_ROWS 4
// With more, this many panels share each pass over the rows' codes. More leave less of L1 for rows.
#define PANELS_A_TILE 4
// The shares of L1 for the sums of an integer tile, and for a panel of floats; and of L2 for a
// task's results.
#define SUMS_SHARE_OF_L1 0.5
#define PANEL_SHARE_OF_L1 0.5
#define BLOCK_SHARE_OF_L2 0.25
// What a product with a weight counts for in launch_tasks_for, and what reading the weight does.
#define INTEGER_WORK 0.15
#define FLOAT_WORK 0.5
#define READING_WORK 2.0

// In floats, a task decodes each weight and copies each element of x once. Those cost as much as
// this many more rows and columns. Past the largest block, its scratch costs more than that saves.
#define DECODING_ROWS 8
#define COPYING_COLUMNS 12
#define MAX_FLOAT_ROWS 288
#define MAX_FLOAT_COLUMNS 576
#define FEW_FLOAT_COLUMNS 128 // beside few rows, what is decoded should stay in L2

static bool is_in_integers(const ir_node *anchor) { return anchor->input_count > BLOCK_SCALES; }

// Even blocks of at most about `most`, which are whole granules.
static void cut(con_axis *axis, double most, int64_t granule) {
  int64_t granules = max_i64((int64_t)most / granule, 1);
  axis->block =
      round_up(tiling_even_block(axis->extent, ceil_div(axis->extent, granules * granule), granule),
               granule);
}

static void plan_integers(generator *g, contraction *c, const block_format *f) {
  const ir_target *target = g->kernels->target;
  con_axis *rows = &c->axes[BLOCKS_ROW], *columns = &c->axes[BLOCKS_COLUMN];
  double work = (double)rows->extent * INTEGER_WORK + READING_WORK;
  int64_t tasks =
      launch_tasks_for(g, work * (double)columns->extent * (double)c->axes[BLOCKS_TERM].extent);
  c->parallel = tasks > 1;
  if (c->streams) {
    rows->block = rows->extent;
    columns->tile = (f->bytes > MEM_ALIGNMENT ? 1 : BLOCKS_STREAMS) * (int64_t)c->lanes;
    double most = BLOCK_SHARE_OF_L2 * (double)target->l2_bytes / (double)(4 * rows->block);
    cut(columns, fmin(most, (double)ceil_div(columns->extent, tasks)), columns->tile);
    return;
  }
  columns->block = columns->tile = PANELS_A_TILE * (int64_t)c->lanes;
  rows->tile = ceil_div(rows->extent, ceil_div(rows->extent, BLOCKS_MAX_TILE_ROWS));
  cut(rows, SUMS_SHARE_OF_L1 * (double)target->l1_bytes / (double)(4 * columns->tile), rows->tile);
}

// The block with which the cores finish soonest.
static void cut_floats(con_axis *rows, con_axis *columns, int64_t granule, int64_t cores) {
  double least = INFINITY;
  con_axis r = *rows, c = *columns;
  for (int64_t most_rows = MAX_FLOAT_ROWS; most_rows >= 4 * r.tile; most_rows /= 2) {
    cut(&r, (double)most_rows, r.tile);
    int64_t widest = min_i64(max_i64(3 * r.block, FEW_FLOAT_COLUMNS), MAX_FLOAT_COLUMNS);
    for (int64_t most = max_i64(widest, granule); most >= granule; most -= granule) {
      cut(&c, (double)most, granule);
      int64_t turns = ceil_div(ceil_div(r.extent, r.block) * ceil_div(c.extent, c.block), cores);
      double cost = (double)(turns * (min_i64(r.block, r.extent) + DECODING_ROWS) *
                             (c.block + COPYING_COLUMNS));
      if (cost >= least) continue;
      least = cost;
      *rows = r;
      *columns = c;
    }
  }
}

static void plan_floats(generator *g, contraction *c, const block_format *f) {
  const ir_target *target = g->kernels->target;
  con_axis *rows = &c->axes[BLOCKS_ROW], *columns = &c->axes[BLOCKS_COLUMN],
           *terms = &c->axes[BLOCKS_TERM];
  bool transposed = g->step->anchor->attrs->transposed;
  columns->tile = (c->streams ? 4 : 2) * (int64_t)c->lanes;
  contraction_choose_tile(c, target);
  cut(terms, PANEL_SHARE_OF_L1 * (double)target->l1_bytes / (double)(4 * columns->tile),
      transposed ? c->lanes : f->values);
  double work = (double)rows->extent * FLOAT_WORK + READING_WORK;
  int64_t tasks = launch_tasks_for(g, work * (double)columns->extent * (double)terms->extent);
  int64_t granule = max_i64(columns->tile, transposed ? f->values : 1);
  cut_floats(rows, columns, granule, min_i64(tasks, target->cores));
  if (c->streams) columns->block = granule; // what is decoded then stays in L1
  c->parallel = tasks > 1;
  c->streams = false;
}

contraction blocks_plan(generator *g) {
  const ir_node *anchor = g->step->anchor, *x = anchor->inputs[BLOCK_X];
  block_format f = block_format_of(anchor->attrs);
  int64_t m = ir_dim(anchor, 0), n = ir_dim(anchor, 1), terms = ir_count(x) / m;
  contraction c = {
      .axes = {{m, {[LEFT] = {0, 1}, [OUT] = {0, 1}}, .tile = 1},
               {n, {[RIGHT] = {0, 1}, [OUT] = {1, 1}}, .tile = 1},
               {terms, {[LEFT] = {1, 1}, [RIGHT] = {1, 1}}, .tile = 1, .block = terms}},
      .count = 3,
      .sides = {{x, .placement = CON_BOXED, .minor = 1},
                {anchor->inputs[BLOCK_PANELS], .placement = CON_STAGED},
                {anchor, .minor = 1}},
      .dtype = PLAN_F32,
      .vector = BLOCKS_COLUMN,
      .lanes = (int)anchor->attrs->groups,
      .parts = 1,
      .streams = m <= MAX_STREAMING_ROWS};
  (is_in_integers(anchor) ? plan_integers : plan_floats)(g, &c, &f);
  return c;
}

void blocks_emit_sum(generator *g, kir_function *k, const contraction *c, con_block *block) {
  (is_in_integers(g->step->anchor) ? blocks_sum_integers : blocks_sum_floats)(g, k, c, block);
}
