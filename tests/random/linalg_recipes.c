// Recipes of linear algebra and Fourier transforms.
#include "tests/random/generator.h"

#define MOST_MATRICES 5
#define MOST_ORDER 20
// The interpreter is slow at long transforms.
#define MOST_POINTS 4096

static int64_t size_of(plan_value x, int axis) { return plan_value_shape(x).dims[axis]; }

// A few matrices of x, around a diagonal of 1, 2, ... Their eigenvalues are far apart, and no
// choice of a pivot or a sign is near a tie.
static plan_value dominant(plan_value x, bool square) {
  x = plan_slice(with_rank(x, 3), 0, 0, MOST_MATRICES, 1);
  for (int axis = 1; axis <= 2; axis++)
    x = plan_slice(x, axis, 0, square ? min_i64(size_of(x, 3 - axis), MOST_ORDER) : MOST_ORDER, 1);
  int64_t m = size_of(x, 1), n = size_of(x, 2);
  double *ramp = test_alloc((size_t)(m * n + 1) * sizeof *ramp);
  for (int64_t i = 0; i < min_i64(m, n); i++) ramp[i * (n + 1)] = (double)i + 1;
  plan_value diagonal = plan_constant(test_graph(), PLAN_F64, PLAN_SHAPE(m, n), ramp);
  x = plan_mul(plan_sin(x), number(0.4 / (double)(m + n + 1)));
  return plan_add(x, plan_cast(diagonal, plan_value_dtype(x)));
}

static plan_value right_sides(generator *gen, plan_value a) {
  plan_shape shape = PLAN_SHAPE(size_of(a, 0), size_of(a, 1), any_size(gen));
  return one_in(3) ? fresh(gen, PLAN_SHAPE(shape.dims[1]))
                   : plan_expand(partner(gen, shape), shape);
}

static plan_value elimination(generator *gen, plan_value x) {
  plan_value a = dominant(x, true), shuffled = plan_flip(a, PLAN_AXES(1)), order;
  plan_triangle read = one_in(2) ? PLAN_LOWER : PLAN_UPPER;
  switch (test_integer(0, 6)) {
  case 0: return plan_cholesky(a, one_in(2) ? PLAN_BOTH_TRIANGLES : read);
  case 1: {
    bool unit_diagonal = one_in(3);
    return plan_triangular_solve(a, right_sides(gen, a), read, unit_diagonal);
  }
  case 2:
    x = plan_lu(one_in(2) ? shuffled : dominant(x, false), NULL, &order);
    expect_exactly(gen, order);
    return x;
  case 3: return plan_solve(shuffled, right_sides(gen, a));
  case 4: return plan_inverse(shuffled);
  case 5: return plan_det(plan_slice(plan_slice(a, 1, 0, 4, 1), 2, 0, 4, 1));
  default: return plan_log_det(shuffled, NULL);
  }
}

static plan_value orthogonal(generator *gen, plan_value x) {
  plan_value a = dominant(x, false), results[3];
  switch (test_integer(0, 3)) {
  case 0: results[0] = plan_qr(a, false, &results[1]); break;
  case 1: results[0] = plan_eigh(dominant(x, true), PLAN_BOTH_TRIANGLES, &results[1]); break;
  case 2: results[0] = plan_svd(a, false, &results[1], &results[2]); return ONE_OF(results);
  default: return plan_least_squares(a, right_sides(gen, a), -1);
  }
  return results[test_integer(0, 1)];
}

static plan_value fourier(generator *gen, plan_value x) {
  (void)gen;
  if (count_of(x) == 0) return x;
  if (count_of(x) > MOST_POINTS)
    x = plan_slice(plan_flatten(x, 0, -1), 0, 0, test_integer(1, MOST_POINTS), 1);
  x = with_rank(x, (int)test_integer(1, 3));
  int64_t axis = any_axis(x), length = size_of(x, (int)axis);
  plan_shape axes = PLAN_AXES(axis);
  x = plan_rfft(x, axes, PLAN_FFT_ORTHO);
  if (one_in(2)) x = (one_in(2) ? plan_fft : plan_ifft)(x, PLAN_ALL_AXES, PLAN_FFT_ORTHO);
  return one_in(2) ? x : plan_irfft(x, axes, length + test_integer(0, 2), PLAN_FFT_ORTHO);
}

const recipe linalg_recipes[] = {{"elimination", elimination, SMOOTH, 3},
                                 {"orthogonal", orthogonal, SMOOTH, 2},
                                 {"fourier", fourier, SMOOTH, 2},
                                 {0}};
