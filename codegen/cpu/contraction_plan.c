// Chooses a contraction's register tile, its blocks and its tasks, from the target description.
#include "codegen/cpu/contraction.h"

#include <math.h>
#include <stdlib.h>

#define MAX_TILE_VECTORS 8
// A tile with only just enough sums to hide the latency takes this much longer than that says.
#define LATENCY_SLACK 1.1
// Tasks are tried at this many halvings beyond what the caches ask for.
#define MOST_HALVINGS 2
// Cycles that an element takes to come from the shared cache, beyond what the tiles hide.
#define FETCH_CYCLES 0.05
// A packed copy is mostly read by another core: from the shared cache, or if it is small, from the
// writer's own, which is slower.
#define PACK_CYCLES 0.4
#define SMALL_PACK_CYCLES 1.0
// Blocks of the sum are cut no shorter than this to make room for more rows.
#define MIN_TERMS 128
// Addresses this far apart share a few sets of the cache, and evict each other.
#define CONFLICT_BYTES 2048
// With no more rows than this, `right` is used too few times to repay packing it in every run.
#define MIN_ROWS_TO_PACK 24
// A cut through windows makes neighbouring blocks overlap. This much more to stage is accepted.
#define MAX_OVERLAP 1.2
// A cut along memory makes more runs, and starting one takes as long as reading this much.
#define RUN_START_BYTES 256
// How much of the caches a task's blocks take. The rest is for what streams through.
#define PANEL_SHARE_OF_L1 0.8
#define LEFT_SHARE_OF_L2 0.35
#define RIGHT_SHARE_OF_L2 0.25
#define RESULTS_SHARE_OF_L2 0.25
// A shorter sum takes less time than passing its results through L2 would, so they stay in L1.
#define SHORT_SUM 32
// Long blocks of the sum are multiples of this, so that copying them leaves nothing over.
#define SUM_GRANULE 16
// At the end, each other core waits for about this much of the last task.
#define IDLE_SHARE_OF_TASK 0.4
// Blocks of rows may lose up to this many tiles to come out even. Halving one costs about this
// much.
#define EVENING_TRIES 16
#define SHRINKING_COST 0.04
// Multiply-adds count as this much of the work of launch_tasks_for.
#define FMA_WORK 0.5

static int64_t element_bytes(const contraction *c) { return (int64_t)plan_dtype_size(c->dtype); }

static bool is_row(const contraction *c, int i) {
  return i != c->vector && con_moves(&c->axes[i], OUT) && !con_moves(&c->axes[i], RIGHT);
}

static int64_t stride_of(const contraction *c, con_side side, int i) {
  const struct con_move *move = &c->axes[i].moves[side];
  return move->step * c->sides[side].strides[move->dim];
}

// The product of the extents, or the blocks, of the axes for which `test` holds.
static double volume(const contraction *c, bool (*test)(const contraction *c, int i),
                     bool of_block) {
  double product = 1;
  for (int i = 0; i < c->count; i++)
    if (test(c, i)) product *= (double)(of_block ? c->axes[i].block : c->axes[i].extent);
  return product;
}

static bool is_summed(const contraction *c, int i) { return con_is_summed(&c->axes[i]); }
static bool is_kept(const contraction *c, int i) { return !is_summed(c, i); }
static bool moves_right(const contraction *c, int i) { return con_moves(&c->axes[i], RIGHT); }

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

// ---- The register tile ----

// One tile's whole sum, with the stores at its end.
static double tile_cycles(const contraction *c, int64_t rows, int64_t vectors) {
  if (rows == 0) return 0;
  double fmas = (double)(rows * vectors);
  double loads = (double)vectors + (con_moves(&c->axes[c->vector], LEFT) ? fmas : (double)rows);
  double step = fmax(fmax(fmas / FMAS_A_CYCLE, loads / LOADS_A_CYCLE), LATENCY_SLACK * FMA_LATENCY);
  // A little for each instruction, so that of two tiles at the peak the one with slack wins.
  return (step + 0.02 * (fmas + loads + 2)) * volume(c, is_summed, false) + fmas + FMA_LATENCY;
}

typedef struct tile {
  int axes[2];
  int64_t sizes[2], vectors;
  double cycles;
} tile;

