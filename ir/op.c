#include "ir/op.h"

#define INFO(id, name, arity, class, domain, cost) {name, arity, CLASS_##class, ON_##domain, cost},
const ir_op_info ir_ops[OP_COUNT] = {IR_OPS(INFO)};

ir_op op_combiner(ir_op reduction) {
  switch (reduction) {
  case OP_SUM: return OP_ADD;
  case OP_PRODUCT: return OP_MUL;
  case OP_AMAX: return OP_MAX;
  default: return OP_MIN;
  }
}
