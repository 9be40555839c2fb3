// Decides whether a convolution takes Winograd's form, and chooses its tile and blocks.
#include "codegen/cpu/contraction/product.h"
#include "codegen/cpu/winograd/winograd.h"

#include <math.h>

// With fewer, the large tile's transforms eat what it saves.
#define MIN_CHANNELS_FOR_LARGE 32
// The wide tile rounds about three times as much as the small one. It is kept to sums so short that
// they round no more than the small tile's over 512 channels: of channels, or of blocks of tiles.
#define MAX_CHANNELS_FOR_WIDE 96
#define MAX_BLOCKS_FOR_WIDE 64
// Cycles to store a tile's sums.
#define TILE_CYCLES 1.0
// Cycles that an element adds by coming from the shared cache, and the least it takes from memory.
#define SHARED_CACHE_CYCLES 0.1
#define MEMORY_CYCLES 0.8
// A task's arrays stay in L2 if they take no more than this much of it.
#define SHARE_OF_L2 0.7
// The last tasks end unevenly, by about this much of one.
#define RAGGED_END 0.15
// A block has at most this many tiles.
#define MAX_BLOCK_TILES 128

typedef struct tile_shape {
  int sides[2];
  const char *name;
} tile_shape;

static const tile_shape small_tile = {{2, 2}, "Winograd 2 x 2"},
                        wide_tile = {{2, 4}, "Winograd 2 x 4"},
                        large_tile = {{4, 4}, "Winograd 4 x 4"};

static bool has_the_shape(const ir_node *node) {
  const ir_window *w = &node->attrs->window;
  bool fits = node->op != OP_MATMUL && ir_dtype(node) == PLAN_F32 && node->attrs->groups == 1 &&
              w->rank == 2;
  for (int i = 0; i < 2; i++) fits &= w->size[i] == 3 && w->stride[i] == 1 && w->dilation[i] == 1;
  return fits;
}

static void set_axis(contraction *c, int i, int64_t extent, con_side side, struct con_move move) {
  c->axes[i].extent = c->axes[i].block = extent;
  c->axes[i].tile = 1;
  c->axes[i].moves[side] = move;
}

static contraction form(const contraction *direct, const tile_shape *shape) {
  contraction c = *direct;
  const ir_node *node = c.sides[OUT].node;
  con_side y = winograd_sums_tiles(&c) ? RIGHT : OUT, filter = y == OUT ? RIGHT : OUT;
  const ir_node *picture = c.sides[y].node;
  int flipped = node->op == OP_CONV_INPUT;
  for (int i = 0; i < WINOGRAD_AXES; i++) c.axes[i] = (con_axis){0};
  c.count = WINOGRAD_AXES;
  c.vector = WINOGRAD_OUTS;
  c.winograd = shape->sides[1];

  set_axis(&c, WINOGRAD_BATCH, ir_dim(picture, 0), y, (struct con_move){0, 1});
  set_axis(&c, WINOGRAD_INS, ir_dim(c.sides[LEFT].node, 1), LEFT, (struct con_move){1, 1});
  set_axis(&c, WINOGRAD_OUTS, ir_dim(picture, 1), y, (struct con_move){1, 1});
  c.axes[WINOGRAD_INS].moves[filter] = (struct con_move){!flipped, 1};
  c.axes[WINOGRAD_OUTS].moves[filter] = (struct con_move){flipped, 1};
  for (int i = 0; i < 2; i++) {
    int dim = 2 + i, tile = shape->sides[i];
    int64_t before = node->attrs->window.before[i];
    c.sides[LEFT].offset[dim] = flipped ? before - 2 : -before;
    c.sides[filter].offset[dim] = flipped ? 2 : 0;
    set_axis(&c, WINOGRAD_TILE_ROW + i, ceil_div(ir_dim(picture, dim), tile), y,
             (struct con_move){dim, tile});
    set_axis(&c, WINOGRAD_POINT + i, tile + 2, LEFT, (struct con_move){dim, 1});
    set_axis(&c, WINOGRAD_PIXEL + i, tile, y, (struct con_move){dim, 1});
    set_axis(&c, WINOGRAD_TAP + i, 3, filter, (struct con_move){dim, flipped ? -1 : 1});
  }
  for (int i = 0; i < WINOGRAD_INS; i++) c.axes[i].moves[LEFT] = c.axes[i].moves[y];
  c.sides[LEFT].minor = c.sides[y].minor = 1;
  c.sides[filter].minor = flipped;
  c.sides[LEFT].placement = CON_BOXED;
  c.sides[RIGHT].placement = y == RIGHT ? CON_BOXED : CON_PACKED;
  return c;
}