static void consider(const contraction *c, tile t, tile *best) {
  int64_t outer = t.axes[0] < 0 ? 1 : c->axes[t.axes[0]].extent,
          inner = t.axes[1] < 0 ? 1 : c->axes[t.axes[1]].extent;
  int64_t columns = c->axes[c->vector].extent;
  if (outer % t.sizes[0] || t.sizes[1] > inner) return;
  int64_t whole = inner / t.sizes[1];
  double line = (double)whole * tile_cycles(c, t.sizes[0] * t.sizes[1], t.vectors) +
                tile_cycles(c, t.sizes[0] * (inner % t.sizes[1]), t.vectors);
  t.cycles = line * (double)ceil_div(columns, t.vectors * c->lanes) * volume(c, is_kept, false) /
             (double)(inner * columns * t.sizes[0]);
  if (con_moves(&c->axes[c->vector], LEFT) &&
      t.vectors * c->lanes * element_bytes(c) > MEM_ALIGNMENT)
    return;                                  // no reuse to gain
  if (inner % t.sizes[1]) t.cycles *= 1.002; // a second tile to compile
  if (best->vectors == 0 || t.cycles < best->cycles) *best = t;
}

void contraction_choose_tile(contraction *c, const ir_target *target) {
  int rows[2] = {-1, -1}; // the innermost two
  for (int i = 0; i < c->count; i++) {
    if (!is_row(c, i) || c->axes[i].extent == 1) continue;
    rows[0] = rows[1];
    rows[1] = i;
  }
  c->lanes = (int)(target->vector_bytes / element_bytes(c));
  con_axis *vector = &c->axes[c->vector];
  tile best = {.vectors = 0};
  for (int64_t vectors = 1; vectors <= MAX_TILE_VECTORS; vectors++) {
    if (vector->tile > 1 && vector->tile != vectors * c->lanes) continue;
    int64_t most_rows =
        max_i64(min_i64(target->registers - vectors - 1, target->registers * 3 / 4) / vectors, 1);
    for (int swap = 0; swap < 2; swap++)
      for (int64_t outer = 1; outer <= most_rows; outer++)
        for (int64_t inner = most_rows / outer; inner >= 1; inner--)
          consider(c, (tile){{rows[swap], rows[!swap]}, {outer, inner}, vectors}, &best);
  }
  for (int i = 0; i < 2; i++) {
    c->rows[i] = best.axes[i];
    if (c->rows[i] >= 0) c->axes[c->rows[i]].tile = best.sizes[i];
  }
  vector->tile = best.vectors * c->lanes;
  vector->block = round_up(vector->extent, vector->tile);
  c->cycles = best.cycles;
}

// ---- Reading operands where they are ----

// With `masked`, the last vectors may be ragged.
static bool can_read_in_place(const contraction *c, con_side side, bool masked) {
  const con_axis *vector = &c->axes[c->vector];
  for (int dim = 0; dim < ir_rank(c->sides[side].node); dim++)
    if (contraction_overhangs(c, side, dim)) return false;
  return c->sides[side].is_strided &&
         (!con_moves(vector, side) ||
          (stride_of(c, side, c->vector) == 1 && (masked || vector->extent % vector->tile == 0)));
}

static bool conflicts(const contraction *c, con_side side, int i) {
  int64_t bytes = i < 0 ? 0 : llabs(stride_of(c, side, i)) * element_bytes(c);
  return bytes > 0 && bytes % CONFLICT_BYTES == 0 && c->axes[i].extent > 1;
}

// Vectors are contiguous. Broadcasts take any layout, so the copy keeps the original's.
static int minor_of_box(const contraction *c, con_side side) {
  const con_axis *vector = &c->axes[c->vector];
  if (con_moves(vector, side)) return vector->moves[side].dim;
  int minor = ir_rank(c->sides[side].node) - 1;
  for (int dim = minor; dim >= 0; dim--)
    if (c->sides[side].strides[dim] == 1) minor = dim;
  return minor;
}

static bool is_invariant(const generator *g, const contraction *c, con_side side) {
  return sched_value_of(g->block, c->sides[side].node)->invariant;
}

// A copy pays if it is used often, and the original would not stay in the cache or stream well.
static con_placement place_left(const contraction *c) {
  const con_axis *vector = &c->axes[c->vector];
  bool is_reused = vector->extent >= 4 * vector->tile && !con_moves(vector, LEFT);
  // Transposed, each term would bring in a cache line for the few elements of a tile's rows.
  if (is_reused && c->sides[OUT].node->op == OP_MATMUL && c->rows[0] < 0 && c->rows[1] >= 0 &&
      stride_of(c, LEFT, c->rows[1]) == 1)
    return CON_PACKED;
  return can_read_in_place(c, LEFT, false) && !(is_reused && conflicts(c, LEFT, c->count - 1))
             ? CON_IN_PLACE
             : CON_BOXED;
}

static con_placement place_right(const contraction *c, const generator *g) {
  bool is_dense = llabs(stride_of(c, RIGHT, c->count - 1)) <= 4 * c->axes[c->vector].tile;
  bool copy_pays = is_invariant(g, c, RIGHT) || volume(c, is_row, false) > MIN_ROWS_TO_PACK;
  return can_read_in_place(c, RIGHT, !copy_pays) && (is_dense || !copy_pays) ? CON_IN_PLACE
                                                                             : CON_PACKED;
}

