// Householder's reflectors, I - scale v v', and the vectors that they work on.
#ifndef CODEGEN_CPU_LINALG_REFLECTOR_H
#define CODEGEN_CPU_LINALG_REFLECTOR_H

#include "codegen/cpu/linalg/crew.h"

// Elements [from, length) of a row of an array. The row is padded with zeros to whole vectors, and
// work on it starts at the vector that holds `from`.
typedef struct tail {
  const array *array;
  kir_index row, from;
  int64_t length;
} tail;

// Opens a loop over its vectors, and gives the positions in each.
kir_index tail_vectors(const tail *t);
term tail_get(const tail *t, kir_index at);
void tail_put(const tail *t, kir_index at, term x);

typedef struct reflector {
  term scale, beta;
} reflector;

// As LAPACK's larfg: the reflector that takes the tail to (beta, 0, ...). It leaves v in its place,
// with 1 at `from` and zeros before that in the same vector.
reflector reflector_make(const tail *t);

#endif
