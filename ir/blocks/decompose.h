// What dequantizing blocks and rounding to int8 mean.
#ifndef IR_BLOCKS_DECOMPOSE_H
#define IR_BLOCKS_DECOMPOSE_H

#include "ir/blocks/formats.h"

// How many values share a scale when they are rounded to int8.
#define BLOCK_ROUNDED 32

ir_node *block_decompose_dequantize(const ir_node *node);
ir_node *block_decompose_rounding(const ir_node *node);

// x, which has whole blocks, as whole numbers [blocks, BLOCK_ROUNDED] times scales [blocks, 1].
typedef struct block_rounded {
  ir_node *codes, *scales;
} block_rounded;

block_rounded block_round(ir_node *x);

// An i32[1, count] of these numbers.
ir_node *block_row_of(ir_graph *g, const int32_t *numbers, int count);

#endif
