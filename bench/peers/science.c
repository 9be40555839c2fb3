// The cases of the suite `science` that have no gradient, as one would write them in plain C. Each
// takes its inputs in the order of their names, and the length of the longest.
#include <math.h>
#include <stdint.h>

// ---- Inputs: pushes, x0 ----

static inline void lorenz_slope(const double v[3], double push, double out[3]) {
  out[0] = 10 * (v[1] - v[0]) + push;
  out[1] = v[0] * (14 - v[2]) - v[1];
  out[2] = v[0] * v[1] - 8.0 / 3 * v[2];
}

void lorenz(const double *const *in, int64_t length, double *out) {
  const double dt = 0.01;
  double x = in[1][0], y = in[1][1], z = in[1][2], a[3], b[3], c[3], d[3];
  for (const double *push = in[0]; push < in[0] + length; push++) {
    lorenz_slope((double[]){x, y, z}, *push, a);
    lorenz_slope((double[]){x + dt / 2 * a[0], y + dt / 2 * a[1], z + dt / 2 * a[2]}, *push, b);
    lorenz_slope((double[]){x + dt / 2 * b[0], y + dt / 2 * b[1], z + dt / 2 * b[2]}, *push, c);
    lorenz_slope((double[]){x + dt * c[0], y + dt * c[1], z + dt * c[2]}, *push, d);
    x += dt / 6 * (a[0] + 2 * b[0] + 2 * c[0] + d[0]);
    y += dt / 6 * (a[1] + 2 * b[1] + 2 * c[1] + d[1]);
    z += dt / 6 * (a[2] + 2 * b[2] + 2 * c[2] + d[2]);
  }
  out[0] = x;
  out[1] = y;
  out[2] = z;
}

// ---- Inputs: rates, y0 ----

typedef struct pair {
  double prey, hunters;
} pair;

static inline pair prey_slope(const double p[4], pair y) {
  return (pair){y.prey * (p[0] - p[1] * y.hunters), y.hunters * (p[3] * y.prey - p[2])};
}

static inline pair plus(pair y, double factor, pair k) {
  return (pair){y.prey + factor * k.prey, y.hunters + factor * k.hunters};
}

static inline pair times(double factor, pair k) {
  return (pair){factor * k.prey, factor * k.hunters};
}

void adaptive(const double *const *in, int64_t length, double *out) {
  (void)length;
  const double p[] = {1.5 + in[0][0], 1 + in[0][1], 3 + in[0][2], 1 + in[0][3]};
  pair y = {in[1][0], in[1][1]};
  double now = 0, wanted = 0.1;
  for (int64_t count = 0; count < 50;) {
    double left = 0.2 * ((double)count + 1) - now, dt = left <= wanted ? left : wanted;
    pair k1 = prey_slope(p, y), k2 = prey_slope(p, plus(y, 0.5 * dt, k1));
    pair k3 = prey_slope(p, plus(y, 0.75 * dt, k2));
    pair next = plus(y, dt, plus(plus(times(2.0 / 9, k1), 1.0 / 3, k2), 4.0 / 9, k3));
    pair gap = plus(plus(plus(times(-5.0 / 72, k1), 1.0 / 12, k2), 1.0 / 9, k3), -0.125,
                    prey_slope(p, next));
    double error = 1e6 * dt * sqrt(gap.prey * gap.prey + gap.hunters * gap.hunters);
    if (error <= 1) {
      now += dt;
      y = next;
      out[2 * count] = y.prey;
      out[2 * count + 1] = y.hunters;
      count += left <= wanted;
    }
    double growth = 0.9 / sqrt(sqrt(error));
    wanted = dt * (growth < 5 ? growth : 5);
  }
}

// ---- Input: rows ----

void fill_rows(const double *const *in, int64_t length, double *out) {
  for (int i = 0; i < 4; i++) out[i] = 0;
  for (int64_t i = 0; i < 4 * length; i++) out[i + 4] = 0.9 * out[i] + in[0][i];
}

// ---- Input: x ----

void newton(const double *const *in, int64_t length, double *out) {
  for (int64_t i = 0; i < length; i++) {
    double x = in[0][i], y = x;
    while (fabs(y * y * y - x) > 1e-13 * x) y -= (y * y * y - x) / (3 * (y * y));
    out[i] = y;
  }
}