// ---- The cost of a choice of blocks ----

static double blocks_along(const contraction *c, int first, int end) {
  double blocks = 1;
  for (int i = first; i < end; i++) blocks *= (double)ceil_div(c->axes[i].extent, c->axes[i].block);
  return blocks;
}

static int64_t block_tiles(const contraction *c) {
  return c->axes[WINOGRAD_BATCH].block * c->axes[WINOGRAD_TILE_ROW].block *
         c->axes[WINOGRAD_TILE_COLUMN].block;
}

static double block_cycles(const contraction *c, const ir_target *target) {
  double tiles = (double)block_tiles(c), ins = (double)c->axes[WINOGRAD_INS].block,
         outs = (double)c->axes[WINOGRAD_OUTS].block, points = (double)winograd_points(c);
  double transformed = points * tiles * (ins + outs), filters = points * ins * outs;
  double staged = (double)(contraction_box_size(c, LEFT, 2) * contraction_box_size(c, LEFT, 3) *
                           c->axes[WINOGRAD_BATCH].block) *
                  ins;
  double pixels = staged + tiles * (double)c->axes[WINOGRAD_PIXEL].extent * c->winograd * outs;
  double cycles = (filters * fmax(tiles + 1, FMA_LATENCY) / FMAS_A_CYCLE +
                   transformed * WINOGRAD_TRANSFORM_CYCLES) /
                      c->lanes +
                  (pixels + staged) * COPY_CYCLES;
  // The filters' gradients are added to in every block. The filters themselves pass through.
  bool sums_tiles = winograd_sums_tiles(c);
  double room = SHARE_OF_L2 * (double)target->l2_bytes / sizeof(float);
  double all_filters = filters * (sums_tiles ? 1 : blocks_along(c, WINOGRAD_OUTS, WINOGRAD_POINT));
  if (sums_tiles) cycles += 3 * TILE_CYCLES * filters / c->lanes;
  if (transformed + pixels + all_filters > room) cycles += SHARED_CACHE_CYCLES * filters;
  if (transformed + pixels > room) cycles += 2 * SHARED_CACHE_CYCLES * transformed;
  return cycles;
}

// Sets the parts and the cycles, as the slowest core's times the cores.
static void estimate(contraction *c, const generator *g) {
  const ir_target *target = g->kernels->target;
  double block = block_cycles(c, target), images = blocks_along(c, 0, WINOGRAD_INS),
         tasks = blocks_along(c, WINOGRAD_INS, WINOGRAD_POINT);
  double filters =
      (double)(winograd_points(c) * c->axes[WINOGRAD_INS].extent * c->axes[WINOGRAD_OUTS].extent);
  double wanted = (double)launch_tasks_for(g, block * images * tasks * c->lanes), task = block;
  double cores = fmin(wanted, target->cores), transforms = 1;
  c->parallel = wanted > 1;
  c->parts = 1;
  if (winograd_sums_tiles(c)) {
    double share = ceil(images / fmin(ceil(wanted / tasks), images));
    transforms = ceil(images / share);
    c->parts = (int64_t)transforms;
    task *= c->winograd > 2 && share > MAX_BLOCKS_FOR_WIDE ? INFINITY : share;
    tasks *= transforms;
  } else {
    tasks *= images;
    transforms = !contraction_is_invariant(g, &c->sides[RIGHT]);
  }
  c->cycles = fmax((ceil(tasks / cores) + RAGGED_END) * task * cores, MEMORY_CYCLES * filters) +
              transforms * filters * (COPY_CYCLES + TRANSPOSE_CYCLES);
}

