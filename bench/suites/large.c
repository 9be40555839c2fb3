// The suite `large`: tensors that no cache holds.
#include "recording.h"

#include "util.h"

#include <math.h>

static plan_shape big_shape(const recording *r) {
  return PLAN_SHAPE(sized(r, 32, 2), sized(r, 512, 16), r->row->n);
}

static plan_value big(recording *r, const char *name) { return input(r, name, big_shape(r)); }

static plan_value add(recording *r) { return plan_add(big(r, "x"), big(r, "w")); }
static plan_value hyperbolic_tangent(recording *r) { return plan_tanh(big(r, "x")); }

// x goes into the backend's memory, and the x of the run before comes out.
static plan_value exchange(recording *r) {
  plan_value stored = plan_buffer(r->graph, "stored", PLAN_F32, big_shape(r),
                                  plan_init_of(PLAN_INIT_UNIFORM, -1, 1));
  plan_assign(r->entry, stored, big(r, "x"));
  return stored;
}

static plan_value matmul(recording *r) {
  int64_t n = sized(r, 1024, 48);
  plan_value x = input(r, "x", PLAN_SHAPE(3, n, 2 * n));
  return plan_matmul(x, input(r, "w", PLAN_SHAPE(3, 2 * n, n)));
}

// ---- GELU, three ways ----

// Abramowitz and Stegun 7.1.26: for x >= 0 and t = 1 / (1 + p x),
// erf(x) = 1 - (a1 t + ... + a5 t^5) exp(-x^2), to within 1.5e-7.
static plan_value rational_erf(plan_value x) {
  static const double p = 0.3275911,
                      a[] = {0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429};
  plan_graph *g = plan_value_graph(x);
  plan_value one = plan_scalar(g, 1);
  plan_value t = plan_reciprocal(plan_add(plan_mul(plan_abs(x), plan_scalar(g, p)), one));
  plan_value series = plan_mul(t, plan_scalar(g, a[COUNT_OF(a) - 1]));
  for (size_t i = COUNT_OF(a) - 1; i-- > 0;)
    series = plan_mul(plan_add(series, plan_scalar(g, a[i])), t);
  plan_value y = plan_sub(one, plan_mul(series, plan_exp(plan_neg(plan_mul(x, x)))));
  return plan_where(plan_lt(x, plan_scalar(g, 0)), plan_neg(y), y);
}

static plan_value gelu_from(recording *r, plan_value error_function(plan_value)) {
  plan_value x = big(r, "x");
  plan_value erf_x = error_function(plan_mul(x, number(r, M_SQRT1_2)));
  return plan_mul(plan_mul(x, plan_add(erf_x, number(r, 1))), number(r, 0.5));
}

static plan_value gelu(recording *r) { return plan_gelu(big(r, "x")); }
static plan_value gelu_from_erf(recording *r) { return gelu_from(r, plan_erf); }
static plan_value gelu_from_rational(recording *r) { return gelu_from(r, rational_erf); }

const bench_case large_cases[] = {
    {"large/binary", SHARED(add), .n = 1024},
    {"large/unary", hyperbolic_tangent, "tanh", .n = 1024},
    {"large/data", SHARED(exchange), .n = 1024},
    {"large/matmul", SHARED(matmul)},
    {"large/custom-gelu", SHARED(gelu), .n = 2048, .one_kernel = true},
    {"large/custom-gelu-erf", SHARED(gelu_from_erf), .n = 2048, .one_kernel = true},
    {"large/custom-gelu-rational", SHARED(gelu_from_rational), .n = 2048, .one_kernel = true},
    {"large/custom-gelu-backward", SHARED(gelu), BACKWARD, .n = 2048},
    {"large/custom-gelu-erf-backward", SHARED(gelu_from_erf), BACKWARD, .n = 2048},
    {"large/custom-gelu-rational-backward", SHARED(gelu_from_rational), BACKWARD, .n = 2048},
    {0}};
