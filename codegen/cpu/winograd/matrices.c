// The matrices come from evaluating polynomials at a few points and at infinity (Toom and Cook).
#include "codegen/cpu/winograd/winograd.h"

#include <math.h>

// By their count. Opposite pairs come after 0, if that is one. The textbook's 1 and 2 round several
// times worse than these.
static const double points_by_count[WINOGRAD_MAX_SIDE][WINOGRAD_MAX_SIDE] = {
    [3] = {0, 1, -1},
    [5] = {0, 0.625, -0.625, 1.5, -1.5},
    [6] = {0.25, -0.25, 0.875, -0.875, 1.75, -1.75},
    [7] = {0, 0.5, -0.5, 1, -1, 2, -2}};

// These round a little worse than the five above, but their G divides only by 9 and by twos.
static const double exact_points[] = {0, 0.5, -0.5, 1.5, -1.5};
#define EXACT_SCALE 9

static winograd_matrices matrices_at(const double *points, int tile, int taps, double scale) {
  int finite = tile + taps - 2;
  winograd_matrices w = {.tile = tile, .side = finite + 1, .scale = scale};
  for (int j = 0; j <= finite; j++) {
    // Row j of B' is the product of (x - p) over the other points. `at_point` is that at point j.
    // Its sign makes the rows of a pair differ only in their odd terms.
    double *row = w.input[j], at_point = points[0] != 0 && points[j] < 0 ? -1 : 1;
    row[0] = at_point;
    for (int other = 0; other < finite; other++) {
      if (other == j) continue;
      for (int i = finite; i >= 0; i--) row[i] = (i ? row[i - 1] : 0) - points[other] * row[i];
      if (j < finite) at_point *= points[j] - points[other];
    }
    for (int i = 0; i < taps; i++)
      w.filter[j][i] = j < finite ? scale * pow(points[j], i) / at_point : scale * (i == taps - 1);
    for (int i = 0; i < tile; i++) w.output[i][j] = j < finite ? pow(points[j], i) : i == tile - 1;
  }
  return w;
}

winograd_matrices winograd_matrices_for(int tile, int taps) {
  return matrices_at(points_by_count[tile + taps - 2], tile, taps, 1);
}

winograd_matrices winograd_exact_matrices(int tile) {
  return tile == 2 ? winograd_matrices_for(2, 3) : matrices_at(exact_points, tile, 3, EXACT_SCALE);
}

// ---- Multiplying by a row ----

static kir_value *add_scaled(kir_function *k, kir_value *sum, kir_value *x, double weight) {
  kir_value *factor = kir_real(k, PLAN_F32, weight);
  if (!sum) return weight == 1 ? x : kir_binary(k, OP_MUL, x, factor);
  if (fabs(weight) == 1) return kir_binary(k, weight == 1 ? OP_ADD : OP_SUB, sum, x);
  return kir_apply(k, OP_FMA, x, factor, sum);
}

// The sum of weights[i] * terms[i] over every `step`th i. It starts from a weight of 1, if it can.
static kir_value *dot(kir_function *k, const double *weights, kir_value *const *terms, int count,
                      int step) {
  kir_value *sum = NULL;
  for (int ones = 1; ones >= 0; ones--)
    for (int i = 0; i < count; i += step)
      if (weights[i] != 0 && (weights[i] == 1) == ones)
        sum = add_scaled(k, sum, terms[i], weights[i]);
  return sum;
}

// Whether the quotients are exact as f32.
static bool divides_odd_terms(double divisor, const double *row, int count) {
  for (int i = 1; i < count; i += 2)
    if ((double)(float)(row[i] / divisor) * divisor != row[i]) return false;
  return true;
}

// It is written so that the builder shares what the points of a pair have in common.
kir_value *winograd_combine(kir_function *k, const double *row, kir_value *const *operands,
                            int count, bool from_points) {
  double weights[WINOGRAD_MAX_SIDE] = {0}, odd_scale = 0;
  kir_value *terms[WINOGRAD_MAX_SIDE] = {NULL};
  for (int i = 0; i < count; i++) {
    weights[i] = row[i];
    terms[i] = operands[i];
    if (i % 2 && row[i] != 0 &&
        (odd_scale == 0 || !divides_odd_terms(odd_scale, row, count) ||
         divides_odd_terms(row[i], row, count)))
      odd_scale = row[i];
  }
  for (int i = 1 - count % 2; from_points && i + 2 < count; i += 2) { // a pair's sum or difference
    terms[i] = add_scaled(k, terms[i], terms[i + 1], weights[i + 1] / weights[i]);
    weights[i + 1] = 0;
  }
  kir_value *even = from_points || odd_scale == 0 ? NULL : dot(k, weights, terms, count, 2);
  if (!even) return dot(k, weights, terms, count, 1);
  for (int i = 1; i < count; i += 2) weights[i] /= odd_scale; // a pair differs only in this sign
  return add_scaled(k, even, dot(k, weights + 1, terms + 1, count - 1, 2), odd_scale);
}
