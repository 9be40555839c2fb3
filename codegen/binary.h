// Compiled kernels that are not yet loaded: what the disk cache keeps of a plan's code.
#ifndef CODEGEN_BINARY_H
#define CODEGEN_BINARY_H

#include "ir/schedule.h"

// An ELF object for the CPU, or a cubin or PTX for CUDA.
typedef struct codegen_binary {
  sched_ids kernels; // the numbers of those that it defines
  const void *bytes;
  size_t size;
} codegen_binary;

typedef VEC(codegen_binary) codegen_binaries;

#endif
