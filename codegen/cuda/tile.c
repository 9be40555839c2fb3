// Matrices in shared memory, and their products in tiles of registers.
#include "codegen/cuda/tile.h"

#include "codegen/common/contraction.h"

// Shared memory serves this many of the widest accesses at once, if they are in different banks.
#define BANK_GROUPS 8
// The driver keeps this much shared memory for each block.
#define RESERVED_SHARED_BYTES 1024

int tile_lanes_in(plan_dtype dtype, int64_t count) {
  int lanes = tile_lanes(dtype);
  while (count % lanes) lanes /= 2;
  return lanes;
}

kir_index tile_run(kir_function *k, kir_index index, int lanes) {
  return kir_add_scaled(k, index, kir_lanes(k, lanes), 1);
}

int64_t tile_shared_bytes(const ir_target *target) {
  return (target->shared_bytes + RESERVED_SHARED_BYTES) / TILE_RESIDENT_BLOCKS -
         RESERVED_SHARED_BYTES;
}

tile_method tile_best_method(const generator *g, plan_dtype dtype, plan_dtype narrowest) {
  bool suits = dtype_is_half(narrowest) || (narrowest == PLAN_F32 && g->kernels->allow_tf32);
  return suits && g->kernels->target->has_tensor_cores ? (tile_method){dtype, narrowest, true}
                                                       : tile_plain_method(dtype);
}

// ---- Matrices in shared memory ----

int64_t tile_spread_stride(plan_dtype dtype, int64_t columns) {
  return (ceil_div(columns, tile_lanes(dtype)) | 1) * tile_lanes(dtype);
}

int64_t tile_stride_for_results(int64_t columns) {
  return (ceil_div(columns, TILE_WARP_COLUMNS) | 1) * TILE_WARP_COLUMNS;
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
                      kir_within(k, place, 0, m->rows * in_row), lanes};
}

void tile_put_piece(kir_function *k, const tile_matrix *m, const tile_piece *piece, kir_value *x) {
  cuda_store_if(k, piece->exists, m->memory,
                tile_run(k, tile_offset(k, m, piece->row, piece->column), piece->lanes), x);
}

bool tile_copy_piece(kir_function *k, const tile_matrix *m, const tile_piece *piece,
                     operand_read read) {
  const kir_value *x = read.value->op == KIR_LOAD ? operand_finish_read(read) : NULL;
  if (!x || x->op != KIR_LOAD || x->lanes * plan_dtype_size(x->dtype) < sizeof(int32_t) ||
      (x->lanes > 1 && (x->constant.integer != 1 || x->args[1])) || x->lanes != piece->lanes)
    return false;
  if (piece->exists) kir_if(k, piece->exists);
  kir_start_copy(k, m->memory, tile_offset(k, m, piece->row, piece->column), x);
  if (piece->exists) kir_end(k);
  return true;
}

// ---- Tiles of registers ----

tile *tile_new(kir_function *k, tile_method method, tile_deal rows, tile_deal columns) {
  tile *t = ARENA_NEW(k->arena, tile, 1);
  *t = (tile){method, rows, columns, method.on_tensor_cores ? 1 : columns.lanes};
  for (int i = 0; i < rows.count * columns.count / t->lanes; i++)
    t->sums[i] = kir_var(k, kir_splat(k, kir_real(k, method.sums, 0), t->lanes));
  return t;
}

// The thread is number `in_warp` of the `warp_size` along this side of warp number `warp`.
static kir_index dealt(kir_function *k, const tile_deal *deal, kir_index warp, int warp_size,
                       kir_index in_warp, int i) {
  int round = i / deal->lanes;
  return kir_add_scaled(k, kir_fixed(round * deal->threads * deal->lanes + i % deal->lanes),
                        kir_add_scaled(k, in_warp, warp, warp_size), deal->lanes);
}

kir_index tile_row(kir_function *k, const tile *t, int row) {
  int across = tile_warp_columns(t->method);
  kir_index warp = kir_div(k, kir_thread(k), KIR_WARP * t->columns.threads / across);
  kir_index in_warp = kir_div(k, kir_mod(k, kir_thread(k), KIR_WARP), across);
  return dealt(k, &t->rows, warp, KIR_WARP / across, in_warp, row);
}

kir_index tile_column(kir_function *k, const tile *t, int column) {
  int across = tile_warp_columns(t->method);
  kir_index warp = kir_mod(k, kir_div(k, kir_thread(k), KIR_WARP), t->columns.threads / across);
  return dealt(k, &t->columns, warp, across, kir_mod(k, kir_thread(k), across), column);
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
  if (t->method.on_tensor_cores) {
    tile_multiply_on_tensor_cores(k, t, left, right, terms);
    return;
  }
  int step = tile_step(t->method), vectors = t->columns.count / t->columns.lanes;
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
                tile_get_run(k, t, row, column));
    }
  }
}

// For an index that depends on nothing but the thread.
static int64_t in_thread(const kir_index *index, int thread) {
  int64_t sum = index->constant;
  for (const struct kir_term *term = index->terms; term < index->terms + index->count; term++) {
    const kir_value *atom = term->atom;
    int64_t x = atom->op == KIR_THREAD ? thread : in_thread(atom->index, thread);
    if (atom->op == KIR_QUOT) x /= atom->constant.integer;
    if (atom->op == KIR_REM) x %= atom->constant.integer;
    sum += term->scale * x;
  }
  return sum;
}

// Along a side, the thread that dealt() gives a place to.
static int64_t dealt_to(const tile_deal *deal, int64_t place) {
  return place / deal->lanes % deal->threads;
}

bool tile_has_own_pieces(kir_function *k, const tile *t, const tile_matrix *m, int lanes) {
  if (lanes > t->columns.lanes) return false;
  kir_index row = tile_row(k, t, 0), column = tile_column(k, t, 0);
  for (int number = 0; number < tile_piece_count(m, lanes); number++) {
    tile_piece piece = tile_piece_at(k, m, lanes, kir_fixed(number));
    for (int thread = 0; thread < TILE_THREADS; thread++)
      if (dealt_to(&t->rows, in_thread(&piece.row, thread)) !=
              dealt_to(&t->rows, in_thread(&row, thread)) ||
          dealt_to(&t->columns, in_thread(&piece.column, thread)) !=
              dealt_to(&t->columns, in_thread(&column, thread)))
        return false;
  }
  return true;
}
