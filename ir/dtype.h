// The dtype table: every type of element, declared once; and single elements.
#ifndef IR_DTYPE_H
#define IR_DTYPE_H

#include <gradplan/types.h>

// A half is a float that is only stored: its arithmetic is done in f32.
typedef enum dtype_kind {
  KIND_NONE,
  KIND_FLOAT,
  KIND_HALF,
  KIND_SIGNED,
  KIND_UNSIGNED,
  KIND_BOOL
} dtype_kind;

// X(id, name, C type in memory, kind, the caller's further arguments). Back ends and files go by
// the kind and the size alone.
// clang-format off
#define IR_DTYPES(X, ...)                                                                          \
  X(F32,  "f32",  float,    FLOAT,    __VA_ARGS__)                                                 \
  X(F64,  "f64",  double,   FLOAT,    __VA_ARGS__)                                                 \
  X(F16,  "f16",  uint16_t, HALF,     __VA_ARGS__)                                                 \
  X(BF16, "bf16", uint16_t, HALF,     __VA_ARGS__)                                                 \
  X(I8,   "i8",   int8_t,   SIGNED,   __VA_ARGS__)                                                 \
  X(I16,  "i16",  int16_t,  SIGNED,   __VA_ARGS__)                                                 \
  X(I32,  "i32",  int32_t,  SIGNED,   __VA_ARGS__)                                                 \
  X(I64,  "i64",  int64_t,  SIGNED,   __VA_ARGS__)                                                 \
  X(U8,   "u8",   uint8_t,  UNSIGNED, __VA_ARGS__)                                                 \
  X(U16,  "u16",  uint16_t, UNSIGNED, __VA_ARGS__)                                                 \
  X(U32,  "u32",  uint32_t, UNSIGNED, __VA_ARGS__)                                                 \
  X(U64,  "u64",  uint64_t, UNSIGNED, __VA_ARGS__)                                                 \
  X(BOOL, "bool", uint8_t,  BOOL,     __VA_ARGS__)
// clang-format on

#define DTYPE_ONE(...) 0,
#define DTYPE_COUNT ((int)sizeof((const char[]){IR_DTYPES(DTYPE_ONE, )}))

// With a constant dtype, these are constants too.
#define DTYPE_INLINE static inline __attribute__((always_inline))

#define DTYPE_ROW(id, name, type, kind, ...) [PLAN_##id] = {KIND_##kind, 8 * sizeof(type)},
static const struct {
  uint8_t kind, bits;
} dtype_rows[DTYPE_COUNT] = {IR_DTYPES(DTYPE_ROW, )};

DTYPE_INLINE dtype_kind dtype_kind_of(plan_dtype t) {
  return (unsigned)t < DTYPE_COUNT ? (dtype_kind)dtype_rows[t].kind : KIND_NONE;
}
DTYPE_INLINE int dtype_bits(plan_dtype t) {
  return (unsigned)t < DTYPE_COUNT ? dtype_rows[t].bits : 0;
}

DTYPE_INLINE bool dtype_is_half(plan_dtype t) { return dtype_kind_of(t) == KIND_HALF; }
DTYPE_INLINE bool dtype_is_float(plan_dtype t) {
  return dtype_kind_of(t) == KIND_FLOAT || dtype_is_half(t);
}
DTYPE_INLINE bool dtype_is_signed(plan_dtype t) { return dtype_kind_of(t) == KIND_SIGNED; }
DTYPE_INLINE bool dtype_is_unsigned(plan_dtype t) { return dtype_kind_of(t) == KIND_UNSIGNED; }
DTYPE_INLINE bool dtype_is_integer(plan_dtype t) {
  return dtype_is_signed(t) || dtype_is_unsigned(t);
}
// The dtype that arithmetic on `t` is done in.
DTYPE_INLINE plan_dtype dtype_widened(plan_dtype t) { return dtype_is_half(t) ? PLAN_F32 : t; }

// The range of an integer or bool dtype; 0 for a float.
int64_t dtype_min(plan_dtype t);
uint64_t dtype_max(plan_dtype t);
// The unsigned dtype of the same size.
plan_dtype dtype_unsigned(plan_dtype t);

// ---- Elements ----

// One element: `real` for a float dtype, `integer` for the others. A u64 is there as its bits, and
// so looks negative from 2^63.
typedef union ir_scalar {
  double real;
  int64_t integer;
} ir_scalar;

// `value` as an element of `dtype`: integers saturate, and NaN gives 0. f32 is rounded; f16 and
// bf16 are rounded only when stored.
ir_scalar ir_scalar_of(plan_dtype dtype, double value);
// The nearest double to an element.
DTYPE_INLINE double ir_scalar_real(plan_dtype dtype, ir_scalar x) {
  if (dtype_is_float(dtype)) return x.real;
  return dtype_is_unsigned(dtype) ? (double)(uint64_t)x.integer : (double)x.integer;
}

// The element of an integer or bool dtype that has the low bits of `value`.
DTYPE_INLINE int64_t dtype_wrap(plan_dtype t, int64_t value) {
  if (t == PLAN_BOOL) return value & 1;
  int spare = (64 - dtype_bits(t)) & 63;
  uint64_t raised = (uint64_t)value << spare;
  return dtype_is_signed(t) ? (int64_t)raised >> spare : (int64_t)(raised >> spare);
}

// Element i of a tensor of integers or bools. Storing one wraps it; a bool is `value != 0`.
DTYPE_INLINE int64_t get_integer(plan_dtype t, const void *data, int64_t i) {
  switch (dtype_bits(t)) {
  case 64: return ((const int64_t *)data)[i];
  case 32: return dtype_wrap(t, ((const uint32_t *)data)[i]);
  case 16: return dtype_wrap(t, ((const uint16_t *)data)[i]);
  default:
    return t == PLAN_BOOL ? ((const uint8_t *)data)[i] != 0
                          : dtype_wrap(t, ((const uint8_t *)data)[i]);
  }
}

DTYPE_INLINE void put_integer(plan_dtype t, void *data, int64_t i, int64_t value) {
  switch (dtype_bits(t)) {
  case 64: ((int64_t *)data)[i] = value; break;
  case 32: ((uint32_t *)data)[i] = (uint32_t)value; break;
  case 16: ((uint16_t *)data)[i] = (uint16_t)value; break;
  default: ((uint8_t *)data)[i] = t == PLAN_BOOL ? value != 0 : (uint8_t)value; break;
  }
}

#endif
