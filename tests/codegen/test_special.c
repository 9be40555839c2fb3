// The special functions, nextafter and powers by constants, against long double. The test prints
// each function's worst error.
#include "tests/codegen/ulps.h"

#include <stdio.h>
#include <string.h>

#define SPECIAL_ULPS 6
#define POWER_ULPS 4
#define BATCH 20011

// ---- References that libm lacks ----

// The sum of (x + j)^-s over every j, which for s = 1 is short of an infinite constant: -digamma.
static long double zeta(int s, long double x) {
  static const long double bernoulli[] = {1.0L / 6, -1.0L / 30, 1.0L / 42, -1.0L / 30, 5.0L / 66};
  long double sum = 0;
  while (x < 100) {
    long double power = x;
    for (int i = 1; i < s; i++) power *= x;
    sum += 1 / power;
    x++;
  }
  long double term = powl(x, -s);
  sum += (s == 1 ? -logl(x) : term * x / (s - 1)) + term / 2;
  term *= s / x / 2;
  for (int k = 1; k <= COUNT_OF(bernoulli); k++) {
    sum += bernoulli[k - 1] * term;
    term *= (s + 2 * k - 1) * (s + 2 * k) / (x * x * (2 * k + 1) * (2 * k + 2));
  }
  return sum;
}

static long double digammal(long double x) { return -zeta(1, x); }
static long double trigammal(long double x) { return zeta(2, x); }
static long double polygamma4l(long double x) { return -24 * zeta(5, x); }
static plan_value trigamma(plan_value x) { return plan_polygamma(1, x); }
static plan_value polygamma4(plan_value x) { return plan_polygamma(4, x); }

// Newton's method approaches these concave functions' roots from one side.
static long double erfinvl(long double x) {
  long double a = fabsl(x), y = 0;
  for (int i = 0; i < 12; i++) {
    long double slope = 2 / sqrtl(acosl(-1)) * expl(-y * y);
    y += a < 0.5 ? (a - erfl(y)) / slope : logl(erfcl(y) / (1 - a)) * erfcl(y) / slope;
  }
  return copysignl(y, x);
}

// ---- Arguments ----

static double any_sign(double x) { return test_integer(0, 1) ? x : -x; }

static double for_erfc(bool wide) {
  return test_integer(0, 1) ? test_uniform(-4, wide ? 28 : 11)
                            : any_sign(exp(test_uniform(-20, 1)));
}

static double for_erfinv(bool wide) {
  if (test_integer(0, 1)) return any_sign(1 - exp2(-test_uniform(0, wide ? 53 : 24)));
  return any_sign(test_integer(0, 1) ? test_uniform(0, 0.99) : exp(-test_uniform(1, 80)));
}

static double for_gamma(bool wide) {
  switch (test_integer(0, 3)) {
  case 0: return exp(test_uniform(-1, 1) * (wide ? 100 : 30));
  case 1: return (double)test_integer(1, 2) + any_sign(exp(-test_uniform(1, 15)));
  case 2: return floor(test_uniform(-30, 0)) + test_uniform(0.001, 0.999);
  default: return test_uniform(0, 9);
  }
}

static const struct function {
  const char *name;
  plan_value (*record)(plan_value x);
  long double (*reference)(long double x);
  double (*argument)(bool wide);
} functions[] = {{"erfc", plan_erfc, erfcl, for_erfc},
                 {"erfinv", plan_erfinv, erfinvl, for_erfinv},
                 {"lgamma", plan_lgamma, lgammal, for_gamma},
                 {"digamma", plan_digamma, digammal, for_gamma},
                 {"trigamma", trigamma, trigammal, for_gamma},
                 {"polygamma4", polygamma4, polygamma4l, for_gamma}};

