// Plans a contraction: tries each of its forms, and each place for its operands, and keeps the one
// that a cost model finds fastest.
#include "codegen/cpu/contraction/planning.h"
#include "codegen/cpu/contraction/product.h"

#include <math.h>
#include <stdlib.h>

// Tasks are tried at this many halvings beyond what the caches ask for.
#define MOST_HALVINGS 2
// Cycles that an element takes to come from the shared cache, beyond what the tiles hide.
#define FETCH_CYCLES 0.05
// A packed copy is mostly read by another core: from the shared cache, or if it is small, from the
// writer's own, which is slower.
#define PACK_CYCLES 0.4
#define SMALL_PACK_CYCLES 1.0
// One larger than this share of that cache goes to memory and back, and adds to the peak.
#define LARGE_PACK_SHARE_OF_L3 0.25
#define LARGE_PACK_CYCLES 2.0
// A sweep prefetches `left`, so reading that again costs less.
#define SWEEP_FETCH_CYCLES 0.02
// Sweeps are all as long as each other, so cores that run evenly wait for less of the last one.
#define IDLE_SHARE_OF_SWEEP 0.1
// Its results stay in L1, and no core reads what another has just packed.
#define SWEEP_SPEED_UP 1.03
// What starting a run along a row costs each member of the epilogue. It favours wider sweeps.
#define RUN_CYCLES 15.0
// A sweep's block of columns has this many panels. With fewer terms, the epilogue sets the pace.
#define MIN_SWEPT_PANELS 2
#define MOST_SWEPT_PANELS 64
#define MIN_SWEPT_TERMS 32
// Addresses this far apart share a few sets of the cache, and evict each other.
#define CONFLICT_BYTES 2048
// Terms of a transposed `left` that lie no further apart than this are read where they are.
#define DENSE_TERM_BYTES 256
// With no more rows than this, `right` is used too few times to repay packing it in every run.
#define MIN_ROWS_TO_PACK 24
// A weight of this size is packed in the same way whatever it multiplies, so that it exists once.
// A smaller one is read in place, or from the other side, where that is faster.
#define LARGE_WEIGHT_BYTES (64 << 10)
// Unless it has fewer vectors of columns than this, which makes for poor tiles.
#define MIN_WEIGHT_VECTORS 2
// At the end, each other core waits for about this much of the last task.
#define IDLE_SHARE_OF_TASK 0.4
// Where sizes vary: fewer rows of a matmul or a sequence, or of an image, get a tile of their own.
// The classes go up to twice their middles, which are whole numbers of the usual tiles.
#define MIN_VARYING_ROWS 5
#define MIN_VARYING_POSITIONS 64
#define SMALLEST_CLASS 96
// Wider tiles leave too few registers for rows.
#define MOST_VARIANT_VECTORS 6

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

static bool is_large_weight(const con_operand *operand) {
  return operand->is_weight && ir_bytes(operand->node) >= LARGE_WEIGHT_BYTES;
}

// A copy pays if it is used often, and the original would not stay in the cache or stream well.
static con_placement place_left(const contraction *c) {
  const con_axis *vector = &c->axes[c->vector];
  bool is_reused = vector->extent >= 4 * vector->tile && !con_moves(vector, LEFT);
  // Transposed, each term would bring in a cache line for the few elements of a tile's rows.
  bool would_widen = is_large_weight(&c->sides[LEFT]) && c->sides[LEFT].stored != c->dtype;
  bool is_dense = can_read_in_place(c, LEFT, false) &&
                  llabs(stride_of(c, LEFT, c->count - 1)) * element_bytes(c) <= DENSE_TERM_BYTES;
  if (is_reused && !is_dense && c->sides[OUT].node->op == OP_MATMUL && c->rows[0] < 0 &&
      c->rows[1] >= 0 && stride_of(c, LEFT, c->rows[1]) == 1 && !would_widen && !c->sorts_terms)
    return CON_PACKED;
  return can_read_in_place(c, LEFT, false) && !(is_reused && conflicts(c, LEFT, c->count - 1))
             ? CON_IN_PLACE
             : CON_BOXED;
}

static con_placement place_right(const contraction *c, const generator *g) {
  if (is_large_weight(&c->sides[RIGHT]) || c->sorts_terms) return CON_PACKED;
  bool is_dense = llabs(stride_of(c, RIGHT, c->count - 1)) <= 4 * c->axes[c->vector].tile;
  bool copy_pays =
      contraction_is_invariant(g, &c->sides[RIGHT]) || volume(c, is_row, false) > MIN_ROWS_TO_PACK;
  return can_read_in_place(c, RIGHT, !copy_pays) && (is_dense || !copy_pays) ? CON_IN_PLACE
                                                                             : CON_PACKED;
}

