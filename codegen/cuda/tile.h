// What the GPU's contractions and attention are built from: matrices in shared memory, and their
// products in tiles of registers.
#ifndef CODEGEN_CUDA_TILE_H
#define CODEGEN_CUDA_TILE_H

#include "codegen/cuda/generator.h"

// A block's threads stand in a grid, of which a warp is 4 rows by 8 columns; or on tensor
// cores, 8 by 4.
#define TILE_THREADS 128
#define TILE_WARP_COLUMNS 8
#define TILE_TENSOR_WARP_COLUMNS 4
// Left to itself, NVRTC spills registers or puts loads off, to fit more blocks than this at once.
#define TILE_RESIDENT_BLOCKS 2
// The most results that one thread keeps in one tile.
#define TILE_MAX_RESULTS 128

// The elements in a GPU's widest access.
static inline int tile_lanes(plan_dtype dtype) { return 16 / (int)plan_dtype_size(dtype); }
// The most lanes, up to those, that divide `count`.
int tile_lanes_in(plan_dtype dtype, int64_t count);
// `index` and the `lanes - 1` after it.
kir_index tile_run(kir_function *k, kir_index index, int lanes);

// The shared memory of a block that leaves room for TILE_RESIDENT_BLOCKS in all.
int64_t tile_shared_bytes(const ir_target *target);

// ---- How a product is done ----

typedef struct tile_method {
  plan_dtype sums, factors; // the second as they lie in shared memory
  bool on_tensor_cores;     // which round factors of f32 to TF32
} tile_method;

static inline tile_method tile_plain_method(plan_dtype dtype) {
  return (tile_method){dtype, dtype};
}
// For a product in `dtype` whose factors are all values of `narrowest`.
tile_method tile_best_method(const generator *g, plan_dtype dtype, plan_dtype narrowest);
// The terms of a product are a multiple of this.
static inline int tile_step(tile_method method) {
  return (method.on_tensor_cores ? 2 : 1) * tile_lanes(method.factors);
}
static inline int tile_warp_columns(tile_method method) {
  return method.on_tensor_cores ? TILE_TENSOR_WARP_COLUMNS : TILE_WARP_COLUMNS;
}

// ---- Matrices in shared memory ----

typedef struct tile_matrix {
  int64_t rows, columns, stride;
  const kir_memory *memory;
  kir_index base;
} tile_matrix;

static inline int64_t tile_size(const tile_matrix *m) { return m->rows * m->stride; }
// A stride for rows of this length that puts the starts of any eight neighbours in different banks.
int64_t tile_spread_stride(plan_dtype dtype, int64_t columns);
// One that does so for the rows that a warp stores together in tile_store.
int64_t tile_stride_for_results(int64_t columns);
static inline kir_index tile_offset(kir_function *k, const tile_matrix *m, kir_index row,
                                    kir_index column) {
  return kir_add_scaled(k, kir_add_scaled(k, m->base, row, m->stride), column, 1);
}

// The threads go through a matrix together, a piece each, along its rows.
typedef struct tile_piece {
  kir_index row, column; // of the first lane
  kir_value *exists;     // NULL if it always does
  int lanes;
} tile_piece;

// How many pieces of `lanes` each thread has, and its piece number `number`.
int64_t tile_piece_count(const tile_matrix *m, int lanes);
tile_piece tile_piece_at(kir_function *k, const tile_matrix *m, int lanes, kir_index number);
void tile_put_piece(kir_function *k, const tile_matrix *m, const tile_piece *piece, kir_value *x);

// If `read` is only a load that is wide enough, starts to copy it to the piece and returns true.
// Only tensor cores are worth that.
bool tile_copy_piece(kir_function *k, const tile_matrix *m, const tile_piece *piece,
                     operand_read read);

// ---- Tiles of registers ----

// How the rows or the columns of a block's results are dealt out: to `threads` in turn, `lanes` at
// a time, until each has `count`. On tensor cores rows have one lane and columns two, and a thread
// has an even number of each one's runs.
typedef struct tile_deal {
  int threads, count, lanes;
} tile_deal;

static inline int64_t tile_span(tile_deal deal) { return (int64_t)deal.threads * deal.count; }

typedef struct tile {
  tile_method method;
  tile_deal rows, columns;
  int lanes;                         // of a variable
  bool swapped;                      // the columns are the first factor's, which matters for bytes
  kir_value *sums[TILE_MAX_RESULTS]; // variables, row by row
} tile;

// A tile of zeros.
tile *tile_new(kir_function *k, tile_method method, tile_deal rows, tile_deal columns);
// The variable that holds this thread's result (`row`, `column`).
static inline kir_value *tile_sum(const tile *t, int row, int column) {
  return t->sums[(row * t->columns.count + column) / t->lanes];
}
// The values of a run of `columns.lanes` results.
static inline kir_value *tile_get_run(kir_function *k, const tile *t, int row, int column) {
  kir_value *x = kir_get(k, tile_sum(t, row, column));
  if (t->lanes == t->columns.lanes) return x;
  return kir_shuffle(k, x, kir_get(k, tile_sum(t, row, column + 1)), (int[]){0, 1}, 2);
}
// Where a thread's own row or column lies among the block's.
kir_index tile_row(kir_function *k, const tile *t, int row);
kir_index tile_column(kir_function *k, const tile *t, int column);

// A matrix that has a row for each term is read in runs of the deal's lanes. One that has a column
// for each needs a deal of one lane, and tile_spread_stride. Neither has a bank conflict.
//
// On tensor cores both take tile_spread_stride, but for rows of terms in f32, which take
// tile_stride_for_results unless they meet a tile.
typedef struct tile_factor {
  const tile_matrix *matrix;
  bool terms_are_rows;
  // On tensor cores, the left factor may be this in place of a matrix. A warp has whole rows of it,
  // and the right factor has a row for each term.
  const tile *held;
} tile_factor;

// Adds the product over `terms`, a multiple of tile_step, to the tile. About `unrolled`
// multiply-adds come in a row: more hide the loads better, and take longer to compile.
void tile_multiply(kir_function *k, const tile *t, tile_factor left, tile_factor right,
                   int64_t terms, int unrolled);
void tile_store(kir_function *k, const tile *t, const tile_matrix *to);

// Whether each thread's pieces of that matrix are just what it stored itself.
bool tile_has_own_pieces(kir_function *k, const tile *t, const tile_matrix *m, int lanes);

// tensor_cores.c: that case of tile_multiply.
void tile_multiply_on_tensor_cores(kir_function *k, const tile *t, tile_factor left,
                                   tile_factor right, int64_t terms);

#endif
