// sin, cos and atan2.
#include "codegen/maths/maths.h"
#include "codegen/maths/notation.h"

// |x| = quadrant * pi / 2 + rest, with |rest| <= pi / 4. Only the quadrant's last two bits count.
typedef struct angle {
  term quadrant, rest;
} angle;

// ---- Reducing an angle of any size, in integers (Payne and Hanek) ----

// The binary digits of 1 / (2 pi), from 64 places before the point.
static const uint64_t turns_per_radian[] = {0,
                                            0x28be60db9391054a,
                                            0x7f09d5f47d4d3770,
                                            0x36d8a5664f10e410,
                                            0x7f9458eaf7aef158,
                                            0x6dc91b8e909374b8,
                                            0x01924bba82746487,
                                            0x3f877ac72c4a69cf,
                                            0xba208d7d4baed121,
                                            0x3a671c09ad17df90,
                                            0x4e64758e60d4ce7d,
                                            0x272117e2ef7e4a0e,
                                            0xc7fe25fff7816603,
                                            0xfbcbc462d6829b47,
                                            0xdb4d9fb3c9f2c26d,
                                            0xd3d18fd9a797fa8b,
                                            0x5d49eeb1faf97c5e,
                                            0xcf41ce7de294a4ba,
                                            0x9afed7ec47e35742,
                                            0x1580cc11bf1edaea};

// The 192 digits from `place` on, which lies within the first `words` words. They are looked up in
// a `table`, or without one, chosen among constants.
static void digits_from(term place, int words, const kir_memory *table, term out_digits[3]) {
  kir_function *k = place.k;
  term word = shift_right(place, 6), offset = bit_and(place, whole(place, 63)), found[4];
  for (int i = 0; i < 4; i++)
    found[i] = table ? (term){k, kir_load(k, table, kir_plus(kir_index_of(k, word.value), i), NULL)}
                     : whole(place, (int64_t)turns_per_radian[i]);
  for (int first = 1; !table && first < words; first++) {
    term is_first = equal(word, whole(word, first));
    for (int i = 0; i < 4; i++)
      found[i] = choose(is_first, whole(word, (int64_t)turns_per_radian[first + i]), found[i]);
  }
  term spare = sub(whole(offset, 63), offset);
  for (int i = 0; i < 3; i++)
    out_digits[i] = bit_or(binary(OP_SHL, found[i], offset),
                           binary(OP_SHR, shift_right(found[i + 1], 1), spare));
}

// The upper 64 bits of the unsigned product.
static term product_top(term a, term b) {
  term a0 = low_bits(a, 32), a1 = shift_right(a, 32), b0 = low_bits(b, 32), b1 = shift_right(b, 32);
  term first = add(mul(a1, b0), shift_right(mul(a0, b0), 32));
  term second = add(mul(a0, b1), low_bits(first, 32));
  return add(mul(a1, b1), add(shift_right(first, 32), shift_right(second, 32)));
}

// For a = m 2^e with a whole m, the digits before place e add only whole turns. The next 192 give
// the fraction of a turn to 128 bits, of which at most 64 cancel. Takes an f64 of 1 or more.
static angle reduce_exactly(term a, int largest_exponent, const kir_memory *table) {
  term m = bit_or(low_bits(bits_of(a), 52), whole(bits_of(a), (int64_t)1 << 52));
  term place = add(shift_right(bits_of(a), 52), whole(m, 64 - 1023 - 52)), digits[3];
  digits_from(place, (largest_exponent + 64 - 52) / 64 + 1, table, digits);
  term u = mul(m, digits[1]), v = product_top(m, digits[2]), low = add(u, v);
  term carry =
      shift_right(add(add(shift_right(u, 1), shift_right(v, 1)), low_bits(bit_and(u, v), 1)), 63);
  term high = add(add(mul(m, digits[0]), product_top(m, digits[1])), carry);

  // Without its quadrant the fraction is signed. It goes to f64 in three exact pieces.
  term rest = shift_left(high, 2);
  term pieces[] = {sub(rest, low_bits(rest, 11)),
                   bit_or(shift_left(low_bits(rest, 11), 40), shift_right(low, 22)),
                   low_bits(low, 22)};
  term turns = mul(convert(pieces[0], PLAN_F64), like(a, 0x1p-66));
  turns = mul_add(convert(pieces[1], PLAN_F64), like(a, 0x1p-106), turns);
  turns = mul_add(convert(pieces[2], PLAN_F64), like(a, 0x1p-128), turns);
  term nan_unless_finite = sub(a, a);
  return (angle){shift_right(add(high, whole(high, (int64_t)1 << 61)), 62),
                 mul_add(turns, like(a, 2 * M_PI), nan_unless_finite)};
}

// ---- sin and cos ----

#define HUGE_ANGLE_F32 0x1p17
#define HUGE_ANGLE_F64 0x1p32

// Subtracts pi / 2 in three parts. That needs exact products, and an angle that isn't huge.
static angle reduce(term a) {
  term shifter = whole_shifter(a, 0), rounded = mul_add(a, like(a, M_2_PI), shifter);
  term n = sub(rounded, shifter);
  term r = mul_add(n, pick(a, -0x1.921fb6p0, -0x1.921fb54442d18p0), a);
  r = mul_add(n, pick(a, 0x1.777a5cp-25, -0x1.1a62633145c07p-54), r);
  r = mul_add(n, pick(a, 0x1.ee59dap-50, 0x1.f1976b7ed8fbcp-110), r);
  return (angle){bits_of(rounded), r};
}

