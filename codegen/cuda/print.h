// The kernel IR as CUDA source. It includes no header, and is C as well as C++.
#ifndef CODEGEN_CUDA_PRINT_H
#define CODEGEN_CUDA_PRINT_H

#include "codegen/kir/kir.h"

// `k` as kernel number `number`. It must be compiled without contraction to FMA.
void cuda_print_kernel(text *out, const kir_function *k, int number);
// prelude.c: a unit to compile: printed kernels, after the definitions that they use.
const char *cuda_source(arena *a, const char *kernels);

// ---- Between print.c and spelling.c ----

typedef struct cuda_printer {
  text *out;
  arena *arena;
  int *numbers; // by id: 0 for a value that nothing needs, or else the number in its name
  int depth;
  const kir_function *k;
} cuda_printer;

// The type of an element in memory, and of a value's lane.
const char *cuda_stored_type(plan_dtype dtype);
const char *cuda_type_of(const kir_value *v);

// Expressions for one lane: of a value that has been declared, of an index, and of how a pure value
// other than a load is computed.
const char *cuda_operand(const cuda_printer *p, const kir_value *v, int lane);
const char *cuda_index(const cuda_printer *p, const kir_index *index, int lane);
const char *cuda_expression(const cuda_printer *p, const kir_value *v, int lane);

#endif
