// Fourier transforms against their sums, which are computed here.
#include "tests/numerics/shorthand.h"

#include <complex.h>
#include <float.h>

// Of a long line, about this many results are checked.
#define SAMPLES 60

typedef struct size {
  int64_t outer, n, inner;
  int machine;
} size;

// Every radix, in lanes across each axis, with ragged blocks; lines as matrices, alone and shared;
// and primes that need a convolution.
static const size sizes[] = {{3, 1, 2},        {2, 2, 1},      {1, 7, 3},      {19, 16, 1},
                             {1, 45, 21},      {9, 120, 2, 1}, {5, 77, 1, 2},  {1, 26, 16, 4},
                             {17, 34, 1, 7},   {1, 127, 1},    {1, 64, 1},     {1, 1000, 1},
                             {2, 323, 2, 2},   {3, 131, 1},    {1, 526, 3, 4}, {9, 512, 1, 5},
                             {1, 40960, 1, 3}, {1, 10007, 1}};
#define MOST_POINTS_IN_PRODUCTS 5000

static double complex element(test_tensor t, bool is_complex, int64_t i) {
  return is_complex ? test_at(t, 2 * i) + I * test_at(t, 2 * i + 1) : test_at(t, i);
}

typedef struct transform {
  test_tensor x, y;
  bool from_complex, to_complex;
  double sign, scale;
} transform;

// A half spectrum stands for a whole one, with mirror images.
static double complex input_at(const transform *t, size s, int64_t line, int64_t j) {
  int64_t given = t->x.shape.dims[1], place = j < given ? j : s.n - j;
  double complex z =
      element(t->x, t->from_complex, (line / s.inner * given + place) * s.inner + line % s.inner);
  return j < given ? z : conj(z);
}

static void assert_sums(const transform *t, size s) {
  int64_t kept = t->y.shape.dims[1], lines = s.outer * s.inner;
  double epsilon = t->y.dtype == PLAN_F32 ? FLT_EPSILON : DBL_EPSILON;
  double allowed = 4 * epsilon * t->scale * sqrt((double)s.n) * (2 + log2((double)s.n));
  double complex *roots = test_alloc((size_t)s.n * sizeof *roots);
  for (int64_t j = 0; j < s.n; j++)
    roots[j] = (double complex)cexpl(t->sign * 2 * M_PIl * I * (long double)j / (long double)s.n);
  int64_t step = s.n > 1000 ? kept / SAMPLES : 1;
  for (int64_t line = 0; line < lines; line++) {
    for (int64_t k = (kept - 1) % step; k < kept; k += step) {
      long double complex sum = 0;
      for (int64_t j = 0; j < s.n; j++) sum += input_at(t, s, line, j) * roots[j * k % s.n];
      double complex expected = t->scale * (double complex)(t->to_complex ? sum : creall(sum));
      double complex actual =
          element(t->y, t->to_complex, (line / s.inner * kept + k) * s.inner + line % s.inner);
      if (!(cabs(actual - expected) <= allowed))
        ck_abort_msg("sign %g, complex %d to %d: result %lld of line %lld is off by %g, not %g",
                     t->sign, t->from_complex, t->to_complex, (long long)k, (long long)line,
                     cabs(actual - expected), allowed);
    }
  }
}

