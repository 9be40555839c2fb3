// Chooses the tiles and the tasks of a product with a quantized matrix.
#include "codegen/cpu/blocks/blocks.h"

#include <math.h>

// With no more rows than this, memory sets the pace.
#define MAX_STREAMING_ROWS 4
// The shares of L1 for the sums of an integer tile, and for a panel of floats; and of L2 for each
// of the blocks that a task keeps.
#define SUMS_SHARE_OF_L1 0.5
#define PANEL_SHARE_OF_L1 0.5
#define BLOCK_SHARE_OF_L2 0.25
// What a product with a weight counts for in launch_tasks_for, and what reading the weight does.
#define INTEGER_WORK 0.15
#define FLOAT_WORK 0.5
#define READING_WORK 2.0

static bool is_in_integers(const ir_node *anchor) { return anchor->input_count > BLOCK_SCALES; }

// Even blocks of at most about `most`, which are whole granules.
static void cut(con_axis *axis, double most, int64_t granule) {
  int64_t granules = max_i64((int64_t)most / granule, 1);
  axis->block =
      round_up(tiling_even_block(axis->extent, ceil_div(axis->extent, granules * granule), granule),
               granule);
}

// The codes of 32 values take 8 registers for each vector of the tile, and stay there.
static void plan_integers(contraction *c, const ir_target *target) {
  con_axis *rows = &c->axes[BLOCKS_ROW], *columns = &c->axes[BLOCKS_COLUMN];
  int64_t vectors = c->streams ? (2) : (target->registers / 16);
  columns->tile = vectors * c->lanes;
  cut(rows, (SUMS_SHARE_OF_L1 * (double)target->l1_bytes / (double)(4 * columns->tile)), 2);
}

static void plan_floats(contraction *c, const ir_target *target, const block_format *f) {
  con_axis *rows = &c->axes[BLOCKS_ROW], *columns = &c->axes[BLOCKS_COLUMN],
           *terms = &c->axes[BLOCKS_TERM];
  columns->tile = (c->streams ? 4 : 2) * (int64_t)c->lanes;
  contraction_choose_tile(c, target);
  cut(terms, PANEL_SHARE_OF_L1 * (double)target->l1_bytes / (double)(4 * columns->tile),
      c->sides[OUT].node->attrs->transposed ? c->lanes : f->values);
  cut(rows, BLOCK_SHARE_OF_L2 * (double)target->l2_bytes / (double)(4 * terms->block), rows->tile);
}

contraction blocks_plan(generator *g) {
  const ir_target *target = g->kernels->target;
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
  if (is_in_integers(anchor))
    plan_integers(&c, target);
  else
    plan_floats(&c, target, &f);

  con_axis *rows = &c.axes[BLOCKS_ROW], *columns = &c.axes[BLOCKS_COLUMN];
  double work = (double)m * (is_in_integers(anchor) ? INTEGER_WORK : FLOAT_WORK) + READING_WORK;
  int64_t tasks = launch_tasks_for(g, work * (double)n * (double)terms);
  tasks = min_i64(tasks, (16));
  int64_t longer = max_i64(rows->block, is_in_integers(anchor) ? 1 : c.axes[BLOCKS_TERM].block);
  double most = fmin(BLOCK_SHARE_OF_L2 * (double)target->l2_bytes / (double)(4 * longer),
                     (double)ceil_div(n, ceil_div(tasks, ceil_div(m, rows->block))));
  if (c.streams && !is_in_integers(anchor)) most = 1; // what is decoded then stays in L1
  cut(columns, most, max_i64(columns->tile, anchor->attrs->transposed ? f.values : 1));
  c.parallel = tasks > 1;
  c.streams &= is_in_integers(anchor);
  return c;
}

void blocks_emit_sum(generator *g, kir_function *k, const contraction *c, con_block *block) {
  (is_in_integers(g->step->anchor) ? blocks_sum_integers : blocks_sum_floats)(g, k, c, block);
}
