#include "ir/op.h"

#define INFO(id, name, arity, class, domain, ...)                                                  \
  [OP_##id] = {name, arity, CLASS_##class, ON_##domain, __VA_ARGS__},
#define MATHS_INFO(id, name, arity, cost, twin)                                                    \
  INFO(id, #name, arity, ELEMENTWISE, FLOAT, cost, .approximate = true)
const ir_op_info ir_ops[OP_COUNT] = {IR_OPS(INFO) IR_MATHS(MATHS_INFO)};

ir_class_info op_class_info(ir_op op) {
  switch (ir_ops[op].class) {
  case CLASS_LITERAL:
  case CLASS_ELEMENTWISE:
    return (ir_class_info){.computed = true, .arithmetic = true, .inlinable = true};
  case CLASS_VIEW: return (ir_class_info){.computed = true, .inlinable = true};
  case CLASS_REDUCE:
  case CLASS_CONTRACT:
  case CLASS_SERIAL:
  case CLASS_COMPOSITE: return (ir_class_info){.computed = true, .arithmetic = true};
  case CLASS_SOURCE:
  case CLASS_CONTROL:
  case CLASS_COLLECTIVE:
  case CLASS_MARK:
  case CLASS_SINK: break;
  }
  return (ir_class_info){0};
}
