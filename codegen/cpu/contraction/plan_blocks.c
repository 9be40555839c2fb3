// Cuts a contraction's axes into blocks that fit the caches, and into enough tasks for the cores.
#include "codegen/cpu/contraction/planning.h"

#include <math.h>
#include <stdlib.h>

// Blocks of the sum are cut no shorter than this to make room for more rows.
#define MIN_TERMS 128
// A cut through windows makes neighbouring blocks overlap. This much more to stage is accepted.
#define MAX_OVERLAP 1.2
// A cut along memory makes more runs, and starting one takes as long as reading this much.
#define RUN_START_BYTES 256
// How much of the caches a task's blocks take. The rest is for what streams through.
#define PANEL_SHARE_OF_L1 0.8
#define LEFT_SHARE_OF_L2 0.35
#define RIGHT_SHARE_OF_L2 0.25
#define RESULTS_SHARE_OF_L2 0.25
// In a sweep: the columns of `right`, and a block of rows with its results, of up to this many
// tiles.
#define KEPT_SHARE_OF_L2 0.5
#define SWEPT_SHARE_OF_L2 0.1
#define SWEPT_RESULTS_SHARE_OF_L1 0.5
#define SWEPT_TILES 8
// Its panels come from L2 anyway. Longer blocks of the sum would round more.
#define SWEPT_TERMS 512
// A shorter sum takes less time than passing its results through L2 would, so they stay in L1.
#define SHORT_SUM 32
// A panel that is read once need fit no cache. Shorter ones round less, and share out better.
#define STREAMED_PANEL_BYTES (256 << 10)
// Long blocks of the sum are multiples of this, so that copying them leaves nothing over.
#define SUM_GRANULE 16
// Blocks of rows may lose up to this many tiles to come out even. Halving one costs this much.
#define EVENING_TRIES 16
#define SHRINKING_COST 0.04
// A sum is shared out only if the operands are this many times the size of the partial results.
#define MIN_OPERANDS_A_SHARE 8
// Bringing in a panel for one more block takes about as long as this many rows do.
#define ROWS_A_BLOCK_COSTS 8
// Multiply-adds count as this much of the work of launch_tasks_for.
#define FMA_WORK 0.5

// ---- Cutting ----

int64_t contraction_box_size(const contraction *c, con_side side, int dim) {
  int64_t size = 1;
  for (const con_axis *axis = c->axes; axis < c->axes + c->count; axis++)
    if (axis->moves[side].dim == dim) size += llabs(axis->moves[side].step) * (axis->block - 1);
  return size;
}

static double box_bytes(const contraction *c, con_side side) {
  double bytes = (double)element_bytes(c);
  for (int dim = 0; dim < ir_rank(c->sides[side].node); dim++)
    bytes *= (double)contraction_box_size(c, side, dim);
  return bytes;
}

static bool can_shrink(const con_axis *axis) { return axis->block > axis->tile; }

// Cuts each block into about `times` as many, of whole tiles and at least one tile smaller.
static void shrink(con_axis *axis, double times) {
  double wanted =
      fmin(ceil((double)ceil_div(axis->extent, axis->block) * times), (double)axis->extent);
  int64_t granule = con_is_summed(axis) && axis->block > 4 * SUM_GRANULE ? SUM_GRANULE : axis->tile;
  axis->block = min_i64(tiling_even_block(axis->extent, (int64_t)wanted, granule),
                        round_up(axis->block, granule) - granule);
}

// The outermost axis that passes `test` and can be cut further, taps last; or NULL.
static con_axis *next_to_cut(contraction *c, bool (*test)(const contraction *c, int i)) {
  for (int taps = 0; taps < 2; taps++)
    for (int i = 0; i < c->count; i++)
      if (test(c, i) && c->axes[i].is_tap == taps && can_shrink(&c->axes[i])) return &c->axes[i];
  return NULL;
}

