#include "codegen/maths/maths.h"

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

kir_value *maths_function(kir_function *k, ir_op op, kir_value *x, kir_value *y) {
  term a = {k, x}, b = {k, y};
  switch (op) {
  case OP_EXP: return maths_exp(a).value;
  case OP_EXPM1: return maths_expm1(a).value;
  case OP_LOG: return maths_log(a).value;
  case OP_LOG1P: return maths_log1p(a).value;
  case OP_SIN: return maths_sin(a).value;
  case OP_COS: return maths_cos(a).value;
  case OP_TANH: return maths_tanh(a).value;
  case OP_ERF: return maths_erf(a).value;
  case OP_POW: return maths_pow(a, b).value;
  case OP_ATAN2: return maths_atan2(a, b).value;
  case OP_FMOD: return maths_fmod(a, b).value;
  default: arena_fail(k->arena, PLAN_INTERNAL_ERROR, "%s is no maths function", ir_ops[op].name);
  }
}