// ---- The search ----

// Moves to the next smaller block that cuts the axis evenly, if there is one.
static bool next_block(con_axis *axis, int64_t granule, double times) {
  if (axis->block <= granule) return false;
  int64_t blocks = ceil_div(axis->extent, (int64_t)((double)(axis->block - granule) / times) + 1);
  axis->block = min_i64(round_up(ceil_div(axis->extent, blocks), granule),
                        round_up(axis->block, granule) - granule);
  return true;
}

static void try_channel_blocks(contraction c, const generator *g, contraction *best) {
  con_axis *ins = &c.axes[WINOGRAD_INS], *outs = &c.axes[WINOGRAD_OUTS];
  do {
    outs->block = round_up(outs->extent, c.lanes);
    do {
      estimate(&c, g);
      if (c.cycles < best->cycles) *best = c;
    } while (next_block(outs, 2 * (int64_t)c.lanes, 1.5));
  } while (winograd_sums_tiles(&c) && next_block(ins, WINOGRAD_MIN_CHANNELS, 1.5));
}

// Blocks of tiles are whole images, or else whole rows, or else parts of one.
static void try_blocks(contraction c, const generator *g, contraction *best) {
  for (int i = WINOGRAD_BATCH; i < WINOGRAD_INS;) {
    bool is_small = block_tiles(&c) <= MAX_BLOCK_TILES;
    if (is_small) try_channel_blocks(c, g, best);
    if (!next_block(&c.axes[i], 1, is_small ? 1 : 1.2)) i++;
  }
}

contraction winograd_product(const contraction *c, const ir_target *target) {
  int64_t tiles = block_tiles(c), ins = c->axes[WINOGRAD_INS].block;
  bool sums_tiles = winograd_sums_tiles(c);
  return product_plan(target, c->dtype,
                      (int64_t[]){winograd_points(c), sums_tiles ? ins : tiles,
                                  c->axes[WINOGRAD_OUTS].block, sums_tiles ? tiles : ins},
                      c->axes[WINOGRAD_OUTS].tile);
}

bool winograd_plan(generator *g, contraction *c) {
  const ir_node *node = c->sides[OUT].node,
                *filters = winograd_sums_tiles(c) ? node : node->inputs[1];
  if (g->kernels->no_winograd) return false;
  if (winograd_is_line(c)) return winograd_plan_line(g, c);
  if (!has_the_shape(node)) return false;
  int64_t channels = min_i64(ir_dim(filters, 0), ir_dim(filters, 1));
  if (channels < WINOGRAD_MIN_CHANNELS || (winograd_sums_tiles(c) && g->step->reduced))
    return false;
  // The large tile rounds too much for training.
  bool infers = node->op == OP_CONV && sched_value_of(g->block, filters)->invariant;
  bool is_short = winograd_sums_tiles(c) || ir_dim(c->sides[LEFT].node, 1) <= MAX_CHANNELS_FOR_WIDE;
  const tile_shape *shapes[] = {&small_tile, infers && channels >= MIN_CHANNELS_FOR_LARGE
                                                 ? &large_tile
                                             : is_short ? &wide_tile
                                                        : NULL};
  contraction best = {.cycles = WINOGRAD_MAX_COST_RATIO *
                                fmax(c->cycles, MEMORY_CYCLES * (double)ir_count(filters))};
  for (int i = 0; i < 2 && shapes[i]; i++) try_blocks(form(c, shapes[i]), g, &best);
  if (!best.winograd) return false;

  con_axis *outs = &best.axes[WINOGRAD_OUTS];
  outs->tile = winograd_product(&best, g->kernels->target).axes[PRODUCT_COLUMN].tile;
  outs->block = round_up(outs->block, outs->tile);
  for (con_axis *axis = best.axes; axis < best.axes + best.count; axis++)
    axis->extent = round_up(axis->extent, axis->block);
  *c = best;
  g->step->algorithm = shapes[best.winograd > 2]->name;
  return true;
}
