// Block-quantized weights: see docs/quantization.md. Ownership and recording errors are as in
// ops.h.
//
// A weight is a u8 tensor of its blocks, as a file has them. Dequantize it, and use the result as
// any other weight. Products with it, transposed or not, and lookups of its rows read the blocks,
// so its floats are never stored.
#ifndef GRADPLAN_QUANTIZE_H
#define GRADPLAN_QUANTIZE_H

#include <gradplan/graph.h>

PLAN_BEGIN_DECLS

// GGUF's formats, by its numbers.
typedef enum plan_block_format PLAN_OPEN_ENUM {
  PLAN_Q4_0 = 2,
  PLAN_Q4_1 = 3,
  PLAN_Q5_0 = 6,
  PLAN_Q5_1 = 7,
  PLAN_Q8_0 = 8,
  PLAN_Q2_K = 10,
  PLAN_Q3_K = 11,
  PLAN_Q4_K = 12,
  PLAN_Q5_K = 13,
  PLAN_Q6_K = 14,
  PLAN_IQ4_NL = 20
} plan_block_format;

typedef struct plan_block_info {
  const char *name;      // static, such as "Q4_0"; or NULL if the number is no format
  int64_t values, bytes; // of one block
  uint64_t reserved[5];
} plan_block_info;

PLAN_API plan_block_info plan_block_format_info(plan_block_format format);

// From u8[..., the bytes of some blocks] to f32[..., their values].
PLAN_API plan_value plan_dequantize(plan_value blocks, plan_block_format format);

// The layout of ONNX's MatMulNBits: (code - zero point) * scale, as f32[n, groups * size]. `codes`
// is u8[n, groups, size * bits / 8], low bits first. `bits` is 2, 4 or 8, and the size a power of 2
// from 16 up. `scales` and `zero_points` are [n, groups], and no derivative reaches them. Without
// zero points, each is 2^(bits - 1).
PLAN_API plan_value plan_dequantize_groups(plan_value codes, plan_value scales,
                                           plan_value zero_points, int64_t bits);

// Rounds floats, in blocks of 32 along the last axis, to multiples of 1/127 of the block's greatest
// magnitude. A product of the result with a dequantized weight is done in integers, several times
// faster. Derivatives pass through as if nothing had been rounded.
PLAN_API plan_value plan_round_to_int8(plan_value x);

PLAN_END_DECLS

#endif