// The axis to halve for a smaller block of `left`: the outermost that overlaps little, or NULL.
static con_axis *best_cut_of_left(contraction *c) {
  con_axis *best = NULL;
  double least = INFINITY;
  for (int taps = 0; taps < 2 && !best; taps++) {
    for (int i = 0; i < c->count && least > MAX_OVERLAP; i++) {
      con_axis *axis = &c->axes[i];
      bool is_wide = i == c->vector && con_moves(axis, LEFT) &&
                     axis->block * element_bytes(c) >= 2 * MEM_ALIGNMENT;
      if (!(is_row(c, i) || is_wide) || axis->is_tap != taps || !can_shrink(axis)) continue;
      int64_t block = axis->block;
      double before = box_bytes(c, LEFT) / (double)block;
      shrink(axis, 2);
      double growth = box_bytes(c, LEFT) / (double)axis->block / before;
      if (stride_of(c, LEFT, i) == 1)
        growth *= 1 + RUN_START_BYTES / (double)(axis->block * element_bytes(c));
      axis->block = block;
      if (growth >= least) continue;
      least = growth;
      best = axis;
    }
  }
  return best;
}

bool contraction_halve_task(contraction *c) {
  con_axis *row = best_cut_of_left(c), *vector = &c->axes[c->vector];
  bool by_rows = !can_shrink(vector) ||
                 (c->sides[RIGHT].placement != CON_STAGED &&
                  box_bytes(c, LEFT) > volume(c, moves_right, true) * (double)element_bytes(c));
  con_axis *cut = row && by_rows ? row : vector;
  if (!can_shrink(cut)) return false;
  shrink(cut, 2);
  return true;
}

// ---- Tasks ----

// Neighbouring tasks go to one thread. Other kernels share a tensor out by rows, so doing the same
// leaves `left` and the results in that core's caches; but then every core reads all of `right`.
static bool threads_take_columns(const contraction *c) {
  return count_of(c, RIGHT) >= count_of(c, LEFT) + count_of(c, OUT);
}

tiling contraction_task_tiling(const contraction *c) {
  bool columns_first = c->sweep || threads_take_columns(c);
  tiling t = {.count = 0};
  for (int round = 0; round < 2; round++)
    for (int i = 0; i < c->count; i++)
      if (is_kept(c, i) && round == (columns_first ? is_row(c, i) : i == c->vector))
        tiling_add(&t, i, c->axes[i].extent, contraction_task_block(&c->axes[i]));
  for (int i = 0; i < c->count; i++) {
    t.varying |= c->axes[i].varies ? axes_one(i) : 0;
    t.granule[i] = c->axes[i].tile;
  }
  return t;
}

tiling contraction_sum_tiling(const contraction *c) {
  tiling t = {.count = 0};
  for (int i = 0; i < c->count; i++)
    if (is_summed(c, i)) tiling_add(&t, i, c->axes[i].extent, c->axes[i].block);
  return t;
}

int64_t contraction_count_tasks(const contraction *c) {
  tiling t = contraction_task_tiling(c);
  if (!c->sweep) return tiling_blocks(&t) * c->parts;
  int64_t rows = tiling_blocks_along(&t, contraction_swept_axis(c));
  return tiling_blocks(&t) / rows * ceil_div(rows, c->sweep);
}

// ---- Choosing the blocks ----