// ---- Blocks ----

static bool can_shrink(const con_axis *axis) { return axis->block > axis->tile; }

// Cuts each block of the axis into about `times` as many, of whole tiles and at least one tile
// smaller.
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

// The axis to halve for a smaller block of `left`, or NULL: the outermost whose halves overlap
// little.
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

// Halves the rows or the columns of a task's block, whichever keeps its operands smaller.
static bool halve_task(contraction *c) {
  con_axis *row = best_cut_of_left(c), *vector = &c->axes[c->vector];
  bool by_rows = !can_shrink(vector) ||
                 (c->sides[RIGHT].placement != CON_STAGED &&
                  box_bytes(c, LEFT) > volume(c, moves_right, true) * (double)element_bytes(c));
  con_axis *cut = row && by_rows ? row : vector;
  if (!can_shrink(cut)) return false;
  shrink(cut, 2);
  return true;
}

// Neighbouring tasks go to one thread. Other kernels share a tensor out by rows, so doing the same
// leaves `left` and the results in that core's caches; but then every core reads all of `right`.
static bool threads_take_columns(const contraction *c) {
  return ir_count(c->sides[RIGHT].node) >=
         ir_count(c->sides[LEFT].node) + ir_count(c->sides[OUT].node);
}

tiling contraction_task_tiling(const contraction *c) {
  bool columns_first = threads_take_columns(c);
  tiling t = {.count = 0};
  for (int round = 0; round < 2; round++)
    for (int i = 0; i < c->count; i++)
      if (is_kept(c, i) && round == (columns_first ? is_row(c, i) : i == c->vector))
        tiling_add(&t, i, c->axes[i].extent, c->axes[i].block);
  return t;
}

tiling contraction_sum_tiling(const contraction *c) {
  tiling t = {.count = 0};
  for (int i = 0; i < c->count; i++)
    if (is_summed(c, i)) tiling_add(&t, i, c->axes[i].extent, c->axes[i].block);
  return t;
}

static int64_t count_tasks(const contraction *c) {
  tiling t = contraction_task_tiling(c);
  return tiling_blocks(&t) * c->parts;
}

