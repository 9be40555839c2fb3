// The register tiles that do a block of a contraction:
//
//   for each panel of `right`, for each tile of rows:
//     for each term of the block: tile += left * right
#include "codegen/common/elementwise.h"
#include "codegen/cpu/contraction/contraction.h"

#include <string.h>

#define MAX_TILE_REGISTERS 32

typedef struct tiles {
  kir_function *k;
  const contraction *c;
  const span *spans;
  const con_place *places;
  kir_value *continues;
  con_regions ahead;
  int64_t fetches; // of pieces of those, by the current tile
  kir_index at[TILING_MAX_AXES];
  kir_index row_tile; // the current tile's number among those that share its panel
  int64_t row_tiles;
  kir_index tile; // and among all the whole ones of the block
  int64_t tiles;
  con_terms terms; // if they are sorted
  const con_finisher *finisher;
} tiles;

// ---- One register tile ----

// Whether each vector of a tile's row is in a panel of its own.
static bool reads_side_by_side(const tiles *t) { return t->places[RIGHT].panel_width; }

// Vector `v` of row `r` of the tile at t->at, whose second row axis has `inner` positions.
static kir_index tile_address(const tiles *t, con_side side, int64_t inner, int r, int v) {
  const contraction *c = t->c;
  const con_place *place = &t->places[side];
  kir_index address = contraction_address(t->k, c, place, t->at);
  address.constant += contraction_row_offset(c, place, inner, r);
  if (!con_moves(&c->axes[c->vector], side)) return address;
  address = side == RIGHT && reads_side_by_side(t)
                ? kir_add_scaled(t->k, address,
                                 contraction_side_panel(t->k, c, place, t->at[c->vector], v), 1)
                : kir_plus(address, (int64_t)v * c->lanes);
  return kir_add_scaled(t->k, address, kir_lanes(t->k, c->lanes), 1);
}

// A phase of a strided convolution has fewer taps where they would run past the weights' end.
static kir_index terms_along(const tiles *t, int i) {
  const contraction *c = t->c;
  const struct con_move *move = &c->axes[i].moves[RIGHT];
  if (!c->axes[i].is_tap || !contraction_overhangs(c, RIGHT, move->dim)) return t->spans[i].count;
  kir_index room = kir_fixed(ir_dim(c->sides[RIGHT].node, move->dim) + move->step - 1);
  for (int j = 0; j < c->count; j++)
    if (c->axes[j].moves[RIGHT].dim == move->dim)
      room = kir_add_scaled(t->k, room, j == i ? t->spans[j].origin : t->at[j],
                            -c->axes[j].moves[RIGHT].step);
  return kir_min(t->k, t->spans[i].count, kir_div(t->k, room, move->step));
}

static bool rows_vary(const contraction *c) {
  return c->rows[1] >= 0 && c->axes[c->rows[1]].varies;
}

// While the tiles go down the rows, each fetches its share of the next tile's panels from memory:
// some of them, or a part of one. This is for the turn that does `count` terms from `term` on.
static void prefetch_next_panels(const tiles *t, kir_index term, int64_t count) {
  kir_function *k = t->k;
  const contraction *c = t->c;
  const con_place *right = &t->places[RIGHT];
  int64_t width = contraction_panel_width(c, right), panels = c->axes[c->vector].tile / width;
  int64_t line = MEM_ALIGNMENT / (int64_t)plan_dtype_size(right->memory->dtype);
  int64_t sharers = t->row_tiles;
  kir_index number = t->row_tile;
  if (rows_vary(c)) { // the first tiles take a line a term each, however many follow
    sharers = ceil_div(panels * width, line);
    number = kir_min(k, number, kir_size(k, sharers - 1, 0, panels * width));
  }
  int64_t share = ceil_div(panels, sharers), step = ceil_div(width, max_i64(sharers / panels, 1));
  kir_index first = kir_add_scaled(k, kir_fixed(0), number, share);
  kir_index ahead = contraction_address(k, c, right, t->at);
  ahead =
      kir_add_scaled(k, ahead, kir_plus(kir_mod(k, first, panels), panels), right->panel_stride);
  ahead = kir_add_scaled(k, ahead, term, step - width);
  ahead = kir_add_scaled(k, ahead, kir_div(k, first, panels), step * t->spans[c->count - 1].most);
  for (int64_t panel = 0; panel < share; panel++)
    for (int64_t at = 0; at < count * step; at += line)
      kir_prefetch(k, right->memory, kir_plus(ahead, panel * right->panel_stride + at));
}

