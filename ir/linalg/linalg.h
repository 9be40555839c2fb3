// Linear algebra and the Fourier transform: recording their composites, and what those mean.
//
// Some take `factors` beside the matrix that was factorized. Their values come from the factors,
// and their derivatives go to the matrix, by a shorter and steadier way than through the factors.
#ifndef IR_LINALG_LINALG_H
#define IR_LINALG_LINALG_H

#include "ir/linalg/matrix.h"

// ---- record.c ----

// A triangular_solve, for which `factors` is NULL, a solve or a least_squares. Batches broadcast.
ir_node *linalg_solving(const ir_node *sketch, ir_node *a, ir_node *factors, ir_node *b);
// `how` has the flags `upper` and `unit_diagonal`.
ir_node *linalg_triangular_solve(ir_node *a, ir_node *b, const ir_attrs *how);
#define LINALG_LOWER (&(ir_attrs){.upper = false})
#define LINALG_UPPER (&(ir_attrs){.upper = true})
#define LINALG_UNIT_LOWER (&(ir_attrs){.unit_diagonal = true})
#define LINALG_UNIT_UPPER (&(ir_attrs){.upper = true, .unit_diagonal = true})

// The parts of the result of an lu. The last two are columns of i32.
typedef struct linalg_lu {
  ir_node *factors, *order, *pivots;
} linalg_lu;

linalg_lu linalg_lu_parts(ir_node *packed);
ir_node *linalg_lu_solve(linalg_lu lu, ir_node *b, bool transposed);
// 1, or -1 if the rows were swapped an odd number of times.
ir_node *linalg_lu_parity(linalg_lu lu);

// The first `columns` of the product of the reflectors below the diagonal of `vectors`, which has a
// column for each element of the row `scales`.
ir_node *linalg_reflect(ir_node *vectors, ir_node *scales, int64_t columns);

// ---- Meanings, which need the guard of the graph's arena ----

ir_node *linalg_decompose(ir_node *node); // decompose.c

ir_node *linalg_cholesky(ir_node *a); // elimination.c
ir_node *linalg_substitute(const ir_node *node);
ir_node *linalg_eliminate(ir_node *a);

ir_node *linalg_householder(ir_node *a); // orthogonal.c
ir_node *linalg_jacobi(const ir_node *node);

ir_node *linalg_fourier(const ir_node *node); // fourier.c
// A transform whose length has a greater prime factor becomes a convolution of another length.
#define FOURIER_MOST_RADIX 127
int64_t fourier_greatest_factor(int64_t n);
// The greatest factor of n that is no more than its square root.
int64_t fourier_middle_factor(int64_t n);
// The cosine and the sine of `turns` / n of a circle. They are exact at its quarters.
void fourier_root(int64_t turns, int64_t n, double out_root[2]);

// ---- infer.c ----

plan_status linalg_infer(const ir_node *node, ir_type *out_type, plan_error *err);

#endif
