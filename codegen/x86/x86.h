// Machine code for AVX2, straight from the kernel IR. That has explicit vectors, and its values are
// already shared and hoisted, so little is left but to choose instructions and registers:
//
//   select.c     kernel IR to instructions on any number of registers (code.h)
//   tidy.c       drops what is unused, and moves each load to its first user
//   allocate.c   gives the values registers and places on the stack
//   encode.c     bytes
//
// Each op rounds as it does through LLVM, so the results have the same bits, but for a NaN's.
#ifndef CODEGEN_X86_X86_H
#define CODEGEN_X86_X86_H

#include "codegen/binary.h"
#include "codegen/kir/kir.h"

// Whether this machine runs such code.
bool x86_runs_here(void);
// Whether it should be used for a plan of this many distinct kernels.
bool x86_serves(const ir_target *target, int kernel_count);
// Whether a kernel is planned for AVX2, and has nothing that is better left to LLVM.
bool x86_takes(const kir_function *k);

// An ELF object of kernels that it takes, with NULL for the others. Needs the guard of `a`.
codegen_binary x86_compile(arena *a, kir_function *const *kernels, const char *const *names,
                           int count, int threads);

#endif