// A packed panel is padded. In place, the last one's vectors must stop at the last column.
static kir_value *lanes_of_right(const tiles *t, int v) {
  const contraction *c = t->c;
  const con_axis *vector = &c->axes[c->vector];
  if (c->sides[RIGHT].placement != CON_IN_PLACE ||
      (v + 1) * (int64_t)c->lanes <= (vector->extent - 1) % vector->tile + 1)
    return NULL;
  kir_index column = kir_add_scaled(t->k, kir_plus(t->at[c->vector], (int64_t)v * c->lanes),
                                    kir_lanes(t->k, c->lanes), 1);
  return kir_within(t->k, column, 0, vector->extent);
}

static void add_term(const tiles *t, int64_t inner, int rows, int vectors, kir_value *const *sums) {
  kir_function *k = t->k;
  kir_value *right[MAX_TILE_REGISTERS], *left = NULL;
  for (int v = 0; v < vectors; v++) {
    kir_value *stored = kir_load(k, t->places[RIGHT].memory, tile_address(t, RIGHT, inner, 0, v),
                                 lanes_of_right(t, v));
    right[v] = elementwise_emit(k, OP_CAST, t->c->dtype, (kir_value *[]){stored, NULL, NULL});
  }
  for (int r = 0; r < rows; r++) {
    for (int v = 0; v < vectors; v++) {
      if (v == 0 || con_moves(&t->c->axes[t->c->vector], LEFT))
        left = kir_load(k, t->places[LEFT].memory, tile_address(t, LEFT, inner, r, v), NULL);
      kir_value *sum = sums[r * vectors + v];
      kir_value *factors[] = {left, right[v]};
      bool swapped = t->c->swapped && !dtype_is_float(t->c->dtype);
      kir_set(k, sum,
              contraction_multiply_add(k, factors[swapped], factors[!swapped], kir_get(k, sum)));
    }
  }
}

// Two terms a turn save loop overhead. But if they share elements of `left`, as along a window,
// LLVM keeps those in registers, and spills the sums. It spills in a tall tile of one vector too.
static bool can_unroll(const contraction *c, const kir_index *terms) {
  if (c->axes[c->vector].tile == c->lanes) return false;
  if (rows_vary(c) && !c->sides[RIGHT].is_weight) return false; // the terms may vary too
  for (int i = 0; i < 2; i++)
    if (c->rows[i] >= 0 &&
        c->axes[c->rows[i]].moves[LEFT].dim == c->axes[c->count - 1].moves[LEFT].dim)
      return false;
  const con_axis *axis = &c->axes[c->count - 1];
  if (kir_is_fixed(terms)) return terms->constant % 2 == 0;
  return !axis->is_tap && axis->extent % 2 == 0 && axis->block % 2 == 0;
}

static void add_terms_in_order(tiles *t, int64_t inner, int rows, int vectors,
                               kir_value *const *sums) {
  kir_function *k = t->k;
  const contraction *c = t->c;
  int last = c->count - 1, loops = 1;
  kir_index piece = t->tile;
  int64_t fetches = t->fetches;
  for (int i = 0; i < last; i++) {
    if (!con_is_summed(&c->axes[i])) continue;
    if (fetches == 1) {
      contraction_fetch(k, &t->ahead, piece);
      fetches = 0;
    }
    kir_index turn = kir_loop(k, terms_along(t, i));
    t->at[i] = kir_add_scaled(k, t->spans[i].origin, turn, 1);
    piece = kir_add_scaled(k, turn, piece, t->spans[i].most);
    fetches = ceil_div(fetches, t->spans[i].most);
    loops++;
  }
  kir_index terms = terms_along(t, last);
  bool is_one_of_many = rows_vary(c) && inner < c->axes[c->rows[1]].tile; // so it is kept short
  int64_t places = c->streams && c->axes[last].block % PANEL_STREAMS == 0 ? PANEL_STREAMS : 1;
  while (places > 1 && reads_side_by_side(t) && places * vectors >= 2 * PANEL_STREAMS) places /= 2;
  bool streams = places > 1;
  int64_t unroll = streams ? places : can_unroll(c, &terms) && !is_one_of_many ? 2 : 1;
  kir_index turns = kir_div(k, terms, unroll), first = kir_fixed(0), count = turns;
  if (fetches > 1 && kir_most(&turns) > 1) { // in stretches, each after a fetch
    int64_t length = ceil_div(kir_most(&turns), fetches);
    kir_index stretch = kir_loop(k, kir_div(k, kir_plus(turns, length - 1), length));
    piece = kir_add_scaled(k, stretch, piece, ceil_div(kir_most(&turns), length));
    first = kir_add_scaled(k, first, stretch, length);
    count = kir_min(k, kir_fixed(length), kir_add_scaled(k, turns, first, -1));
    loops++;
  }
  if (fetches) contraction_fetch(k, &t->ahead, piece);
  kir_index turn = kir_add_scaled(k, first, kir_loop(k, count), 1);
  for (int64_t u = 0; u < unroll; u++) {
    kir_index term =
        streams ? kir_add_scaled(k, turn, turns, u) : kir_add_scaled(k, kir_fixed(u), turn, unroll);
    t->at[last] = kir_add_scaled(k, t->spans[last].origin, term, 1);
    if (c->prefetches && u == 0) prefetch_next_panels(t, term, unroll);
    add_term(t, inner, rows, vectors, sums);
  }
  while (loops--) kir_end(k);
}

