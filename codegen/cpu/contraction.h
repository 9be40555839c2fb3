// One generator serves matmul and the three directions of convolution (codegen/contraction.h).
//
// A tile of `out` is kept in registers: a few rows, each of a few vectors. Each step loads vectors
// of `right` and broadcasts elements of `left`, so only `right` has to be laid out for the tile.
#ifndef CODEGEN_CPU_CONTRACTION_H
#define CODEGEN_CPU_CONTRACTION_H

#include "codegen/contraction.h"
#include "codegen/cpu/generator.h"

// ---- contraction_plan.c: tiles and blocks ----

contraction contraction_plan(generator *g);

// The tasks' blocks, and the blocks of the sum that each goes through.
tiling contraction_task_tiling(const contraction *c);
tiling contraction_sum_tiling(const contraction *c);
// How many coordinates along `dim` of a side one block touches.
int64_t contraction_box_size(const contraction *c, con_side side, int dim);

// ---- contraction_operands.c: where the tiles find their operands ----

// An array in memory, indexed by the contraction's axes.
typedef struct con_place {
  const kir_memory *memory;
  kir_index base;
  int64_t strides[TILING_MAX_AXES];
  int64_t panel_stride; // if set, the vector axis moves this far from one tile to the next
} con_place;

kir_index contraction_address(kir_function *k, const contraction *c, const con_place *place,
                              const kir_index *at);

// Fills in a side's is_strided and strides.
void contraction_probe(generator *g, con_operand *operand);
// Adds the launch that packs `right` into panels, if it needs that, and returns their buffer.
int contraction_pack_right(generator *g, const contraction *c);
con_place contraction_find_right(generator *g, kir_function *k, const contraction *c, int packed);
// Emits the staging of the block of `left` that `spans` touch, if it needs that.
con_place contraction_find_left(generator *g, kir_function *k, const contraction *c,
                                const span *spans);

void contraction_fill_zeros(kir_function *k, const kir_memory *memory, int64_t count);

// The scratch array of a side's block, and the coordinates of the side that it covers.
typedef struct con_box {
  con_place place;
  kir_index corner[PLAN_MAX_RANK];
  int64_t strides[PLAN_MAX_RANK], size;
  span inside[PLAN_MAX_RANK]; // the part that is in range
} con_box;

con_box *contraction_box(kir_function *k, const contraction *c, con_side side, const span *spans);
kir_index contraction_box_offset(kir_function *k, const con_box *box, const kir_index *at,
                                 int rank);

// ---- contraction.c ----

// Does the step's members over a block of the anchor's results.
void contraction_emit_epilogue(generator *g, kir_function *k, const con_box *results);

// For generators that chain small products in scratch.
typedef struct con_matrix {
  const kir_memory *memory;
  int64_t strides[2];
} con_matrix;

// `out` and `right` must have contiguous rows.
typedef struct con_product {
  con_matrix out, left, right;
  kir_index sizes[3]; // rows, columns, terms
  bool adds;          // to what `out` holds
} con_product;

// A matrix with room for whole tiles. What lies past its size is arbitrary, and gets arbitrary
// results.
con_matrix contraction_matrix(kir_function *k, plan_dtype dtype, int64_t rows, int64_t columns);
void contraction_multiply(kir_function *k, const con_product *product);

#endif
