// The suite `linalg`: factorizations, solves and Fourier transforms, whose yardsticks are the
// LAPACK of OpenBLAS, and pocketfft.
#include "recording.h"

#include <math.h>

// No more than 1.3 times as long as the peer.
#define NEAR 0.77

static int64_t order(const recording *r) { return sized(r, r->row->n, 20); }

// In f64, since in f32 two contestants could round their way to different pivots.
static plan_value matrix(recording *r, const char *name, int64_t columns) {
  return input_in(r, name, PLAN_F64, PLAN_SHAPE(order(r), columns), -1, 1);
}

// Either triangle stands for a matrix that is positive definite.
static plan_value dominant(recording *r) {
  plan_value a = matrix(r, "a", order(r));
  r->inputs[r->input_count - 1].diagonal = 2 * sqrt((double)order(r));
  return a;
}

static plan_value cholesky(recording *r) { return plan_cholesky(dominant(r), PLAN_LOWER); }
static plan_value lu(recording *r) { return plan_lu(matrix(r, "a", order(r)), NULL, NULL); }

static plan_value solve(recording *r) {
  plan_value a = matrix(r, "a", order(r));
  return plan_solve(a, matrix(r, "b", 1));
}

static plan_value substitute(recording *r, int64_t sides) {
  plan_value a = dominant(r);
  return plan_triangular_solve(a, matrix(r, "b", sides), PLAN_LOWER, false);
}

static plan_value triangular_one(recording *r) { return substitute(r, 1); }
static plan_value triangular_many(recording *r) { return substitute(r, order(r)); }

// ---- Fourier transforms. Where n is short, there are many lines. ----

#define LEAST_POINTS (1 << 16)

static plan_value signal_of(recording *r, int64_t n, bool is_complex) {
  int64_t lines = sized(r, (LEAST_POINTS + n - 1) / n, 3);
  return input(r, "x", is_complex ? PLAN_SHAPE(lines, n, 2) : PLAN_SHAPE(lines, n));
}

static int64_t length(const recording *r) { return sized(r, r->row->n, r->row->n % 2 ? 131 : 48); }

static plan_value fft(recording *r) {
  return plan_fft(signal_of(r, length(r), true), PLAN_AXES(-1), PLAN_FFT_BACKWARD);
}

static plan_value rfft(recording *r) {
  return plan_rfft(signal_of(r, length(r), false), PLAN_AXES(-1), PLAN_FFT_BACKWARD);
}

static plan_value irfft(recording *r) {
  int64_t n = length(r);
  return plan_irfft(signal_of(r, n / 2 + 1, true), PLAN_AXES(-1), n, PLAN_FFT_BACKWARD);
}

static plan_value fft2(recording *r) {
  plan_value x = input(r, "x", PLAN_SHAPE(length(r), length(r), 2));
  return plan_fft(x, PLAN_ALL_AXES, PLAN_FFT_BACKWARD);
}

#define ROW(name, size, function, peer)                                                            \
  {"linalg/" name "-" #size, function, peer, FORWARD, size, NEAR, .minor = true}
#define SIZES(name, ...) ROW(name, 128, __VA_ARGS__), ROW(name, 512, __VA_ARGS__)

const bench_case linalg_cases[] = {SIZES("cholesky", cholesky, "cholesky"),
                                   SIZES("lu", lu, "lu"),
                                   SIZES("solve", solve, "solve"),
                                   SIZES("triangular", triangular_many, "solve_lower"),
                                   ROW("triangular-vector", 1024, triangular_one, "solve_lower"),
                                   ROW("fft", 1000, fft, "fft"),
                                   ROW("fft", 1024, fft, "fft"),
                                   ROW("fft", 10007, fft, "fft"),
                                   ROW("fft", 1048576, fft, "fft"),
                                   ROW("rfft", 1024, rfft, "rfft"),
                                   ROW("rfft", 65536, rfft, "rfft"),
                                   ROW("irfft", 1024, irfft, "irfft"),
                                   ROW("fft2", 512, fft2, "fft2"),
                                   {0}};
