// The CPU back end: kernels become objects in memory, and ORC links those into the process.
#ifndef CODEGEN_LLVM_LLVM_H
#define CODEGEN_LLVM_LLVM_H

#include "codegen/codegen.h"

bool llvm_available(plan_error *err);
// See codegen_compile and codegen_print.
image_kernel **llvm_compile(arena *a, const codegen_kernels *kernels, int threads, arena *keep);
void llvm_print(text *out, const codegen_kernels *kernels, bool assembly);

#endif
