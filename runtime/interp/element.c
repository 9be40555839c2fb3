// Reading and writing single elements of any dtype.
#include "runtime/interp/loops.h"

#include <math.h>
#include <string.h>

// ---- f16 and bf16: a sign, an exponent and a fraction in 16 bits ----

static int fraction_bits(plan_dtype dtype) { return dtype == PLAN_F16 ? 10 : 7; }
static int exponent_bias(plan_dtype dtype) { return dtype == PLAN_F16 ? 15 : 127; }

static double power_of_two(int exponent) {
  uint64_t bits = (uint64_t)(exponent + 1023) << 52;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

double interp_widen_half(plan_dtype dtype, uint16_t bits) {
  int width = fraction_bits(dtype), bias = exponent_bias(dtype);
  int exponent = (bits & 0x7fff) >> width, fraction = bits & ((1 << width) - 1);
  double size = exponent == 2 * bias + 1 ? (fraction ? NAN : INFINITY)
                : exponent == 0          ? fraction * power_of_two(1 - bias - width)
                                : (fraction + (1 << width)) * power_of_two(exponent - bias - width);
  return bits & 0x8000 ? -size : size;
}

uint16_t interp_narrow_half(plan_dtype dtype, float value) {
  int width = fraction_bits(dtype), bias = exponent_bias(dtype);
  int sign = signbit(value) ? 0x8000 : 0, infinity = (2 * bias + 1) << width;
  if (isnan(value)) return (uint16_t)(sign | infinity | 1 << (width - 1));
  if (isinf(value)) return (uint16_t)(sign | infinity);
  if (value == 0) return (uint16_t)sign;
  // Count units in the last place, to the nearest even. A carry moves on into the exponent.
  int exponent = (int)max_i64(ilogbf(value), 1 - bias);
  int units = (int)rint(fabsf(value) * power_of_two(width - exponent));
  return (uint16_t)(sign | min_i64(((exponent + bias - 1) << width) + units, infinity));
}

// ---- Any dtype ----

ir_scalar interp_load(plan_dtype dtype, const void *data, int64_t index) {
  if (dtype_is_float(dtype)) return (ir_scalar){.real = get_real(dtype, data, index)};
  return (ir_scalar){.integer = get_integer(dtype, data, index)};
}

void interp_store(plan_dtype dtype, void *data, int64_t index, ir_scalar value) {
  if (dtype_is_float(dtype))
    put_real(dtype, data, index, value.real);
  else
    put_integer(dtype, data, index, value.integer);
}
