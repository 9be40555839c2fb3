// The arithmetic of a reduction over ranks.
#include "runtime/collectives/group.h"

// Parts are whole cache lines, and a loop of fixed length over one becomes vector code.
#define EACH_ELEMENT(type, expression)                                                             \
  for (int64_t line = 0; line < bytes; line += MEM_ALIGNMENT) {                                    \
    type so_far[MEM_ALIGNMENT / sizeof(type)], next[COUNT_OF(so_far)];                             \
    __builtin_memcpy(so_far, (const char *)parts + line, MEM_ALIGNMENT);                           \
    for (int rank = 1; rank < ranks; rank++) {                                                     \
      __builtin_memcpy(next, (const char *)parts + rank * bytes + line, MEM_ALIGNMENT);            \
      for (int i = 0; i < COUNT_OF(so_far); i++) {                                                 \
        type a = so_far[i], b = next[i];                                                           \
        so_far[i] = (type)(expression);                                                            \
      }                                                                                            \
    }                                                                                              \
    __builtin_memcpy((char *)out + line, so_far, MEM_ALIGNMENT);                                   \
  }

// Integers are summed as `wrapping`.
#define REDUCER(name, type, wrapping)                                                              \
  static void name(ir_op op, void *out, const void *parts, int ranks, int64_t bytes) {             \
    if (op == OP_ALL_SUM) EACH_ELEMENT(wrapping, a + b)                                            \
    if (op == OP_ALL_MAX) EACH_ELEMENT(type, a < b ? b : a)                                        \
    if (op == OP_ALL_MIN) EACH_ELEMENT(type, b < a ? b : a)                                        \
  }

REDUCER(reduce_f32, float, float)
REDUCER(reduce_f64, double, double)
REDUCER(reduce_i32, int32_t, uint32_t)
REDUCER(reduce_i64, int64_t, uint64_t)
REDUCER(reduce_u8, uint8_t, uint8_t)

void group_reduce(ir_op op, plan_dtype dtype, void *out, const void *parts, int ranks,
                  int64_t bytes) {
  switch (dtype) {
  case PLAN_F32: reduce_f32(op, out, parts, ranks, bytes); break;
  case PLAN_F64: reduce_f64(op, out, parts, ranks, bytes); break;
  case PLAN_I32: reduce_i32(op, out, parts, ranks, bytes); break;
  case PLAN_I64: reduce_i64(op, out, parts, ranks, bytes); break;
  default: reduce_u8(op, out, parts, ranks, bytes); break;
  }
}
