// The exponential, and the functions that are made of it: expm1, tanh and erf.
#include "codegen/maths/maths.h"
#include "codegen/maths/notation.h"

// ---- exp and expm1: with x = n ln 2 + r and |r| <= ln 2 / 2, e^x = 2^n e^r ----

// ln 2 is taken in two parts. The first is so short that its product with n is exact.
static term remove_ln2s(term x, term n) {
  x = mul_add(n, pick(x, -0x1.62ep-1, -0x1.62e42ffp-1), x);
  return mul_add(n, pick(x, -0x1.0bfbe8e7bcd5ep-15, 0x1.718432a1b0e26p-35), x);
}

// 2^(k - bias), for the whole number k in the low bits of `rounded`.
static term power_of_two(term rounded) {
  return float_of(shift_left(bits_of(rounded), fraction_bits(rounded)));
}

// (e^r - 1) / r
static const double exp_f32[] = {0.999999702, 0.499991477, 0.166676372, 0.0418981016, 0.0082903197};
static const double exp_f64[] = {1,
                                 0.5000000000000012,
                                 0.16666666666666216,
                                 0.04166666666651735,
                                 0.008333333333549811,
                                 0.0013888888946486369,
                                 0.0001984126943666679,
                                 2.4801490489388666e-05,
                                 2.7557626646777903e-06,
                                 2.763108945112203e-07,
                                 2.4991509665577435e-08};

term maths_exp_of_sum(term high, const term *low) {
  term x = at_most(at_least(high, pick(high, -104, -746)), pick(high, 89, 710));
  term shifter = whole_shifter(x, 2 * exponent_bias(x));
  term rounded = mul_add(x, like(x, M_LOG2E), shifter);
  term r = remove_ln2s(x, sub(rounded, shifter));
  if (low) r = add(r, *low);
  term fraction = mul_add(POLYNOMIAL(r, exp), r, like(x, 1));

  // 2^n may be beyond the normal numbers when the result isn't, so it is applied in two halves.
  // Their biased exponents are floor(k / 2) and the rest, for k = n + 2 * bias.
  term k = bits_of(rounded);
  term first = bit_and(shift_left(k, fraction_bits(x) - 1), bits_of(like(x, INFINITY)));
  term second = sub(shift_left(k, fraction_bits(x)), first);
  return mul(mul(fraction, float_of(first)), float_of(second));
}

term maths_exp(term x) { return maths_exp_of_sum(x, NULL); }

// The bits of e^x + 1 in fewer steps: beside the 1, a subnormal e^x is nothing. 2^n is halved,
// since it alone may overflow, and the coefficients make up for that.
kir_value *maths_exp_plus_one(kir_function *k, kir_value *value) {
  term x = {k, value};
  double doubled[COUNT_OF(exp_f64)] = {0};
  int count = is_f64(x) ? COUNT_OF(exp_f64) : COUNT_OF(exp_f32);
  for (int i = 0; i < count; i++) doubled[i] = 2 * (is_f64(x) ? exp_f64 : exp_f32)[i];

  x = at_most(at_least(x, like(x, -40)), pick(x, 89, 710));
  term shifter = whole_shifter(x, exponent_bias(x) - 1);
  term rounded = mul_add(x, like(x, M_LOG2E), shifter), r = remove_ln2s(x, sub(rounded, shifter));
  term fraction = mul_add(maths_polynomial(r, doubled, count), r, like(x, 2));
  return mul_add(fraction, power_of_two(rounded), like(x, 1)).value;
}

// Here 2^(n + 64) is always a normal number, and the coefficients make up for it.
kir_value *maths_exp_up_to_zero(kir_function *k, kir_value *value) {
  enum { LIFT = 64 };
  term x = {k, value};
  double lowered[1 + COUNT_OF(exp_f64)] = {ldexp(1, -LIFT)};
  int count = is_f64(x) ? COUNT_OF(exp_f64) : COUNT_OF(exp_f32);
  for (int i = 0; i < count; i++) lowered[1 + i] = (is_f64(x) ? exp_f64 : exp_f32)[i] * lowered[0];

  x = at_least(x, pick(x, -104, -746));
  term shifter = whole_shifter(x, exponent_bias(x) + LIFT);
  term rounded = mul_add(x, like(x, M_LOG2E), shifter), r = remove_ln2s(x, sub(rounded, shifter));
  term fraction = mul_add(maths_polynomial(r, lowered + 1, count), r, like(x, lowered[0]));
  return mul(fraction, power_of_two(rounded)).value;
}

// (e^r - 1 - r) / r^2
static const double expm1_f32[] = {0.49999997, 0.166665435, 0.0416672006, 0.00836653728,
                                   0.00138825015};
