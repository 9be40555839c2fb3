// lgamma and digamma. Both are a polynomial from 1 to 3, reached in one step from just outside,
// and an asymptotic series further on. A negative x is reflected.
#include "codegen/maths/notation.h"

// (sin(pi r) / pi - r) / r^3, in r^2
static const double sin_pi_f32[] = {-1.64493346, 0.811718702, -0.190462887, 0.0247568563};
static const double sin_pi_f64[] = {-1.6449340668482264,     0.81174242528334672,
                                    -0.19075182412170461,    0.026147847808522969,
                                    -0.0023460809189602334,  0.00014842794586340542,
                                    -6.9723440592478452e-06, 2.4526368324698573e-07};

// sin(pi r) / pi, for |r| <= 1/2.
static term sine_of_half_turns(term r) {
  term z = mul(r, r);
  return mul_add(mul(r, z), POLYNOMIAL(z, sin_pi), r);
}

static term past_nearest_whole(term a) { return sub(a, unary(OP_ROUND, a)); }

// ---- lgamma ----

// lgamma(2 + u) / (u (1 + u))
static const double lgamma_f32[] = {
    0.422784328,    -0.10031727,     0.0329649448,    -0.0123849772,  0.00499948487,
    -0.00210205116, 0.000910487957,  -0.000425595295, 0.000195835484, -5.23954768e-05,
    2.02167539e-05, -3.87429427e-05, 1.9319823e-05};
static const double lgamma_f64[] = {
    0.42278433509846713,     -0.1003173016743539,     0.032965000621156981,
    -0.012384192193374451,   0.004998641164622941,    -0.0021081308338257044,
    0.00091537692413141394,  -0.000405707399997335,   0.00018255261433194528,
    -8.3095099381860478e-05, 3.8169083873821943e-05,  -1.7661858862227098e-05,
    8.2212025055081963e-06,  -3.846500841325427e-06,  1.8114845439822627e-06,
    -8.555178789141447e-07,  3.9570560130666703e-07,  -1.8606382395797487e-07,
    1.0446374788041627e-07,  -5.2126641551126853e-08, 5.6693467317013924e-09,
    -7.0836678061286466e-10, 1.6338894808665836e-08,  -8.9965702042917866e-09,
    -4.3629080540906798e-09, 2.4843689635030082e-09,  1.5824363488388833e-09,
    -8.2123085553572792e-10};

// a (lgamma a - (a - 1/2) (log a - 1) - STIRLING_CONSTANT), in 1 / a^2
static const double stirling_f32[] = {0.0833333209, -0.00277606864, 0.000735685462};
static const double stirling_f64[] = {
    0.083333333333331205,   -0.0027777777760798388, 0.00079365039706599935, -0.00059519613670806933,
    0.00083935679665532545, -0.0018374987185045435, 0.0047800751613042312,  -0.0087725638399526983};
#define STIRLING_CONSTANT 0.41893853320467274 // (log 2 pi - 1) / 2

// lgamma(a + 1) = lgamma a + log a, and Gamma(-a) Gamma(1 + a) = -pi / sin(pi a).
term maths_lgamma(term x) {
  term a = absolute(x), one = like(x, 1), is_low = less(a, one), is_middle = less(a, like(x, 3));
  term is_near = less(a, like(x, 4));
  term logarithm = maths_log(choose(both(is_near, invert(is_low)), at_least(sub(a, one), one), a));

  term centre = choose(is_low, one, choose(is_middle, like(x, 2), like(x, 3)));
  term u = sub(a, centre);
  term core = mul(mul(u, sub(a, sub(centre, one))), POLYNOMIAL(u, lgamma));
  term near = mul_add(sub(centre, like(x, 2)), logarithm, core);

  term t = divide(one, a);
  term rest = mul_add(t, POLYNOMIAL(mul(t, t), stirling), like(x, STIRLING_CONSTANT));
  term y = choose(is_near, near, mul_add(sub(a, like(x, 0.5)), sub(logarithm, one), rest));

  term result = variable_of(y), is_negative = less(x, like(x, 0));
  if_any(is_negative);
  term sine = absolute(sine_of_half_turns(past_nearest_whole(a)));
  term reflected = negate(add(maths_log(mul(sine, at_least(a, one))), choose(is_low, core, y)));
  reflected = choose(less(like(x, 0), sine), reflected, like(x, INFINITY));
  assign(result, choose(is_negative, reflected, y));
  kir_end(x.k);
  return current(result);
}

