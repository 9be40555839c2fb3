// Matrices in shared memory, and their products in tiles of registers.
#include "codegen/cuda/tile.h"

#include "codegen/common/contraction.h"

// Shared memory serves this many of the widest accesses at once, if they are in different banks.
#define BANK_GROUPS 8

int tile_lanes_in(plan_dtype dtype, int64_t count) {
  int lanes = tile_lanes(dtype);
  while (count % lanes) lanes /= 2;
  return lanes;
}

kir_index tile_run(kir_function *k, kir_index index, int lanes) {
  return kir_add_scaled(k, index, kir_lanes(k, lanes), 1);
}

// ---- Matrices in shared memory ----

int64_t tile_spread_stride(plan_dtype dtype, int64_t columns) {
  return (ceil_div(columns, tile_lanes(dtype)) | 1) * tile_lanes(dtype);
}

int64_t tile_stride_for_results(int64_t columns) {
  return (ceil_div(columns, TILE_WARP_COLUMNS) | 1) * TILE_WARP_COLUMNS;
}

kir_index tile_offset(kir_function *k, const tile_matrix *m, kir_index row, kir_index column) {
  return kir_add_scaled(k, kir_add_scaled(k, m->base, row, m->stride), column, 1);
}

int64_t tile_piece_count(const tile_matrix *m, int lanes) {
  return ceil_div(m->rows * m->columns / lanes, TILE_THREADS);
}

// Short rows are moved several at once. Those that share no bank may be a few rows apart.
static kir_index row_without_conflicts(kir_function *k, const tile_matrix *m, kir_index turn) {
  int lanes = tile_lanes(m->memory->dtype);
  int64_t length = m->columns / lanes, apart = 1;
  if ((length != 2 && length != 4) || m->rows % BANK_GROUPS) return turn;
  while (apart * m->stride / lanes % length) apart *= 2;
  if (apart == 1) return turn;
  int64_t together = BANK_GROUPS / length;
  kir_index digits[] = {kir_div(k, turn, together * apart), kir_mod(k, turn, together),
                        kir_mod(k, kir_div(k, turn, together), apart)};
  return kir_dot(k, digits, (int64_t[]){together * apart, apart, 1}, 3);
}

tile_piece tile_piece_at(kir_function *k, const tile_matrix *m, int lanes, kir_index number) {
  int64_t in_row = m->columns / lanes;
  kir_index place = kir_add_scaled(k, kir_thread(k), number, TILE_THREADS);
  return (tile_piece){row_without_conflicts(k, m, kir_div(k, place, in_row)),
                      kir_add_scaled(k, kir_fixed(0), kir_mod(k, place, in_row), lanes),
                      kir_within(k, place, 0, m->rows * in_row)};
}

void tile_put_piece(kir_function *k, const tile_matrix *m, const tile_piece *piece, int lanes,
                    kir_value *x) {
  cuda_store_if(k, piece->exists, m->memory,
                tile_run(k, tile_offset(k, m, piece->row, piece->column), lanes), x);
}

// ---- Tiles of registers ----

tile *tile_new(kir_function *k, plan_dtype dtype, tile_deal rows, tile_deal columns) {
  tile *t = ARENA_NEW(k->arena, tile, 1);
  *t = (tile){rows, columns};
  for (int i = 0; i < rows.count * columns.count / columns.lanes; i++)
    t->sums[i] = kir_var(k, kir_splat(k, kir_real(k, dtype, 0), columns.lanes));
  return t;
}

kir_value *tile_sum(const tile *t, int row, int column) {
  return t->sums[(row * t->columns.count + column) / t->columns.lanes];
}

// The thread is number `in_warp` of the `warp_size` along this side of warp number `warp`.
static kir_index dealt(kir_function *k, const tile_deal *deal, kir_index warp, int warp_size,
                       kir_index in_warp, int i) {
  int round = i / deal->lanes;
  return kir_add_scaled(k, kir_fixed(round * deal->threads * deal->lanes + i % deal->lanes),
                        kir_add_scaled(k, in_warp, warp, warp_size), deal->lanes);
}

