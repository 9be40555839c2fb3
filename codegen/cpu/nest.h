// Loop nests on a CPU: runs a body over a box, choosing the order of the loops and which of them
// becomes the lanes of vectors. Every kernel is made of these, but for a contraction's own tiles.
#ifndef CODEGEN_CPU_NEST_H
#define CODEGEN_CPU_NEST_H

#include "codegen/common/nest.h"

void nest_emit(kir_function *k, const nest_spec *spec);

// ---- Between nest_plan.c and nest.c ----

void nest_plan(kir_function *k, const nest_spec *spec, nest *out_nest);

// Whether an access is contiguous along `transposed`, but not along `vector`.
bool nest_transposes(const nest *n, int vector, int transposed, const kir_index *index,
                     const kir_value *mask);

#endif
