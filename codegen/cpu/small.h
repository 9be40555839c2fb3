// The launch of a fused node. Each task runs the whole program for some vectors of the batch.
#ifndef CODEGEN_CPU_SMALL_H
#define CODEGEN_CPU_SMALL_H

#include "codegen/common/launch.h"

void generate_small(generator *g);

#endif