// ---- The choice ----

// How many tasks read each element of an operand.
static double readers(const contraction *c, con_side side) {
  double tasks = 1;
  int64_t blocks_a_task = side == RIGHT && c->sweep ? c->sweep : 1;
  for (const con_axis *axis = c->axes; axis < c->axes + c->count; axis++)
    if (!con_is_summed(axis) && !con_moves(axis, side))
      tasks *= (double)ceil_div(axis->extent, axis->block * blocks_a_task);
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
  bool packs = placement == CON_PACKED && !contraction_is_invariant(g, &c->sides[side]);
  const ir_target *target = g->kernels->target;
  double bytes = count_of(c, side) * (double)element_bytes(c);
  double sharing = bytes <= (double)target->l2_bytes                           ? SMALL_PACK_CYCLES
                   : bytes > LARGE_PACK_SHARE_OF_L3 * (double)target->l3_bytes ? LARGE_PACK_CYCLES
                                                                               : PACK_CYCLES;
  return readers(c, side) * (c->sweep ? SWEEP_FETCH_CYCLES : FETCH_CYCLES) +
         (packs ? copy + sharing : 0);
}

// How much longer the busiest core takes than an even share.
static double unevenness(const contraction *c, const generator *g) {
  double tasks = (double)contraction_count_tasks(c), cores = (double)contraction_busy_cores(c, g);
  if (!c->sweep)
    return fmax(1 + IDLE_SHARE_OF_TASK * (fmin(cores, tasks) - 1) / tasks, cores / tasks);
  const con_axis *rows = &c->axes[contraction_swept_axis(c)];
  double task = volume(c, is_kept, true) / (double)rows->block *
                (double)min_i64(c->sweep * rows->block, rows->extent);
  return (cores * ceil(tasks / cores) + IDLE_SHARE_OF_SWEEP * (cores - 1)) * task /
         volume(c, is_kept, false);
}

static void add_overheads(contraction *c, const generator *g) {
  const ir_node *out = c->sides[OUT].node;
  tiling sums = contraction_sum_tiling(c);
  c->cycles *= unevenness(c, g);
  for (con_side side = LEFT; side <= RIGHT; side++)
    c->cycles += moving_cycles(c, g, side) * count_of(c, side);
  c->cycles += 2.0 * (double)(tiling_blocks(&sums) - 1) * count_of(c, OUT) / c->lanes;
  if (out->op == OP_MATMUL && c->sides[OUT].minor != ir_rank(out) - 1 && ir_dim(out, -1) > 1)
    c->cycles += TRANSPOSE_CYCLES * count_of(c, OUT) * g->step->members.count;
}

// Tries tasks of several sizes. With a `model`, the sum is cut as in that.
static void try_blocks(contraction c, const generator *g, const contraction *model,
                       contraction *best) {
  contraction_choose_blocks(&c, g);
  for (int i = 0; model && i < c.count; i++)
    if (is_summed(&c, i)) c.axes[i].block = model->axes[i].block;
  if (model) c.parts = model->parts;
  for (int finer = 0; finer <= MOST_HALVINGS; finer++) {
    if (finer && (!c.parallel || !contraction_halve_task(&c))) break;
    contraction tried = c;
    contraction_even_out(&tried, contraction_busy_cores(&c, g));
    add_overheads(&tried, g);
    if (tried.cycles < best->cycles) *best = tried;
  }
}

// An operand that wants panels may be staged instead of packed: those whose bits are set here.
static bool stage_sides(contraction *c, int staged) {
  bool possible = true;
  for (con_side side = LEFT; side <= RIGHT; side++) {
    if (!(staged >> side & 1)) continue;
    possible &= c->sides[side].placement == CON_PACKED && c->sides[OUT].node->op == OP_MATMUL &&
                !c->sides[side].is_weight;
    c->sides[side].placement = CON_STAGED;
  }
  return possible;
}

// Packed weights, under one tile of rows.
static bool can_stream(const contraction *c, const generator *g) {
  const ir_node *right = c->sides[RIGHT].node;
  int64_t tile_rows = 1;
  for (int i = 0; i < 2; i++) tile_rows *= c->rows[i] < 0 ? 1 : c->axes[c->rows[i]].tile;
  return c->sides[OUT].node->op == OP_MATMUL && sched_value_of(g->block, right)->invariant &&
         c->sides[RIGHT].placement == CON_PACKED && volume(c, is_row, false) == (double)tile_rows &&
         ir_bytes(right) > g->kernels->target->l2_bytes &&
         c->axes[c->count - 1].extent % PANEL_STREAMS == 0;
}

