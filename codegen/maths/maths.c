#include "codegen/maths/maths.h"

#include "codegen/maths/notation.h"

#define MATHS_CASE(id, name, arity, ...)                                                           \
  case OP_##id: return maths_##name(MATHS_OPERANDS(arity, a, b)).value;

kir_value *maths_function(kir_function *k, ir_op op, kir_value *x, kir_value *y) {
  term a = {k, x}, b = {k, y};
  switch (op) {
    IR_MATHS(MATHS_CASE)
  case OP_FMOD: return maths_fmod(a, b).value;
  default: arena_fail(k->arena, PLAN_INTERNAL_ERROR, "%s is no maths function", ir_ops[op].name);
  }
}
