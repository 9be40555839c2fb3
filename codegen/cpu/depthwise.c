// A depthwise filter uses an element too few times to repay a padded copy. So the picture is read
// where it lies, in the order of memory, and the padding is skipped:
//
//   for each row of the block, for each tile of pixels along it:
//     for each vector of channels:
//       for each row of the filter that is inside the picture:
//         load that row
//         for each element under it: load it once, and add it to every pixel that sees it
//
// For the filter's gradient the two change places: the tile's pixels are loaded, and the taps sum.
#include "codegen/cpu/depthwise.h"

#include "codegen/common/elementwise.h"

#include <string.h>

// A row of the filter is written out in the code, so it cannot be long.
#define MAX_TAPS 64
// With fewer pixels in a row, a tile waits for its own sums.
#define MIN_PIXELS 4
// More sums than this gain nothing, and add code.
#define MAX_SUMS 12
// Registers for an element of the picture, and for a mask.
#define SPARE_REGISTERS 2
// A task takes no more of a pixel's channels. More would push the filters out of L1.
#define MAX_CHANNEL_BYTES 512
// A block's results, which the epilogue reads back.
#define RESULTS_SHARE_OF_L1 0.7
// A task adds no more pixels than this to a filter's gradient, which bounds the rounding.
#define MAX_SUMMED_PIXELS 8192

// The axes that run along a row of the picture.
typedef struct row_axes {
  int pixels, taps;
  int phases; // of a strided transposed convolution, or -1
} row_axes;

static row_axes find_row_axes(const contraction *c) {
  int dim = ir_rank(c->sides[LEFT].node) - 1;
  row_axes row = {.phases = -1};
  for (int i = 0; i < c->count; i++) {
    const con_axis *axis = &c->axes[i];
    if (axis->moves[LEFT].dim == dim)
      *(axis->is_tap ? &row.taps : &row.pixels) = i;
    else if (axis->moves[RIGHT].dim == dim)
      row.phases = i;
  }
  return row;
}

static int64_t count_phases(const contraction *c, row_axes row) {
  return row.phases < 0 ? 1 : c->axes[row.phases].extent;
}

static bool sums_pixels(const contraction *c) { return c->sides[OUT].node->op == OP_CONV_WEIGHT; }

// ---- Planning ----

static bool is_channels_last(const con_operand *operand) {
  return operand->is_strided && operand->strides[1] == 1;
}

// The taps that are in registers at one time take up to half of those, and pixels the rest. A tile
// that divides the row needs no code for a shorter one.
static bool choose_tile(contraction *c, const ir_target *target) {
  row_axes row = find_row_axes(c);
  con_axis *pixels = &c->axes[row.pixels], *taps = &c->axes[row.taps];
  int64_t phases = count_phases(c, row), room = target->registers - SPARE_REGISTERS;
  int64_t most_taps = min_i64(room / 2, MAX_SUMS) / phases;
  if (most_taps == 0 || taps->extent > MAX_TAPS || pixels->extent * phases < MIN_PIXELS)
    return false;
  taps->tile = ceil_div(taps->extent, ceil_div(taps->extent, most_taps));
  int64_t most = min_i64(room - taps->tile * phases, MAX_SUMS) / phases;
  pixels->tile = ceil_div(pixels->extent, ceil_div(pixels->extent, most));
  for (int64_t tile = pixels->tile; 5 * tile >= 3 * most && pixels->extent % pixels->tile; tile--)
    if (pixels->extent % tile == 0) pixels->tile = tile;
  return true;
}

// Cuts the batch and the picture, outermost first, into blocks of about `most` pixels.
static void cut_pixels(contraction *c, int64_t most) {
  for (int i = c->count - 1; i >= 0; i--) {
    con_axis *axis = &c->axes[i];
    if (i == c->vector || axis->is_tap || !con_moves(axis, LEFT)) continue;
    int64_t step = max_i64(axis->moves[OUT].step, 1);
    int64_t blocks = ceil_div(axis->extent * step, max_i64(most, 1));
    axis->block = tiling_even_block(axis->extent, blocks, axis->tile);
    most /= axis->block * step;
  }
}

