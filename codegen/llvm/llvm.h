// The CPU back end: kernels become ELF objects, which ORC links into the process or an export
// writes to a file. A build without LLVM has these too, and they fail. All but the first need the
// guards of their arenas.
#ifndef CODEGEN_LLVM_LLVM_H
#define CODEGEN_LLVM_LLVM_H

#include "codegen/binary.h"
#include "codegen/codegen.h"
#include "codegen/machine.h"

bool llvm_available(plan_error *err);
// What shapes the code besides the kernels: LLVM's version, and this CPU and its features.
const char *llvm_identity(arena *a);

// Compiles a plan's kernels, but those that are NULL, for this machine, on as many threads as the
// plan has. `a` owns them.
codegen_binaries llvm_compile(arena *a, const codegen_kernels *kernels, const plan_t *plan);
// Sets those of `out_kernels` that they define, to code that `a` owns. Keeps no pointer into them.
void llvm_load(arena *a, const codegen_binaries *binaries, image_kernel **out_kernels);

// Makes LLVM's own code no longer resident, which costs the next compile a few milliseconds.
void llvm_give_back_pages(void);

// One object that defines only `symbol`, a plan_exported. Its bundle is the start of the section
// named `*out_section`, which the caller is to fill.
codegen_binary llvm_compile_export(arena *a, const codegen_kernels *kernels, const plan_t *plan,
                                   const machine *m, const char *symbol, const char **out_section);

// See codegen_print.
void llvm_print(text *out, const codegen_kernels *kernels, bool assembly);
// The functions of an object for this machine, as assembly.
void llvm_disassemble(text *out, const codegen_binary *binary);

#endif
