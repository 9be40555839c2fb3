// Errors in units of the last place.
#ifndef TESTS_CODEGEN_ULPS_H
#define TESTS_CODEGEN_ULPS_H

#include "ir/base/memory.h"
#include "tests/support/support.h"

#include <float.h>

// A NaN, a zero and a true infinity must be matched exactly, as must the sign. The step from the
// largest number to an overflow counts as one unit.
static inline double error_in_ulps(double actual, long double exact, bool wide) {
  if (isnan(exact) || isnan(actual)) return isnan(exact) && isnan(actual) ? 0 : INFINITY;
  if (!signbit(actual) != !signbit(exact)) return INFINITY;
  if (exact == 0 || isinf(exact)) return actual == exact ? 0 : INFINITY;
  long double overflow = ldexpl(1, wide ? DBL_MAX_EXP : FLT_MAX_EXP);
  long double size = fminl(fabsl(exact), overflow);
  int exponent = (int)max_i64(ilogbl(size), (wide ? DBL_MIN_EXP : FLT_MIN_EXP) - 1);
  int digits = wide ? DBL_MANT_DIG : FLT_MANT_DIG;
  return (double)ldexpl(fabsl(fminl(fabs(actual), overflow) - size), digits - 1 - exponent);
}

#endif
