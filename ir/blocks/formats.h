// Block formats: where in a block's bytes each of its numbers lies. The decomposition and the
// kernels are both made from these descriptions. A block is cut into equal parts, and
//
//   value i = scale * factor of its part * code i + offset * weight of its part
#ifndef IR_BLOCKS_FORMATS_H
#define IR_BLOCKS_FORMATS_H

#include "ir/graph.h"

#define BLOCK_MAX_VALUES 256

// An unsigned number: some bits of one byte, and above those perhaps some of another.
typedef struct block_bits {
  struct block_run {
    int byte, shift, width;
  } low, high;
} block_bits;

// An integer for each value of a block, or for each part. With no `place`, it is 1.
typedef struct block_field {
  block_bits (*place)(int i);
  int zero;            // what is taken from the bits
  bool is_signed;      // they are a whole byte in two's complement instead
  const int8_t *table; // they are an index into these 16 instead
} block_field;

typedef struct block_format {
  const char *name;
  int number; // in GGUF, or 0
  int values, bytes, part;
  block_field code, factor, weight;
  plan_dtype real;       // of the scale and the offset
  int scale_at;          // in bytes
  int offset_at;         // 0 if there is none
  bool subtracts_offset; // rather than adding it
} block_format;

// Each has a NULL name if there is no such format.
block_format block_format_numbered(int64_t number);
// The format of a node that takes `name` and `count`.
block_format block_format_of(const ir_attrs *attrs);

// A *group* has an f32 scale, perhaps an f32 offset, and `values` codes of 2, 4 or 8 bits. In each
// four bytes of those, code i is in byte i % 4. These are the attrs that name such a format.
ir_attrs block_group_attrs(int64_t bits, int64_t values, bool has_offset);

static inline int block_bits_width(block_bits bits) { return bits.low.width + bits.high.width; }

#endif
