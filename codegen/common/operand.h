// Reading a step's operands in a kernel that is no loop nest.
#ifndef CODEGEN_COMMON_OPERAND_H
#define CODEGEN_COMMON_OPERAND_H

#include "codegen/common/launch.h"

// An operand of the step at a position, outside a nest. One index may be a vector. Unless the
// scalar `valid` holds or is NULL, nothing is read and the value is 0. It comes in two steps, the
// loads and then the arithmetic, so that a thread can do other work while it waits.
typedef struct operand_read {
  kir_value *value;
  instance rest; // empty if `value` is all there is to it
} operand_read;

operand_read operand_start_read(generator *g, kir_function *k, const ir_node *node,
                                const kir_index *at, kir_value *valid);
// The same, rounded to a float `dtype`. A value that was widened from that is read as it is stored.
operand_read operand_start_read_as(generator *g, kir_function *k, const ir_node *node,
                                   const kir_index *at, kir_value *valid, plan_dtype dtype);
kir_value *operand_finish_read(operand_read read);
static inline kir_value *operand_at(generator *g, kir_function *k, const ir_node *node,
                                    const kir_index *at, kir_value *valid) {
  return operand_finish_read(operand_start_read(g, k, node, at, valid));
}

// The half float that the node's elements were widened from, or else its own dtype.
plan_dtype operand_narrowest(const ir_node *node);
// In a recipe: x as `dtype`, undoing a widening if it can.
kir_value *operand_as(kir_function *k, kir_value *x, plan_dtype dtype);

#endif
