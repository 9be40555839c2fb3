// The suite `science`: simulations and filters in f64, most of them loops over small values. The
// peers' versions are in ../peers/science.py and ../peers/science.c.
#include "recording.h"

#include <math.h>

// ---- Shorthand ----

typedef plan_value value;

static value real(recording *r, const char *name, plan_shape shape, double low, double high) {
  return input_in(r, name, PLAN_F64, shape, low, high);
}

static value constant(recording *r, plan_shape shape, const double *data) {
  return plan_constant(r->graph, PLAN_F64, shape, data);
}

static value filled(recording *r, plan_shape shape, double x) {
  return plan_full(r->graph, PLAN_F64, shape, x);
}

static value eye(recording *r, int64_t rows, int64_t columns, int64_t shift) {
  return plan_tril(plan_triu(filled(r, PLAN_SHAPE(rows, columns), 1), shift), shift);
}

static value times(recording *r, double factor, value x) { return plan_mul(number(r, factor), x); }
static value item(value x, int64_t index) { return plan_select(x, 0, index); }
static value part(value x, int64_t start, int64_t stop) { return plan_slice(x, 0, start, stop, 1); }
static value transposed(value x) { return plan_transpose(x, 0, 1); }
static value squares(value x) { return plan_sum(plan_square(x)); }

#define LIST(...) (value[]){__VA_ARGS__}, sizeof((value[]){__VA_ARGS__}) / sizeof(value)
#define STACK(...) plan_stack(LIST(__VA_ARGS__), 0)
#define SUM(...) sum_of(LIST(__VA_ARGS__))

static value sum_of(const value *terms, size_t count) {
  return count == 1 ? terms[0] : plan_add(sum_of(terms, count - 1), terms[count - 1]);
}

static value cross(value a, value b) {
  value c[3];
  for (int i = 0; i < 3; i++)
    c[i] = plan_sub(plan_mul(item(a, (i + 1) % 3), item(b, (i + 2) % 3)),
                    plan_mul(item(a, (i + 2) % 3), item(b, (i + 1) % 3)));
  return plan_stack(c, 3, 0);
}

// What a loop's body reads besides its args.
typedef struct model {
  recording *r;
  value shared[4];
} model;

static void scan(model *m, plan_recorder *step, const value *args, size_t arg_count, size_t carried,
                 int64_t turns, value *out_results, size_t result_count) {
  plan_scan(m->r->graph, plan_function_of(step, m, arg_count, result_count), args, carried, turns,
            NULL, out_results);
}

typedef value slope(const model *m, value x, value control);

static value rk4(const model *m, slope *f, value x, value control, double dt) {
  recording *r = m->r;
  value k1 = f(m, x, control);
  value k2 = f(m, plan_add(x, times(r, dt / 2, k1)), control);
  value k3 = f(m, plan_add(x, times(r, dt / 2, k2)), control);
  value k4 = f(m, plan_add(x, times(r, dt, k3)), control);
  return plan_add(x, times(r, dt / 6, SUM(k1, times(r, 2, k2), times(r, 2, k3), k4)));
}

// ---- A small ODE: the Lorenz system, below the onset of chaos, pushed at each step ----

static value lorenz_slope(const model *m, value v, value push) {
  value x = item(v, 0), y = item(v, 1), z = item(v, 2);
  return STACK(plan_add(times(m->r, 10, plan_sub(y, x)), push),
               plan_sub(plan_mul(x, plan_sub(number(m->r, 14), z)), y),
               plan_sub(plan_mul(x, y), times(m->r, 8.0 / 3, z)));
}

static void lorenz_step(void *m, const value *args, value *out) {
  out[0] = rk4(m, lorenz_slope, args[0], args[1], 0.01);
}

static value lorenz(recording *r) {
  int64_t turns = sized(r, 10000, 50);
  value args[] = {real(r, "x0", PLAN_SHAPE(3), 5, 8), real(r, "pushes", PLAN_SHAPE(turns), -1, 1)},
        x;
  scan(&(model){r}, lorenz_step, args, 2, 1, turns, &x, 1);
  return x;
}

