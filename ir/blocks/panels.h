// A quantized matrix as a CPU keeps it, and the products with that.
//
// block_panels(u8[n, bytes]) has the same bytes, as u8[panels, lanes * bytes], where `groups` is
// the lanes. A panel's rows take turns in *pieces* of four bytes, so one vector has a piece of
// each, and no sum runs across lanes. The f16 that a block may have left over, at either end, is a
// piece too. With one lane that is the plain matrix, which is how a GPU has it.
//
// block_matmul(x, panels) is x times the matrix's transpose; if `transposed`, times the matrix.
// block_matmul(codes, panels, scales, sums) is the former in integers, for x rounded to int8. Those
// three are laid out as [k / 32, rows of x, ...], which is how the kernel goes through them. For
// each part of a block, `sums` has what the weight's zero or offset makes of the codes:
//   if the weight has an offset: the f32 sum of x
//   if its codes have a zero:    that times minus the sum of the codes, as an i32
//   otherwise there is no such operand
#ifndef IR_BLOCKS_PANELS_H
#define IR_BLOCKS_PANELS_H

#include "ir/blocks/decompose.h"
#include "ir/image.h"
#include "ir/target.h"

enum { BLOCK_X, BLOCK_PANELS, BLOCK_SCALES, BLOCK_SUMS };

static inline int block_first_piece(const block_format *f) {
  return f->scale_at == 0 && f->bytes % 4 ? 2 : 4;
}
// The piece that has a byte of the block.
static inline image_piece block_piece(const block_format *f, int byte) {
  return image_piece_at(block_first_piece(f), f->bytes, byte);
}

// Codes that can be negative reach a dot product as they are if it takes those, or else plus 128.
static inline bool block_has_signed_codes(const block_format *f) {
  return f->code.is_signed || f->code.table;
}
static inline int block_dot_zero(const block_format *f, const ir_target *target) {
  if (!block_has_signed_codes(f)) return f->code.zero;
  return target->byte_dot == BYTE_DOT_SIGNED ? 0 : 128;
}

// How many codes one integer sum takes.
static inline int block_summed(const block_format *f) {
  return (int)min_i64(f->part, BLOCK_ROUNDED);
}

#endif