static void choose_blocks(contraction *c, const generator *g) {
  con_axis *channels = &c->axes[c->vector];
  int64_t element = (int64_t)plan_dtype_size(c->dtype);
  int64_t blocks = ceil_div(channels->extent * element, MAX_CHANNEL_BYTES);
  channels->tile = c->lanes;
  channels->block = tiling_even_block(channels->extent, blocks, MEM_ALIGNMENT / element);
  if (blocks == 1) channels->block = round_up(channels->extent, c->lanes);

  double work = 1;
  for (int i = 0; i < c->count; i++) work *= (double)c->axes[i].extent;
  int64_t elements = ir_count(c->sides[sums_pixels(c) ? RIGHT : OUT].node);
  int64_t tasks = launch_tasks_for(g, work + rows_cost(g) * (double)ir_count(c->sides[OUT].node));
  int64_t results = (int64_t)(RESULTS_SHARE_OF_L1 * (double)g->kernels->target->l1_bytes) / element;
  cut_pixels(c, min_i64(ceil_div(elements, tasks * channels->block),
                        sums_pixels(c) ? MAX_SUMMED_PIXELS : results / channels->block));
  tiling sums = contraction_sum_tiling(c);
  c->parts = tiling_blocks(&sums);
  c->parallel = tasks > 1;
}

bool depthwise_plan(generator *g, contraction *out_plan) {
  const ir_node *node = g->step->anchor;
  const ir_target *target = g->kernels->target;
  if (node->op == OP_MATMUL || node->op == OP_BLOCK_MATMUL || !dtype_is_float(ir_dtype(node)))
    return false;
  contraction forms[2], *c = forms;
  contraction_forms(node, forms);
  if (!con_moves(&c->axes[c->vector], LEFT)) return false;
  // A sequence's length is likely to change, and the general tiles serve any.
  if (target->sizes_vary && node->attrs->window.rank == 1) return false;
  contraction_probe(g, &c->sides[LEFT]);
  contraction_probe(g, &c->sides[RIGHT]);
  if (!is_channels_last(&c->sides[LEFT]) || (sums_pixels(c) && !is_channels_last(&c->sides[RIGHT])))
    return false;
  c->lanes = target->vector_bytes / (int)plan_dtype_size(c->dtype);
  c->rows[0] = c->rows[1] = -1;
  c->sides[RIGHT].placement = sums_pixels(c) ? CON_IN_PLACE : CON_PACKED;
  c->sides[OUT].minor = c->axes[c->vector].moves[OUT].dim;
  if (!choose_tile(c, target)) return false;
  choose_blocks(c, g);
  *out_plan = *c;
  g->step->algorithm = "sliding windows";
  return true;
}

// ---- A tile ----

typedef struct slider {
  kir_function *k;
  const contraction *c;
  con_block *block;
  row_axes row;
  kir_index at[TILING_MAX_AXES]; // of the tile's first pixel, phase and tap
  int64_t pixels;                // in this tile
  kir_value *mask;               // the lanes that are channels, or NULL for all
  kir_value *sums[MAX_SUMS];
  kir_index turn; // of all the loops around the tile
  int64_t turns;
} slider;

static kir_index address(const slider *s, con_side side, int64_t pixel, int64_t phase,
                         int64_t tap) {
  const con_place *place = &s->block->places[side];
  kir_index first = contraction_address(s->k, s->c, place, s->at);
  first.constant += pixel * place->strides[s->row.pixels] + tap * place->strides[s->row.taps] +
                    (phase ? phase * place->strides[s->row.phases] : 0);
  return kir_add_scaled(s->k, first, kir_lanes(s->k, s->c->lanes), 1);
}

// Packed filters have whole vectors, and may be narrower than their sums.
static kir_value *load(const slider *s, con_side side, int64_t pixel, int64_t phase, int64_t tap) {
  kir_value *x = kir_load(s->k, s->block->places[side].memory, address(s, side, pixel, phase, tap),
                          s->c->sides[side].placement == CON_IN_PLACE ? s->mask : NULL);
  x = elementwise_emit(s->k, OP_CAST, s->c->dtype, (kir_value *[]){x, NULL, NULL});
  return s->mask ? kir_select(s->k, s->mask, x, kir_real(s->k, s->c->dtype, 0)) : x;
}

static void start_sums(slider *s, int64_t count) {
  for (int i = 0; i < count; i++)
    s->sums[i] = kir_var(s->k, kir_splat(s->k, kir_real(s->k, s->c->dtype, 0), s->c->lanes));
}

static void add_product(const slider *s, int64_t number, kir_value *a, kir_value *b) {
  kir_set(s->k, s->sums[number], kir_apply(s->k, OP_FMA, a, b, kir_get(s->k, s->sums[number])));
}

// Of a strided transposed convolution, the last taps of some phases are past the filter's end.
static bool has_tap(const slider *s, int64_t phase, int64_t tap) {
  return tap * count_phases(s->c, s->row) + phase < ir_dim(s->c->sides[RIGHT].node, -1);
}

