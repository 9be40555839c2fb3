// Fourier transforms of as many lines as a vector has lanes, between arrays.
#ifndef CODEGEN_CPU_LINALG_BUTTERFLIES_H
#define CODEGEN_CPU_LINALG_BUTTERFLIES_H

#include "codegen/cpu/linalg/crew.h"

// Each position has a vector for each part; or if they are `paired`, the parts of each lane are
// side by side, as in a tensor.
typedef struct lines {
  const array *array;
  kir_index start;
  int64_t parts;
  bool paired;
} lines;

kir_index lines_place(const lines *l, kir_index position, kir_index lane, kir_index part);

typedef struct butterflies {
  int64_t n;
  bool inverse;
  lines from, to;     // without an array, `to` is given whichever of the two is free at the end
  const array *spare; // as large as that of `from`, which is overwritten too
  const array *roots; // exp(-2 pi i j / n), paired
  double scale;
  const lines *factors; // if set, the results are multiplied by these, or for the inverse, divided
} butterflies;

void butterflies_emit(butterflies *b);

#endif
