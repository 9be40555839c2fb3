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

winograd_matrices winograd_matrices_for(int tile, int taps) {
  int finite = tile + taps - 2;
  const double *points = points_by_count[finite];
  winograd_matrices w = {.tile = tile, .side = finite + 1};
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
      w.filter[j][i] = j < finite ? pow(points[j], i) / at_point : i == taps - 1;
    for (int i = 0; i < tile; i++) w.output[i][j] = j < finite ? pow(points[j], i) : i == tile - 1;
  }
  return w;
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

// It is written so that the builder shares what the points of a pair have in common.
kir_value *winograd_combine(kir_function *k, const double *row, kir_value *const *operands,
                            int count, bool from_points) {
  double weights[WINOGRAD_MAX_SIDE] = {0}, odd_scale = 0;
  kir_value *terms[WINOGRAD_MAX_SIDE] = {NULL};
  for (int i = 0; i < count; i++) {
    weights[i] = row[i];
    terms[i] = operands[i];
    if (i % 2 && weights[i] != 0) odd_scale = weights[i];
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