// The tile's pixel whose `tap` lies `offset` elements along the row, or -1.
static int64_t pixel_at(const slider *s, int64_t offset, int64_t tap) {
  int64_t step = s->c->axes[s->row.pixels].moves[LEFT].step;
  offset -= tap * s->c->axes[s->row.taps].moves[LEFT].step;
  return offset >= 0 && offset % step == 0 && offset / step < s->pixels ? offset / step : -1;
}

// Adds the element under one pixel's `tap` to all that see it with a tap from that one to `end`.
static void add_element(const slider *s, int64_t offset, int64_t tap, int64_t end, int64_t first,
                        kir_value *const *held) {
  kir_value *x = load(s, LEFT, pixel_at(s, offset, tap), 0, tap);
  int64_t phases = count_phases(s->c, s->row);
  for (; tap < end; tap++) {
    int64_t pixel = pixel_at(s, offset, tap);
    if (pixel >= 0 && sums_pixels(s->c)) add_product(s, tap - first, x, held[pixel]);
    for (int64_t phase = 0; pixel >= 0 && !sums_pixels(s->c) && phase < phases; phase++)
      if (has_tap(s, phase, tap))
        add_product(s, pixel * phases + phase, x, held[(tap - first) * phases + phase]);
  }
}

// Multiplies the elements under taps `first` to `end` of a row by what is `held` in registers.
static void slide(const slider *s, int64_t first, int64_t end, kir_value *const *held) {
  const contraction *c = s->c;
  const ir_node *picture = c->sides[LEFT].node;
  kir_index corner[PLAN_MAX_RANK];
  contraction_coordinates(s->k, c, LEFT, s->at, corner);
  for (int64_t tap = first; tap < end; tap++) {
    for (int64_t pixel = 0; pixel < s->pixels; pixel++) {
      int64_t offset = pixel * c->axes[s->row.pixels].moves[LEFT].step +
                       tap * c->axes[s->row.taps].moves[LEFT].step;
      kir_index column = kir_plus(corner[ir_rank(picture) - 1], offset);
      bool is_done = kir_most(&column) < 0 || kir_least(&column) >= ir_dim(picture, -1);
      for (int64_t earlier = first; earlier < tap; earlier++)
        is_done |= pixel_at(s, offset, earlier) >= 0;
      if (is_done) continue;
      kir_value *inside = kir_within(s->k, column, 0, ir_dim(picture, -1));
      if (inside) kir_if(s->k, inside);
      add_element(s, offset, tap, end, first, held);
      if (inside) kir_end(s->k);
    }
  }
}

// Opens loops over the filter's rows, and a test that skips those outside. Returns how many.
static int open_filter_rows(slider *s) {
  const contraction *c = s->c;
  int opened = 0;
  for (int i = 0; i < c->count; i++) {
    if (!c->axes[i].is_tap || i == s->row.taps) continue;
    s->at[i] = kir_loop(s->k, kir_fixed(c->axes[i].extent));
    opened++;
  }
  kir_value *inside = NULL;
  for (con_side side = LEFT; side <= RIGHT; side++) {
    const ir_node *node = c->sides[side].node;
    kir_index at[PLAN_MAX_RANK];
    contraction_coordinates(s->k, c, side, s->at, at);
    for (int dim = 2; dim < ir_rank(node) - 1; dim++)
      if (contraction_overhangs(c, side, dim))
        inside = kir_both(s->k, inside, kir_within(s->k, at[dim], 0, ir_dim(node, dim)));
  }
  if (inside) kir_if(s->k, inside);
  return opened + (inside != NULL);
}

static void deliver(const slider *s, int64_t pixel, int64_t phase, kir_value *sums) {
  if (!s->block->finisher) {
    kir_store(s->k, s->block->places[OUT].memory, address(s, OUT, pixel, phase, 0), sums);
    return;
  }
  kir_index at[TILING_MAX_AXES];
  memcpy(at, s->at, sizeof at);
  at[s->row.pixels].constant += pixel;
  if (phase) at[s->row.phases].constant += phase;
  contraction_finish(s->block->finisher, s->c, at, sums);
}

static void sum_for_pixels(slider *s) {
  const con_axis *taps = &s->c->axes[s->row.taps];
  int64_t phases = count_phases(s->c, s->row);
  start_sums(s, s->pixels * phases);
  int opened = open_filter_rows(s);
  for (int64_t first = 0; first < taps->extent; first += taps->tile) {
    int64_t end = min_i64(first + taps->tile, taps->extent);
    kir_value *weights[MAX_SUMS] = {NULL};
    for (int64_t i = 0; i < (end - first) * phases; i++)
      if (has_tap(s, i % phases, first + i / phases))
        weights[i] = load(s, RIGHT, 0, i % phases, first + i / phases);
    slide(s, first, end, weights);
  }
  while (opened--) kir_end(s->k);
  for (int64_t i = 0; i < s->pixels * phases; i++)
    deliver(s, i / phases, i % phases, kir_get(s->k, s->sums[i]));
}