static void add_sorted_terms(tiles *t, int64_t inner, int rows, kir_value *const *sums) {
  const contraction *c = t->c;
  con_sorted_tile tile = {t->places,
                          &t->terms,
                          t->at,
                          rows,
                          inner,
                          .row_tile = t->row_tile,
                          .row_tiles = rows_vary(c) ? 2 : t->row_tiles,
                          .sums = sums};
  for (int v = 0; v < SORTED_VECTORS; v++) tile.right[v] = tile_address(t, RIGHT, inner, 0, v);
  contraction_add_sorted_terms(t->k, c, &tile);
}

static void finish_tile(const tiles *t, int64_t inner, int rows, int vectors,
                        kir_value *const *sums) {
  const contraction *c = t->c;
  for (int i = 0; i < rows * vectors; i++) {
    kir_index at[TILING_MAX_AXES];
    memcpy(at, t->at, sizeof at);
    if (c->rows[0] >= 0) at[c->rows[0]].constant += i / vectors / inner;
    if (c->rows[1] >= 0) at[c->rows[1]].constant += i / vectors % inner;
    at[c->vector].constant += (int64_t)(i % vectors) * c->lanes;
    contraction_finish(t->finisher, c, at, kir_get(t->k, sums[i]));
  }
}

static void emit_tile(tiles *t, int64_t inner) {
  kir_function *k = t->k;
  const contraction *c = t->c;
  int rows = (int)((c->rows[0] < 0 ? 1 : c->axes[c->rows[0]].tile) * inner);
  int vectors = (int)(c->axes[c->vector].tile / c->lanes);
  kir_value *sums[MAX_TILE_REGISTERS] = {NULL};

  for (int i = 0; i < rows * vectors; i++)
    sums[i] = kir_var(k, kir_splat(k, kir_real(k, c->dtype, 0), c->lanes));
  if (c->sorts_terms)
    add_sorted_terms(t, inner, rows, sums);
  else
    add_terms_in_order(t, inner, rows, vectors, sums);

  if (t->finisher) {
    finish_tile(t, inner, rows, vectors, sums);
    return;
  }
  if (t->continues) {
    kir_if(k, t->continues);
    for (int i = 0; i < rows * vectors; i++) {
      kir_value *earlier = kir_load(k, t->places[OUT].memory,
                                    tile_address(t, OUT, inner, i / vectors, i % vectors), NULL);
      kir_set(k, sums[i], kir_binary(k, OP_ADD, earlier, kir_get(k, sums[i])));
    }
    kir_end(k);
  }
  for (int i = 0; i < rows * vectors; i++)
    kir_store(k, t->places[OUT].memory, tile_address(t, OUT, inner, i / vectors, i % vectors),
              kir_get(k, sums[i]));
}

// ---- The tiles of one block ----

// Opens a loop over the whole tiles along an axis; with `round_up`, over a ragged last one too.
static void loop_over_tiles(tiles *t, int i, bool round_up) {
  int64_t tile = t->c->axes[i].tile;
  kir_index turn =
      kir_loop(t->k, kir_div(t->k, kir_plus(t->spans[i].count, round_up ? tile - 1 : 0), tile));
  t->at[i] = kir_add_scaled(t->k, t->spans[i].origin, turn, tile);
  int64_t counted = max_i64((t->spans[i].most + (round_up ? tile - 1 : 0)) / tile, 1);
  t->tile = kir_add_scaled(t->k, turn, t->tile, counted);
  t->tiles *= counted;
  if (con_moves(&t->c->axes[i], RIGHT)) return;
  int64_t turns = ceil_div(t->spans[i].most, tile);
  t->row_tile = kir_add_scaled(t->k, turn, t->row_tile, turns);
  t->row_tiles *= max_i64(turns, 1);
}

