// Winograd's F(4, r) for a convolution along one axis, as of audio, with any dilation d and any
// number of taps. A tile is 4 results that lie d apart, so d tiles, its phases, interleave.
//
// More than 5 taps are cut into groups of 4. Group j of a tile then reads what group 0 reads j
// tiles on, so each tile is transformed once, and the product sums over the groups too:
//
//   y[t] = A' sum over j of (G g[j]) * (B' x[t + j])
//
// That takes half of the multiplies. Nothing but the count of blocks depends on the length.
#include "codegen/cpu/contraction/product.h"
#include "codegen/cpu/winograd/winograd.h"

#define TILE 4
#define MAX_TAPS_AT_ONCE 5
// Tiles in a block, of all phases. More pay for reading the filters; fewer stay in the caches.
#define BLOCK_ROWS 48
// Blocks both transform the tiles where their groups overlap.
#define MIN_TILES_AN_OVERLAP 4
#define MAX_DILATION 32
// Where sizes vary it starts this early, as the direct form would pack the filters a second time.
#define MIN_VARYING_POSITIONS 16
// Wider layers run on short sequences, where filters of twice the size cost more than they save.
#define MAX_CHANNEL_PAIRS (320 * 320)

enum { BATCH, TILES, PHASE, OUTS, PIXEL, POINT, TAP, GROUP, INS, AXES };

// ---- Planning ----

static void set_axis(contraction *c, int i, int64_t extent, int dim, const int64_t steps[SIDES]) {
  c->axes[i] = (con_axis){extent, .tile = 1, .block = extent};
  for (int side = 0; side < SIDES; side++)
    if (steps[side]) c->axes[i].moves[side] = (struct con_move){dim, steps[side]};
}

// Tiles and outputs are rounded up to whole register tiles. What overhangs is zeros.
static contraction form(const contraction *direct, const ir_target *target) {
  const ir_node *y = direct->sides[OUT].node, *filters = direct->sides[RIGHT].node;
  int64_t d = y->attrs->window.dilation[0], all_taps = ir_dim(filters, 2);
  int64_t taps = all_taps <= MAX_TAPS_AT_ONCE ? all_taps : TILE, granule = 1;
  int64_t width = (int64_t)PRODUCT_TILE_VECTORS * direct->lanes;
  while (granule * d % PRODUCT_TILE_ROWS(target)) granule++;

  contraction c = *direct;
  c.count = AXES;
  c.vector = OUTS;
  c.winograd = TILE;
  c.parts = 1;
  set_axis(&c, BATCH, ir_dim(y, 0), 0, (int64_t[]){1, 0, 1});
  set_axis(&c, TILES, round_up(ceil_div(ir_dim(y, 2), TILE * d), granule), 2,
           (int64_t[]){TILE * d, 0, TILE * d});
  set_axis(&c, PHASE, d, 2, (int64_t[]){1, 0, 1});
  set_axis(&c, OUTS, round_up(ir_dim(y, 1), width), 1, (int64_t[]){0, 0, 1});
  set_axis(&c, PIXEL, TILE, 2, (int64_t[]){0, 0, d});
  set_axis(&c, POINT, TILE + taps - 1, 2, (int64_t[]){d, 0, 0});
  set_axis(&c, TAP, taps, 2, (int64_t[]){0, 1, 0});
  set_axis(&c, GROUP, ceil_div(all_taps, taps), 2, (int64_t[]){TILE * d, taps, 0});
  set_axis(&c, INS, ir_dim(filters, 1), 1, (int64_t[]){1, 1, 0});
  c.axes[OUTS].moves[RIGHT] = (struct con_move){0, 1};
  c.axes[TILES].tile = granule;
  c.axes[OUTS].tile = width;
  c.sides[LEFT].minor = c.sides[OUT].minor = 1;
  c.sides[RIGHT].minor = 0;
  return c;
}

// By the cycles for one tile, times the lanes.
static bool pays(const contraction *c) {
  const ir_node *filters = c->sides[RIGHT].node;
  double ins = (double)c->axes[INS].extent, outs = (double)c->axes[OUTS].extent;
  double direct =
      TILE * ins * (double)(ir_dim(filters, 2) * round_up(ir_dim(filters, 0), c->lanes));
  double point = (double)c->axes[GROUP].extent * ins * outs / FMAS_A_CYCLE +
                 (ins + outs) * WINOGRAD_TRANSFORM_CYCLES;
  return (double)c->axes[POINT].extent * point < WINOGRAD_MAX_COST_RATIO * direct / FMAS_A_CYCLE;
}

