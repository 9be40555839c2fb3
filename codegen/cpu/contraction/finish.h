// An epilogue that is done on a tile's sums while they are in registers. After a short sum, passing
// them through scratch takes a good part of the time, in which nothing is multiplied.
#ifndef CODEGEN_CPU_CONTRACTION_FINISH_H
#define CODEGEN_CPU_CONTRACTION_FINISH_H

#include "codegen/common/contraction.h"
#include "codegen/cpu/generator.h"

typedef struct con_finisher {
  recipe recipe;  // its axes are the result's
  kir_value *sum; // what stands for the sum in it
} con_finisher;

// NULL unless the step suits that. Only convolutions are known to gain.
const con_finisher *contraction_finisher(generator *g, kir_function *k, const contraction *c);
// Does the epilogue for a vector of sums, whose first lane is at this position of the axes.
void contraction_finish(const con_finisher *f, const contraction *c, const kir_index *at,
                        kir_value *sums);

#endif
