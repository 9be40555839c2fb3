// The QR iteration on a symmetric tridiagonal matrix, or an upper bidiagonal one.
#ifndef CODEGEN_CPU_LINALG_BAND_H
#define CODEGEN_CPU_LINALG_BAND_H

#include "codegen/cpu/linalg/crew.h"

typedef struct band {
  const crew *crew;
  int64_t n, stride;
  bool symmetric;
  array diagonal;
  array beside; // element i is between i - 1 and i. The first and the last of n + 1 are zero
  // The rotations of rows and of columns are done to the rows of these, which are `stride` apart.
  // A symmetric matrix has only the first.
  array vectors[2];
} band;

// Leaves the values on the diagonal, or NaN if they don't converge.
void band_diagonalize(const band *b);

#endif