// ---- The cost of a rigid body's slew: a quaternion, and three rates ----

static value attitude_slope(const model *m, value x, value torque) {
  value s = item(x, 0), v = part(x, 1, 4), w = part(x, 4, 7), inertia = m->shared[0];
  return plan_concat(LIST(plan_unsqueeze(times(m->r, -0.5, plan_matmul(v, w)), 0),
                          times(m->r, 0.5, plan_add(plan_mul(s, w), cross(v, w))),
                          plan_div(plan_sub(torque, cross(w, plan_mul(inertia, w))), inertia)),
                     0);
}

static void attitude_step(void *context, const value *args, value *out) {
  const model *m = context;
  value x = rk4(m, attitude_slope, args[0], args[2], 0.01), q = part(x, 0, 4);
  out[0] = plan_concat(LIST(plan_div(q, plan_sqrt(squares(q))), part(x, 4, 7)), 0);
  value cost = plan_add(squares(part(out[0], 1, 7)), times(m->r, 0.1, squares(args[2])));
  out[1] = plan_add(args[1], times(m->r, 0.01, cost));
}

static value attitude(recording *r) {
  int64_t turns = sized(r, 1000, 20);
  model m = {r, {real(r, "inertia", PLAN_SHAPE(3), 1, 2.5)}};
  value args[3] = {real(r, "x0", PLAN_SHAPE(7), 0.1, 0.6), filled(r, PLAN_SCALAR, 0)}, out[2];
  args[2] = real(r, "torques", PLAN_SHAPE(turns, 3), -0.2, 0.2);
  scan(&m, attitude_step, args, 3, 2, turns, out, 2);
  return out[1];
}

// ---- The mean cost of many closed-loop cart-pole rollouts ----

static value cartpole_slope(const model *m, value x, value force) {
  recording *r = m->r;
  value rate = item(x, 3), s = plan_sin(item(x, 1)), c = plan_cos(item(x, 1)),
        total = number(r, 1.1);
  value push = plan_div(plan_add(force, plan_mul(times(r, 0.05, plan_square(rate)), s)), total);
  value reach = plan_sub(number(r, 4.0 / 3), plan_div(times(r, 0.1, plan_square(c)), total));
  value spin = plan_div(plan_sub(times(r, 9.81, s), plan_mul(c, push)), times(r, 0.5, reach));
  return STACK(item(x, 2), rate, plan_sub(push, plan_div(plan_mul(times(r, 0.05, spin), c), total)),
               spin);
}

static void cartpole_step(void *context, const value *args, value *out) {
  const model *m = context;
  value force = plan_matmul(m->shared[0], args[0]);
  out[0] = rk4(m, cartpole_slope, args[0], force, 0.02);
  out[1] = plan_add(squares(out[0]), times(m->r, 0.01, plan_square(force)));
}

static void rollout(void *context, const value *args, value *out) {
  model *m = context;
  value results[2];
  scan(m, cartpole_step, args, 1, 1, 100, results, 2);
  out[0] = plan_sum(results[1]);
}

static value cartpole(recording *r) {
  value usual = constant(r, PLAN_SHAPE(4), (double[]){1, 30, 2, 8}), costs;
  model m = {r, {plan_add(usual, real(r, "gains", PLAN_SHAPE(4), -0.1, 0.1))}};
  value starts =
      plan_stop_gradient(real(r, "starts", PLAN_SHAPE(sized(r, 256, 19), 4), -0.17, 0.17));
  plan_vmap(plan_function_of(rollout, &m, 1, 1), &starts, &costs);
  return plan_mean(costs);
}

// ---- The log-likelihood of a Kalman filter of 6 states and 3 measurements ----

