// Matrix products between arrays in a task's scratch, for generators that chain several steps.
#ifndef CODEGEN_CPU_CONTRACTION_PRODUCT_H
#define CODEGEN_CPU_CONTRACTION_PRODUCT_H

#include "codegen/cpu/contraction/contraction.h"

// The tile for a product of unknown size. With more registers, it is taller.
#define PRODUCT_TILE_VECTORS 2
#define PRODUCT_TILE_ROWS(target) ((target)->registers >= 32 ? 12 : 6)

// out[batch, row, column] = sum of left[batch, row, term] * right[batch, term, column]
enum { PRODUCT_BATCH, PRODUCT_ROW, PRODUCT_COLUMN, PRODUCT_TERM, PRODUCT_AXES };

// A product of these extents, with its register tile chosen: `width` columns wide, or if that
// is 1, any number.
contraction product_plan(const ir_target *target, plan_dtype dtype,
                         const int64_t extents[PRODUCT_AXES], int64_t width);

#endif
