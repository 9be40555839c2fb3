// Prints the kernel IR as LLVM IR.
#ifndef CODEGEN_LLVM_TRANSLATE_H
#define CODEGEN_LLVM_TRANSLATE_H

#include "codegen/kir/kir.h"
#include "codegen/llvm/targets.h"

#include <llvm-c/Core.h>

// Adds `k` to the module as a function with the kernel ABI of ir/image.h. `values` has room for
// k->value_count. It touches no arena, so that any thread may call it.
LLVMValueRef llvm_translate(LLVMModuleRef module, const llvm_target *target, const kir_function *k,
                            const char *name, LLVMValueRef *values);

// If the module's kernels call `routine`, which is maths_far_angles, adds that and returns it.
LLVMValueRef llvm_translate_far_angles(LLVMModuleRef module, const llvm_target *target,
                                       const kir_function *routine, LLVMValueRef *values);

#endif
