// The suite `sweep`: many ops at small sizes, each forward and with the gradient of its sum.
#include "recording.h"

static int64_t side(const recording *r) { return sized(r, r->row->n, r->row->n / 5); }

static plan_value matrix(recording *r, const char *name) {
  return input(r, name, PLAN_SHAPE(side(r), side(r)));
}

static plan_value x_of(recording *r) { return matrix(r, "x"); }

static plan_value add(recording *r) { return plan_add(x_of(r), matrix(r, "w")); }
static plan_value mul(recording *r) { return plan_mul(x_of(r), matrix(r, "w")); }
static plan_value square(recording *r) { return plan_square(x_of(r)); }
static plan_value sqrt_abs(recording *r) { return plan_sqrt(plan_abs(x_of(r))); }
static plan_value exponential(recording *r) { return plan_exp(x_of(r)); }
static plan_value sine(recording *r) { return plan_sin(x_of(r)); }
static plan_value cosine(recording *r) { return plan_cos(x_of(r)); }
static plan_value total(recording *r) { return plan_sum(x_of(r)); }
static plan_value mean(recording *r) { return plan_mean(x_of(r)); }
static plan_value largest(recording *r) { return plan_max_over(x_of(r), PLAN_ALL_AXES, false); }
static plan_value matmul(recording *r) { return plan_matmul(x_of(r), matrix(r, "w")); }
static plan_value flatten(recording *r) { return plan_flatten(x_of(r), 0, -1); }
static plan_value transpose(recording *r) { return plan_transpose(x_of(r), 0, 1); }
static plan_value relu(recording *r) { return plan_relu(x_of(r)); }
static plan_value sigmoid(recording *r) { return plan_sigmoid(x_of(r)); }
static plan_value hyperbolic_tangent(recording *r) { return plan_tanh(x_of(r)); }
static plan_value softmax(recording *r) { return plan_softmax(x_of(r), -1); }

static plan_value log_abs(recording *r) {
  return plan_log(plan_add(plan_abs(x_of(r)), number(r, 1e-8)));
}

static plan_value batched_matmul(recording *r) {
  plan_shape shape = PLAN_SHAPE(4, side(r), side(r));
  return plan_matmul(input(r, "x", shape), input(r, "w", shape));
}

static plan_value quarter(recording *r) {
  return plan_slice(plan_slice(x_of(r), 0, 0, side(r) / 2, 1), 1, 0, side(r) / 2, 1);
}

static plan_value broadcast_add(recording *r) {
  return plan_add(x_of(r), input(r, "w", PLAN_SHAPE(1, side(r))));
}

static plan_value scalar_square(recording *r) { return plan_square(input(r, "x", PLAN_SCALAR)); }
static plan_value chain(recording *r) { return plan_exp(plan_tanh(square(r))); }

static plan_value cube_slope(recording *r) {
  plan_value x = x_of(r), slope;
  plan_grad(plan_sum(plan_pow(x, number(r, 3))), &x, 1, &slope);
  return slope;
}

// The arguments after the size start with the function and the peers' function.
#define ROW(name, how, size, ...)                                                                  \
  {"sweep/" name, __VA_ARGS__, .mode = how, .n = size, .minor = true}
#define BOTH_WAYS(name, size, ...)                                                                 \
  ROW(name "-" #size, FORWARD, size, __VA_ARGS__),                                                 \
      ROW(name "-" #size "-grad", GRADIENT, size, __VA_ARGS__)
// Six rows: an op at three sizes, forward and with its gradient.
#define OP(name, ...)                                                                              \
  BOTH_WAYS(name, 50, __VA_ARGS__), BOTH_WAYS(name, 100, __VA_ARGS__),                             \
      BOTH_WAYS(name, 200, __VA_ARGS__)
// Three rows: a gradient at three sizes.
#define DERIVATIVE(name, function)                                                                 \
  ROW(name "-100", GRADIENT, 100, SHARED(function)),                                               \
      ROW(name "-500", GRADIENT, 500, SHARED(function)),                                           \
      ROW(name "-1000", GRADIENT, 1000, SHARED(function))

const bench_case sweep_cases[] = {
    OP("add", add, "add"),
    OP("mul", mul, "mul"),
    OP("square", square, "square"),
    OP("sqrt", sqrt_abs, "sqrt_abs"),
    OP("exp", exponential, "exp"),
    OP("log", log_abs, "log_abs"),
    OP("sin", sine, "sin"),
    OP("cos", cosine, "cos"),
    OP("sum", total, "total"),
    OP("mean", mean, "mean"),
    OP("max", largest, "largest"),
    OP("matmul", matmul, "matmul"),
    OP("batched-matmul", batched_matmul, "matmul"),
    OP("flatten", flatten, "flatten"),
    OP("transpose", transpose, "transpose"),
    OP("slice", quarter, "quarter"),
    OP("broadcast-add", broadcast_add, "add"),
    OP("relu", relu, "relu"),
    OP("sigmoid", sigmoid, "sigmoid"),
    OP("tanh", hyperbolic_tangent, "tanh"),
    OP("softmax", softmax, "softmax", .least_scale = 0.01), // rows sum to 1: the gradient is 0
    ROW("grad-scalar-square", GRADIENT, 1, scalar_square, "square"),
    DERIVATIVE("grad-square", square),
    DERIVATIVE("grad-matmul", matmul),
    DERIVATIVE("grad-chain", chain),
    DERIVATIVE("second-derivative", cube_slope),
    {0}};