// Any number of rows that are left over, as a tile for each bit of that number.
static void emit_any_leftover(tiles *t, int i) {
  kir_function *k = t->k;
  const span *s = &t->spans[i];
  int64_t tile = t->c->axes[i].tile;
  kir_index left = kir_mod(k, s->count, tile), end = kir_add_scaled(k, s->origin, s->count, 1);
  t->row_tile = kir_div(k, s->count, tile);
  for (int64_t rows = 1; rows < tile; rows *= 2) {
    kir_index rest = kir_mod(k, left, 2 * rows);
    kir_if(k, kir_binary(k, OP_LE, kir_int(k, PLAN_I64, rows), kir_index_value(k, rest, PLAN_I64)));
    t->at[i] = kir_add_scaled(k, end, rest, -1);
    emit_tile(t, rows);
    kir_end(k);
  }
}

static void emit_whole_tile(tiles *t, int64_t inner) {
  const contraction *c = t->c;
  double cycles = 1 / (FMAS_A_CYCLE * c->lanes);
  for (int i = 0; i < c->count; i++)
    cycles *= (double)(con_is_summed(&c->axes[i]) ? t->spans[i].most : c->axes[i].tile);
  t->fetches = contraction_plan_fetches(&t->ahead, t->tiles, cycles);
  emit_tile(t, inner);
  t->fetches = 0;
}

static void emit_line_of_tiles(tiles *t) {
  kir_function *k = t->k;
  int i = t->c->rows[1];
  if (i < 0) {
    emit_whole_tile(t, 1);
    return;
  }
  const span *s = &t->spans[i];
  int64_t tile = t->c->axes[i].tile, leftover = t->c->axes[i].extent % tile;
  kir_index line = t->row_tile;
  loop_over_tiles(t, i, false);
  emit_whole_tile(t, tile);
  kir_end(k);
  if (t->c->axes[i].varies) emit_any_leftover(t, i);
  if (leftover == 0 || t->c->axes[i].varies) return;
  kir_value *is_last = kir_within(k, kir_mod(k, s->count, tile), 1, tile);
  if (is_last) kir_if(k, is_last);
  t->at[i] = kir_add_scaled(k, s->origin, kir_plus(s->count, -leftover), 1);
  t->row_tile = kir_add_scaled(k, kir_div(k, s->count, tile), line, ceil_div(s->most, tile));
  emit_tile(t, leftover);
  if (is_last) kir_end(k);
}

// The axes that pick a panel of `right` go outside, so that it stays in the nearest cache.
void contraction_emit_tiles(kir_function *k, const contraction *c, const con_block *block) {
  tiles *t = ARENA_NEW(k->arena, tiles, 1);
  *t = (tiles){
      k,         c, block->spans, block->places, block->continues, block->ahead, .row_tiles = 1,
      .tiles = 1};
  t->finisher = block->finisher;
  if (c->sorts_terms) t->terms = contraction_survey_terms(k, c, block);
  int loops = 0;
  for (int picks_panel = 1; picks_panel >= 0; picks_panel--) {
    for (int i = 0; i < c->count; i++) {
      if (con_is_summed(&c->axes[i]) || con_moves(&c->axes[i], RIGHT) != picks_panel ||
          i == c->rows[1])
        continue;
      loop_over_tiles(t, i, true);
      loops++;
    }
  }
  emit_line_of_tiles(t);
  while (loops--) kir_end(k);
}

void contraction_open_sum(kir_function *k, const contraction *c, kir_index part, con_block *block) {
  tiling sums = contraction_sum_tiling(c);
  int64_t blocks = tiling_blocks(&sums), share = ceil_div(blocks, c->parts);
  kir_index first = kir_add_scaled(k, kir_fixed(0), part, share);
  kir_index turn =
      kir_loop(k, kir_min(k, kir_fixed(share), kir_add_scaled(k, kir_fixed(blocks), first, -1)));
  block->turn = turn;
  block->turns = share;
  block->continues = share > 1 ? kir_within(k, turn, 1, share) : NULL;
  tiling_locate(k, &sums, kir_add_scaled(k, first, turn, 1), block->spans, NULL);
}