// A panel of `right` stays in L1 while the tiles go down the rows. Those read a block of `left`
// from L2, which also holds the block of results.
static void fit_caches(contraction *c, const ir_target *target) {
  double panel_limit = PANEL_SHARE_OF_L1 * (double)target->l1_bytes,
         block_limit = LEFT_SHARE_OF_L2 * (double)target->l2_bytes;
  for (con_axis *axis; (axis = next_to_cut(c, is_summed));) {
    double panel =
        volume(c, is_summed, true) * (double)(c->axes[c->vector].tile * element_bytes(c));
    if (panel <= panel_limit) break;
    shrink(axis, panel / panel_limit);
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
  while (box_bytes(c, OUT) > RESULTS_SHARE_OF_L2 * (double)target->l2_bytes && halve_task(c))
    continue;
}

static int64_t wanted_tasks(const contraction *c, const generator *g) {
  return launch_tasks_for(g, FMA_WORK * volume(c, is_kept, false) * volume(c, is_summed, false));
}

static int64_t busy_cores(const contraction *c, const generator *g) {
  return min_i64(g->kernels->target->cores, wanted_tasks(c, g));
}

// The results that the busiest core computes, if all of its blocks are whole.
static double longest_share(const contraction *c, int64_t cores) {
  return (double)ceil_div(count_tasks(c), cores) * volume(c, is_kept, true);
}

// A short last block leaves one core idle. Slightly smaller blocks may come out even.
static void even_out(contraction *c, int64_t cores) {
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

static void choose_blocks(contraction *c, const generator *g) {
  c->parts = 1;
  for (int i = 0; i < c->count; i++) // a task takes one of a batch, or one group
    if (i != c->vector && is_kept(c, i) && con_moves(&c->axes[i], LEFT) && moves_right(c, i))
      c->axes[i].block = 1;
  int64_t wanted = wanted_tasks(c, g), cores = busy_cores(c, g);
  con_axis *rows = c->rows[1] >= 0 ? &c->axes[c->rows[1]] : NULL;
  if (c->sides[RIGHT].placement == CON_STAGED && !threads_take_columns(c) && rows &&
      can_shrink(rows) && count_tasks(c) < cores)
    shrink(rows, (double)cores);
  fit_caches(c, g->kernels->target);
  tiling sums = contraction_sum_tiling(c);
  c->parallel = wanted > 1;
  // A small result of a long sum, such as a convolution's weight gradient, is shared out by its
  // terms.
  int64_t parts = min_i64(ceil_div(wanted, count_tasks(c)), tiling_blocks(&sums));
  int64_t operands = ir_count(c->sides[LEFT].node) + ir_count(c->sides[RIGHT].node);
  if (!g->step->reduced && 8 * parts * ir_count(c->sides[OUT].node) <= operands)
    c->parts = ceil_div(tiling_blocks(&sums), ceil_div(tiling_blocks(&sums), parts));
  while (2 * count_tasks(c) <= wanted && halve_task(c)) continue;
}

// ---- The choice ----

// How many tasks read each element of an operand.
static double readers(const contraction *c, con_side side) {
  double tasks = 1;
  for (const con_axis *axis = c->axes; axis < c->axes + c->count; axis++)
    if (!con_is_summed(axis) && !con_moves(axis, side))
      tasks *= (double)ceil_div(axis->extent, axis->block);
  return tasks;
}

// For each element of an operand.
static double moving_cycles(const contraction *c, const generator *g, con_side side) {
  con_placement placement = c->sides[side].placement;
  double copy = side == LEFT ? placement == CON_BOXED ? COPY_CYCLES : 2 * COPY_CYCLES
                : stride_of(c, RIGHT, c->vector) == 1 ? COPY_CYCLES
                                                      : TRANSPOSE_CYCLES;
  if (placement == CON_BOXED || placement == CON_STAGED)
    return readers(c, side) * (FETCH_CYCLES + copy);
  bool packs = placement == CON_PACKED && !is_invariant(g, c, side);
  bool is_small = ir_bytes(c->sides[side].node) <= g->kernels->target->l2_bytes;
  return readers(c, side) * FETCH_CYCLES +
         (packs ? copy + (is_small ? SMALL_PACK_CYCLES : PACK_CYCLES) : 0);
}

static void add_overheads(contraction *c, const generator *g) {
  const ir_node *out = c->sides[OUT].node;
  tiling sums = contraction_sum_tiling(c);
  double tasks = (double)count_tasks(c), cores = (double)busy_cores(c, g);
  c->cycles *= fmax(1 + IDLE_SHARE_OF_TASK * (fmin(cores, tasks) - 1) / tasks, cores / tasks);
  for (con_side side = LEFT; side <= RIGHT; side++)
    c->cycles += moving_cycles(c, g, side) * (double)ir_count(c->sides[side].node);
  c->cycles += 2.0 * (double)(tiling_blocks(&sums) - 1) * (double)ir_count(out) / c->lanes;
  if (out->op == OP_MATMUL && c->sides[OUT].minor != ir_rank(out) - 1 && ir_dim(out, -1) > 1)
    c->cycles += TRANSPOSE_CYCLES * (double)(ir_count(out) * g->step->members.count);
}

// Tries the operands that want panels both packed and staged.
static void try_placements(const contraction *form, const generator *g, contraction *best) {
  for (int staged = 0; staged < 4; staged++) {
    contraction c = *form;
    bool possible = true;
    for (con_side side = LEFT; side <= RIGHT; side++) {
      if (!(staged >> side & 1)) continue;
      possible &= c.sides[side].placement == CON_PACKED && c.sides[OUT].node->op == OP_MATMUL;
      c.sides[side].placement = CON_STAGED;
    }
    if (!possible) continue;
    choose_blocks(&c, g);
    for (int finer = 0; finer <= MOST_HALVINGS; finer++) {
      if (finer && (!c.parallel || !halve_task(&c))) break;
      contraction tried = c;
      even_out(&tried, busy_cores(&c, g));
      add_overheads(&tried, g);
      if (tried.cycles < best->cycles) *best = tried;
    }
  }
}

contraction contraction_plan(generator *g) {
  const ir_target *target = g->kernels->target;
  contraction forms[2], best = {.cycles = INFINITY};
  int count = contraction_forms(g->step->anchor, forms);
  for (contraction *c = forms; c < forms + count; c++) {
    contraction_probe(g, &c->sides[LEFT]);
    contraction_probe(g, &c->sides[RIGHT]);
    contraction_choose_tile(c, target);
    for (con_side side = LEFT; side < SIDES; side++) c->sides[side].minor = minor_of_box(c, side);
    c->sides[LEFT].placement = place_left(c);
    c->sides[RIGHT].placement = place_right(c, g);
    try_placements(c, g, &best);
  }
  best.prefetches = best.sides[RIGHT].placement == CON_PACKED &&
                    ir_bytes(best.sides[RIGHT].node) > target->l2_bytes / 4;
  return best;
}
