#include "ir/special.h"

#include "ir/build.h"

#include <math.h>

// ---- polygamma ----

// Up to this order, f32 has the range for n! and the powers apart.
#define MAX_ORDER_IN_F32 2

ir_node *ir_polygamma(int64_t n, ir_node *x) {
  if (n == 0) return ir_unary(OP_DIGAMMA, x);
  return ir_apply(OP_POLYGAMMA, x, NULL, &(ir_attrs){.count = n}, NULL);
}

// Of x, with the coefficients lowest power first.
static ir_node *polynomial(ir_node *x, const double *coefficients, int count) {
  ir_node *sum = ir_like(x, coefficients[count - 1]);
  for (int i = count - 2; i >= 0; i--) sum = ir_with(OP_ADD, ir_mul(sum, x), coefficients[i]);
  return sum;
}

// The sum of (a + j)^-s over every j from 0: the first terms, and Euler and Maclaurin's formula for
// those from b on, b^(1 - s) (1 / (s - 1) + 1 / 2b + the sum of B(2k) s ... (s + 2k - 2) / (2k)!
// b^2k).
static ir_node *hurwitz_zeta(double s, ir_node *a) {
  static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                     5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
  int terms = ir_dtype(a) == PLAN_F64 ? COUNT_OF(bernoulli) : 4;
  double series[1 + COUNT_OF(bernoulli)] = {1 / (s - 1)}, ratio = 1 / (s - 1);
  for (int k = 1; k <= terms; k++) {
    ratio *= (s + 2 * k - 3) * (s + 2 * k - 2) / ((2 * k - 1) * 2 * k);
    series[k] = bernoulli[k - 1] * ratio;
  }
  ir_node *b = ir_with(OP_ADD, a, terms + 1), *t = ir_reciprocal(b);
  ir_node *sum = ir_add(ir_scale(t, 0.5), polynomial(ir_square(t), series, terms + 1));
  sum = ir_mul(sum, ir_with(OP_POW, b, 1 - s));
  for (int j = terms; j >= 0; j--) sum = ir_add(sum, ir_with(OP_POW, ir_with(OP_ADD, a, j), -s));
  return sum;
}

// Derivative n of pi cot(pi x) is a polynomial in c = cot(pi x), since c' = -pi (1 + c^2). It has
// only even or only odd powers.
static ir_node *cotangent_derivative(int n, ir_node *x) {
  double p[IR_MAX_POLYGAMMA + 3] = {0, M_PI}, every_other[IR_MAX_POLYGAMMA / 2 + 2] = {0};
  for (int order = 1; order <= n; order++)
    for (int i = (order + 1) % 2; i <= order + 1; i += 2)
      p[i] = -M_PI * ((i + 1) * p[i + 1] + (i ? (i - 1) * p[i - 1] : 0));
  for (int i = (n + 1) % 2; i <= n + 1; i += 2) every_other[i / 2] = p[i];

  ir_node *r = ir_sub(x, ir_unary(OP_ROUND, x));
  ir_node *complement = ir_sub(ir_like(r, 0.5), ir_unary(OP_ABS, r));
  ir_node *c =
      ir_div(ir_unary(OP_SIN, ir_scale(complement, M_PI)), ir_unary(OP_SIN, ir_scale(r, M_PI)));
  ir_node *even = polynomial(ir_square(c), every_other, (n + 1) / 2 + 1);
  return n % 2 ? even : ir_mul(even, c);
}

// (-1)^(n + 1) n! zeta(n + 1, x). A negative x is reflected, by differentiating
// digamma x = digamma(1 - x) - pi cot(pi x).
ir_node *ir_decompose_polygamma(const ir_node *node) {
  int n = (int)node->attrs->count;
  ir_node *x = n > MAX_ORDER_IN_F32 ? ir_cast(node->inputs[0], PLAN_F64) : node->inputs[0];
  double factorial = 1;
  for (int i = 2; i <= n; i++) factorial *= i;
  ir_node *is_negative = ir_with(OP_LT, x, 0);
  ir_node *zeta = hurwitz_zeta(n + 1, ir_select(is_negative, ir_sub(ir_like(x, 1), x), x));
  ir_node *reflected = ir_sub(ir_scale(zeta, -factorial), cotangent_derivative(n, x));
  return ir_cast(ir_select(is_negative, reflected, ir_scale(zeta, n % 2 ? factorial : -factorial)),
                 ir_dtype(node));
}

// ---- nextafter ----

// Floats of one sign are ordered as their bits are.
ir_node *ir_decompose_nextafter(const ir_node *node) {
  ir_node *from = node->inputs[0], *to = node->inputs[1], *a = ir_widen(from), *b = ir_widen(to);
  plan_dtype dtype = ir_dtype(node);
  ir_node *bits = ir_bitcast(from, dtype_unsigned(dtype)), *one = ir_like(bits, 1);
  ir_node *shrinks = ir_binary(OP_EQ, ir_binary(OP_LT, a, b), ir_with(OP_LT, a, 0));
  ir_node *next = ir_select(shrinks, ir_sub(bits, one), ir_add(bits, one));
  ir_node *sign = ir_with(OP_AND, ir_bitcast(to, ir_dtype(bits)), ldexp(1, dtype_bits(dtype) - 1));
  next = ir_select(ir_with(OP_EQ, a, 0), ir_binary(OP_OR, sign, one), next);
  ir_node *moves = ir_binary(OP_OR, ir_binary(OP_LT, a, b), ir_binary(OP_LT, b, a));
  return ir_select(moves, ir_bitcast(next, dtype), ir_select(ir_binary(OP_NE, a, a), from, to));
}
