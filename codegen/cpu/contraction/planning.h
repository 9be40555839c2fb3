// What the files that plan a contraction share: plan.c, plan_tile.c and plan_blocks.c.
#ifndef CODEGEN_CPU_CONTRACTION_PLANNING_H
#define CODEGEN_CPU_CONTRACTION_PLANNING_H

#include "codegen/cpu/contraction/contraction.h"

// ---- plan_blocks.c ----

// Sets the blocks to fit the caches and keep the cores busy, and the parts of the sum.
void contraction_choose_blocks(contraction *c, const generator *g);
// Halves the rows or the columns of a task's block, whichever keeps its operands smaller. Returns
// false if it is a single tile.
bool contraction_halve_task(contraction *c);
// A short last block leaves one core idle. Slightly smaller blocks may come out even.
void contraction_even_out(contraction *c, int64_t cores);
// Sets the blocks that all of a matmul's sweeps have in common.
void contraction_start_sweeps(contraction *c, const generator *g);
// Cuts its columns into this many blocks, and its rows into this many sweeps. Returns false
// if those would not fit the cache, or be too short.
bool contraction_fit_sweep(contraction *c, const ir_target *target, int64_t column_blocks,
                           int64_t sweeps);
// Gives an axis that varies its real extent again, and tasks to suit.
void contraction_refit(contraction *c, con_axis *axis, int64_t cores);

int64_t contraction_busy_cores(const contraction *c, const generator *g);

// ---- Looking at the axes ----

static inline int64_t element_bytes(const contraction *c) {
  return (int64_t)plan_dtype_size(c->dtype);
}

static inline bool is_row(const contraction *c, int i) {
  return i != c->vector && con_moves(&c->axes[i], OUT) && !con_moves(&c->axes[i], RIGHT);
}

static inline int64_t stride_of(const contraction *c, con_side side, int i) {
  const struct con_move *move = &c->axes[i].moves[side];
  return move->step * c->sides[side].strides[move->dim];
}

// The product of the extents, or the blocks, of the axes for which `test` holds.
static inline double volume(const contraction *c, bool (*test)(const contraction *c, int i),
                            bool of_block) {
  double product = 1;
  for (int i = 0; i < c->count; i++)
    if (test(c, i)) product *= (double)(of_block ? c->axes[i].block : c->axes[i].extent);
  return product;
}

// A side's elements, as the plan takes them to be.
static inline double count_of(const contraction *c, con_side side) {
  double count = (double)ir_count(c->sides[side].node);
  for (const con_axis *axis = c->axes; axis < c->axes + c->count; axis++)
    if (axis->varies && con_moves(axis, side))
      count = count / (double)axis->real * (double)axis->stand_in;
  return count;
}

static inline bool is_summed(const contraction *c, int i) { return con_is_summed(&c->axes[i]); }
static inline bool is_kept(const contraction *c, int i) { return !is_summed(c, i); }
static inline bool moves_right(const contraction *c, int i) {
  return con_moves(&c->axes[i], RIGHT);
}

#endif
