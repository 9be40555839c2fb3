// Finding one's way in the 64-bit ELF objects that LLVM has made for us. They are trusted, and
// aligned to 8 bytes.
#ifndef CODEGEN_ELF_OBJECT_H
#define CODEGEN_ELF_OBJECT_H

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>

// The header of the section with this name, or NULL.
Elf64_Shdr *elf_section(void *object, const char *name);

typedef struct elf_function {
  const char *name;
  uint64_t offset, size; // in the section ".text"
  size_t next;           // the symbol after it
} elf_function;

// Steps through the functions that the object defines, from a zeroed one. False after the last.
bool elf_next_function(void *object, elf_function *function);

#endif
