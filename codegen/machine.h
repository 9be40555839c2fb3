// The CPUs that an export can be compiled for. Only names from this list reach LLVM.
#ifndef CODEGEN_MACHINE_H
#define CODEGEN_MACHINE_H

#include "ir/target.h"
#include "runtime/system/cpu_features.h"

typedef enum machine_family { FAMILY_X86_64, FAMILY_AARCH64 } machine_family;

// Kernels use the family's first instructions and `features`, and no others. The CPU's name only
// tunes their order, so `features` is all that a machine has to be checked for.
typedef struct machine {
  const char *name;
  machine_family family;
  const char *tuning; // LLVM's name for the CPU, or NULL for this machine's
  cpu_features features;
  ir_target target;
} machine;

// NULL and "native" are this machine. 0 cores or lanes are the CPU's usual. Needs the guard of `a`.
machine machine_find(arena *a, const char *name, int cores, int f32_lanes);

#endif
