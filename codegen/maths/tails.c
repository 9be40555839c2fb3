// erfc and the inverse of erf, which keep their digits far out in the tails.
#include "codegen/maths/notation.h"

// (erfc(a) e^(a^2) (1 + 2 a) - 1) / t, in t - 1/2, for t = a / (a + 3)
static const double erfc_f32[] = {0.506016195, -1.55451691,   2.72850394,  -3.38270617,  2.95047688,
                                  -1.52652431, -0.0239046253, 0.617416501, -0.0755424201};
static const double erfc_f64[] = {
    0.50601611653945933,    -1.5545166575772409,   2.7285349603268845,    -3.3827473814107014,
    2.9487375335296035,     -1.5257613168982804,   0.0088967243928118299, 0.62973084718666983,
    -0.29245224034073569,   -0.21364346336704299,  0.21191998989309202,   0.088560742116590402,
    -0.13658254946998338,   -0.056080992435120082, 0.088294336901937789,  0.05028640687670103,
    -0.054743480651079486,  -0.048394627745352192, 0.028077390478485519,  0.038139565197451729,
    -0.0083059317803714297, -0.01657934308757433};

// The exponential magnifies an error in a^2 up to 745 times, so it is given that exactly.
term maths_erfc(term x) {
  term a = at_most(absolute(x), pick(x, 10.1, 27.3)), one = like(x, 1);
  term t = divide(a, add(a, like(x, 3)));
  term scaled = mul_add(t, POLYNOMIAL(sub(t, like(x, 0.5)), erfc), one);
  pair exponent = maths_exact_product(a, negate(a));
  term tail = mul(divide(scaled, mul_add(a, like(x, 2), one)),
                  maths_exp_of_sum(exponent.high, &exponent.low));
  return choose(less(x, like(x, 0)), sub(like(x, 2), tail), tail);
}

// erfinv(x) / x: in w - 3.125, and in the tails in sqrt w - 3.25 for f32 or 4.25 for f64
static const double erfinv_f32[] = {
    1.65365469,      0.240158036,     -0.00603427459, -0.000740502321, 0.000187252648,
    -1.39595604e-05, -1.52322627e-06, 4.35582251e-07, -8.72780692e-09, -5.05962561e-09};
static const double erfinv_f64[] = {
    1.6536545626831027,      0.24015818242558826,     -0.0060336708714277543,
    -0.0007407025341539538,  0.00018673420802425646,  -1.3882523395794015e-05,
    -1.3654691844342563e-06, 4.2347881908055271e-07,  -2.9070382775589908e-08,
    -4.1126619797638626e-09, 1.0512183988073231e-09,  -5.4142389171992701e-11,
    -1.297695840771312e-11,  2.6303543723294826e-12,  -8.1170062059950423e-14,
    -3.9989745941938667e-14, 6.594696818173082e-15,   -4.2869029051570329e-17,
    -1.3003882144153346e-16, 1.5760003662810275e-17,  1.144400560548638e-18,
    -3.5755831186426869e-19, -1.0088715843255996e-21, 3.3758876236921637e-21};
static const double erfinv_tail_f32[] = {3.08388567,     1.00525844,     0.00537010282,
                                         -0.00374078262, 0.00249823928,  -0.00174427824,
                                         0.000943190535, -0.000243700546};
static const double erfinv_tail_f64[] = {
    4.0922234236681296,      1.009978277161254,       0.00071274997266024666,
    -0.0006078940273999857,  0.00021217671325857076,  -6.441975149182372e-05,
    2.1980128356848902e-05,  -1.0197660935764796e-05, 5.8072674053102272e-06,
    -3.211140220804031e-06,  1.4901773015172473e-06,  -5.1523815001988702e-07,
    9.3286950415745632e-08,  2.5583920411562989e-08,  -3.0138466982976016e-08,
    1.3462108920944279e-08,  -3.0698372990125777e-09, -2.0465629318098383e-10,
    4.6387557791831335e-10,  -1.8031611326549903e-10, 3.3463596956756751e-11,
    5.2512207058079947e-13,  -3.9834676572415854e-12, 2.0521105640796045e-12,
    -3.2813888018094682e-13, -8.6667849957824486e-14, 3.5198195517698073e-14,
    -2.858909562584972e-15};

// erfinv(x) / x is smooth in w = -log(1 - x^2), and nearly sqrt w where that is large (Giles).
term maths_erfinv(term x) {
  term one = like(x, 1), w = negate(maths_log(mul(sub(one, x), add(one, x))));
  term central = POLYNOMIAL(sub(w, like(x, 3.125)), erfinv);
  term ratio = variable_of(central), is_far = less(like(x, 6.25), w);
  if_any(is_far);
  term far = POLYNOMIAL(sub(unary(OP_SQRT, w), pick(x, 3.25, 4.25)), erfinv_tail);
  assign(ratio, choose(is_far, choose(less(w, like(x, INFINITY)), far, w), central));
  kir_end(x.k);
  return mul(x, current(ratio));
}
