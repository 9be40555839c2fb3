// Linking objects into the process, with an ORC JIT of their own.
#include "codegen/elf_object.h"
#include "codegen/llvm/gdb.h"
#include "codegen/llvm/llvm.h"
#include "codegen/llvm/targets.h"
#include "codegen/symbols.h"
#include "runtime/system/fork.h"

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <string.h>

typedef struct jit {
  LLVMOrcLLJITRef orc;
  plan_error error; // ORC reports to it as long as it lives
} jit;

static void keep_error(void *context, LLVMErrorRef error) { llvm_failed(context, error); }

static void start_jit(jit *j) {
  if (llvm_failed(&j->error, LLVMOrcCreateLLJIT(&j->orc, NULL))) return;
  LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(j->orc), keep_error,
                                          &j->error);
}

static void drop_jit(void *context) {
  const jit *j = context;
  fork_hold_off();
  if (j->orc) llvm_failed(NULL, LLVMOrcDisposeLLJIT(j->orc));
  fork_allow();
}

// Returns the address of the object's ".text".
static uint64_t link_object(jit *j, void *object, size_t size) {
  elf_function first = {0};
  elf_next_function(object, &first);
  LLVMOrcExecutorAddress address = 0;
  fork_hold_off();
  if (!j->orc) start_jit(j);
  if (j->orc &&
      !llvm_failed(&j->error, LLVMOrcLLJITAddObjectFile(
                                  j->orc, LLVMOrcLLJITGetMainJITDylib(j->orc),
                                  LLVMCreateMemoryBufferWithMemoryRange(object, size, "", false))))
    llvm_failed(&j->error, LLVMOrcLLJITLookup(j->orc, &address, first.name));
  fork_allow();
  return address - first.offset;
}

void llvm_load(arena *a, const codegen_binaries *binaries, image_kernel **out_kernels) {
  jit *j = ARENA_NEW(a, jit, 1);
  arena_defer(a, drop_jit, j);
  VEC_EACH (binary, *binaries) {
    void *object = arena_copy(a, binary->bytes, binary->size);
    uint64_t text_address = link_object(j, object, binary->size);
    if (j->error.code) arena_fail_with(a, &j->error);
    for (elf_function f = {0}; elf_next_function(object, &f);) {
      uint64_t address = text_address + f.offset;
      memcpy((void *)&out_kernels[symbols_kernel_number(f.name)], &address, sizeof address);
    }
    gdb_announce(a, object, binary->size, text_address);
    symbols_tell_perf(a, object, text_address);
  }
}
