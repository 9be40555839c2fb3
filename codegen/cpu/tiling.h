// Cutting axes into blocks, and finding a block from its number.
#ifndef CODEGEN_CPU_TILING_H
#define CODEGEN_CPU_TILING_H

#include "codegen/cpu/nest.h"

#define TILING_MAX_AXES 16

// Blocks are numbered row-major over the axes listed in `order`.
typedef struct tiling {
  int64_t extent[TILING_MAX_AXES], block[TILING_MAX_AXES]; // by axis
  int order[TILING_MAX_AXES], count;
  ir_axes varying; // where sizes vary: those whose blocks have one form, however many and long
  int64_t granule[TILING_MAX_AXES]; // that such an axis's blocks are known to be multiples of, or 0
} tiling;

// Lists an axis, innermost so far, in blocks of `block`.
void tiling_add(tiling *t, int axis, int64_t extent, int64_t block);
int64_t tiling_blocks(const tiling *t);
int64_t tiling_blocks_along(const tiling *t, int axis);

// The size that cuts `extent` into about `wanted` equal blocks, as a multiple of `granule`.
int64_t tiling_even_block(int64_t extent, int64_t wanted, int64_t granule);

// Sets the listed axes' spans to those of block `number`. `out_numbers`, which may be NULL, gets
// the block's number along each.
void tiling_locate(kir_function *k, const tiling *t, kir_index number, span *out_spans,
                   kir_index *out_numbers);

#endif
