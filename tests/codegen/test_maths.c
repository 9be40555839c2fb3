// The compiled maths functions against libm's long double ones. The test prints each function's
// worst error. GRADPLAN_MATHS_ROUNDS sets how many batches of arguments it tries.
#include "tests/codegen/ulps.h"

#include "ir/target.h"

#include <float.h>
#include <stdio.h>
#include <string.h>

#define PROMISED_ULPS 4
#define BATCH 32771 // odd, so that a partial vector is tried too

typedef struct function {
  const char *name;
  plan_value (*unary)(plan_value x);
  long double (*unary_reference)(long double x);
  plan_value (*binary)(plan_value x, plan_value y);
  long double (*binary_reference)(long double x, long double y);
} function;

static const function functions[] = {{"exp", plan_exp, expl},
                                     {"expm1", plan_expm1, expm1l},
                                     {"log", plan_log, logl},
                                     {"log1p", plan_log1p, log1pl},
                                     {"sin", plan_sin, sinl},
                                     {"cos", plan_cos, cosl},
                                     {"tanh", plan_tanh, tanhl},
                                     {"erf", plan_erf, erfl},
                                     {"pow", .binary = plan_pow, powl},
                                     {"atan2", .binary = plan_atan2, atan2l},
                                     {"fmod", .binary = plan_fmod, fmodl}};

// ---- Arguments ----

// With both signs. The large ones lie nearest to a multiple of pi / 2, in f32 and in f64.
static const double specials[] = {0,       1,       0.5,           2,
                                  3,       2.5,     INFINITY,      NAN,
                                  FLT_MIN, FLT_MAX, FLT_TRUE_MIN,  0x1p24,
                                  DBL_MIN, DBL_MAX, DBL_TRUE_MIN,  0x1p53,
                                  88.72,   709.78,  0x1.f37c8ap95, 0x1.6ac5b262ca1ffp849,
                                  103.9,   745.1,   0x1.fffffep23, 0x1.fffffffffffffp52};

static double special(int64_t i) { return specials[i / 2 % COUNT_OF(specials)] * (i % 2 ? -1 : 1); }

static double any_argument(bool wide) {
  double unit = test_uniform(-1, 1);
  switch (test_integer(0, 7)) {
  case 0: return ldexp(unit, (int)(wide ? test_integer(-1074, 1024) : test_integer(-149, 128)));
  case 1: return unit * (wide ? 750 : 105); // all that exp can reach
  case 2: return ldexp(unit, (int)test_integer(-30, 40));
  case 3: return copysign(1, unit) + ldexp(test_uniform(-1, 1), (int)test_integer(-40, 0));
  case 4: return round(ldexp(unit, (int)test_integer(1, 34))) * M_PI_2;
  case 5: return unit * 7;
  default: return unit * 2;
  }
}

// For pow, most pairs would overflow or be NaN, so many aim at a finite result instead.
static double any_exponent(double base, bool wide) {
  if (test_integer(0, 2) == 0) return any_argument(wide);
  double exponent = test_uniform(-1, 1) * (wide ? 745 : 104) / log(fabs(base));
  return base < 0 ? round(exponent) : exponent;
}

static void put(const plan_feed *feed, int64_t i, double value) {
  if (feed->dtype == PLAN_F64)
    ((double *)feed->data)[i] = value;
  else
    ((float *)feed->data)[i] = (float)value;
}

static test_tensor tensor_of(const plan_feed *feed) {
  return (test_tensor){feed->dtype, feed->shape, BATCH, (void *)feed->data};
}

// Every pair of special values, then random ones.
static void fill_arguments(const function *f, const plan_feed feeds[2]) {
  bool wide = feeds[0].dtype == PLAN_F64;
  int64_t side = 2 * COUNT_OF(specials);
  for (int64_t i = 0; i < BATCH; i++) {
    put(&feeds[0], i, i < side * side ? special(i) : any_argument(wide));
    double x = test_at(tensor_of(&feeds[0]), i);
    double y = f->binary == plan_pow ? any_exponent(x, wide) : any_argument(wide);
    put(&feeds[1], i, i < side * side ? special(i / side) : y);
  }
}

