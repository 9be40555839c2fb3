// The CPU's kernels for the composites of linear algebra. passes/decompose.c says which stay whole.
#ifndef CODEGEN_CPU_LINALG_KERNELS_H
#define CODEGEN_CPU_LINALG_KERNELS_H

#include "codegen/common/launch.h"

void generate_linalg(generator *g); // chooses among the rest

void generate_cholesky(generator *g);
void generate_triangular_solve(generator *g);
void generate_lu(generator *g);
void generate_householder(generator *g);
void generate_spectrum(generator *g); // eigh, and the svd of square matrices
void generate_fourier(generator *g);

#endif