kir_index tile_row(kir_function *k, const tile *t, int row) {
  kir_index warp = kir_div(k, kir_thread(k), KIR_WARP * t->columns.threads / TILE_WARP_COLUMNS);
  kir_index in_warp = kir_div(k, kir_mod(k, kir_thread(k), KIR_WARP), TILE_WARP_COLUMNS);
  return dealt(k, &t->rows, warp, KIR_WARP / TILE_WARP_COLUMNS, in_warp, row);
}

kir_index tile_column(kir_function *k, const tile *t, int column) {
  kir_index warp =
      kir_mod(k, kir_div(k, kir_thread(k), KIR_WARP), t->columns.threads / TILE_WARP_COLUMNS);
  return dealt(k, &t->columns, warp, TILE_WARP_COLUMNS,
               kir_mod(k, kir_thread(k), TILE_WARP_COLUMNS), column);
}

// A factor's part in a few terms of a thread's products. Each load is made when first needed.
typedef struct fragment {
  tile_factor factor;
  const tile_deal *deal;
  kir_index (*position)(kir_function *k, const tile *t, int i);
  kir_value *loads[TILE_MAX_RESULTS];
} fragment;

// Term `first + term` for the thread's row or column `i`: one lane, or with `whole`, a deal's run.
static kir_value *fragment_at(kir_function *k, const tile *t, fragment *f, kir_index first,
                              int term, int i, bool whole) {
  const tile_matrix *m = f->factor.matrix;
  bool by_rows = f->factor.terms_are_rows;
  int lanes = by_rows ? f->deal->lanes : tile_lanes(m->memory->dtype);
  int lane = by_rows ? i % lanes : term;
  kir_value **load = &f->loads[by_rows ? term * f->deal->count + i - lane : i];
  if (!*load) {
    kir_index offset = by_rows
                           ? tile_offset(k, m, kir_plus(first, term), f->position(k, t, i - lane))
                           : tile_offset(k, m, f->position(k, t, i), first);
    *load = kir_load(k, m->memory, tile_run(k, offset, lanes), NULL);
  }
  return lanes == 1 || (by_rows && whole) ? *load : kir_shuffle(k, *load, *load, &lane, 1);
}

void tile_multiply(kir_function *k, const tile *t, tile_factor left, tile_factor right,
                   int64_t terms, int unrolled) {
  int step = tile_lanes(t->sums[0]->dtype), vectors = t->columns.count / t->columns.lanes;
  int64_t turns = terms / step;
  int copies = (int)max_i64(unrolled / (step * t->rows.count * t->columns.count), 1);
  while (turns % copies) copies--;

  kir_index first = kir_add_scaled(k, kir_fixed(0), kir_loop(k, kir_fixed(turns)), step);
  kir_unroll(k, copies);
  fragment a = {left, &t->rows, tile_row}, b = {right, &t->columns, tile_column};
  kir_value *sums[TILE_MAX_RESULTS] = {NULL};
  for (int i = 0; i < t->rows.count * vectors; i++) sums[i] = kir_get(k, t->sums[i]);
  for (int term = 0; term < step; term++) {
    for (int i = 0; i < t->rows.count * vectors; i++) {
      kir_value *x = fragment_at(k, t, &a, first, term, i / vectors, false);
      kir_value *y = fragment_at(k, t, &b, first, term, i % vectors * t->columns.lanes, true);
      sums[i] = contraction_multiply_add(k, t->swapped ? y : x, t->swapped ? x : y, sums[i]);
    }
  }
  for (int i = 0; i < t->rows.count * vectors; i++) kir_set(k, t->sums[i], sums[i]);
  kir_end(k);
}

void tile_store(kir_function *k, const tile *t, const tile_matrix *to) {
  for (int row = 0; row < t->rows.count; row++) {
    for (int column = 0; column < t->columns.count; column += t->columns.lanes) {
      kir_index offset = tile_offset(k, to, tile_row(k, t, row), tile_column(k, t, column));
      kir_store(k, to->memory, tile_run(k, offset, t->columns.lanes),
                kir_get(k, tile_sum(t, row, column)));
    }
  }
}
