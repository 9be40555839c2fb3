#include "runtime/interp/special.h"

#include "ir/base/memory.h"

double interp_lgamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

// Steps up to where the asymptotic series converges. The steps cancel near a root, which the digits
// of a long double pay for.
double interp_digamma(double x) {
  // B(2k) / 2k, for Bernoulli's numbers.
  static const long double series[] = {1.0L / 12,  -1.0L / 120,     1.0L / 252, -1.0L / 240,
                                       1.0L / 132, -691.0L / 32760, 1.0L / 12,  -3617.0L / 8160};
  if (x == 0) return -1 / x;
  long double a = x, sum = 0, tail = 0;
  if (x < 0) {
    if (x == floor(x)) return NAN;
    sum = -acosl(-1) / tanl(acosl(-1) * (x - rint(x)));
    a = 1 - a;
  }
  while (a < 16) sum -= 1 / a++;
  for (int k = COUNT_OF(series) - 1; k >= 0; k--) tail = (tail + series[k]) / (a * a);
  return (double)(logl(a) - 0.5L / a - tail + sum);
}

// Newton's method, from a line near 0, and elsewhere from Winitzki's formula.
double interp_erfinv(double x) {
  enum { NEWTON_STEPS = 6 };
  double a = fabs(x), y = a / M_2_SQRTPI;
  if (!(a < 1)) return a == 1 ? x * INFINITY : NAN;
  if (a > 0.5) {
    double w = log((1 - a) * (1 + a)), t = M_2_PI / 0.147 + w / 2;
    y = sqrt(sqrt(t * t - w / 0.147) - t);
  }
  for (int i = 0; i < NEWTON_STEPS; i++)
    y -= (a > 0.5 ? 1 - a - erfc(y) : erf(y) - a) / (M_2_SQRTPI * exp(-y * y));
  return copysign(y, x);
}
