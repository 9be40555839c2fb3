// Logarithms and powers. With x = 2^e m, m between sqrt(1/2) and sqrt(2), and s = (m - 1) / (m +
// 1): log x = e ln 2 + 2 atanh s = e ln 2 + 2 s + 2 s^3 / 3 + ...
#include "codegen/maths/notation.h"

#include <float.h>

typedef struct factors {
  term exponent, mantissa;
} factors;

static factors factor_normal(term x) {
  term shifted = sub(bits_of(x), bits_of(like(x, M_SQRT1_2)));
  term exponent_field = bit_and(shifted, bits_of(like(x, -INFINITY)));
  term mantissa = float_of(sub(bits_of(x), exponent_field));
  if (!is_f64(x))
    return (factors){mul(convert(exponent_field, PLAN_F32), like(x, 0x1p-23)), mantissa};
  // By way of the bits: few machines convert vectors of 64-bit integers.
  term biased = shift_right(add(shifted, bits_of(like(x, 1))), fraction_bits(x));
  term exponent = sub(float_of(bit_or(biased, bits_of(whole_shifter(x, 0)))),
                      whole_shifter(x, exponent_bias(x)));
  return (factors){exponent, mantissa};
}

// The mantissa is always finite, so the exponent carries a logarithm's special results: -inf for
// zero, inf for inf, and NaN for a negative x or a NaN.
static factors factor(term x) {
  term least = pick(x, FLT_MIN, DBL_MIN), infinity = like(x, INFINITY);
  term normal = variable_of(x),
       offset = variable_of((term){x.k, kir_splat(x.k, like(x, 0).value, x.value->lanes)});
  if_any(invert(both(less_equal(least, x), less(x, infinity))));
  term small = less(x, least);
  assign(normal, choose(small, mul(x, like(x, 0x1p54)), x));
  term special = choose(less(x, infinity), choose(small, like(x, -54), like(x, 0)), x);
  special = choose(equal(x, like(x, 0)), like(x, -INFINITY), special);
  assign(offset, choose(less(x, like(x, 0)), like(x, NAN), special));
  kir_end(x.k);
  factors parts = factor_normal(current(normal));
  return (factors){add(parts.exponent, current(offset)), parts.mantissa};
}

// (2 atanh s - 2 s) / s^3, in s^2
static const double log_f32[] = {0.666667759, 0.399775773, 0.298710614};
static const double log_f64[] = {0.6666666666666734,  0.39999999999416286, 0.28571428742160526,
                                 0.22222198587202016, 0.181835639665562,   0.1531405206942225,
                                 0.14795999798747286};

// For f = m - 1, which is exact, 2 s = f - s f. The rounding of s then touches only a small term.
static term log_of_mantissa(term m) {
  term f = sub(m, like(m, 1));
  term s = divide(f, add(m, like(m, 1))), z = mul(s, s);
  return mul_add(s, mul_add(z, POLYNOMIAL(z, log), negate(f)), f);
}

term maths_log(term x) {
  factors parts = factor(x);
  term rest = log_of_mantissa(parts.mantissa);
  return mul_add(parts.exponent, like(x, M_LN2), rest);
}

// log u for the rounded u = 1 + x, plus what the rounding lost times the slope 1 / u.
term maths_log1p(term x) {
  term u = add(x, like(x, 1));
  term lost = divide(sub(x, sub(u, like(x, 1))), u);
  term result = add(maths_log(u), choose(equal(lost, lost), lost, like(x, 0)));
  return choose(equal(x, like(x, 0)), x, result);
}

// ---- Twice the precision of an f64: the exponential magnifies an error in y log x up to 745 times
// ----

// a + b exactly, if a is 0 or at least as large as b.
static pair exact_sum(term a, term b) {
  term high = add(a, b);
  return (pair){high, sub(b, sub(high, a))};
}

static pair halves_of(term x) {
  int dropped = is_f64(x) ? 27 : 12;
  term high = float_of(shift_left(shift_right(bits_of(x), dropped), dropped));
  return (pair){high, sub(x, high)};
}

