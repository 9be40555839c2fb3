// Linear algebra by its residuals, which are computed here, and at its edges by known values.
#include "tests/numerics/shorthand.h"

#include <float.h>

// ---- Matrices of doubles ----

typedef struct matrix {
  int64_t rows, columns;
  double *data;
} matrix;

#define AT(m, i, j) (m).data[(i) * (m).columns + (j)]
#define EACH(m, i, j)                                                                              \
  for (int64_t i = 0; (i) < (m).rows; (i)++)                                                       \
    for (int64_t j = 0; (j) < (m).columns; (j)++)

static matrix zeros(int64_t rows, int64_t columns) {
  return (matrix){rows, columns, test_alloc((size_t)(rows * columns + 1) * sizeof(double))};
}

// One of a batch. A batch of vectors has `columns` 1.
static matrix item_of(test_tensor t, int64_t item, int64_t rows, int64_t columns) {
  matrix m = zeros(rows, columns);
  EACH(m, i, j) AT(m, i, j) = test_at(t, (item * rows + i) * columns + j);
  return m;
}

static matrix matrix_of(test_tensor t, int64_t item) {
  return item_of(t, item, t.shape.dims[t.shape.rank - 2], t.shape.dims[t.shape.rank - 1]);
}

static matrix transposed(matrix a) {
  matrix t = zeros(a.columns, a.rows);
  EACH(a, i, j) AT(t, j, i) = AT(a, i, j);
  return t;
}

static matrix product(matrix a, matrix b) {
  ck_assert_int_eq(a.columns, b.rows);
  matrix p = zeros(a.rows, b.columns);
  EACH(a, i, t)
  for (int64_t j = 0; j < b.columns; j++) AT(p, i, j) += AT(a, i, t) * AT(b, t, j);
  return p;
}

// The first rows and columns, with zeros on one side of the diagonal.
static matrix triangle(matrix a, int64_t rows, int64_t columns, bool upper, bool unit) {
  matrix t = zeros(rows, columns);
  EACH(t, i, j) AT(t, i, j) = i == j && unit ? 1 : i == j || (i < j) == upper ? AT(a, i, j) : 0;
  return t;
}

static double peak_of(matrix a) {
  double peak = 0;
  EACH(a, i, j) peak = fmax(peak, fabs(AT(a, i, j)));
  return peak;
}

// ---- Cases ----

typedef struct size {
  int64_t batch, m, n;
  int machine;
} size;

// Unrolled; one strip; ragged strips; and on the compiled back end alone, crews of several members.
static const size sizes[] = {{3, 1, 1},        {2, 5, 3},       {1, 3, 4},        {3, 9, 12},
                             {1, 37, 21, 1},   {2, 50, 70, 2},  {1, 131, 100, 4}, {1, 64, 64, 7},
                             {1, 290, 260, 3}, {1, 230, 300, 5}};
#define MOST_ROWS_IN_LOOPS 40

static struct {
  size size;
  plan_dtype dtype;
  double epsilon;
} now;

static bool begin(int row) {
  now.size = sizes[row];
  now.dtype = row % 2 ? PLAN_F32 : PLAN_F64;
  now.epsilon = row % 2 ? FLT_EPSILON : DBL_EPSILON;
  test_plan_for_machine(now.size.machine);
  return now.size.m <= MOST_ROWS_IN_LOOPS || test_options().backend == PLAN_CPU;
}

#define TEST_SIZES(name)                                                                           \
  static void check_##name(int64_t m, int64_t n);                                                  \
  TEST_ROWS_BACKENDS(name, COUNT_OF(sizes)) {                                                      \
    if (begin(row)) check_##name(now.size.m, now.size.n);                                          \
  }                                                                                                \
  static void check_##name(int64_t m, int64_t n)

static plan_value random_matrices(int64_t rows, int64_t columns) {
  return test_random(now.dtype, PLAN_SHAPE(now.size.batch, rows, columns), -1, 1);
}

// Changes what an input that was just made will be fed.
static void add_to_diagonal(plan_value a, double amount) {
  size_t count;
  void *data = (void *)test_feeds(&count)[count - 1].data;
  int64_t n = plan_value_shape(a).dims[1];
  for (int64_t i = 0; i < now.size.batch * n; i++) {
    if (now.dtype == PLAN_F32)
      ((float *)data)[i * n + i % n] += (float)amount;
    else
      ((double *)data)[i * n + i % n] += amount;
  }
}