static void sum_for_taps(slider *s) {
  const con_axis *taps = &s->c->axes[s->row.taps];
  const kir_memory *totals = s->block->places[OUT].memory;
  kir_value *gradients[MAX_SUMS] = {NULL};
  for (int i = 0; i < s->pixels; i++) gradients[i] = load(s, RIGHT, i, 0, 0);
  int opened = open_filter_rows(s);
  for (int64_t first = 0; first < taps->extent; first += taps->tile) {
    int64_t end = min_i64(first + taps->tile, taps->extent);
    start_sums(s, end - first);
    slide(s, first, end, gradients);
    for (int64_t tap = first; tap < end; tap++) {
      kir_index place = address(s, OUT, 0, 0, tap);
      kir_store(s->k, totals, place,
                kir_binary(s->k, OP_ADD, kir_load(s->k, totals, place, NULL),
                           kir_get(s->k, s->sums[tap - first])));
    }
  }
  while (opened--) kir_end(s->k);
}

// ---- A block ----

static void loop_over_tiles(slider *s, int i) {
  const span *along = &s->block->spans[i];
  int64_t tile = s->c->axes[i].tile;
  kir_index turn = kir_loop(s->k, kir_div(s->k, along->count, tile));
  s->at[i] = kir_add_scaled(s->k, along->origin, turn, tile);
  s->turn = kir_add_scaled(s->k, turn, s->turn, along->most / tile);
  s->turns *= along->most / tile;
}

// Whole tiles along an axis, and then a shorter one if the axis ends in this block.
static void walk_tiles(slider *s, int i, void (*inside)(slider *s, int64_t length)) {
  kir_function *k = s->k;
  const span *along = &s->block->spans[i];
  int64_t tile = s->c->axes[i].tile, leftover = s->c->axes[i].extent % tile;
  if (along->most >= tile) {
    slider whole = *s;
    loop_over_tiles(&whole, i);
    inside(&whole, tile);
    kir_end(k);
  }
  if (leftover == 0) return;
  kir_value *is_last = kir_within(k, kir_mod(k, along->count, tile), 1, tile);
  if (is_last) kir_if(k, is_last);
  s->at[i] = kir_fixed(s->c->axes[i].extent - leftover);
  inside(s, leftover);
  if (is_last) kir_end(k);
}

// The epilogue would wait longer than these tiles take, so they fetch all that it needs.
static void fetch_share(const slider *s) {
  int64_t pieces = contraction_plan_fetches(&s->block->ahead, s->turns, INT32_MAX);
  if (pieces == 0) return;
  kir_index turn = kir_loop(s->k, kir_fixed(pieces));
  contraction_fetch(s->k, &s->block->ahead, kir_add_scaled(s->k, turn, s->turn, pieces));
  kir_end(s->k);
}

static void do_vector(slider *s, int64_t channels) {
  if (channels == s->c->lanes && s->pixels == s->c->axes[s->row.pixels].tile) fetch_share(s);
  s->mask = kir_within(s->k, kir_lanes(s->k, s->c->lanes), 0, channels);
  (sums_pixels(s->c) ? sum_for_taps : sum_for_pixels)(s);
}

static void do_tile(slider *s, int64_t pixels) {
  s->pixels = pixels;
  walk_tiles(s, s->c->vector, do_vector);
}

void depthwise_emit_sum(const con_task *task, const nest_spec *epilogue, con_block *block) {
  generator *g = task->generator;
  kir_function *k = task->k;
  const contraction *c = task->c;
  slider *s = ARENA_NEW(k->arena, slider, 1);
  *s = (slider){k, c, block, find_row_axes(c), .turns = 1};
  contraction_open_sum(k, c, task->part, block);
  contraction_look_ahead(task, epilogue, block);
  for (con_side side = LEFT; side <= RIGHT; side++)
    block->places[side] = contraction_find_operand(g, k, c, side, block->spans);
  const kir_memory *results = block->places[OUT].memory;
  if (sums_pixels(c))
    contraction_fill_zeros(k, results, results->bytes / (int64_t)plan_dtype_size(c->dtype));

  int loops = 1;
  for (int i = 0; i < c->count; i++) {
    if (c->axes[i].is_tap || i == c->vector || i == s->row.pixels || i == s->row.phases) continue;
    loop_over_tiles(s, i);
    loops++;
  }
  walk_tiles(s, s->row.pixels, do_tile);
  while (loops--) kir_end(k);
}