// (sin r - r) / r^3 and (cos r - 1) / r^2, in r^2
static const double sin_f32[] = {-0.166666538, 0.0083320979, -0.00019506026};
static const double sin_f64[] = {-0.16666666666666624,    0.008333333333320321,
                                 -0.0001984126982806186,  2.75573130671989e-06,
                                 -2.5050657911378265e-08, 1.589087412618438e-10};
static const double cos_f32[] = {-0.499998838, 0.0416555591, -0.00135875342};
static const double cos_f64[] = {-0.5,
                                 0.04166666666666658,
                                 -0.0013888888888870827,
                                 2.4801587287364504e-05,
                                 -2.755731372646587e-07,
                                 2.0875636600108344e-09,
                                 -1.1355091135325968e-11};

// By quadrant, the sine is sin r, cos r, -sin r or -cos r. The cosine is one quadrant ahead.
static term wave_of(ir_op op, angle x) {
  if (op == OP_COS) x.quadrant = add(x.quadrant, whole(x.quadrant, 1));
  term r = x.rest, z = mul(r, r);
  term sine = mul_add(mul(r, z), POLYNOMIAL(z, sin), r);
  term cosine = mul_add(z, POLYNOMIAL(z, cos), like(r, 1));
  term even = equal(low_bits(x.quadrant, 1), whole(x.quadrant, 0));
  term half_turns = shift_left(x.quadrant, is_f64(r) ? 62 : 30);
  return times_sign_of(choose(even, sine, cosine), float_of(half_turns));
}

kir_function *maths_far_angles(arena *a, const ir_target *target) {
  kir_function *k = kir_function_new(a, target);
  const kir_memory *values = kir_scratch(k, PLAN_F64, 2 * KIR_MAX_LANES);
  const kir_memory *table = kir_scratch(k, PLAN_I64, COUNT_OF(turns_per_radian));
  for (int i = 0; i < COUNT_OF(turns_per_radian); i++)
    kir_store(k, table, kir_fixed(i), kir_int(k, PLAN_I64, (int64_t)turns_per_radian[i]));
  kir_index lane = kir_tasks(k, KIR_MAX_LANES);
  term x = {k, kir_load(k, values, lane, NULL)};
  if_any(less(like(x, HUGE_ANGLE_F32), x));
  angle exact = reduce_exactly(x, exponent_bias(x), table);
  kir_store(k, values, lane, wave_of(OP_SIN, exact).value);
  kir_store(k, values, kir_plus(lane, KIR_MAX_LANES), wave_of(OP_COS, exact).value);
  kir_end(k);
  kir_end(k);
  return k;
}

// Without FMA, most angles need the exact reduction. A GPU's kernels make no calls.
static angle reduce_in_line(term a, term huge) {
  angle near = reduce(a);
  term quadrant = variable_of(near.quadrant), rest = variable_of(near.rest);
  if_any(huge);
  angle exact = reduce_exactly(convert(a, PLAN_F64), exponent_bias(a), NULL);
  assign(quadrant, choose(huge, convert(exact.quadrant, dtype_of(bits_of(a))), near.quadrant));
  assign(rest, choose(huge, convert(exact.rest, dtype_of(a)), near.rest));
  kir_end(a.k);
  return (angle){current(quadrant), current(rest)};
}

// The exact reduction takes ten times as long to compile as the rest, so it is a call if it can be.
static term wave(ir_op op, term a) {
  term huge = less(has_fma(a) ? pick(a, HUGE_ANGLE_F32, HUGE_ANGLE_F64) : like(a, 2), a);
  if (!has_fma(a) || a.k->target->has_thread_blocks) return wave_of(op, reduce_in_line(a, huge));
  term near = wave_of(op, reduce(a)), result = variable_of(near);
  if_any(huge);
  assign(result, choose(huge, convert(unary(op, convert(a, PLAN_F64)), dtype_of(a)), near));
  kir_end(a.k);
  return current(result);
}

term maths_sin(term x) { return times_sign_of(wave(OP_SIN, absolute(x)), x); }
term maths_cos(term x) { return wave(OP_COS, absolute(x)); }

// ---- atan2 ----

// (atan t - t) / t^3, in t^2
static const double atan_f32[] = {-0.333331674,  0.199941471,  -0.142142847, 0.106792226,
                                  -0.0758115426, 0.0435600951, -0.016585093, 0.0029755428};
static const double atan_f64[] = {
    -0.33333333333333093,   0.19999999999955462,   -0.14285714282803025,   0.11111111013653631,
    -0.09090907119001705,   0.07692281159222582,   -0.066664142182382,     0.058805818579020494,
    -0.0525371749146021,    0.0472281155693106,    -0.04219862987295939,   0.036641580686323505,
    -0.029877769973183244,  0.021918169235866456,  -0.013802445761227928,  0.007100363109271863,
    -0.0028209454183734366, 0.0008033834328784309, -0.0001449082481782354, 1.2374778744706772e-05};

// The angle within the first eighth of the circle, reflected to where the point is.
term maths_atan2(term y, term x) {
  term rise = absolute(y), run = absolute(x), steep = less(run, rise);
  term t = divide(choose(steep, run, rise), choose(steep, rise, run));
  t = choose(equal(rise, run), choose(equal(run, like(x, 0)), run, like(x, 1)), t); // 0/0, inf/inf
  term z = mul(t, t), result = mul_add(mul(t, z), POLYNOMIAL(z, atan), t);
  result = choose(steep, sub(like(x, M_PI_2), result), result);
  term leftward = less(bits_of(x), whole(bits_of(x), 0));
  return times_sign_of(choose(leftward, sub(like(x, M_PI), result), result), y);
}
