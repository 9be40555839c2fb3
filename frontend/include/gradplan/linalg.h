// Linear algebra on batches of float matrices, [..., rows, columns]. Batches broadcast, and f16 and
// bf16 are computed in f32. A right-hand side b is [..., rows, count], or one vector. An `out_`
// argument may be NULL. Ownership and recording errors are as in ops.h.
//
// A factorization or a solve that fails gives NaN or infinities, and the run goes on.
#ifndef GRADPLAN_LINALG_H
#define GRADPLAN_LINALG_H

#include <gradplan/graph.h>

PLAN_BEGIN_DECLS

// The part of a matrix that an op reads, and so the part that has a gradient.
typedef enum plan_triangle {
  PLAN_BOTH_TRIANGLES = 0, // (a + a') / 2, whose gradient is symmetric as PyTorch's and JAX's are
  PLAN_LOWER = 1,
  PLAN_UPPER = 2
} plan_triangle;

// ---- Triangular factors ----

// The lower triangular l with l l' = a. Its triangle is all NaN unless a is positive definite.
PLAN_API plan_value plan_cholesky(plan_value a, plan_triangle read);
// The x with l l' x = b.
PLAN_API plan_value plan_cholesky_solve(plan_value l, plan_value b);
// The x with a x = b, where a is the PLAN_LOWER or the PLAN_UPPER triangle; with `unit_diagonal`,
// ones stand for its diagonal. Transposing a costs nothing, and x a = b is a' x' = b'.
PLAN_API plan_value plan_triangular_solve(plan_value a, plan_value b, plan_triangle read,
                                          bool unit_diagonal);

// LU with partial pivoting of a[..., m, n], packed as by LAPACK's getrf: u, and below the diagonal
// l, which has ones on it. Step i swapped rows i and pivots[..., i], for i below min(m, n), and
// row i of l u is row order[..., i] of a. Both are i64, and count from 0. A singular matrix leaves
// a zero on the diagonal.
PLAN_API plan_value plan_lu(plan_value a, plan_value *out_pivots, plan_value *out_order);
// The order of `rows` rows after such swaps. A pivot that is out of range fails the run.
PLAN_API plan_value plan_pivot_order(plan_value pivots, int64_t rows);
// The x with a x = b, or a' x = b. A row in `order` that is out of range fails the run.
PLAN_API plan_value plan_lu_solve(plan_value lu, plan_value order, plan_value b, bool transposed);

// ---- Square systems, by LU ----

PLAN_API plan_value plan_solve(plan_value a, plan_value b);
PLAN_API plan_value plan_inverse(plan_value a);
// Its gradient is right for a singular matrix too.
PLAN_API plan_value plan_det(plan_value a);
// The logarithm of the determinant's magnitude. For a singular matrix that is -inf, with sign 0.
PLAN_API plan_value plan_log_det(plan_value a, plan_value *out_sign);

// ---- Orthogonal factors of a[..., m, n], with k = min(m, n) ----
//
// `complete` adds the vectors that make a basis square. If there are any, it has no derivative.

// The upper triangular r[..., k, n] with q r = a, and q[..., m, k]. Signs are LAPACK's. With
// `complete`, they are [..., m, n] and [..., m, m].
PLAN_API plan_value plan_qr(plan_value a, bool complete, plan_value *out_q);
// The same as LAPACK's geqrf packs it, with no derivative: r, and below the diagonal the vectors v,
// which have ones on it. q is the product of the reflectors I - scales[..., i] v v'.
PLAN_API plan_value plan_householder(plan_value a, plan_value *out_scales);
// That product's first n columns, for vectors[..., m, n] and at most n scales, as LAPACK's orgqr.
PLAN_API plan_value plan_householder_product(plan_value vectors, plan_value scales);

// In these two, a NaN or an infinity in a matrix makes all of its results NaN. Every back end gives
// a vector the same sign: in v, the first of its larger elements is positive. Vectors whose values
// are tied have no finite derivative.

// The eigenvalues w[..., n] of a symmetric matrix, ascending, and v with a = v diag(w) v'.
PLAN_API plan_value plan_eigh(plan_value a, plan_triangle read, plan_value *out_vectors);
// The singular values s[..., k], descending, with a = u diag(s) vt for u[..., m, k] and
// vt[..., k, n]. With `complete`, both are square.
PLAN_API plan_value plan_svd(plan_value a, bool complete, plan_value *out_u, plan_value *out_vt);

// The shortest x that brings a x nearest to b, by SVD. Singular values of no more than `cutoff`
// times the greatest count as zero; a negative cutoff stands for max(m, n) times the epsilon of f32
// or f64. Derivatives take the rank to be constant.
PLAN_API plan_value plan_least_squares(plan_value a, plan_value b, double cutoff);
// The matrix [..., n, m] that maps b to that x.
PLAN_API plan_value plan_pseudo_inverse(plan_value a, double cutoff);

PLAN_END_DECLS

#endif