static const double expm1_f64[] = {0.5,
                                   0.16666666666666677,
                                   0.04166666666666651,
                                   0.008333333333321669,
                                   0.001388888888896223,
                                   0.0001984126988603037,
                                   2.480158717288179e-05,
                                   2.75572443014769e-06,
                                   2.7557402288478696e-07,
                                   2.5109006762936468e-08,
                                   2.0875459647818104e-09};

// 2^n (e^r - 1) + (2^n - 1), halved on the way, since 2^n alone may overflow.
term maths_expm1(term x) {
  term clamped = at_most(at_least(x, like(x, -40)), pick(x, 89, 710));
  term shifter = whole_shifter(x, exponent_bias(x) - 1);
  term rounded = mul_add(clamped, like(x, M_LOG2E), shifter);
  term r = remove_ln2s(clamped, sub(rounded, shifter));
  term growth = mul_add(mul(r, r), POLYNOMIAL(r, expm1), r), scale = power_of_two(rounded);
  term half = mul_add(scale, growth, sub(scale, like(x, 0.5)));
  // Halving would cost a subnormal its last bit, and the sum loses the sign of a zero.
  return choose(less(absolute(x), like(x, 0x1p-60)), x, add(half, half));
}

// ---- tanh and erf: both are odd, and approach 1 exponentially ----

// ((e^2r - 1) / 2 - r) / r^2
static const double tanh_f32[] = {0.99999994, 0.666661739, 0.333337605, 0.133864596, 0.0444240049};
static const double tanh_f64[] = {1.0,
                                  0.6666666666666671,
                                  0.3333333333333321,
                                  0.1333333333331467,
                                  0.04444444444467913,
                                  0.012698412727059436,
                                  0.003174603158128869,
                                  0.0007054654541178086,
                                  0.00014109389971701092,
                                  2.5711622925246943e-05,
                                  4.275294135873148e-06};

// q / (q + 1), for q = (e^2a - 1) / 2 and a = |x| = n ln 2 / 2 + r. The larger n is, the less an
// error in r matters, so one part of ln 2 will do.
term maths_tanh(term x) {
  term a = at_most(absolute(x), pick(x, 10, 20)), shifter = whole_shifter(x, exponent_bias(x));
  term rounded = mul_add(a, like(x, 2 * M_LOG2E), shifter), scale = power_of_two(rounded);
  term r = mul_add(sub(rounded, shifter), like(x, -M_LN2 / 2), a);
  term growth = mul_add(mul(r, r), POLYNOMIAL(r, tanh), r);
  term q = mul_add(scale, growth, mul_add(scale, like(x, 0.5), like(x, -0.5)));
  return times_sign_of(divide(q, add(q, like(x, 1))), x);
}

// (2^r - 1) / r
static const double exp2m1_f32[] = {0.693147182,   0.240226492,   0.0555035733,
                                    0.00961823761, 0.00133907353, 0.000154035253};
static const double exp2m1_f64[] = {
    0.6931471805599453,     0.24022650695910072,    0.055504108664821625,   0.009618129107628437,
    0.0013333558146406627,  0.00015403530393466139, 1.5252733841382105e-05, 1.3215486721381586e-06,
    1.0178057167555014e-07, 7.05493226305961e-09,   4.455805125676753e-10,  2.567844109403449e-11};

// log2(erfc(a)) / a
static const double erf_f32[] = {-1.62790704,     -0.918444693,   -0.148321584,   0.0278522745,
                                 -0.000265220209, -0.00182807876, 0.000557319494, -5.97488324e-05};
static const double erf_f64[] = {
    -1.627907028611115,      -0.9184481885265554,     -0.14826952512387692,
    0.027596515662114046,    0.00030180378680996024,  -0.002447105692825611,
    0.0008513563262046371,   -3.728020854452864e-05,  -9.318962863592006e-05,
    4.318331686511444e-05,   -5.389002511603459e-06,  -3.5041849764505465e-06,
    1.9350085880925078e-06,  -2.850812500125616e-08,  -4.892799488599101e-07,
    3.546566554945004e-07,   -1.5721542188415699e-07, 5.10302716875363e-08,
    -1.2711796487517962e-08, 2.4490609550538214e-09,  -3.6016092298145965e-10,
    3.915601607640743e-11,   -2.9670562363206173e-12, 1.3983910079636255e-13,
    -3.0835656569549568e-15};

// 1 - 2^(n + r) = (1 - 2^n) - 2^n (2^r - 1), for n + r = log2(erfc |x|). At the end of the
// polynomial's range, that rounds to 1.
term maths_erf(term x) {
  term a = at_most(absolute(x), pick(x, 3.95, 5.93)), rate = POLYNOMIAL(a, erf);
  term shifter = whole_shifter(x, exponent_bias(x)), rounded = mul_add(a, rate, shifter);
  term r = mul_add(a, rate, sub(shifter, rounded)), scale = power_of_two(rounded);
  term size = mul_add(negate(mul(scale, r)), POLYNOMIAL(r, exp2m1), sub(like(x, 1), scale));
  return times_sign_of(size, x);
}