// ---- Measuring ----

static plan_t *lower(const plan_value *values, int count, int vector_width) {
  plan_entry *entry = plan_entry_new(test_graph());
  for (int i = 0; i < count; i++) plan_output(entry, test_printf("y%d", i), values[i]);
  plan_error err;
  plan_options options = {test_compiled_backend(), .vector_width = vector_width};
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}

static plan_value record(const function *f, plan_dtype dtype) {
  plan_value x = test_input_bytes(dtype, PLAN_SHAPE(BATCH), NULL);
  plan_value y = test_input_bytes(dtype, PLAN_SHAPE(BATCH), NULL);
  return f->unary ? f->unary(x) : f->binary(x, y);
}

static test_tensor run(const plan_t *plan) {
  plan_error err;
  test_tensor result;
  ASSERT_OK(test_run(plan, NULL, &result, &err), err);
  return result;
}

static double worst_error(const function *f, const plan_feed feeds[2], test_tensor result) {
  double worst = 0, allowed = f->binary == plan_fmod ? 0 : PROMISED_ULPS;
  for (int64_t i = 0; i < BATCH; i++) {
    double x = test_at(tensor_of(&feeds[0]), i), y = test_at(tensor_of(&feeds[1]), i);
    long double exact = f->unary ? f->unary_reference(x) : f->binary_reference(x, y);
    double error = error_in_ulps(test_at(result, i), exact, result.dtype == PLAN_F64);
    if (error > allowed)
      ck_abort_msg("%s of %s %a (and %a) is %a, expected %La: %.3g ULP", f->name,
                   plan_dtype_name(result.dtype), x, y, test_at(result, i), exact, error);
    worst = fmax(worst, error);
  }
  return worst;
}

TEST_ROWS_COMPILED(within_the_promised_error, 2 * COUNT_OF(functions)) {
  const function *f = &functions[row / 2];
  plan_value y = record(f, row % 2 ? PLAN_F64 : PLAN_F32);
  plan_t *plan = lower(&y, 1, 0);
  size_t count;
  const plan_feed *feeds = test_feeds(&count);
  test_tensor result = run(plan);
  plan_fetch fetch = plan_fetch_of("y0", result.dtype, result.shape, result.data);
  double worst = 0;
  for (int64_t round = test_setting("GRADPLAN_MATHS_ROUNDS", 3); round > 0; round--) {
    fill_arguments(f, feeds);
    ck_assert_int_eq(plan_run(plan, NULL, feeds, count, &fetch, 1, NULL), PLAN_OK);
    worst = fmax(worst, worst_error(f, feeds, result));
  }
  printf("%-6s %s: %.2f ULP\n", f->name, plan_dtype_name(result.dtype), worst);
  plan_free(plan);
}

// Another width gives each lane other neighbours, and so other turns at the rare branches.
TEST_ROWS(lanes_are_independent, 2 * COUNT_OF(functions)) {
  if (!plan_backend_available(PLAN_CPU, NULL)) return;
  const function *f = &functions[row / 2];
  plan_value y = record(f, row % 2 ? PLAN_F64 : PLAN_F32);
  size_t count;
  fill_arguments(f, test_feeds(&count));
  plan_t *narrow = lower(&y, 1, 4), *wide = lower(&y, 1, 16);
  ASSERT_CLOSE(run(narrow), run(wide), 0);
  plan_free(narrow);
  plan_free(wide);
}

// ---- What a bound in ULPs doesn't say ----

// The first word of 1 / (2 pi) stands for the reduction of huge angles.
TEST(many_sines_share_one_exact_reduction) {
  if (!plan_backend_available(PLAN_CPU, NULL)) return;
  plan_value x = test_random(PLAN_F32, PLAN_SHAPE(100), -1, 1);
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "y", plan_sin(plan_cos(plan_sin(x))));
  char *kernels = plan_stage_text(entry, PLAN_STAGE_KERNEL, NULL, NULL);
  char *module = plan_stage_text(entry, PLAN_STAGE_LLVM, NULL, NULL);
  const char *word = test_printf("%lld", 0x28be60db9391054aLL);
  ASSERT_CONTAINS(module, word);
  ck_assert(!strstr(kernels, word) || !ir_target_host(1, 0).has_fma);
  plan_text_free(kernels);
  plan_text_free(module);
}