static void kalman_step(void *context, const value *args, value *out) {
  const model *m = context;
  value a = m->shared[0], h = m->shared[1], mean = plan_matmul(a, args[0]);
  value p = plan_add(plan_matmul(plan_matmul(a, args[1]), transposed(a)), m->shared[2]);
  value s = plan_add(plan_matmul(plan_matmul(h, p), transposed(h)), m->shared[3]);
  value root = plan_cholesky(times(m->r, 0.5, plan_add(s, transposed(s))), PLAN_LOWER);
  value gain = transposed(plan_cholesky_solve(root, plan_matmul(h, p)));
  value error = plan_sub(args[2], plan_matmul(h, mean));
  value white = plan_triangular_solve(root, error, PLAN_LOWER, false);
  value diagonal = plan_slice(plan_reshape(root, PLAN_SHAPE(9)), 0, 0, 9, 4);
  out[0] = plan_add(mean, plan_matmul(gain, error));
  out[1] = plan_sub(p, plan_matmul(plan_matmul(gain, s), transposed(gain)));
  out[2] = plan_sub(times(m->r, -0.5, squares(white)), plan_sum(plan_log(diagonal)));
}

static value kalman(recording *r) {
  int64_t turns = sized(r, 500, 10);
  model m = {r};
  m.shared[0] = SUM(times(r, 0.95, eye(r, 6, 6, 0)), times(r, 0.1, eye(r, 6, 6, 3)),
                    real(r, "a", PLAN_SHAPE(6, 6), -0.005, 0.005));
  m.shared[1] = plan_add(eye(r, 3, 6, 0), real(r, "h", PLAN_SHAPE(3, 6), -0.08, 0.08));
  m.shared[2] = plan_mul(eye(r, 6, 6, 0), plan_exp(real(r, "log_q", PLAN_SHAPE(6), -2.1, -1.9)));
  m.shared[3] = plan_mul(eye(r, 3, 3, 0), plan_exp(real(r, "log_r", PLAN_SHAPE(3), -1.1, -0.9)));
  value args[] = {filled(r, PLAN_SHAPE(6), 0), eye(r, 6, 6, 0),
                  plan_stop_gradient(real(r, "ys", PLAN_SHAPE(turns, 3), -1.7, 1.7))},
        out[3];
  scan(&m, kalman_step, args, 3, 2, turns, out, 3);
  return plan_sum(out[2]);
}

// ---- The Jacobians of a 7-joint arm's forward dynamics: Newton-Euler, then a linear solve ----

enum { JOINTS = 7 };

// Three of link i's dimensions, which are arbitrary.
static value measures(recording *r, int i, int kind, double middle, double spread) {
  double x[3];
  for (int j = 0; j < 3; j++) x[j] = middle + spread * sin(1 + 7 * i + 3 * j + 11 * kind);
  return constant(r, PLAN_SHAPE(3), x);
}

static value rotation(recording *r, int i, value angle) {
  static const double quarter_turns[JOINTS] = {0, -1, 1, 1, -1, 1, 1};
  double ca = cos(quarter_turns[i] * M_PI / 2), sa = sin(quarter_turns[i] * M_PI / 2);
  value c = plan_cos(angle), s = plan_sin(angle);
  return STACK(STACK(c, plan_neg(s), filled(r, PLAN_SCALAR, 0)),
               STACK(times(r, ca, s), times(r, ca, c), filled(r, PLAN_SCALAR, -sa)),
               STACK(times(r, sa, s), times(r, sa, c), filled(r, PLAN_SCALAR, ca)));
}

static value acceleration_at(value a, value w, value dw, value point) {
  return SUM(a, cross(dw, point), cross(w, cross(w, point)));
}

