#include "ir/dtype.h"

#include <math.h>

size_t plan_dtype_size(plan_dtype t) { return (size_t)dtype_bits(t) / 8; }

// It has no default, so a plan_dtype without a row does not compile.
const char *plan_dtype_name(plan_dtype t) {
#define NAME(id, name, ...)                                                                        \
  case PLAN_##id: return name;
  switch (t) { IR_DTYPES(NAME, ) }
  return "?";
}

uint64_t dtype_max(plan_dtype t) {
  if (!dtype_is_integer(t)) return t == PLAN_BOOL;
  return UINT64_MAX >> (64 - dtype_bits(t) + dtype_is_signed(t));
}

int64_t dtype_min(plan_dtype t) { return dtype_is_signed(t) ? -(int64_t)dtype_max(t) - 1 : 0; }

plan_dtype dtype_unsigned(plan_dtype t) {
  for (plan_dtype other = 0; other < DTYPE_COUNT; other++)
    if (dtype_is_unsigned(other) && dtype_bits(other) == dtype_bits(t)) return other;
  return t;
}

ir_scalar ir_scalar_of(plan_dtype dtype, double value) {
  if (dtype_is_float(dtype)) return (ir_scalar){.real = dtype == PLAN_F32 ? (float)value : value};
  if (dtype == PLAN_BOOL) return (ir_scalar){.integer = value != 0};
  if (isnan(value)) return (ir_scalar){.integer = 0};
  if (value <= (double)dtype_min(dtype)) return (ir_scalar){.integer = dtype_min(dtype)};
  if (value >= (double)dtype_max(dtype)) return (ir_scalar){.integer = (int64_t)dtype_max(dtype)};
  return (ir_scalar){.integer = value < 0 ? (int64_t)value : (int64_t)(uint64_t)value};
}