TEST_ROWS_BACKENDS(transforms_are_their_sums, COUNT_OF(sizes)) {
  size s = sizes[row];
  if (s.n > MOST_POINTS_IN_PRODUCTS && test_options().backend != PLAN_CPU) return;
  test_plan_for_machine(s.machine);
  plan_dtype dtype = row % 2 ? PLAN_F32 : PLAN_F64;
  plan_shape axes = PLAN_AXES(1);
  plan_value v[6];
  v[0] = test_random(dtype, PLAN_SHAPE(s.outer, s.n, s.inner, 2), -1, 1);
  v[1] = test_random(dtype, PLAN_SHAPE(s.outer, s.n, s.inner), -1, 1);
  v[2] = test_random(dtype, PLAN_SHAPE(s.outer, s.n / 2 + 1, s.inner, 2), -1, 1);
  bool inverse = row % 3 == 0;
  v[3] = (inverse ? plan_ifft : plan_fft)(v[0], axes, PLAN_FFT_ORTHO);
  v[4] = plan_rfft(v[1], axes, PLAN_FFT_BACKWARD);
  v[5] = plan_irfft(v[2], axes, s.n, PLAN_FFT_BACKWARD);
  test_tensor r[6];
  test_interpret_all(v, 3, r);
  test_eval_all(v + 3, 3, r + 3);
  ASSERT_SHAPE(r[4].shape, r[2].shape);
  ASSERT_SHAPE(r[5].shape, r[1].shape);
  assert_sums(&(transform){r[0], r[3], true, true, inverse ? 1 : -1, 1 / sqrt((double)s.n)}, s);
  assert_sums(&(transform){r[1], r[4], false, true, -1, 1}, s);
  assert_sums(&(transform){r[2], r[5], true, false, 1, 1 / (double)s.n}, s);
}

TEST_BACKENDS(the_last_listed_axis_is_halved) {
  plan_value x = INPUT(PLAN_F32, PLAN_SHAPE(3, 2), 1, 2, 3, 5, 8, 13), v[3];
  v[0] = plan_rfft(x, PLAN_AXES(1, 0), PLAN_FFT_FORWARD);
  v[1] = plan_irfft(v[0], PLAN_AXES(-1, -2), 3, PLAN_FFT_FORWARD);
  v[2] = plan_irfft(INPUT(PLAN_F32, PLAN_SHAPE(1, 2), 8, 5), PLAN_ALL_AXES, 4, PLAN_FFT_BACKWARD);
  test_tensor r[3];
  test_eval_all(v, 3, r);
  double root = sqrt(3) / 12;
  ASSERT_VALUES(r[0], 32.0 / 6, 0, -8.0 / 6, 0, -11.5 / 6, 13 * root, 2.5 / 6, -3 * root);
  ASSERT_VALUES(r[1], 1, 2, 3, 5, 8, 13);
  ASSERT_VALUES(r[2], 2, 2, 2, 2);
}

TEST_BACKENDS(a_nan_stays_in_its_line) {
  double values[3 * 12] = {[12] = NAN};
  plan_value x = test_input(PLAN_F32, PLAN_SHAPE(3, 12), values, COUNT_OF(values));
  test_tensor y = test_eval(plan_rfft(x, PLAN_AXES(1), PLAN_FFT_BACKWARD));
  for (int64_t i = 0; i < y.count; i += 2) ck_assert_int_eq(isnan(test_at(y, i)) != 0, i / 14 == 1);
}

TEST(mistakes_are_named) {
  ASSERT_SHAPE(test_eval(plan_rfft(ONES(0, 40), PLAN_AXES(1), 0)).shape, PLAN_SHAPE(0, 21, 2));
  REFUSED(plan_fft(ONES(4, 3), PLAN_AXES(0), 0), PLAN_BAD_SHAPE, "fft: got shape [4,3]");
  REFUSED(plan_ifft(ONES(4, 2), PLAN_AXES(1), 0), PLAN_BAD_SHAPE, "ifft: axis 1 is out of range");
  REFUSED(plan_rfft(ONES(2, 0), PLAN_AXES(1), 0), PLAN_BAD_SHAPE, "rfft: got length 0");
  REFUSED(plan_rfft(ONES((1LL << 30) + 1), PLAN_AXES(0), 0), PLAN_BAD_SHAPE, "1 to 2^30");
  REFUSED(plan_irfft(ONES(4, 2), PLAN_AXES(0), 0, 0), PLAN_INVALID_ARGUMENT, "length = 0");
  REFUSED(plan_rfft(ONES(4), PLAN_AXES(0), 3), PLAN_INVALID_ARGUMENT, "not a plan_fft_norm");
}