// Where sizes vary, a long row axis is planned for the middle of its class, so that all extents in
// that class get the same tiles, placements and other blocks.
static void stand_in_for_rows(contraction *c) {
  const ir_node *out = c->sides[OUT].node;
  bool is_line = out->op != OP_CONV_WEIGHT && out->attrs->window.rank == 1;
  for (int i = 0; i < c->count; i++) {
    con_axis *axis = &c->axes[i];
    bool is_sequence = out->op == OP_MATMUL || (is_line && axis->moves[OUT].dim == 2);
    if (!is_row(c, i) || axis->is_tap ||
        axis->extent < (is_sequence ? MIN_VARYING_ROWS : MIN_VARYING_POSITIONS))
      continue;
    int64_t middle = SMALLEST_CLASS;
    while (axis->extent > 2 * middle) middle *= 4;
    axis->real = axis->extent;
    axis->stand_in = axis->extent = axis->block = middle;
    axis->varies = true;
  }
}

// Without a weight, a product's columns and terms may be lengths too, as in attention. So that
// its code serves them all, its tile does not depend on them.
static bool has_any_sizes(const contraction *c, const ir_target *target) {
  const con_axis *columns = &c->axes[c->vector], *rows = columns - 1;
  return c->sides[OUT].node->op == OP_MATMUL && dtype_is_float(c->dtype) && rows->varies &&
         !c->sides[LEFT].is_weight && !c->sides[RIGHT].is_weight &&
         columns->extent * element_bytes(c) >= PRODUCT_TILE_VECTORS * (int64_t)target->vector_bytes;
}

static void choose_tile_and_places(contraction *c, generator *g) {
  contraction_probe(g, &c->sides[LEFT]);
  contraction_probe(g, &c->sides[RIGHT]);
  if (has_any_sizes(c, g->kernels->target))
    c->axes[c->vector].tile =
        PRODUCT_TILE_VECTORS * (g->kernels->target->vector_bytes / element_bytes(c));
  contraction_try_sorting(c, g->kernels->target);
  contraction_choose_tile(c, g->kernels->target);
  for (con_side side = LEFT; side < SIDES; side++) c->sides[side].minor = minor_of_box(c, side);
  c->sides[LEFT].placement = place_left(c);
  c->sides[RIGHT].placement = place_right(c, g);
}

// What fits one core's cache needs no help to stay there, and a small `right` takes no time to
// pack.
static bool may_sweep(const contraction *c, const generator *g) {
  const ir_target *target = g->kernels->target;
  const con_axis *columns = &c->axes[c->vector];
  double count = count_of(c, LEFT) + count_of(c, RIGHT) + count_of(c, OUT);
  return c->sides[OUT].node->op == OP_MATMUL && dtype_is_float(c->dtype) && !target->sizes_vary &&
         !contraction_is_invariant(g, &c->sides[RIGHT]) && columns->extent > columns->tile &&
         c->axes[c->count - 1].extent >= MIN_SWEPT_TERMS &&
         ir_bytes(c->sides[RIGHT].node) > target->l1_bytes &&
         count * (double)element_bytes(c) > (double)target->l2_bytes;
}

static contraction best_sweep(const contraction *c, const generator *g) {
  const con_axis *columns = &c->axes[c->vector];
  int64_t cores = contraction_busy_cores(c, g), panels = ceil_div(columns->extent, columns->tile);
  contraction best = {.cycles = INFINITY};
  double least = INFINITY;
  // If every core read all of a large `left`, whatever writes it next would take it back from each.
  int64_t fewest = count_of(c, LEFT) >= count_of(c, RIGHT) + count_of(c, OUT) ? cores : 1;
  for (int64_t width = MIN_SWEPT_PANELS; width <= min_i64(panels, MOST_SWEPT_PANELS); width++) {
    int64_t blocks = ceil_div(panels, width);
    if (width > ceil_div(panels, blocks)) continue; // a narrower one needs no more blocks
    double runs = count_of(c, OUT) / (double)(width * columns->tile) * g->step->members.count;
    for (int64_t sweeps = fewest; sweeps <= 2 * cores; sweeps *= 2) {
      contraction tried = *c;
      if (!contraction_fit_sweep(&tried, g->kernels->target, blocks, sweeps)) break;
      add_overheads(&tried, g);
      if (tried.cycles + RUN_CYCLES * runs >= least) continue;
      least = tried.cycles + RUN_CYCLES * runs;
      best = tried;
    }
  }
  return best;
}

