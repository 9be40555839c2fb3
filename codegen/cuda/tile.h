// What the GPU's contractions and attention are built from: matrices in shared memory, and their
// products in tiles of registers.
#ifndef CODEGEN_CUDA_TILE_H
#define CODEGEN_CUDA_TILE_H

#include "codegen/cuda/generator.h"

// A block's threads stand in a grid, of which a warp is 4 rows by 8 columns.
#define TILE_THREADS 128
#define TILE_WARP_COLUMNS 8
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

// ---- Matrices in shared memory ----

typedef struct tile_matrix {
  int64_t rows, columns, stride;
  const kir_memory *memory;
  kir_index base;
} tile_matrix;

// A stride for rows of this length that puts the starts of any eight neighbours in different banks.
int64_t tile_spread_stride(plan_dtype dtype, int64_t columns);
// One that does so for the rows that a warp stores together in tile_store.
int64_t tile_stride_for_results(int64_t columns);
kir_index tile_offset(kir_function *k, const tile_matrix *m, kir_index row, kir_index column);

// The threads go through a matrix together, a piece each, along its rows.
typedef struct tile_piece {
  kir_index row, column; // of the first lane
  kir_value *exists;     // NULL if it always does
} tile_piece;

// How many pieces of `lanes` each thread has, and its piece number `number`.
int64_t tile_piece_count(const tile_matrix *m, int lanes);
tile_piece tile_piece_at(kir_function *k, const tile_matrix *m, int lanes, kir_index number);
void tile_put_piece(kir_function *k, const tile_matrix *m, const tile_piece *piece, int lanes,
                    kir_value *x);

// ---- Tiles of registers ----

// How the rows or the columns of a block's results are dealt out: to `threads` in turn, `lanes` at
// a time, until each has `count`.
typedef struct tile_deal {
  int threads, count, lanes;
} tile_deal;

static inline int64_t tile_span(tile_deal deal) { return (int64_t)deal.threads * deal.count; }

typedef struct tile {
  tile_deal rows, columns;
  bool swapped;                      // the columns are the first factor's, which matters for bytes
  kir_value *sums[TILE_MAX_RESULTS]; // variables, row by row, each of `columns.lanes`
} tile;

// A tile of zeros.
tile *tile_new(kir_function *k, plan_dtype dtype, tile_deal rows, tile_deal columns);
// The variable that holds this thread's result (`row`, `column`).
kir_value *tile_sum(const tile *t, int row, int column);
// Where a thread's own row or column lies among the block's.
kir_index tile_row(kir_function *k, const tile *t, int row);
kir_index tile_column(kir_function *k, const tile *t, int column);

// A matrix that has a row for each term is read in runs of the deal's lanes. One that has a column
// for each needs a deal of one lane, and tile_spread_stride. Neither has a bank conflict.
typedef struct tile_factor {
  const tile_matrix *matrix;
  bool terms_are_rows;
} tile_factor;

// Adds the product over `terms`, a multiple of tile_lanes, to the tile. About `unrolled`
// multiply-adds come in a row: more hide the loads better, and take longer to compile.
void tile_multiply(kir_function *k, const tile *t, tile_factor left, tile_factor right,
                   int64_t terms, int unrolled);
void tile_store(kir_function *k, const tile *t, const tile_matrix *to);

#endif