static value inverse_dynamics(recording *r, value q, value qd, value qdd, double gravity) {
  value z = constant(r, PLAN_SHAPE(3), (double[]){0, 0, 1}), zero = filled(r, PLAN_SHAPE(3), 0);
  value w = zero, dw = zero, a = times(r, gravity, z);
  value turns[JOINTS], forces[JOINTS], moments[JOINTS], torques[JOINTS];
  for (int i = 0; i < JOINTS; i++) {
    value back = transposed(turns[i] = rotation(r, i, item(q, i))), spin = plan_mul(item(qd, i), z);
    value inertia = plan_mul(eye(r, 3, 3, 0), measures(r, i, 2, 0.03, 0.02));
    a = plan_matmul(back, acceleration_at(a, w, dw, measures(r, i, 0, 0, 0.2)));
    dw = SUM(plan_matmul(back, dw), cross(plan_matmul(back, w), spin), plan_mul(item(qdd, i), z));
    w = plan_add(plan_matmul(back, w), spin);
    forces[i] = times(r, 2.5 + sin(i), acceleration_at(a, w, dw, measures(r, i, 1, 0, 0.05)));
    moments[i] = plan_add(plan_matmul(inertia, dw), cross(w, plan_matmul(inertia, w)));
  }
  value f = zero, m = zero;
  for (int i = JOINTS - 1; i >= 0; i--) {
    m = SUM(m, moments[i], cross(measures(r, i, 1, 0, 0.05), forces[i]));
    torques[i] = item(m, 2);
    f = plan_matmul(turns[i], plan_add(f, forces[i]));
    m = plan_add(plan_matmul(turns[i], m), cross(measures(r, i, 0, 0, 0.2), f));
  }
  return plan_stack(torques, JOINTS, 0);
}

static void mass_column(void *context, const value *args, value *out) {
  const model *m = context;
  out[0] = inverse_dynamics(m->r, m->shared[0], filled(m->r, PLAN_SHAPE(JOINTS), 0), args[0], 0);
}

static void jacobian_column(void *context, const value *args, value *out) {
  const model *m = context;
  value tangents[3];
  for (int64_t i = 0; i < 3; i++) tangents[i] = part(args[0], i * JOINTS, (i + 1) * JOINTS);
  plan_jvp(&m->shared[3], 1, m->shared, tangents, 3, out);
}

static value arm(recording *r) {
  static const char *const names[] = {"q", "qd", "tau"};
  model m = {r};
  for (int i = 0; i < 3; i++) m.shared[i] = real(r, names[i], PLAN_SHAPE(JOINTS), -1.5, 1.5);
  value bias =
      inverse_dynamics(r, m.shared[0], m.shared[1], filled(r, PLAN_SHAPE(JOINTS), 0), 9.81);
  value units = eye(r, JOINTS, JOINTS, 0), matrix, columns;
  plan_vmap(plan_function_of(mass_column, &m, 1, 1), &units, &matrix);
  m.shared[3] = plan_solve(matrix, plan_sub(m.shared[2], bias));
  units = eye(r, 3L * JOINTS, 3L * JOINTS, 0);
  plan_vmap(plan_function_of(jacobian_column, &m, 1, 1), &units, &columns);
  return columns;
}

// ---- An adaptive solve of the Lotka-Volterra equations (Bogacki-Shampine), saved at 50 times ----

enum { SAVES = 50 };

static value prey_slope(const model *m, value y) {
  value p = m->shared[0], prey = item(y, 0), hunters = item(y, 1);
  return STACK(plan_mul(prey, plan_sub(item(p, 0), plan_mul(item(p, 1), hunters))),
               plan_mul(hunters, plan_sub(plan_mul(item(p, 3), prey), item(p, 2))));
}

// Both take the number saved, the time, the step, the state and the saved states.
static void has_saves_left(void *m, const value *args, value *out) {
  out[0] = plan_lt(args[0], number(((model *)m)->r, SAVES));
}

