#include "runtime/host/blas.h"

#include "ir/base/error.h"
#include "ir/base/memory.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

// This name is the build with 32-bit sizes.
#define LIBRARY "libopenblas.so.0"

// The part of the CBLAS interface that we use. C = alpha * A B + beta * C.
enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112 };
typedef void sgemm_function(int layout, int transpose_a, int transpose_b, int m, int n, int k,
                            float alpha, const float *a, int lda, const float *b, int ldb,
                            float beta, float *c, int ldc);
typedef void dgemm_function(int layout, int transpose_a, int transpose_b, int m, int n, int k,
                            double alpha, const double *a, int lda, const double *b, int ldb,
                            double beta, double *c, int ldc);

static sgemm_function *sgemm;
static dgemm_function *dgemm;
static atomic_bool loaded;
static plan_error failure;

// The library is never closed: its threads would outlive it.
static void open_library(void) {
  if (!GRADPLAN_HAS_OPENBLAS) {
    error_set(&failure, PLAN_UNAVAILABLE, "OpenBLAS: this build has GRADPLAN_OPENBLAS off");
    return;
  }
  // Its threads inherit this mask, and so leave the host's signals to the host's threads.
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (library) sgemm = (sgemm_function *)dlsym(library, "cblas_sgemm");
  if (sgemm) dgemm = (dgemm_function *)dlsym(library, "cblas_dgemm");
  if (dgemm)
    loaded = true;
  else
    error_set(&failure, PLAN_UNAVAILABLE, "OpenBLAS: %s", dlerror());
}

plan_status blas_load(plan_error *err) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_library);
  return loaded ? PLAN_OK : error_copy(err, &failure);
}

bool blas_multiply(const blas_product *product, const void *a, const void *b, void *c) {
  // OpenBLAS prints a complaint about an empty matrix's stride.
  int64_t least = min_i64(product->m, min_i64(product->n, product->k));
  int64_t most = max_i64(product->m, max_i64(product->n, product->k));
  if (!loaded || least < 1 || most > INT_MAX) return false;

  int m = (int)product->m, n = (int)product->n, k = (int)product->k;
  int order_a = product->transpose_a ? TRANSPOSED : AS_STORED, lda = product->transpose_a ? m : k;
  int order_b = product->transpose_b ? TRANSPOSED : AS_STORED, ldb = product->transpose_b ? k : n;
  if (product->dtype == PLAN_F32)
    sgemm(ROW_MAJOR, order_a, order_b, m, n, k, 1, a, lda, b, ldb, 0, c, n);
  else if (product->dtype == PLAN_F64)
    dgemm(ROW_MAJOR, order_a, order_b, m, n, k, 1, a, lda, b, ldb, 0, c, n);
  else
    return false;
  return true;
}