// Below 0 the gamma functions are a difference, of which `size` is the larger term. The error then
// counts in its last place. So it does at digamma's root, where the reference has too few digits.
static double error_of(const struct function *f, double x, double actual, bool wide) {
  long double exact = f->reference(x), size = 0;
  if (f->argument == for_gamma && x < 0) size = fmaxl(fabsl(f->reference(1 - x)), 1);
  if (f->record == plan_digamma && wide) size = fmaxl(size, 0.02);
  if (fabsl(exact) >= size) return error_in_ulps(actual, exact, wide);
  return (double)ldexpl(fabsl(actual - exact), (wide ? 52 : 23) - ilogbl(size));
}

TEST_ROWS_BACKENDS(within_the_stated_error, 2 * COUNT_OF(functions)) {
  const struct function *f = &functions[row / 2];
  bool wide = row % 2;
  double *arguments = test_alloc(BATCH * sizeof *arguments), worst = 0;
  for (int i = 0; i < BATCH; i++) {
    double x = f->argument(wide);
    arguments[i] = wide ? x : (float)x;
  }
  plan_dtype dtype = wide ? PLAN_F64 : PLAN_F32;
  test_tensor y = test_eval(f->record(test_input(dtype, PLAN_SHAPE(BATCH), arguments, BATCH)));
  // A polygamma of order n magnifies a rounding of its argument n + 1 times.
  double allowed = SPECIAL_ULPS * (f->record == trigamma ? 2 : f->record == polygamma4 ? 5 : 1);
  for (int i = 0; i < BATCH; i++) {
    double error = error_of(f, arguments[i], test_at(y, i), wide);
    if (error > allowed)
      ck_abort_msg("%s of %s %.17g is %.17g: %.3g ULP", f->name, plan_dtype_name(dtype),
                   arguments[i], test_at(y, i), error);
    worst = fmax(worst, error);
  }
  printf("%-10s %s: %.2f ULP\n", f->name, plan_dtype_name(dtype), worst);
}

TEST_ROWS_BACKENDS(poles_and_ends_are_pytorchs, 2) {
  plan_value x =
      INPUT(row ? PLAN_F64 : PLAN_F32, PLAN_SHAPE(8), 0, -0.0, 1, -1, 2, INFINITY, -INFINITY, NAN);
  plan_value values[] = {plan_erfc(x), plan_erfinv(x), plan_lgamma(x), plan_digamma(x),
                         trigamma(x)};
  test_tensor y[COUNT_OF(values)];
  test_eval_all(values, COUNT_OF(values), y);
  double inf = INFINITY, euler = 0.5772156649015329, zeta2 = M_PI * M_PI / 6;
  ASSERT_VALUES(y[0], 1, 1, erfc(1), erfc(-1), erfc(2), 0, 2, NAN);
  ASSERT_VALUES(y[1], 0, 0, inf, -inf, NAN, NAN, NAN, NAN);
  ASSERT_NEAR(y[2], 0, inf, inf, 0, inf, 0, inf, inf, NAN);
  ASSERT_VALUES(y[3], -inf, inf, -euler, NAN, 1 - euler, inf, NAN, NAN);
  ASSERT_VALUES(y[4], inf, inf, zeta2, inf, zeta2 - 1, 0, NAN, NAN);
}

static const double edges[] = {0,       -0.0,         1,        -1,        FLT_MAX, -FLT_TRUE_MIN,
                               DBL_MAX, DBL_TRUE_MIN, INFINITY, -INFINITY, NAN,     -2.5};

