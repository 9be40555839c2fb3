#include "codegen/elf_object.h"

#include <string.h>

static void *at(void *object, uint64_t offset) { return (char *)object + offset; }

static Elf64_Shdr *section_at(void *object, size_t index) {
  return (Elf64_Shdr *)at(object, ((const Elf64_Ehdr *)object)->e_shoff) + index;
}

Elf64_Shdr *elf_section(void *object, const char *name) {
  const Elf64_Ehdr *header = object;
  const char *names = at(object, section_at(object, header->e_shstrndx)->sh_offset);
  for (size_t i = 0; i < header->e_shnum; i++)
    if (strcmp(names + section_at(object, i)->sh_name, name) == 0) return section_at(object, i);
  return NULL;
}

bool elf_next_function(void *object, elf_function *function) {
  const Elf64_Shdr *table = elf_section(object, ".symtab");
  const Elf64_Sym *symbols = at(object, table->sh_offset);
  const char *names = at(object, section_at(object, table->sh_link)->sh_offset);
  for (size_t i = function->next; i < table->sh_size / sizeof *symbols; i++) {
    const Elf64_Sym *symbol = &symbols[i];
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx == SHN_UNDEF) continue;
    *function = (elf_function){names + symbol->st_name, symbol->st_value, symbol->st_size, i + 1};
    return true;
  }
  return false;
}