// The exponential takes a shorter way where its operand cannot be positive. With the largest
// element at 0, subtracting that changes nothing else.
TEST_ROWS_COMPILED(exp_below_a_peak_has_the_same_bits, 2) {
  plan_dtype dtype = row ? PLAN_F64 : PLAN_F32;
  plan_value x = test_random(dtype, PLAN_SHAPE(16, 1000), row ? -760 : -110, 0);
  x = plan_pad(plan_pad(x, 1, 1, 0, 0), 1, 0, 1, -INFINITY);
  plan_value values[] = {plan_exp(x), plan_exp(plan_sub(x, plan_max_over(x, PLAN_AXES(1), true)))};
  plan_error err;
  plan_options options = plan_options_default();
  options.backend = test_compiled_backend();
  test_tensor results[2];
  ASSERT_OK(test_try_eval(values, 2, &options, results, &err), err);
  ASSERT_CLOSE(results[1], results[0], 0);
}

TEST_ROWS_BACKENDS(landmarks_are_exact, 2) {
  plan_dtype dtype = row ? PLAN_F64 : PLAN_F32;
  plan_value zero = INPUT(dtype, PLAN_SHAPE(1), 0), far = INPUT(dtype, PLAN_SHAPE(1), 1e4);
  plan_value ones[] = {plan_exp(zero), plan_cos(zero),      plan_tanh(far),
                       plan_erf(far),  plan_pow(far, zero), plan_neg(plan_expm1(plan_neg(far)))};
  ASSERT_NEAR(test_eval(plan_concat(ones, COUNT_OF(ones), 0)), 0, 1, 1, 1, 1, 1, 1);
  ASSERT_NEAR(test_eval(plan_pow(INPUT(dtype, PLAN_SHAPE(4), 2, -3, 10, 9),
                                 INPUT(dtype, PLAN_SHAPE(4), 10, 3, 2, 0.5))),
              row ? 4e-16 : 0, 1024, -27, 100, 3);

  plan_value x = test_random(dtype, PLAN_SHAPE(BATCH), -20, 20);
  plan_value bounded[] = {plan_sin(x), plan_cos(x), plan_tanh(x), plan_erf(x)};
  plan_value all = plan_abs(plan_concat(bounded, COUNT_OF(bounded), 0));
  ASSERT_NEAR(test_eval(plan_max_over(all, PLAN_ALL_AXES, false)), 0, 1);
}

// Every half, and the floats at and around every point where rounding to a half changes.
TEST_ROWS_BACKENDS(half_conversions_are_the_interpreters, 2) {
  enum { HALVES = 1 << 16, TOPS = 1 << 20, FLOATS = 3 * TOPS };
  plan_dtype dtype = row ? PLAN_BF16 : PLAN_F16;
  uint16_t *halves = test_alloc(HALVES * sizeof *halves);
  uint32_t *floats = test_alloc(FLOATS * sizeof *floats);
  for (uint32_t i = 0; i < HALVES; i++) halves[i] = (uint16_t)i;
  for (uint32_t i = 0; i < FLOATS; i++) floats[i] = (i / 3 << 12) + i % 3 - 1;
  plan_value casts[] = {plan_cast(test_input_bytes(dtype, PLAN_SHAPE(HALVES), halves), PLAN_F32),
                        plan_cast(test_input_bytes(PLAN_F32, PLAN_SHAPE(FLOATS), floats), dtype)};
  test_tensor actual[2], expected[2];
  plan_error err;
  test_eval_all(casts, 2, actual);
  ASSERT_OK(test_try_eval(casts, 2, &(plan_options){PLAN_INTERP}, expected, &err), err);
  for (int i = 0; i < 2; i++) ASSERT_CLOSE(actual[i], expected[i], 0);
}