// ---- digamma ----

// digamma(2 + u) / (2 + u - root)
static const double digamma_f32[] = {
    0.785307527,    -0.260738969,    0.10899923,     -0.0495502315,  0.0234580413,
    -0.0113474615,  0.00549003901,   -0.00269590388, 0.00152680557,  -0.000780580158,
    0.000109857669, -3.77895558e-05, 0.000221712238, -0.000115951836};
static const double digamma_f64[] = {
    0.78530753860410529,     -0.2607389546830014,     0.10899991701762617,
    -0.049551032917669248,   0.023447309597731336,    -0.011338432553487363,
    0.0055522541711762307,   -0.0027395728801600208,  0.0013581421927126487,
    -0.00067531340313274201, 0.00033643235733700006,  -0.00016781495548188677,
    8.3779763068772434e-05,  -4.1847304913948366e-05, 2.089136462839212e-05,
    -1.043760691089217e-05,  5.2695647162881342e-06,  -2.6417018727455898e-06,
    1.210520374184281e-06,   -5.9317509160954265e-07, 4.6350958245344111e-07,
    -2.4549838692438319e-07, -5.7897500171782993e-08, 3.9823117028032767e-08,
    1.1620766442673929e-07,  -6.3760008501745921e-08, -3.5962329171883317e-08,
    1.9722127645819837e-08,  1.0238289762158851e-08,  -5.3593491421110435e-09};

// a^2 (digamma a - log a + 1 / 2a), in 1 / a^2
static const double digamma_tail_f32[] = {-0.0833332911, 0.00832946319, -0.00385535322,
                                          0.0027782761};
static const double digamma_tail_f64[] = {
    -0.083333333333320672,  0.0083333333263055833, -0.0039682526043513114, 0.004166533262770924,
    -0.0075680427248196501, 0.02080412209073958,   -0.075910544448184097,  0.3052612127052507,
    -1.0828232357808791,    2.6800053967901811,    -3.2485952303125649};

// digamma(a + 1) = digamma a + 1 / a = digamma(-a) - pi cot(pi a).
term maths_digamma(term x) {
  term a = absolute(x), one = like(x, 1), is_low = less(a, one), t = divide(one, x);
  term root = pick(x, 0x1.762d86p+0, 0x1.762d86356be3fp+0);
  term from_root = sub(sub(a, choose(is_low, sub(root, one), root)),
                       pick(x, 0x1.ab5f20p-27, 0x1.b86a722197829p-54));
  term core = mul(from_root, POLYNOMIAL(sub(a, choose(is_low, one, like(x, 2))), digamma));

  term z = mul(t, t);
  term rest = mul_add(z, POLYNOMIAL(z, digamma_tail), mul(absolute(t), like(x, -0.5)));
  term y = choose(less(a, like(x, 3)), core, add(maths_log(a), rest));
  y = choose(is_low, sub(core, t), y);

  term result = variable_of(y), is_negative = less(x, like(x, 0));
  if_any(is_negative);
  term r = past_nearest_whole(a);
  term cosine = mul(sine_of_half_turns(sub(like(x, 0.5), absolute(r))), like(x, M_PI));
  term reflected = add(choose(is_low, core, sub(y, t)), divide(cosine, sine_of_half_turns(r)));
  reflected = choose(equal(r, like(x, 0)), like(x, NAN), reflected);
  assign(result, choose(is_negative, reflected, y));
  kir_end(x.k);
  return current(result);
}