// Within the rounding of a sum of that many terms, of the size `scale`.
static void assert_near(const char *what, matrix actual, matrix expected, double scale) {
  double allowed = 8 * sqrt((double)(now.size.m + now.size.n)) * now.epsilon * scale;
  ck_assert(actual.rows == expected.rows && actual.columns == expected.columns);
  EACH(actual, i, j)
  if (!(fabs(AT(actual, i, j) - AT(expected, i, j)) <= allowed))
    ck_abort_msg("%s: element (%lld, %lld) is %g, expected %g within %g", what, (long long)i,
                 (long long)j, AT(actual, i, j), AT(expected, i, j), allowed);
}

static void assert_orthonormal(const char *what, matrix q) {
  matrix identity = triangle(zeros(q.columns, q.columns), q.columns, q.columns, true, true);
  assert_near(what, product(transposed(q), q), identity, 2);
}

static void assert_solves(const char *what, matrix a, matrix x, matrix b) {
  assert_near(what, product(a, x), b, peak_of(a) * peak_of(x) * sqrt((double)a.rows));
}

#define EVALUATE(results, ...)                                                                     \
  test_tensor results[sizeof((plan_value[]){__VA_ARGS__}) / sizeof(plan_value)];                   \
  test_eval_all((plan_value[]){__VA_ARGS__}, COUNT_OF(results), results)
#define EACH_ITEM(item) for (int64_t item = 0; (item) < now.size.batch; (item)++)

// ---- Residuals ----

TEST_SIZES(cholesky_reads_one_triangle) {
  (void)n;
  plan_value a = random_matrices(m, m);
  add_to_diagonal(a, 2 + 2 * sqrt((double)m));
  EVALUATE(r, a, plan_cholesky(a, PLAN_LOWER));
  EACH_ITEM(item) {
    matrix l = matrix_of(r[1], item), given = triangle(matrix_of(r[0], item), m, m, false, false);
    assert_near("l", l, triangle(l, m, m, false, false), 0);
    assert_near("l l'", triangle(product(l, transposed(l)), m, m, false, false), given,
                peak_of(given));
  }
}

TEST_SIZES(triangular_solves) {
  plan_value a = random_matrices(m, m);
  add_to_diagonal(a, 2 + sqrt((double)m));
  plan_value turned = plan_transpose(a, 1, 2), many = random_matrices(m, n + 2);
  plan_value few = random_matrices(m, 2), inputs[] = {a, many, few}, outputs[6];
  for (int i = 0; i < 6; i++)
    outputs[i] = plan_triangular_solve(i / 2 == 2 ? turned : a, i < 2 ? many : few,
                                       i % 2 ? PLAN_UPPER : PLAN_LOWER, i == 1 || i == 2);
  test_tensor given[3], x[6];
  test_interpret_all(inputs, 3, given);
  test_eval_all(outputs, 6, x);
  EACH_ITEM(item) {
    for (int i = 0; i < 6; i++) {
      matrix t = matrix_of(given[0], item);
      t = triangle(i / 2 == 2 ? transposed(t) : t, m, m, i % 2, i == 1 || i == 2);
      assert_solves(test_printf("solve %d", i), t, matrix_of(x[i], item),
                    matrix_of(given[i < 2 ? 1 : 2], item));
    }
  }
}

TEST_SIZES(lu_pivots_on_the_greatest) {
  int64_t k = m < n ? m : n;
  plan_value a = random_matrices(m, n), pivots, order, lu = plan_lu(a, &pivots, &order);
  EVALUATE(r, a, lu, order, plan_pivot_order(pivots, m));
  ASSERT_CLOSE(r[3], r[2], 0);
  EACH_ITEM(item) {
    matrix given = matrix_of(r[0], item), both = matrix_of(r[1], item), rows = zeros(m, n);
    matrix l = triangle(both, m, k, false, true), u = triangle(both, k, n, true, false);
    EACH(rows, i, j) AT(rows, i, j) = AT(given, (int64_t)test_at(r[2], item * m + i), j);
    ck_assert(peak_of(l) <= 1);
    assert_near("l u", product(l, u), rows, peak_of(u));
  }
}

