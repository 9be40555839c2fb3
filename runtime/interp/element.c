// Reading and writing single elements of any dtype.
#include "runtime/interp/interp.h"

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

static double half_to_real(plan_dtype dtype, uint16_t bits) {
  int width = fraction_bits(dtype), bias = exponent_bias(dtype);
  int exponent = (bits & 0x7fff) >> width, fraction = bits & ((1 << width) - 1);
  double size = exponent == 2 * bias + 1 ? (fraction ? NAN : INFINITY)
                : exponent == 0          ? fraction * power_of_two(1 - bias - width)
                                : (fraction + (1 << width)) * power_of_two(exponent - bias - width);
  return bits & 0x8000 ? -size : size;
}

// Takes a float: like PyTorch, a wider number is rounded to f32 on its way to a half.
static uint16_t real_to_half(plan_dtype dtype, float value) {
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
  switch (dtype) {
  case PLAN_F32: return (ir_scalar){.real = ((const float *)data)[index]};
  case PLAN_F64: return (ir_scalar){.real = ((const double *)data)[index]};
  case PLAN_I32: return (ir_scalar){.integer = ((const int32_t *)data)[index]};
  case PLAN_I64: return (ir_scalar){.integer = ((const int64_t *)data)[index]};
  case PLAN_U8: return (ir_scalar){.integer = ((const uint8_t *)data)[index]};
  case PLAN_BOOL: return (ir_scalar){.integer = ((const uint8_t *)data)[index] != 0};
  default: return (ir_scalar){.real = half_to_real(dtype, ((const uint16_t *)data)[index])};
  }
}

void interp_store(plan_dtype dtype, void *data, int64_t index, ir_scalar value) {
  switch (dtype) {
  case PLAN_F32: ((float *)data)[index] = (float)value.real; break;
  case PLAN_F64: ((double *)data)[index] = value.real; break;
  case PLAN_I32: ((int32_t *)data)[index] = (int32_t)value.integer; break;
  case PLAN_I64: ((int64_t *)data)[index] = value.integer; break;
  case PLAN_U8: ((uint8_t *)data)[index] = (uint8_t)value.integer; break;
  case PLAN_BOOL: ((uint8_t *)data)[index] = value.integer != 0; break;
  default: ((uint16_t *)data)[index] = real_to_half(dtype, (float)value.real); break;
  }
}
