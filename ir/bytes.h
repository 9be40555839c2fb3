// Products and convolutions of bytes that stand for their differences from a zero point.
#ifndef IR_BYTES_H
#define IR_BYTES_H

#include "ir/build.h"

// q - zero. `q` is u8 or i8, and `zero` is NULL or an i32 that broadcasts to it. Only the
// integers that it stands for matter, so there is one of each sign.
typedef struct ir_centred {
  ir_node *q, *zero;
} ir_centred;

// The same integers, with `q` as `dtype`.
ir_centred ir_centred_as(ir_centred x, plan_dtype dtype);

// Multiplies bytes into i32: as matrices if `conv` is NULL, and otherwise as that convolution.
typedef ir_node *ir_byte_product(ir_node *a, ir_node *b, const ir_attrs *conv);
// That product of the integers that a and b stand for. No zero point may vary along the sum, and a
// convolution's input has a single one.
ir_node *ir_centred_product(ir_byte_product *product, ir_centred a, ir_centred b,
                            const ir_attrs *conv);

#endif