// The outputs are shared out only if there are too few blocks of tiles for the cores.
static void choose_blocks(contraction *c, const con_axis *positions, int64_t cores) {
  con_axis *tiles = &c->axes[TILES], *outs = &c->axes[OUTS];
  int64_t d = c->axes[PHASE].extent, batch = c->axes[BATCH].extent;
  int64_t overlap = c->axes[GROUP].extent - 1;
  c->axes[BATCH].block = 1;
  int64_t wanted = max_i64(ceil_div(BLOCK_ROWS, d), MIN_TILES_AN_OVERLAP * overlap);
  tiles->block = max_i64(round_up(wanted, tiles->tile), 1);
  int64_t planned = positions->varies ? positions->stand_in : positions->extent;
  int64_t parts = ceil_div(cores, batch * ceil_div(planned, TILE * d * tiles->block));
  outs->block = round_up(ceil_div(outs->extent, parts), outs->tile);

  int64_t blocks = ceil_div(tiles->extent, tiles->block);
  if (batch * parts == 1) blocks = round_up(blocks, cores);
  tiles->fitted = round_up(ceil_div(tiles->extent, blocks), tiles->tile);
  tiles->varies = positions->varies;
  if (!tiles->varies) tiles->block = tiles->fitted;
  // With one more, the code always clips its last block, and so serves every length.
  tiles->stand_in = tiles->real = tiles->extent + 1;
}

bool winograd_plan_line(generator *g, contraction *c) {
  const ir_node *y = c->sides[OUT].node, *filters = c->sides[RIGHT].node;
  const ir_window *w = &y->attrs->window;
  int64_t outs = ir_dim(filters, 0), ins = ir_dim(filters, 1);
  if (y->op != OP_CONV || c->dtype != PLAN_F32 || !c->sides[RIGHT].is_weight ||
      y->attrs->groups != 1 || w->size[0] < 3 || w->stride[0] != 1 ||
      w->dilation[0] > MAX_DILATION || min_i64(ins, outs) < WINOGRAD_MIN_CHANNELS ||
      ins * outs > MAX_CHANNEL_PAIRS)
    return false;
  contraction line = form(c, g->kernels->target);
  bool is_long = g->kernels->target->sizes_vary
                     ? ir_dim(y, 2) >= MIN_VARYING_POSITIONS
                     : line.axes[TILES].extent > 2 * line.axes[TILES].tile;
  if (!is_long || !pays(&line)) return false;
  const con_axis *positions = c->axes;
  while (positions->moves[OUT].dim != 2) positions++;
  choose_blocks(&line, positions, c->parallel ? g->kernels->target->cores : 1);
  *c = line;
  g->step->algorithm = "Winograd 4";
  return true;
}

// ---- Transforms ----

// to[i] = the sum of matrix[i][j] * from[j], at each position of the other axes that `to` has.
typedef struct transform {
  const contraction *c;
  con_place to, from;
  int to_axis, from_axis;
  const double (*matrix)[WINOGRAD_MAX_SIDE];
  int others[3]; // which the nest walks
  const span *spans;
} transform;

static void describe_transform(recipe *b, const kir_index *position, void *context) {
  const transform *t = context;
  kir_function *k = b->k;
  int count = (int)t->c->axes[t->from_axis].extent;
  kir_index at[AXES] = {t->spans[BATCH].origin};
  for (int i = 0; i < COUNT_OF(t->others); i++) at[t->others[i]] = position[i];
  kir_index from = contraction_address(k, t->c, &t->from, at),
            to = contraction_address(k, t->c, &t->to, at);
  kir_value *terms[WINOGRAD_MAX_SIDE];
  for (int j = 0; j < count; j++)
    terms[j] = kir_load(k, t->from.memory, kir_plus(from, j * t->from.strides[t->from_axis]), NULL);
  for (int i = 0; i < t->c->axes[t->to_axis].extent; i++)
    recipe_store(b, 0, t->to.memory, kir_plus(to, i * t->to.strides[t->to_axis]),
                 winograd_combine(k, t->matrix[i], terms, count, t->to_axis == PIXEL));
}

static void emit_transform(kir_function *k, transform t) {
  nest_spec spec = {COUNT_OF(t.others), .describe = describe_transform, .context = &t,
                    .narrow = true};
  for (int i = 0; i < spec.rank; i++) spec.box[i] = t.spans[t.others[i]];
  nest_emit(k, &spec);
}

static winograd_matrices matrices_of(const contraction *c) {
  return winograd_matrices_for(TILE, (int)c->axes[TAP].extent);
}

// ---- The filters, as [point, panel, group, in, a tile's width] ----

static con_place filters_layout(const contraction *c) {
  con_place place = {.panel_axis = OUTS};
  place.strides[OUTS] = 1;
  place.strides[INS] = c->axes[OUTS].tile;
  place.strides[GROUP] = place.strides[INS] * c->axes[INS].extent;
  place.panel_stride = place.strides[GROUP] * c->axes[GROUP].extent;
  place.strides[POINT] = place.panel_stride * (c->axes[OUTS].extent / c->axes[OUTS].tile);
  return place;
}

