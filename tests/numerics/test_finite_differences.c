// Every op's first and second derivatives against central differences in f64. The differences come
// from the interpreter; the derivatives from each backend.
#include "tests/support/support.h"

// A central difference is off by about STEP^2 from truncation and 1e-16 / STEP from rounding.
#define STEP 1e-5
#define TOLERANCE 1e-6
#define MAX_OPERANDS 8

// ---- Operands. Random ones are almost surely further than STEP from any kink. ----

static plan_value operands[MAX_OPERANDS];
static double *operand_data[MAX_OPERANDS];
static size_t operand_count;

static plan_value operand(plan_shape shape, double low, double high) {
  size_t feed_count;
  plan_value x = test_random(PLAN_F64, shape, low, high);
  const plan_feed *feeds = test_feeds(&feed_count);
  operand_data[operand_count] = (double *)feeds[feed_count - 1].data;
  return operands[operand_count++] = x;
}

static plan_value noise_like(plan_value x) {
  return test_random(PLAN_F64, plan_value_shape(x), -1, 1);
}

// ---- The check ----

// The slopes of a plan's two scalar outputs along one element of a feed.
static void measure_slopes(const plan_t *plan, double *element, double out_slopes[2]) {
  double centre = *element;
  test_tensor above[2], below[2];
  plan_error err;
  *element = centre + STEP;
  if (test_run(plan, NULL, above, &err) != PLAN_OK) ck_abort_msg("%s", err.message);
  *element = centre - STEP;
  if (test_run(plan, NULL, below, &err) != PLAN_OK) ck_abort_msg("%s", err.message);
  *element = centre;
  for (int i = 0; i < 2; i++)
    out_slopes[i] = (test_at(above[i], 0) - test_at(below[i], 0)) / (2 * STEP);
}

static plan_t *lower_reference(plan_value loss, plan_value slope) {
  plan_entry *entry = plan_entry_new(test_graph());
  plan_output(entry, "loss", loss);
  plan_output(entry, "slope", slope);
  plan_options options = plan_options_default();
  options.backend = PLAN_INTERP;
  plan_error err;
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  return plan;
}

// The loss bends y, so that even a linear op has a second derivative. Its slope along a random
// direction is what forward mode must give, and is the function that is differentiated again.
static void check_derivatives(plan_value y) {
  size_t n = operand_count;
  plan_value loss = plan_sum(plan_sin(plan_add(y, noise_like(y))));
  plan_value values[2 * MAX_OPERANDS + 2], direction[MAX_OPERANDS];
  plan_value *first = values, *second = values + n, slope = plan_scalar(test_graph(), 0);
  plan_grad(loss, operands, n, first);
  for (size_t i = 0; i < n; i++) {
    direction[i] = noise_like(operands[i]);
    slope = plan_add(slope, plan_sum(plan_mul(first[i], direction[i])));
  }
  plan_grad(slope, operands, n, second);
  values[2 * n] = slope;
  plan_jvp(&loss, 1, operands, direction, n, &values[2 * n + 1]);

  test_tensor results[2 * MAX_OPERANDS + 2];
  test_eval_all(values, 2 * n + 2, results);
  ASSERT_CLOSE(results[2 * n + 1], results[2 * n], 1e-10);

  plan_t *reference = lower_reference(loss, slope);
  for (size_t i = 0; i < n; i++)
    for (int64_t j = 0; j < results[i].count; j++) {
      double slopes[2];
      measure_slopes(reference, &operand_data[i][j], slopes);
      for (size_t order = 0; order < 2; order++) {
        double derivative = test_at(results[order * n + i], j);
        if (!isfinite(derivative) || !test_numbers_match(derivative, slopes[order], TOLERANCE))
          ck_abort_msg("derivative %zu by element %lld of operand %zu is %.10g, expected %.10g",
                       order + 1, (long long)j, i, derivative, slopes[order]);
      }
    }
  plan_free(reference);
}

#define CASE(name, ...)                                                                            \
  TEST_BACKENDS(name) {                                                                            \
    operand_count = 0;                                                                             \
    check_derivatives(__VA_ARGS__);                                                                \
  }

#include "tests/numerics/every_op.h"
