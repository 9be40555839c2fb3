// The interpreter's f16 and bf16 conversions.
#include "tests/support/support.h"

#include "runtime/interp/interp.h"

static const plan_dtype halves[] = {PLAN_F16, PLAN_BF16};

static double widen(plan_dtype dtype, int bits) {
  return interp_load(dtype, &(uint16_t){(uint16_t)bits}, 0).real;
}

static int narrow(plan_dtype dtype, double value) {
  uint16_t bits;
  interp_store(dtype, &bits, 0, (ir_scalar){.real = value});
  return bits;
}

TEST(known_halves) {
  ck_assert(widen(PLAN_F16, 0x3c00) == 1 && widen(PLAN_F16, 0xfbff) == -65504);
  ck_assert(widen(PLAN_F16, 1) == 0x1p-24 && widen(PLAN_BF16, 1) == 0x1p-133);
  ck_assert(widen(PLAN_BF16, 0x4049) == 3.140625 && widen(PLAN_BF16, 0xff80) == -INFINITY);
  ck_assert(narrow(PLAN_F16, 65519) == 0x7bff && narrow(PLAN_F16, 65520) == 0x7c00);
  ck_assert(narrow(PLAN_F16, 1e30) == 0x7c00 && narrow(PLAN_F16, -1e-30) == 0x8000);
  ck_assert(isnan(widen(PLAN_F16, narrow(PLAN_F16, NAN))));
}

TEST_ROWS(every_half_rounds_to_the_nearest_even, 2) {
  plan_dtype dtype = halves[row];
  for (int bits = 0; isfinite(widen(dtype, bits + 1)); bits++) {
    double low = widen(dtype, bits), high = widen(dtype, bits + 1);
    float middle = (float)((low + high) / 2);
    if (narrow(dtype, low) != bits || narrow(dtype, -low) != (bits | 0x8000) ||
        narrow(dtype, middle) != bits + bits % 2 || narrow(dtype, nextafterf(middle, 0)) != bits ||
        narrow(dtype, nextafterf(middle, INFINITY)) != bits + 1)
      ck_abort_msg("wrong rounding near %a", low);
  }
}