void winograd_pack_line(generator *g, contraction *c) {
  contraction piece = *c;
  piece.axes[OUTS].block = c->axes[OUTS].tile;
  piece.axes[INS].block = min_i64(WINOGRAD_PACKED_INS, c->axes[INS].extent);
  tiling t = {.count = 0};
  for (int i = 0; i < AXES; i++)
    if (con_moves(&c->axes[i], RIGHT)) tiling_add(&t, i, c->axes[i].extent, piece.axes[i].block);
  con_place packed = filters_layout(c);
  span spans[TILING_MAX_AXES] = {{.least = 0}};
  kir_function *k = contraction_begin_packing(
      g, &c->sides[RIGHT], c->dtype, packed.strides[POINT] * c->axes[POINT].extent, &t, spans);
  packed.memory = kir_buffer(k, c->sides[RIGHT].buffer, c->dtype, true);
  winograd_matrices m = matrices_of(c);
  emit_transform(k, (transform){c,
                                packed,
                                contraction_stage(g, k, &piece, RIGHT, spans),
                                POINT,
                                TAP,
                                m.filter,
                                {GROUP, INS, OUTS},
                                spans});
  launch_end(g, k, true);
}

// ---- A block ----

// In scratch, as [point, tile, phase, channel], with room for `more` tiles than a block has.
static con_place new_points(kir_function *k, const contraction *c, int channels, int64_t more,
                            const span *spans) {
  con_place place = {NULL};
  place.strides[channels] = 1;
  place.strides[PHASE] = contraction_spread_stride(c->dtype, c->axes[channels].block);
  place.strides[TILES] = place.strides[PHASE] * c->axes[PHASE].extent;
  place.strides[POINT] =
      contraction_spread_stride(c->dtype, place.strides[TILES] * (c->axes[TILES].block + more));
  place.memory = kir_scratch(k, c->dtype, place.strides[POINT] * c->axes[POINT].extent);
  for (int i = 0; i < AXES; i++)
    place.base = kir_add_scaled(k, place.base, spans[i].origin, -place.strides[i]);
  return place;
}

// The product's rows are the tiles of all phases, which the axis PHASE walks alone.
static void multiply(kir_function *k, const contraction *c, const con_place places[SIDES],
                     const span *spans) {
  const int axes[] = {POINT, PHASE, OUTS, GROUP, INS};
  const int64_t moves[][SIDES] = {{1, 1, 1}, {1, 0, 1}, {0, 1, 1}, {1, 1, 0}, {1, 1, 0}};
  contraction p = {.count = COUNT_OF(axes),
                   .dtype = c->dtype,
                   .vector = PRODUCT_COLUMN,
                   .rows = {PRODUCT_ROW, -1},
                   .lanes = c->lanes};
  con_block *block = ARENA_NEW(k->arena, con_block, 1);
  kir_index corner[AXES];
  for (int i = 0; i < AXES; i++) corner[i] = spans[i].origin;
  for (int side = 0; side < SIDES; side++) {
    p.sides[side].placement = CON_STAGED;
    block->places[side] =
        (con_place){places[side].memory, contraction_address(k, c, &places[side], corner),
                    .panel_stride = places[side].panel_stride, .panel_axis = PRODUCT_COLUMN};
  }
  for (int i = 0; i < p.count; i++) {
    set_axis(&p, i, c->axes[axes[i]].block, i, moves[i]);
    block->spans[i] = spans[axes[i]];
    block->spans[i].origin = kir_fixed(0);
    for (int side = 0; side < SIDES; side++)
      block->places[side].strides[i] = places[side].strides[axes[i]];
  }
  int64_t d = c->axes[PHASE].extent;
  block->spans[PRODUCT_ROW] = span_of(c->axes[TILES].block * d);
  block->spans[PRODUCT_ROW].count = kir_add_scaled(k, kir_fixed(0), spans[TILES].count, d);
  p.axes[PRODUCT_ROW].tile = PRODUCT_TILE_ROWS(k->target);
  p.axes[PRODUCT_COLUMN].tile = c->axes[OUTS].tile;
  p.prefetches = ir_bytes(c->sides[RIGHT].node) > k->target->l2_bytes / 4;
  contraction_emit_tiles(k, &p, block);
}

void winograd_emit_line(generator *g, kir_function *k, const contraction *c, con_block *block) {
  winograd_matrices m = matrices_of(c);
  const span *spans = block->spans;
  int64_t overlap = c->axes[GROUP].extent - 1;
  contraction_open_sum(k, c, kir_fixed(0), block);
  con_place places[SIDES] = {new_points(k, c, INS, overlap, spans), filters_layout(c),
                             new_points(k, c, OUTS, 0, spans)};
  places[RIGHT].memory = kir_buffer(k, c->sides[RIGHT].buffer, c->dtype, false);

  span *read = arena_copy(k->arena, spans, AXES * sizeof *spans);
  read[TILES] = (span){spans[TILES].origin, kir_plus(spans[TILES].count, overlap),
                       spans[TILES].least + overlap, spans[TILES].most + overlap, UINT64_MAX};
  emit_transform(k, (transform){c,
                                places[LEFT],
                                contraction_stage(g, k, c, LEFT, spans),
                                POINT,
                                POINT,
                                m.input,
                                {TILES, PHASE, INS},
                                read});
  places[LEFT].strides[GROUP] = places[LEFT].strides[TILES];
  multiply(k, c, places, spans);
  kir_end(k);
  emit_transform(
      k,
      (transform){
          c, block->places[OUT], places[OUT], PIXEL, POINT, m.output, {TILES, PHASE, OUTS}, spans});
}