TEST_SIZES(solves_by_lu) {
  plan_value a = random_matrices(m, m), b = random_matrices(m, n), order;
  plan_value lu = plan_lu(a, NULL, &order);
  EVALUATE(r, a, b, plan_solve(a, b), plan_lu_solve(lu, order, b, true));
  EACH_ITEM(item) {
    matrix given = matrix_of(r[0], item), sides = matrix_of(r[1], item);
    assert_solves("a x", given, matrix_of(r[2], item), sides);
    assert_solves("a' x", transposed(given), matrix_of(r[3], item), sides);
  }
}

TEST_SIZES(qr_is_orthogonal_and_triangular) {
  plan_value a = random_matrices(m, n), q, upper = plan_qr(a, true, &q);
  EVALUATE(r, a, q, upper);
  EACH_ITEM(item) {
    matrix t = matrix_of(r[2], item);
    assert_near("r", t, triangle(t, m, n, true, false), 0);
    assert_orthonormal("q", matrix_of(r[1], item));
    assert_near("q r", product(matrix_of(r[1], item), t), matrix_of(r[0], item), peak_of(t));
  }
}

static matrix recomposed(matrix left, matrix values, matrix right) {
  matrix scaled = zeros(left.rows, right.rows);
  EACH(scaled, i, j) AT(scaled, i, j) = j < values.rows ? AT(left, i, j) * AT(values, j, 0) : 0;
  return product(scaled, right);
}

static void assert_sorted(matrix values, double direction) {
  for (int64_t i = 1; i < values.rows; i++)
    if (!(direction * (AT(values, i, 0) - AT(values, i - 1, 0)) >= 0))
      ck_abort_msg("value %lld is out of order", (long long)i);
}

static void check_eigh(plan_value a, int64_t n) {
  plan_value vectors, values = plan_eigh(a, PLAN_UPPER, &vectors);
  EVALUATE(r, a, values, vectors);
  EACH_ITEM(item) {
    matrix w = item_of(r[1], item, n, 1), v = matrix_of(r[2], item);
    assert_sorted(w, 1);
    assert_orthonormal("v", v);
    assert_near("v w v'", triangle(recomposed(v, w, transposed(v)), n, n, true, false),
                triangle(matrix_of(r[0], item), n, n, true, false), peak_of(w));
  }
}

static void check_svd(plan_value a, int64_t k) {
  plan_value left, right, values = plan_svd(a, true, &left, &right);
  EVALUATE(r, a, values, left, right);
  EACH_ITEM(item) {
    matrix s = item_of(r[1], item, k, 1), u = matrix_of(r[2], item), vt = matrix_of(r[3], item);
    assert_sorted(s, -1);
    ck_assert(AT(s, k - 1, 0) >= 0);
    assert_orthonormal("u", u);
    assert_orthonormal("v", vt);
    assert_near("u s v'", recomposed(u, s, vt), matrix_of(r[0], item), peak_of(s));
  }
}

// These two are never shared out, so their largest sizes would show nothing more.
TEST_SIZES(eigenvectors_give_the_matrix_back) {
  if (m < 200) check_eigh(random_matrices(n, n), n);
}

TEST_SIZES(singular_vectors_give_the_matrix_back) {
  if (m < 200) check_svd(random_matrices(m, n), m < n ? m : n);
}

// Zeros, ties, rank one, a shift, and scales at both ends of the range.
TEST_ROWS_BACKENDS(spectra_of_degenerate_matrices, 2) {
  enum { KINDS = 7 };
  int64_t n = row ? 13 : 4;
  begin(1);
  now.size = (size){KINDS, n, n};
  matrix all = zeros(KINDS * n, n);
  EACH(all, line, j) {
    int64_t i = line % n;
    double noise = test_uniform(-1, 1);
    const double kinds[KINDS] = {
        0, i == j, 1, j == i + 1, i == j ? (double)(i % 3) - 1 : 0, 1e30 * noise, 1e-30 * noise};
    AT(all, line, j) = kinds[line / n];
  }
  plan_value a = test_input(now.dtype, PLAN_SHAPE(KINDS, n, n), all.data, (size_t)(KINDS * n * n));
  check_eigh(a, n);
  check_svd(a, n);
}

// ---- Failures, in a batch beside a matrix that has none ----

