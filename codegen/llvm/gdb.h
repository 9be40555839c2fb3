// gdb's JIT interface. In each library that has them, gdb finds a descriptor and a function by
// their names. A call of the function tells it of the descriptor's change; and when it attaches or
// opens a core file, it reads the descriptor's whole list.
#ifndef CODEGEN_LLVM_GDB_H
#define CODEGEN_LLVM_GDB_H

#include "ir/base/arena.h"

typedef struct gdb_entry {
  struct gdb_entry *next, *previous;
  const void *object;
  uint64_t size;
} gdb_entry;

typedef enum gdb_action { GDB_ADDED = 1, GDB_REMOVED = 2 } gdb_action;

typedef struct gdb_descriptor {
  uint32_t version, action;
  gdb_entry *changed, *first;
} gdb_descriptor;

// Shows gdb an ELF object whose ".text" was loaded at `text_address`, until the arena is freed. The
// arena owns `object`, which is changed. Needs its guard.
void gdb_announce(arena *a, void *object, size_t size, uint64_t text_address);

// For that, in a file of its own because its symbols have the names of LLVM's.
void gdb_change_list(gdb_entry *entry, gdb_action action);

#endif