TEST_ROWS_BACKENDS(nextafter_is_libms, 2) {
  plan_dtype dtype = row ? PLAN_F64 : PLAN_F32;
  plan_value x = test_input(dtype, PLAN_SHAPE(COUNT_OF(edges)), edges, COUNT_OF(edges));
  test_tensor y = test_eval(plan_nextafter(plan_unsqueeze(x, 1), x)), given = test_eval(x);
  for (int i = 0; i < y.count; i++) {
    double from = test_at(given, i / COUNT_OF(edges)), to = test_at(given, i % COUNT_OF(edges));
    double expected = row ? nextafter(from, to) : nextafterf((float)from, (float)to);
    ck_assert_msg(error_in_ulps(test_at(y, i), expected, row) == 0, "from %a to %a", from, to);
  }
  x = INPUT(row ? PLAN_BF16 : PLAN_F16, PLAN_SHAPE(2), 1, 0);
  ASSERT_NEAR(test_eval(plan_nextafter(x, plan_scalar(test_graph(), -1))), 0,
              1 - (row ? 0x1p-8 : 0x1p-11), row ? -0x1p-133 : -0x1p-24);
}

TEST_ROWS_COMPILED(constant_roots_are_as_exact_as_other_powers, 2) {
  static const double exponents[] = {0.2, -0.2, 1.0 / 3, 0.999, -0.97, 1e-9, 1.3};
  enum { COUNT = 4001 };
  double *bases = test_alloc(COUNT * sizeof *bases);
  for (int i = 0; i < COUNT; i++) {
    double reach = i % 2 ? 2 : row ? 1080 : 150;
    bases[i] = i < COUNT_OF(edges) ? edges[i] : exp2(test_uniform(-reach, reach));
  }
  plan_value x = test_input(row ? PLAN_F64 : PLAN_F32, PLAN_SHAPE(COUNT), bases, COUNT);
  test_tensor given = test_eval(x);
  for (int e = 0; e < COUNT_OF(exponents); e++) {
    double exponent = row ? exponents[e] : (double)(float)exponents[e];
    test_tensor y = test_eval(plan_pow(x, plan_scalar(test_graph(), exponent)));
    for (int i = 0; i < COUNT; i++) {
      double error = error_in_ulps(test_at(y, i), powl(test_at(given, i), exponent), row);
      if (error > POWER_ULPS)
        ck_abort_msg("%a^%g is off by %.3g ULP", test_at(given, i), exponent, error);
    }
  }
}

TEST_ROWS_COMPILED(small_powers_are_as_exact_without_pow, 2) {
  static const double exponents[] = {0.5, -0.5, 1.5, -1.5, 2.5, -2,    -3,
                                     5,   6,    7,   -12,  9.5, -31.5, 32};
  enum { COUNT = 4001 };
  double *bases = test_alloc(COUNT * sizeof *bases);
  for (int i = 0; i < COUNT; i++) {
    double reach = (row ? 1080 : 150) / (double)test_integer(1, 32);
    bases[i] = i < COUNT_OF(edges) ? edges[i] : any_sign(exp2(test_uniform(-reach, reach)));
  }
  plan_value x = test_input(row ? PLAN_F64 : PLAN_F32, PLAN_SHAPE(COUNT), bases, COUNT);
  plan_value powers[COUNT_OF(exponents)];
  plan_entry *entry = plan_entry_new(test_graph());
  for (int i = 0; i < COUNT_OF(exponents); i++) {
    powers[i] = plan_pow(x, plan_scalar(test_graph(), exponents[i]));
    plan_output(entry, test_printf("y%d", i), powers[i]);
  }
  plan_options options = test_options();
  char *passes = plan_stage_text(entry, PLAN_STAGE_PASSES, &options, NULL);
  ck_assert_msg(passes && !strstr(passes, "pow"), "%s", passes);
  plan_text_free(passes);

  test_tensor y[COUNT_OF(exponents)], given = test_eval(x);
  test_eval_all(powers, COUNT_OF(exponents), y);
  for (int e = 0; e < COUNT_OF(exponents); e++)
    for (int i = 0; i < COUNT; i++) {
      double error = error_in_ulps(test_at(y[e], i), powl(test_at(given, i), exponents[e]), row);
      if (error > POWER_ULPS)
        ck_abort_msg("%a^%g is off by %.3g ULP", test_at(given, i), exponents[e], error);
    }
}
