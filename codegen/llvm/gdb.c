// Changes go to gdb through LLVM's descriptor, which is exported, so that every gdb finds it even
// if libgradplan is stripped. Only gdb reads those two fields. LLVM's list is left alone: another
// user of LLVM may be changing it, under a lock that we can't reach.
#include "codegen/llvm/gdb.h"

#include "codegen/elf_object.h"
#include "runtime/system/fork.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern volatile gdb_descriptor __jit_debug_descriptor __attribute__((weak));
extern void __jit_debug_register_code(void) __attribute__((weak));
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

static void tell_gdb(gdb_entry *entry, gdb_action action) {
  static fork_mutex lock;
  fork_hold_off(); // a child must not find the list half changed
  fork_mutex_lock(&lock);
  gdb_change_list(entry, action);
  if (&__jit_debug_descriptor && __jit_debug_register_code) {
    __jit_debug_descriptor.changed = entry;
    __jit_debug_descriptor.action = action;
    __jit_debug_register_code();
  }
  fork_mutex_unlock(&lock);
  fork_allow();
}

static void withdraw(void *entry) { tell_gdb(entry, GDB_REMOVED); }

void gdb_announce(arena *a, void *object, size_t size, uint64_t text_address) {
  elf_section(object, ".text")->sh_addr = text_address;
  gdb_entry *entry = arena_copy(a, &(gdb_entry){.object = object, .size = size}, sizeof *entry);
  tell_gdb(entry, GDB_ADDED);
  arena_defer(a, withdraw, entry);
}