static void adaptive_step(void *context, const value *args, value *out) {
  const model *m = context;
  recording *r = m->r;
  value due = times(r, 0.2, plan_add(plan_cast(args[0], PLAN_F64), number(r, 1))), y = args[3];
  value lands = plan_le(plan_sub(due, args[1]), args[2]);
  value dt = plan_where(lands, plan_sub(due, args[1]), args[2]), k1 = prey_slope(m, y);
  value k2 = prey_slope(m, plan_add(y, plan_mul(times(r, 0.5, dt), k1)));
  value k3 = prey_slope(m, plan_add(y, plan_mul(times(r, 0.75, dt), k2)));
  value next = plan_add(
      y, plan_mul(dt, SUM(times(r, 2.0 / 9, k1), times(r, 1.0 / 3, k2), times(r, 4.0 / 9, k3))));
  value gap = SUM(times(r, -5.0 / 72, k1), times(r, 1.0 / 12, k2), times(r, 1.0 / 9, k3),
                  times(r, -0.125, prey_slope(m, next)));
  value error = plan_mul(times(r, 1e6, dt), plan_sqrt(squares(gap)));
  value accepted = plan_le(error, number(r, 1));
  value growth = plan_div(number(r, 0.9), plan_sqrt(plan_sqrt(error)));
  out[0] = plan_add(args[0], plan_cast(plan_and(accepted, lands), PLAN_I64));
  out[1] = plan_where(accepted, plan_add(args[1], dt), args[1]);
  out[2] = plan_mul(dt, plan_minimum(growth, number(r, 5)));
  out[3] = plan_where(accepted, next, y);
  out[4] = plan_update_at(args[4], 0, args[0], plan_unsqueeze(out[3], 0));
}

static value adaptive(recording *r) {
  value usual = constant(r, PLAN_SHAPE(4), (double[]){1.5, 1, 3, 1}), out[5];
  model m = {r, {plan_add(usual, real(r, "rates", PLAN_SHAPE(4), -0.1, 0.1))}};
  value args[] = {plan_full(r->graph, PLAN_I64, PLAN_SCALAR, 0), filled(r, PLAN_SCALAR, 0),
                  filled(r, PLAN_SCALAR, 0.1), real(r, "y0", PLAN_SHAPE(2), 0.9, 1.1),
                  filled(r, PLAN_SHAPE(SAVES, 2), 0)};
  plan_while(plan_function_of(has_saves_left, &m, 5, 1), plan_function_of(adaptive_step, &m, 5, 5),
             args, out);
  return out[4];
}

// ---- A mapped while loop: cube roots by Newton's method ----

static value cube_gap(const value *args) {
  return plan_sub(plan_mul(plan_square(args[0]), args[0]), args[1]);
}

static void is_far(void *r, const value *args, value *out) {
  out[0] = plan_gt(plan_abs(cube_gap(args)), times(r, 1e-13, args[1]));
}

static void newton_step(void *r, const value *args, value *out) {
  out[0] = plan_sub(args[0], plan_div(cube_gap(args), times(r, 3, plan_square(args[0]))));
  out[1] = args[1];
}

static void cube_root(void *r, const value *args, value *out) {
  value results[2];
  plan_while(plan_function_of(is_far, r, 2, 1), plan_function_of(newton_step, r, 2, 2),
             (value[]){args[0], args[0]}, results);
  out[0] = results[0];
}

static value newton(recording *r) {
  value x = real(r, "x", PLAN_SHAPE(sized(r, 4096, 21)), 1, 1000), roots;
  plan_vmap(plan_function_of(cube_root, r, 1, 1), &x, &roots);
  return roots;
}

// ---- A table that a loop fills, each row from the one before ----

static void fill_row(void *context, const value *args, value *out) {
  recording *r = ((model *)context)->r;
  value row = plan_add(times(r, 0.9, plan_slice_at(args[1], 0, args[0], 1)), args[2]);
  out[0] = plan_add(args[0], number(r, 1));
  out[1] = plan_update_at(args[1], 0, out[0], row);
}

static value fill_rows(recording *r) {
  int64_t turns = sized(r, 16000, 200);
  value args[] = {plan_full(r->graph, PLAN_I64, PLAN_SCALAR, 0),
                  filled(r, PLAN_SHAPE(turns + 1, 4), 0),
                  real(r, "rows", PLAN_SHAPE(turns, 4), -1, 1)},
        out[2];
  scan(&(model){r}, fill_row, args, 3, 2, turns, out, 2);
  return out[1];
}

