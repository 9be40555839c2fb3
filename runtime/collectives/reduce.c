// The arithmetic of a reduction over ranks.
#include "ir/dtype.h"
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

#define REDUCER(id, name, type, ...)                                                               \
  static void reduce_##id(ir_op op, void *out, const void *parts, int ranks, int64_t bytes) {      \
    if (op == OP_ALL_SUM) EACH_ELEMENT(type, a + b)                                                \
    if (op == OP_ALL_MAX) EACH_ELEMENT(type, a < b ? b : a)                                        \
    if (op == OP_ALL_MIN) EACH_ELEMENT(type, b < a ? b : a)                                        \
  }
IR_DTYPES(REDUCER, )

// A signed sum wraps, which is the unsigned sum's bits. The passes have widened 16-bit dtypes.
void group_reduce(ir_op op, plan_dtype dtype, void *out, const void *parts, int ranks,
                  int64_t bytes) {
  if (op == OP_ALL_SUM && dtype_is_signed(dtype)) dtype = dtype_unsigned(dtype);
#define REDUCE(id, ...)                                                                            \
  case PLAN_##id: reduce_##id(op, out, parts, ranks, bytes); break;
  switch (dtype) { IR_DTYPES(REDUCE, ) }
}
