// OpenBLAS, opened at first use: it starts threads as soon as it loads, which a host that never
// needs it should not pay for.
#ifndef RUNTIME_HOST_BLAS_H
#define RUNTIME_HOST_BLAS_H

#include <gradplan/types.h>

// Loads the library, once a process. PLAN_UNAVAILABLE says why it cannot be.
plan_status blas_load(plan_error *err);

// Row-major c[m, n] = a[m, k] * b[k, n] in f32 or f64; a may be stored as [k, m], b as [n, k].
typedef struct blas_product {
  plan_dtype dtype;
  int64_t m, n, k;
  bool transpose_a, transpose_b;
} blas_product;

// Returns false, having done nothing, if OpenBLAS isn't loaded or the sizes are beyond it.
bool blas_multiply(const blas_product *product, const void *a, const void *b, void *c);

#endif