// ---- Loops over large values: 64 gravitating bodies, and the wave equation on a grid ----

static value gravity(const model *m, value x) {
  value d = plan_sub(plan_unsqueeze(x, 0), plan_unsqueeze(x, 1));
  value r2 = plan_add(plan_sum_over(plan_square(d), PLAN_AXES(-1), false), number(m->r, 0.05));
  value pull = plan_mul(m->shared[0], plan_pow(r2, number(m->r, -1.5)));
  return plan_sum_over(plan_mul(d, plan_unsqueeze(pull, -1)), PLAN_AXES(1), false);
}

static void leapfrog(void *context, const value *args, value *out) {
  const model *m = context;
  value v = plan_add(args[1], times(m->r, 0.005, args[2]));
  out[0] = plan_add(args[0], times(m->r, 0.01, v));
  out[2] = gravity(m, out[0]);
  out[1] = plan_add(v, times(m->r, 0.005, out[2]));
}

static value nbody(recording *r) {
  int64_t n = sized(r, 64, 9);
  model m = {r, {real(r, "mass", PLAN_SHAPE(n), 0.5 / 64, 1.5 / 64)}};
  value args[3] = {real(r, "x", PLAN_SHAPE(n, 3), -1.7, 1.7)}, out[3];
  args[1] = real(r, "v", PLAN_SHAPE(n, 3), -0.5, 0.5);
  args[2] = gravity(&m, args[0]);
  scan(&m, leapfrog, args, 3, 3, 100, out, 3);
  return plan_mean(plan_square(out[0]));
}

// The grid without its border, moved by `down` and `right`.
static value inner(value u, int64_t down, int64_t right) {
  int64_t end = plan_dim(u, 0) - 1;
  return plan_slice(part(u, 1 + down, end + down), 1, 1 + right, end + right, 1);
}

static void wave_step(void *context, const value *args, value *out) {
  const model *m = context;
  value u = args[1], middle = inner(u, 0, 0);
  value laplacian = plan_sub(SUM(inner(u, 1, 0), inner(u, -1, 0), inner(u, 0, 1), inner(u, 0, -1)),
                             times(m->r, 4, middle));
  value push = plan_mul(times(m->r, 0.1, plan_square(inner(m->shared[0], 0, 0))), laplacian);
  value next = plan_add(plan_sub(times(m->r, 2, middle), inner(args[0], 0, 0)), push);
  for (int axis = 0; axis < 2; axis++) next = plan_pad(next, axis, 1, 1, 0);
  out[0] = u;
  out[1] = next;
}

static value stencil(recording *r) {
  plan_shape grid = PLAN_SHAPE(sized(r, 128, 11), sized(r, 128, 11));
  model m = {r, {real(r, "speed", grid, 0.9, 1.1)}};
  value u0 = plan_stop_gradient(real(r, "u0", grid, 0, 1)), out[2];
  scan(&m, wave_step, (value[]){u0, u0}, 2, 2, 100, out, 2);
  return squares(plan_sub(out[1], times(r, 0.1, u0)));
}

// A target under 1 is against plain C.
const bench_case science_cases[] = {{"science/lorenz", SHARED(lorenz), .target = 0.77},
                                    {"science/adaptive", SHARED(adaptive), .target = 0.77},
                                    {"science/fill-rows", SHARED(fill_rows), .target = 0.77},
                                    {"science/newton", SHARED(newton)},
                                    {"science/attitude", SHARED(attitude), GRADIENT, .target = 2.2},
                                    {"science/cartpole", SHARED(cartpole), GRADIENT, .target = 23},
                                    {"science/kalman", SHARED(kalman), GRADIENT, .target = 21},
                                    {"science/arm", SHARED(arm), .target = 8.5},
                                    {"science/nbody", SHARED(nbody), GRADIENT},
                                    {"science/stencil", SHARED(stencil), GRADIENT},
                                    {0}};
