// LLVM's code generators: the one for this machine, and those that exports use.
#ifndef CODEGEN_LLVM_TARGETS_H
#define CODEGEN_LLVM_TARGETS_H

#include "codegen/machine.h"

#include <llvm-c/Error.h>
#include <llvm-c/TargetMachine.h>

typedef struct llvm_target {
  LLVMTargetRef generator;
  const char *triple, *cpu, *features;
  const char *tuning;      // NULL if it is `cpu`
  int avx_bytes;           // of a vector register, on x86 with FMA; otherwise 0
  cpu_features extensions; // that `features` names
} llvm_target;

// For `m`, or for the JIT if that is NULL. Needs the guard of `a`.
llvm_target llvm_target_for(arena *a, const machine *m);

// Consumes `error`, and returns whether it was one. `out_error` keeps its first, and may be NULL.
bool llvm_failed(plan_error *out_error, LLVMErrorRef error);

#endif