// A panel of `right` stays in L1 while the tiles go down the rows. Those read a block of `left`
// from L2, which also holds the block of results.
static void fit_caches(contraction *c, const ir_target *target) {
  double panel_limit = PANEL_SHARE_OF_L1 * (double)target->l1_bytes,
         block_limit = LEFT_SHARE_OF_L2 * (double)target->l2_bytes;
  for (con_axis *axis; (axis = next_to_cut(c, is_summed));) {
    double panel = volume(c, is_summed, true) * (double)c->axes[c->vector].tile *
                   (double)plan_dtype_size(contraction_panel_dtype(c, RIGHT));
    double limit = c->streams ? STREAMED_PANEL_BYTES : panel_limit;
    if (panel <= limit) break;
    shrink(axis, panel / limit);
  }
  // What is staged is copied again for each block of rows, so those stay long.
  bool stages_right = c->sides[RIGHT].placement == CON_STAGED;
  while (stages_right && box_bytes(c, LEFT) > block_limit &&
         c->axes[c->count - 1].block >= 2 * MIN_TERMS)
    shrink(&c->axes[c->count - 1], 1.2);
  while (stages_right && can_shrink(&c->axes[c->vector]) &&
         box_bytes(c, RIGHT) > RIGHT_SHARE_OF_L2 * (double)target->l2_bytes)
    shrink(&c->axes[c->vector], 2);
  for (con_axis *axis; box_bytes(c, LEFT) > block_limit;) {
    axis = best_cut_of_left(c);
    if (!axis) axis = next_to_cut(c, is_summed);
    if (!axis) break;
    shrink(axis, 2);
  }
  bool is_short = volume(c, is_summed, false) < SHORT_SUM && !con_moves(&c->axes[c->vector], LEFT);
  for (con_axis *row; is_short && box_bytes(c, OUT) > panel_limit && (row = best_cut_of_left(c));)
    shrink(row, 2);
  while (box_bytes(c, OUT) > RESULTS_SHARE_OF_L2 * (double)target->l2_bytes &&
         contraction_halve_task(c))
    continue;
}

// Under a few rows, reading `right` takes longer than multiplying by it. After a short sum, so may
// the epilogue; but where sizes vary, more ways to cut would be more kernels to compile.
static int64_t wanted_tasks(const contraction *c, const generator *g) {
  double multiplying = FMA_WORK * volume(c, is_kept, false) * volume(c, is_summed, false);
  double finishing = g->kernels->target->sizes_vary ? 0 : rows_cost(g) * volume(c, is_kept, false);
  return launch_tasks_for(g, fmax(fmax(multiplying, finishing), count_of(c, RIGHT)));
}

int64_t contraction_busy_cores(const contraction *c, const generator *g) {
  return min_i64(g->kernels->target->cores, wanted_tasks(c, g));
}

// The results that the busiest core computes, if all of its blocks are whole.
static double longest_share(const contraction *c, int64_t cores) {
  return (double)ceil_div(contraction_count_tasks(c), cores) * volume(c, is_kept, true);
}

void contraction_even_out(contraction *c, int64_t cores) {
  if (!c->parallel || c->rows[1] < 0) return;
  con_axis *axis = &c->axes[c->rows[1]];
  int64_t first = axis->block, best = first;
  double least = longest_share(c, cores);
  if (first >= axis->extent || first % axis->tile) return;
  for (int i = 1; i <= EVENING_TRIES && 3 * i * axis->tile <= first; i++) {
    axis->block = first - i * axis->tile;
    double share =
        longest_share(c, cores) * (1 + SHRINKING_COST * (double)(i * axis->tile) / (double)first);
    if (share >= least) continue;
    least = share;
    best = axis->block;
  }
  axis->block = best;
}

// A long sum is cut into as many blocks as its parts, and those the cores, share evenly.
static void even_out_parts(contraction *c, int64_t parts) {
  con_axis *terms = &c->axes[c->count - 1];
  tiling sums = contraction_sum_tiling(c);
  int64_t blocks = tiling_blocks(&sums);
  if (blocks == tiling_blocks_along(&sums, c->count - 1) && terms->block > 4 * SUM_GRANULE)
    terms->block = round_up(ceil_div(terms->extent, round_up(blocks, parts)), SUM_GRANULE);
}

// A task takes one of a batch, or one group.
static void start_blocks(contraction *c, const generator *g) {
  c->parts = 1;
  c->parallel = wanted_tasks(c, g) > 1;
  for (int i = 0; i < c->count; i++)
    if (i != c->vector && is_kept(c, i) && con_moves(&c->axes[i], LEFT) && moves_right(c, i))
      c->axes[i].block = 1;
}

