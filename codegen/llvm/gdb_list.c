// Our own list of objects, for a gdb that attaches later or opens a core file.
#include "codegen/llvm/gdb.h"

// gdb looks at a descriptor only if it finds the function beside it.
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
__attribute__((used)) static volatile gdb_descriptor __jit_debug_descriptor = {.version = 1};
__attribute__((used)) static void __jit_debug_register_code(void) { __asm__ volatile("nop"); }
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

void gdb_change_list(gdb_entry *entry, gdb_action action) {
  bool adds = action == GDB_ADDED;
  if (adds) entry->next = __jit_debug_descriptor.first;
  if (entry->next) entry->next->previous = adds ? entry : entry->previous;
  if (entry->previous)
    entry->previous->next = entry->next;
  else
    __jit_debug_descriptor.first = adds ? entry : entry->next;
}