pair maths_exact_product(term a, term b) {
  term high = mul(a, b);
  if (has_fma(a)) return (pair){high, mul_add(a, b, negate(high))};
  pair x = halves_of(a), y = halves_of(b);
  term low = mul_add(x.high, y.low, mul_add(x.high, y.high, negate(high)));
  return (pair){high, mul_add(x.low, y.low, mul_add(x.low, y.high, low))};
}

static pair pair_add(pair larger, pair smaller) {
  pair sum = exact_sum(larger.high, smaller.high);
  return (pair){sum.high, add(sum.low, add(larger.low, smaller.low))};
}

static pair pair_mul(pair a, pair b) {
  pair product = maths_exact_product(a.high, b.high);
  return (pair){product.high, mul_add(a.high, b.low, mul_add(a.low, b.high, product.low))};
}

static pair pair_divide(term a, pair b) {
  term high = divide(a, b.high);
  pair back = maths_exact_product(high, b.high);
  term rest = sub(sub(sub(a, back.high), back.low), mul(high, b.low));
  return (pair){high, divide(rest, b.high)};
}

// (2 atanh s - 2 s - 2 s^3 / 3) / s^5, in s^2
static const double pow_log_f64[] = {0.3999999999999998,  0.28571428571443847, 0.22222222217787507,
                                     0.18181818844348105, 0.15384558399818438, 0.13336265749421702,
                                     0.11675752779519039, 0.11982004681869421};

static pair times_ln2(term e) {
  pair product = maths_exact_product(e, like(e, M_LN2));
  return (pair){product.high, mul_add(e, like(e, 0x1.abc9e3b39803fp-56), product.low)};
}

// The high part is right even if the result isn't finite.
static pair precise_log(term x) {
  factors parts = factor(x);
  term f = sub(parts.mantissa, like(x, 1)), zero = like(x, 0);
  pair s = pair_divide(f, exact_sum(like(x, 2), f)), z = pair_mul(s, s);
  term tail = mul(z.high, maths_polynomial(z.high, pow_log_f64, COUNT_OF(pow_log_f64)));
  pair cubic =
      pair_add((pair){like(x, 2.0 / 3), like(x, 0x1.5555555555555p-55)}, (pair){tail, zero});
  pair series = pair_mul(s, pair_add((pair){like(x, 2), zero}, pair_mul(z, cubic)));
  return pair_add(times_ln2(parts.exponent), series);
}

// ---- pow ----

static bool is_root(term y) {
  const kir_value *v = y.value->op == KIR_SPLAT ? y.value->args[0] : y.value;
  return v->op == KIR_CONST && fabs(v->constant.real) <= 1;
}

// y log x. A root does not magnify the rounding of log m, so that needs no second part.
static pair scaled_log(term x, term y) {
  pair scale = {y, like(y, 0)};
  if (!is_root(y)) return pair_mul(precise_log(x), scale);
  factors parts = factor(x);
  pair powers = pair_mul(times_ln2(parts.exponent), scale);
  return pair_add(powers, (pair){mul(y, log_of_mantissa(parts.mantissa)), scale.low});
}

static term power_of_size(term size, term y) {
  if (!is_f64(size)) {
    term logarithm = mul(convert(y, PLAN_F64), maths_log(convert(size, PLAN_F64)));
    return convert(maths_exp(logarithm), PLAN_F32);
  }
  pair logarithm = scaled_log(size, y);
  term in_range = less(absolute(logarithm.high), like(y, 1000));
  term low = choose(in_range, logarithm.low, like(y, 0));
  return maths_exp_of_sum(logarithm.high, &low);
}

static term is_whole(term x) { return equal(round_down(x), x); }

term maths_pow(term x, term y) {
  term size = absolute(x), zero = like(x, 0), one = like(x, 1);
  term result = choose(equal(size, one), one, power_of_size(size, y));
  term odd = both(is_whole(y), invert(is_whole(mul(y, like(y, 0.5)))));
  result = choose(odd, times_sign_of(result, x), result);
  term negative = both(less(x, zero), less(like(x, -INFINITY), x));
  result = choose(both(negative, invert(is_whole(y))), like(x, NAN), result);
  return choose(equal(y, zero), one, result);
}
