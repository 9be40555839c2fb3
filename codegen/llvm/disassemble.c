// Machine code as assembly, for the kernels that LLVM did not compile.
#include "codegen/elf_object.h"
#include "codegen/llvm/llvm.h"
#include "codegen/llvm/targets.h"
#include "runtime/system/fork.h"

#include <llvm-c/Disassembler.h>

static void drop_reader(void *reader) {
  fork_hold_off();
  LLVMDisasmDispose(reader);
  fork_allow();
}

void llvm_disassemble(text *out, const codegen_binary *binary) {
  arena *a = out->arena;
  llvm_target target = llvm_target_for(a, NULL);
  fork_hold_off();
  LLVMDisasmContextRef reader = LLVMCreateDisasm(target.triple, NULL, 0, NULL, NULL);
  fork_allow();
  if (!reader) arena_fail(a, PLAN_UNAVAILABLE, "this LLVM has no disassembler for this machine");
  arena_defer(a, drop_reader, reader);

  uint8_t *object = arena_copy(a, binary->bytes, binary->size);
  for (elf_function f = {0}; elf_next_function(object, &f);) {
    uint8_t *code = object + elf_section(object, ".text")->sh_offset + f.offset;
    text_printf(out, "%s:\n", f.name);
    for (size_t at = 0, length; at < f.size; at += length) {
      char line[128];
      fork_hold_off();
      length = LLVMDisasmInstruction(reader, code + at, f.size - at, at, line, sizeof line);
      fork_allow();
      if (!length) arena_fail(a, PLAN_INTERNAL_ERROR, "%s has no instruction at %zu", f.name, at);
      text_printf(out, "%6zu%s\n", at, line);
    }
  }
}