// Two matrices that are twice the identity, of which the first has `value` at (i, j).
static plan_value spoiled(int64_t n, int64_t i, int64_t j, double value) {
  matrix both = zeros(2 * n, n);
  EACH(both, line, column) AT(both, line, column) = line % n == column ? 2 : 0;
  AT(both, i, j) = value;
  return test_input(PLAN_F64, PLAN_SHAPE(2, n, n), both.data, (size_t)(2 * n * n));
}

static void assert_count(test_tensor t, int64_t item, int kind, int64_t expected) {
  int64_t count = 0, each = t.count / 2;
  for (int64_t i = 0; i < each; i++) count += fpclassify(test_at(t, item * each + i)) == kind;
  ck_assert_int_eq(count, expected);
}

TEST_ROWS_BACKENDS(failures_give_nan_and_no_error, 2) {
  int64_t n = row ? 20 : 3;
  plan_value with_nan = spoiled(n, 2, 1, NAN), with_inf = spoiled(n, 1, 1, INFINITY), v, u;
  plan_value w = plan_eigh(with_inf, PLAN_LOWER, &v), s = plan_svd(with_nan, false, &u, NULL);
  EVALUATE(r, plan_cholesky(spoiled(n, 1, 1, -1), PLAN_LOWER),
           plan_cholesky(spoiled(n, n - 1, n - 1, 0), PLAN_LOWER),
           plan_cholesky(with_nan, PLAN_LOWER), w, v, s, u, plan_det(with_nan),
           plan_inverse(with_nan), plan_pseudo_inverse(with_inf, -1));
  for (int i = 0; i < COUNT_OF(r); i++) {
    assert_count(r[i], 0, FP_NAN, i < 3 ? n * (n + 1) / 2 : r[i].count / 2);
    assert_count(r[i], 1, FP_NAN, 0);
  }
}

TEST_ROWS_BACKENDS(a_singular_matrix_factorizes, 2) {
  int64_t n = row ? 20 : 3;
  plan_value a = spoiled(n, 1, 1, 0), sign, log_det = plan_log_det(a, &sign), det = plan_det(a),
             slope;
  plan_grad(plan_sum(det), &a, 1, &slope);
  plan_value ones = plan_full(test_graph(), PLAN_F64, PLAN_SHAPE(n), 1);
  EVALUATE(r, det, log_det, sign, plan_lu(a, NULL, NULL), a, plan_solve(a, ones), slope,
           plan_least_squares(a, ones, -1));
  ASSERT_VALUES(r[0], 0, pow(2, (double)n));
  ASSERT_VALUES(r[1], -INFINITY, (double)n * M_LN2);
  ASSERT_VALUES(r[2], 0, 1);
  ASSERT_CLOSE(r[3], r[4], 0);
  ck_assert(!isfinite(test_at(r[5], 1)));
  assert_count(r[5], 1, FP_NORMAL, n);
  for (int64_t i = 0; i < n * n; i++) // the adjugate
    ck_assert_double_eq_tol(test_at(r[6], i) / pow(2, (double)n - 1), i == n + 1, 1e-12);
  for (int64_t i = 0; i < n; i++)
    ck_assert_double_eq_tol(test_at(r[7], i), i == 1 ? 0 : 0.5, 1e-12);
}

// ---- Known values, from LAPACK ----

TEST_BACKENDS(conventions_are_lapacks) {
  plan_value a = INPUT(PLAN_F64, PLAN_SHAPE(3, 3), 1, 2, 2, -4, 4, 2, 4, 6, 4), pivots, scales, v;
  plan_value lu = plan_lu(a, &pivots, NULL), sign, log_det = plan_log_det(a, &sign);
  plan_value packed = plan_householder(INPUT(PLAN_F64, PLAN_SHAPE(2, 2), 3, 1, 4, 2), &scales);
  plan_value w = plan_eigh(INPUT(PLAN_F64, PLAN_SHAPE(2, 2), 2, 1, 1, 2), PLAN_BOTH_TRIANGLES, &v);
  EVALUATE(r, lu, pivots, log_det, sign, packed, scales, plan_householder_product(packed, scales),
           w, v);
  ASSERT_VALUES(r[0], -4, 4, 2, -1, 10, 6, -0.25, 0.3, 0.7); // of a tie, the first
  ASSERT_VALUES(r[1], 1, 2, 2);
  ASSERT_VALUES(r[2], log(28));
  ASSERT_VALUES(r[3], -1);
  ASSERT_VALUES(r[4], -5, -2.2, 0.5, 0.4);
  ASSERT_VALUES(r[5], 1.6, 0);
  ASSERT_VALUES(r[6], -0.6, -0.8, -0.8, 0.6);
  ASSERT_VALUES(r[7], 1, 3);
  ASSERT_VALUES(r[8], M_SQRT1_2, M_SQRT1_2, -M_SQRT1_2, M_SQRT1_2);
}

