// Making 64-bit ELF objects, and finding one's way in those and in LLVM's. They are trusted, and
// aligned to 8 bytes.
#ifndef CODEGEN_ELF_OBJECT_H
#define CODEGEN_ELF_OBJECT_H

#include "ir/base/arena.h"

#include <elf.h>

// The header of the section with this name, or NULL.
Elf64_Shdr *elf_section(void *object, const char *name);

typedef struct elf_function {
  const char *name;
  uint64_t offset, size; // in the section ".text"
  size_t next;           // the symbol after it
} elf_function;

// Steps through the functions that the object defines, from a zeroed one. False after the last.
bool elf_next_function(void *object, elf_function *function);

// Machine code that runs at any multiple of 64 bytes, and refers to nothing outside itself.
typedef struct elf_code {
  const char *name;
  const void *bytes;
  size_t size, function_size; // its constants follow the function
} elf_code;

// An object that defines them. Needs the guard of `a`, which owns it.
void *elf_of_x86_functions(arena *a, const elf_code *functions, int count, size_t *out_size);

#endif
