// Fits the four rates of a predator and prey model to observed populations, in f64.
//
// The solver is a scan, so it compiles once however many steps it takes. The gradient and the
// Hessian of the misfit go through it, and drive Newton's method to the rates that made the data.
#include <gradplan.h>
#include <math.h>
#include <stdio.h>

enum { RATES = 4, STEPS = 200, MAX_TRIALS = 60 };
static const double time_step = 0.025;
static const double true_rates[RATES] = {1.5, 1.0, 3.0, 1.0};

// ---- The model ----

// For populations p = (prey, predators) and rates (a, b, c, d):
//   prey' = prey (a - b predators), predators' = predators (d prey - c).
static plan_value slope(plan_value p, plan_value rates) {
  plan_value prey = plan_select(p, 0, 0), predators = plan_select(p, 0, 1);
  plan_value growth[] = {
      plan_sub(plan_select(rates, 0, 0), plan_mul(plan_select(rates, 0, 1), predators)),
      plan_sub(plan_mul(plan_select(rates, 0, 3), prey), plan_select(rates, 0, 2))};
  return plan_mul(p, plan_stack(growth, 2, 0));
}

// p + time * k
static plan_value advance(plan_value p, plan_value k, double time) {
  return plan_add(p, plan_mul(k, plan_scalar(plan_value_graph(p), time)));
}

// One Runge-Kutta step. It carries the populations on, and also stacks them.
static void solver_step(void *context, const plan_value *args, plan_value *out_results) {
  plan_value rates = *(const plan_value *)context, p = args[0];
  plan_value k1 = slope(p, rates);
  plan_value k2 = slope(advance(p, k1, time_step / 2), rates);
  plan_value k3 = slope(advance(p, k2, time_step / 2), rates);
  plan_value k4 = slope(advance(p, k3, time_step), rates);
  p = advance(advance(p, plan_add(k1, k4), time_step / 6), plan_add(k2, k3), time_step / 3);
  out_results[0] = out_results[1] = p;
}

// The populations after each step: [STEPS, 2].
static plan_value simulate(plan_value rates) {
  plan_graph *g = plan_value_graph(rates);
  plan_value start = plan_full(g, PLAN_F64, PLAN_SHAPE(2), 1), results[2];
  plan_scan(g, plan_function_of(solver_step, &rates, 1, 2), &start, 1, STEPS, NULL, results);
  return results[1];
}

static plan_t *compile_misfit(plan_error *err) {
  plan_graph *g = plan_graph_new();
  plan_value rates = plan_input(g, "rates", PLAN_F64, PLAN_SHAPE(RATES)), gradient;
  plan_value observed = simulate(plan_constant(g, PLAN_F64, PLAN_SHAPE(RATES), true_rates));
  plan_value misfit = plan_mean(plan_square(plan_log(plan_div(simulate(rates), observed))));
  plan_grad(misfit, &rates, 1, &gradient);

  plan_entry *entry = plan_entry_new(g);
  plan_output(entry, "misfit", misfit);
  plan_output(entry, "gradient", gradient);
  plan_output(entry, "hessian", plan_hessian(misfit, rates));
  plan_options options = plan_options_default();
  options.backend = PLAN_AUTO;
  plan_t *plan = plan_lower(entry, &options, err);
  plan_graph_free(g);
  return plan;
}

// ---- Newton's method ----

typedef struct point {
  double rates[RATES], misfit, gradient[RATES], hessian[RATES][RATES];
} point;

static bool evaluate(const plan_t *plan, point *p, plan_error *err) {
  plan_feed feed = plan_feed_of("rates", PLAN_F64, PLAN_SHAPE(RATES), p->rates);
  plan_fetch fetches[] = {plan_fetch_of("misfit", PLAN_F64, PLAN_SCALAR, &p->misfit),
                          plan_fetch_of("gradient", PLAN_F64, PLAN_SHAPE(RATES), p->gradient),
                          plan_fetch_of("hessian", PLAN_F64, PLAN_SHAPE(RATES, RATES), p->hessian)};
  return plan_run(plan, NULL, &feed, 1, fetches, 3, err) == PLAN_OK;
}

// Solves (hessian + damping) step = gradient by elimination, and moves against the step.
static point newton_step(point p, double damping) {
  for (int i = 0; i < RATES; i++) p.hessian[i][i] += damping;
  for (int pivot = 0; pivot < RATES; pivot++) {
    for (int row = 0; row < RATES; row++) {
      double factor = row == pivot ? 0 : p.hessian[row][pivot] / p.hessian[pivot][pivot];
      for (int i = 0; i < RATES; i++) p.hessian[row][i] -= factor * p.hessian[pivot][i];
      p.gradient[row] -= factor * p.gradient[pivot];
    }
  }
  for (int i = 0; i < RATES; i++) p.rates[i] -= p.gradient[i] / p.hessian[i][i];
  return p;
}

// Far from the answer the Hessian misleads, so a step that fails is tried again with more damping.
static bool fit(const plan_t *plan, point *best, plan_error *err) {
  if (!evaluate(plan, best, err)) return false;
  double damping = 1;
  for (int trial = 0; trial < MAX_TRIALS && best->misfit > 1e-24; trial++) {
    point next = newton_step(*best, damping);
    if (!evaluate(plan, &next, err)) return false;
    bool improves = next.misfit < best->misfit;
    damping *= improves ? 0.1 : 10;
    if (!improves) continue;
    *best = next;
    printf("misfit %.3e at rates %.9f %.9f %.9f %.9f\n", next.misfit, next.rates[0], next.rates[1],
           next.rates[2], next.rates[3]);
  }
  return true;
}

int main(void) {
  plan_error err;
  plan_t *plan = compile_misfit(&err);
  point best = {.rates = {1.2, 0.7, 2.5, 1.3}};
  bool ran = plan && fit(plan, &best, &err);
  plan_free(plan);
  if (!ran) {
    fprintf(stderr, "%s\n", err.message);
    return 1;
  }
  double worst = 0;
  for (int i = 0; i < RATES; i++) worst = fmax(worst, fabs(best.rates[i] - true_rates[i]));
  printf("largest error in a rate: %.1e\n", worst);
  return worst < 1e-9 ? 0 : 1;
}