TEST_BACKENDS(gradients_at_the_identity_are_finite) {
  plan_value a = INPUT(PLAN_F64, PLAN_SHAPE(2, 2), 1, 0, 0, 1), q, slopes[3];
  plan_value weights = INPUT(PLAN_F64, PLAN_SHAPE(2, 2), 1, 2, 5, 4);
  plan_qr(a, false, &q);
  plan_grad(plan_sum(plan_mul(q, weights)), &a, 1, &slopes[0]);
  plan_grad(plan_sum(plan_square(plan_eigh(a, PLAN_BOTH_TRIANGLES, NULL))), &a, 1, &slopes[1]);
  plan_grad(plan_sum(plan_svd(a, false, NULL, NULL)), &a, 1, &slopes[2]);
  EVALUATE(r, slopes[0], slopes[1], slopes[2]);
  ASSERT_VALUES(r[0], 0, 0, 3, 0);
  ASSERT_VALUES(r[1], 2, 0, 0, 2);
  ASSERT_VALUES(r[2], 1, 0, 0, 1);
}

TEST_BACKENDS(empty_matrices) {
  plan_graph *g = test_graph();
  plan_value none = plan_full(g, PLAN_F32, PLAN_SHAPE(2, 0, 0), 0), q, vt, order;
  plan_value tall = plan_full(g, PLAN_F32, PLAN_SHAPE(2, 0), 0), wide = plan_transpose(tall, 0, 1);
  plan_value no_batch = plan_full(g, PLAN_F32, PLAN_SHAPE(0, 12, 12), 0);
  plan_qr(tall, true, &q);
  plan_svd(wide, true, NULL, &vt);
  plan_lu(tall, NULL, &order);
  EVALUATE(r, plan_det(none), plan_log_det(none, NULL), q, vt, order,
           plan_least_squares(wide, plan_full(g, PLAN_F32, PLAN_SHAPE(0), 0), -1),
           plan_cholesky(none, PLAN_LOWER), plan_eigh(none, PLAN_LOWER, NULL),
           plan_inverse(no_batch), plan_svd(no_batch, false, NULL, NULL));
  ASSERT_VALUES(r[0], 1, 1);
  ASSERT_VALUES(r[1], 0, 0);
  ASSERT_VALUES(r[2], 1, 0, 0, 1);
  ASSERT_VALUES(r[3], 1, 0, 0, 1);
  ASSERT_VALUES(r[4], 0, 1);
  ASSERT_VALUES(r[5], 0, 0);
  ASSERT_SHAPE(r[7].shape, PLAN_SHAPE(2, 0));
  ASSERT_SHAPE(r[9].shape, PLAN_SHAPE(0, 12));
}

// ---- Batches ----

static void solve_one(void *context, const plan_value *args, plan_value *out_results) {
  const plan_value *shared = context;
  out_results[0] = plan_solve(args[0], args[1]);
  out_results[1] = plan_solve(*shared, args[1]);
  out_results[2] = plan_eigh(args[0], PLAN_LOWER, NULL);
  out_results[3] = plan_rfft(args[0], PLAN_AXES(0), PLAN_FFT_BACKWARD);
}

