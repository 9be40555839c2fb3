// The functions that have one right answer: fmod, and conversions between f32 and the halves.
#include "codegen/maths/maths.h"
#include "codegen/maths/notation.h"

#include <float.h>

// ---- fmod: long division, with as many bits a step as a float holds ----

// The power of two at or below a normal x, and 0 for a subnormal one.
static term binade(term x) { return float_of(bit_and(bits_of(x), bits_of(like(x, INFINITY)))); }

// x scaled by a power of two into [1, 2).
static term mantissa(term x) {
  x = choose(less(x, pick(x, FLT_MIN, DBL_MIN)), mul(x, like(x, 0x1p54)), x);
  return float_of(bit_or(bit_xor(bits_of(x), bits_of(binade(x))), bits_of(like(x, 1))));
}

// Takes a multiple of the divisor from `rest`, exactly.
static term take_multiple(term rest, term divisor) {
  // The divisor, times a power of two that keeps the quotient within the whole floats.
  term reach = mul(mantissa(divisor), like(rest, ldexp(1, 1 - fraction_bits(rest))));
  term step = at_least(mul(binade(rest), reach), divisor), ratio = divide(rest, step);
  // With no FMA, only a power of two gives an exact product.
  term left = mul_add(negate(has_fma(rest) ? round_down(ratio) : binade(ratio)), step, rest);
  left = choose(less(left, like(rest, 0)), add(left, step), left); // the ratio was rounded up
  return choose(less_equal(divisor, rest), left, rest);
}

term maths_fmod(term x, term y) {
  term divisor = absolute(y), size = absolute(x);
  term defined = both(less(size, like(x, INFINITY)), less(like(x, 0), divisor));
  term rest = variable_of(take_multiple(choose(defined, size, like(x, NAN)), divisor));

  int binades = 2 * exponent_bias(x) + fraction_bits(x);
  if_any(less_equal(divisor, current(rest)));
  kir_loop(x.k, kir_fixed(binades / (has_fma(x) ? fraction_bits(x) - 2 : 1) + 1));
  if_any(less_equal(divisor, current(rest)));
  assign(rest, take_multiple(current(rest), divisor));
  kir_end(x.k);
  kir_end(x.k);
  kir_end(x.k);
  return times_sign_of(current(rest), x);
}

// ---- Halves, as the low 16 bits of an i32 ----

// An f16 has 13 fraction bits fewer than an f32, and a bias that is smaller by 112.
#define F16_SHIFT 13
#define F16_REBIAS (112 << 23)

static term widen(term half, plan_dtype dtype) {
  if (dtype == PLAN_BF16) return float_of(shift_left(half, 16));
  term size = bit_and(half, whole(half, 0x7fff));
  term special = less_equal(whole(half, 0x7c00), size);
  term rebias = choose(special, whole(half, 2 * F16_REBIAS), whole(half, F16_REBIAS));
  term normal = float_of(add(shift_left(size, F16_SHIFT), rebias));
  term subnormal = mul(convert(size, PLAN_F32), like(normal, 0x1p-24));
  return times_sign_of(choose(less(size, whole(half, 0x400)), subnormal, normal),
                       float_of(shift_left(half, 16)));
}

// bits / 2^count, to the nearest even.
static term round_off(term bits, int count) {
  term odd = bit_and(shift_right(bits, count), whole(bits, 1));
  return shift_right(add(add(bits, odd), whole(bits, (1 << (count - 1)) - 1)), count);
}

static term narrow(term x, plan_dtype dtype) {
  term bits = bits_of(x);
  if (dtype == PLAN_BF16) return choose(equal(x, x), round_off(bits, 16), whole(bits, 0x7fc0));
  term size = at_most(absolute(x), like(x, 0x1p16)); // which becomes the infinity
  term normal = round_off(sub(bits_of(size), whole(bits, F16_REBIAS)), F16_SHIFT);
  // The last place of 1/2 is that of the subnormals, so this addition does the rounding.
  term subnormal = sub(bits_of(add(size, like(x, 0.5))), bits_of(like(x, 0.5)));
  term half = choose(less(size, like(x, 0x1p-14)), subnormal, normal);
  half = choose(equal(x, x), half, whole(bits, 0x7e00));
  return bit_or(half, bit_and(shift_right(bits, 16), whole(bits, 0x8000)));
}

kir_value *maths_widen_half(kir_function *k, kir_value *x) {
  return widen(convert((term){k, kir_bitcast(k, x, PLAN_U16)}, PLAN_I32), x->dtype).value;
}

kir_value *maths_narrow_to_half(kir_function *k, kir_value *x, plan_dtype half) {
  return kir_bitcast(k, convert(narrow((term){k, x}, half), PLAN_U16).value, half);
}