// A task may keep a few columns of `right` in its own cache, and sweep down the rows. A panel then
// serves only a few tiles in a row, so those are narrow and tall. `model` is as in try_blocks.
static void try_sweeps(contraction c, generator *g, const contraction *model, contraction *best) {
  const ir_target *target = g->kernels->target;
  con_axis *columns = &c.axes[c.vector], *terms = &c.axes[c.count - 1];
  columns->tile = PRODUCT_TILE_VECTORS * (target->vector_bytes / element_bytes(&c));
  if (!may_sweep(&c, g) || (model && model->parts > 1)) return;
  choose_tile_and_places(&c, g);
  if (c.rows[1] < 0 || !stage_sides(&c, 1 << RIGHT)) return;
  contraction_start_sweeps(&c, g);
  if (model) terms->block = model->axes[c.count - 1].block;
  contraction sweep = best_sweep(&c, g);
  sweep.cycles /= SWEEP_SPEED_UP;
  if (sweep.cycles < best->cycles) *best = sweep;
}

static bool would_prefetch(const contraction *c, const ir_target *target) {
  return !c->streams && c->sides[RIGHT].placement == CON_PACKED &&
         (c->sorts_terms || ir_bytes(c->sides[RIGHT].node) > target->l2_bytes / 4);
}

contraction contraction_plan(generator *g) {
  const ir_target *target = g->kernels->target;
  contraction forms[2], best = {.cycles = INFINITY};
  int count = contraction_forms(g->step->anchor, forms);
  for (contraction *c = forms; c < forms + count; c++) {
    if (target->sizes_vary) stand_in_for_rows(c);
    c->form = (int)(c - forms);
    try_sweeps(*c, g, NULL, &best);
    choose_tile_and_places(c, g);
    c->streams = !c->sorts_terms && can_stream(c, g);
    for (int staged = 0; staged < 4; staged++) {
      contraction tried = *c;
      if (stage_sides(&tried, staged)) try_blocks(tried, g, NULL, &best);
    }
    // The other form has the rows along its lanes, so its code would serve few counts of them.
    bool stays = is_large_weight(&c->sides[RIGHT]) ||
                 (target->sizes_vary && c->sides[RIGHT].is_weight) || has_any_sizes(c, target);
    if (stays && c->axes[c->vector].extent >= MIN_WEIGHT_VECTORS * c->lanes) break;
  }
  for (con_axis *axis = best.axes; axis < best.axes + best.count; axis++)
    if (axis->varies) contraction_refit(&best, axis, contraction_busy_cores(&best, g));
  best.prefetches = would_prefetch(&best, target);
  return best;
}

// ---- Variants, for autotuning ----

static int by_cycles(const void *a, const void *b) {
  double x = ((const contraction *)a)->cycles, y = ((const contraction *)b)->cycles;
  return (x > y) - (x < y);
}

static bool has_same_tile_and_places(const contraction *a, const contraction *b) {
  return a->axes[a->vector].tile == b->axes[b->vector].tile && !a->sweep == !b->sweep &&
         a->sides[LEFT].placement == b->sides[LEFT].placement &&
         a->sides[RIGHT].placement == b->sides[RIGHT].placement;
}

// The best plan for each other width of tile and each staging, by the cost model; that of this
// rank.
static void take_runner_up(generator *g, contraction *c, int rank) {
  contraction forms[2],
      *others = ARENA_NEW(g->schedule->arena, contraction, 4 * MOST_VARIANT_VECTORS + 1);
  contraction_forms(g->step->anchor, forms);
  int count = 0;
  int64_t widest = min_i64(ceil_div(c->axes[c->vector].extent, c->lanes), MOST_VARIANT_VECTORS);
  for (int64_t vectors = 1; vectors <= widest; vectors++) {
    contraction form = forms[c->form];
    form.axes[form.vector].tile = vectors * c->lanes;
    choose_tile_and_places(&form, g);
    for (int staged = 0; staged < 4; staged++) {
      contraction tried = form;
      if (!stage_sides(&tried, staged) || has_same_tile_and_places(&tried, c)) continue;
      others[count].cycles = INFINITY;
      try_blocks(tried, g, c, &others[count++]);
    }
  }
  others[count].cycles = INFINITY;
  if (!c->sweep) try_sweeps(forms[c->form], g, c, &others[count]);
  count += others[count].sweep > 0;
  qsort(others, (size_t)count, sizeof *others, by_cycles);
  if (rank >= count) return;
  *c = others[rank];
  c->prefetches = would_prefetch(c, g->kernels->target);
}

// The order of a sum follows from its blocks and parts, which variants keep; but that of a streamed
// one, and of sums over the results, from the tiles and tasks too.
void contraction_vary(generator *g, contraction *c) {
  int variant = g->step->variant;
  if (!variant || c->streams || g->step->reduced || con_moves(&c->axes[c->vector], LEFT)) return;
  if (variant == 1)
    c->prefetches = !c->prefetches && c->sides[RIGHT].placement == CON_PACKED;
  else if (variant == 2)
    contraction_halve_task(c);
  else
    take_runner_up(g, c, variant - 3);
}