TEST_ROWS_BACKENDS(vmap_is_a_batch, 2) {
  int64_t n = row ? 10 : 3;
  plan_value args[2], mapped[4], shared = test_random(PLAN_F64, PLAN_SHAPE(n, n), -1, 1);
  args[0] = test_random(PLAN_F64, PLAN_SHAPE(5, n, n), -1, 1);
  args[1] = test_random(PLAN_F64, PLAN_SHAPE(5, n, 2), -1, 1);
  plan_vmap(plan_function_of(solve_one, &shared, 2, 4), args, mapped);
  plan_value direct[] = {
      plan_solve(args[0], args[1]), plan_solve(plan_expand(shared, PLAN_SHAPE(5, n, n)), args[1]),
      plan_eigh(args[0], PLAN_LOWER, NULL), plan_rfft(args[0], PLAN_AXES(1), PLAN_FFT_BACKWARD)};
  test_tensor actual[4], expected[4];
  test_eval_all(mapped, 4, actual);
  test_interpret_all(direct, 4, expected);
  for (int i = 0; i < 4; i++) ASSERT_CLOSE(actual[i], expected[i], 1e-10);
}

static void filter_and_solve(void *context, const plan_value *args, plan_value *out_results) {
  plan_value x = plan_rfft(args[0], PLAN_AXES(0), PLAN_FFT_BACKWARD);
  x = plan_irfft(x, PLAN_AXES(0), plan_value_shape(args[0]).dims[0], PLAN_FFT_BACKWARD);
  out_results[0] = plan_solve(*(const plan_value *)context, x);
}

// The factors and the transform's tables are made before the first turn, by a crew of several.
TEST_COMPILED(a_weight_is_factorized_ahead_of_a_loop) {
  int64_t n = test_options().backend == PLAN_CPU ? 300 : 12;
  test_plan_for_machine(2);
  plan_value a = plan_param(test_graph(), "a", PLAN_F64, PLAN_SHAPE(n, n),
                            plan_init_of(PLAN_INIT_UNIFORM, -1, 1));
  plan_value b = test_random(PLAN_F64, PLAN_SHAPE(n), -1, 1), x;
  plan_scan(test_graph(), plan_function_of(filter_and_solve, &a, 1, 1), &b, 1, 2, NULL, &x);
  EVALUATE(r, b, plan_matmul(a, plan_matmul(a, x)), plan_matmul(a, plan_solve(a, b)));
  ASSERT_CLOSE(r[1], r[0], 1e-8);
  ASSERT_CLOSE(r[2], r[0], 1e-10);
}

// ---- Mistakes ----

static plan_value slope_of_complete_basis(void) {
  plan_value a = test_random(PLAN_F32, PLAN_SHAPE(3, 2), -1, 1), q, slope;
  plan_qr(a, true, &q);
  plan_grad(plan_sum(q), &a, 1, &slope);
  return slope;
}

TEST(mistakes_are_named) {
  REFUSED(plan_cholesky(ONES(2, 3), PLAN_LOWER), PLAN_BAD_SHAPE, "cholesky: got shape [2,3]");
  REFUSED(plan_cholesky(ONES(2, 2), 7), PLAN_INVALID_ARGUMENT, "not a plan_triangle");
  REFUSED(plan_svd(ONES(3), false, NULL, NULL), PLAN_BAD_SHAPE, "svd: got shape [3]");
  REFUSED(plan_det(plan_cast(ONES(2, 2), PLAN_I32)), PLAN_BAD_DTYPE, "det: got matrix i32");
  REFUSED(plan_solve(ONES(3, 3), ONES(2)), PLAN_BAD_SHAPE, "solve: got right-hand side [2]");
  REFUSED(plan_solve(ONES(2, 3, 3), ONES(4, 3, 1)), PLAN_BAD_SHAPE, "don't broadcast");
  REFUSED(plan_triangular_solve(ONES(2, 2), ONES(2), PLAN_BOTH_TRIANGLES, false),
          PLAN_INVALID_ARGUMENT, "expected PLAN_LOWER or PLAN_UPPER");
  REFUSED(plan_householder_product(ONES(3, 2), ONES(3)), PLAN_BAD_SHAPE, "got scales");
  REFUSED(plan_lu(ONES(1 << 25, 1), NULL, NULL), PLAN_BAD_SHAPE, "at most 16777216 rows");
  REFUSED(plan_pseudo_inverse(ONES(2, 2), NAN), PLAN_INVALID_ARGUMENT, "cutoff");
  REFUSED(plan_pivot_order(INPUT(PLAN_I32, PLAN_SHAPE(2), 1, 2), 2), PLAN_OUT_OF_RANGE, "pivot 2");
  REFUSED(slope_of_complete_basis(), PLAN_UNSUPPORTED, "complete a basis");
}
