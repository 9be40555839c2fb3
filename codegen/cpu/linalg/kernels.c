// Hands each composite of linear algebra to its generator.
#include "codegen/cpu/linalg/kernels.h"

void generate_linalg(generator *g) {
  switch (g->step->anchor->op) {
  case OP_CHOLESKY: generate_cholesky(g); break;
  case OP_TRIANGULAR_SOLVE: generate_triangular_solve(g); break;
  case OP_LU: generate_lu(g); break;
  case OP_HOUSEHOLDER: generate_householder(g); break;
  case OP_FFT: generate_fourier(g); break;
  default: generate_spectrum(g); break;
  }
}
