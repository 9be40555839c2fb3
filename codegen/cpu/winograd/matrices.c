// The matrices come from evaluating polynomials at a few points and at infinity (Toom and Cook).
#include "codegen/cpu/winograd/winograd.h"

#include <math.h>

// The textbook points for F(4 x 4), 1 and 2, round several times worse than these.
static const double points_for_2[] = {0, 1, -1};
static const double points_for_4[] = {0, 0.625, -0.625, 1.5, -1.5};

winograd_matrices winograd_matrices_for(int tile) {
  const double *points = tile == 2 ? points_for_2 : points_for_4;
  int finite = tile == 2 ? 3 : 5;
  winograd_matrices w = {.tile = tile, .side = finite + 1};
  for (int j = 0; j <= finite; j++) {
    // Row j of B' is the product of (x - p) over the other points. `at_point` is that at point j.
    double *row = w.input[j], at_point = 1;
    row[0] = 1;
    for (int other = 0; other < finite; other++) {
      if (other == j) continue;
      for (int i = finite; i >= 0; i--) row[i] = (i ? row[i - 1] : 0) - points[other] * row[i];
      if (j < finite) at_point *= points[j] - points[other];
    }
    for (int i = 0; i < 3; i++) w.filter[j][i] = j < finite ? pow(points[j], i) / at_point : i == 2;
    for (int i = 0; i < tile; i++) w.output[i][j] = j < finite ? pow(points[j], i) : i == tile - 1;
  }
  return w;
}
