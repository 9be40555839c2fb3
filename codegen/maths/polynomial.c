// Evaluating polynomials.
#include "codegen/maths/notation.h"

// From this many terms, the wait for each FMA costs more than one extra multiplication.
#define TERMS_TO_SPLIT 10
// The lowest terms, which decide the rounding error, are always added one by one.
#define TERMS_IN_ORDER 2

// Horner's rule over every `step`-th coefficient, from the first.
static term horner(term x, const double *coefficients, int count, int step) {
  int i = (count - 1) / step * step;
  term sum = like(x, coefficients[i]);
  while ((i -= step) >= 0) sum = mul_add(sum, x, like(x, coefficients[i]));
  return sum;
}

// A long polynomial is two chains, of the even and the odd powers, that run side by side.
term maths_polynomial(term x, const double *coefficients, int count) {
  if (count < TERMS_TO_SPLIT) return horner(x, coefficients, count, 1);
  term square = mul(x, x);
  term even = horner(square, coefficients + TERMS_IN_ORDER, count - TERMS_IN_ORDER, 2);
  term odd = horner(square, coefficients + TERMS_IN_ORDER + 1, count - TERMS_IN_ORDER - 1, 2);
  term sum = mul_add(odd, x, even);
  for (int i = TERMS_IN_ORDER - 1; i >= 0; i--) sum = mul_add(sum, x, like(x, coefficients[i]));
  return sum;
}