void contraction_choose_blocks(contraction *c, const generator *g) {
  start_blocks(c, g);
  int64_t wanted = wanted_tasks(c, g), cores = contraction_busy_cores(c, g);
  con_axis *rows = c->rows[1] >= 0 ? &c->axes[c->rows[1]] : NULL;
  if (c->sides[RIGHT].placement == CON_STAGED && !threads_take_columns(c) && rows &&
      can_shrink(rows) && contraction_count_tasks(c) < cores)
    shrink(rows, (double)cores);
  fit_caches(c, g->kernels->target);
  tiling sums = contraction_sum_tiling(c);
  // A small result of a long sum, such as a weight's gradient, is shared out by its terms.
  int64_t parts = min_i64(ceil_div(wanted, contraction_count_tasks(c)), tiling_blocks(&sums));
  double operands = count_of(c, LEFT) + count_of(c, RIGHT);
  if (!g->step->reduced && MIN_OPERANDS_A_SHARE * (double)parts * count_of(c, OUT) <= operands) {
    if (parts > cores && !g->kernels->target->sizes_vary) {
      parts = round_up(parts, cores);
      even_out_parts(c, parts);
      sums = contraction_sum_tiling(c);
    }
    c->parts = ceil_div(tiling_blocks(&sums), ceil_div(tiling_blocks(&sums), parts));
  }
  while (2 * contraction_count_tasks(c) <= wanted && contraction_halve_task(c)) continue;
}

// ---- Sweeps ----

void contraction_start_sweeps(contraction *c, const generator *g) {
  start_blocks(c, g);
  con_axis *terms = &c->axes[c->count - 1];
  if (terms->extent > SWEPT_TERMS) shrink(terms, (double)terms->extent / SWEPT_TERMS);
}

bool contraction_fit_sweep(contraction *c, const ir_target *target, int64_t column_blocks,
                           int64_t sweeps) {
  con_axis *rows = &c->axes[contraction_swept_axis(c)], *columns = &c->axes[c->vector];
  const con_axis *terms = &c->axes[c->count - 1];
  double room = (double)target->l2_bytes / (double)element_bytes(c);
  columns->block = round_up(ceil_div(columns->extent, column_blocks), columns->tile);
  int64_t tiles = SWEPT_TILES;
  while (tiles > 2 && (double)(tiles * rows->tile * terms->block) > SWEPT_SHARE_OF_L2 * room)
    tiles /= 2;
  while (tiles > 1 && (double)(tiles * rows->tile * columns->block * element_bytes(c)) >
                          SWEPT_RESULTS_SHARE_OF_L1 * (double)target->l1_bytes)
    tiles /= 2;
  int64_t length = ceil_div(rows->extent, sweeps);
  c->sweep = ceil_div(length, tiles * rows->tile);
  rows->block = sweeps == 1 ? tiles * rows->tile : round_up(ceil_div(length, c->sweep), rows->tile);
  return c->sweep > 1 && (double)(columns->block * terms->extent) <= KEPT_SHARE_OF_L2 * room;
}

// No more blocks than were planned, if that keeps the cores as busy.
void contraction_refit(contraction *c, con_axis *axis, int64_t cores) {
  int64_t planned = ceil_div(axis->extent, axis->block), room = round_up(axis->block, axis->tile);
  int64_t fewest = ceil_div(axis->real, room), best = room;
  double least = INFINITY;
  axis->extent = axis->real;
  for (int64_t blocks = fewest; blocks <= fewest + planned; blocks++) {
    axis->block = round_up(ceil_div(axis->extent, blocks), axis->tile);
    double share = longest_share(c, cores) * (1 + ROWS_A_BLOCK_COSTS / (double)axis->block);
    if (share >= least) continue;
    least = share;
    best = axis->block;
  }
  axis->block = room;
  axis->fitted = best;
}
