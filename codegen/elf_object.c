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

// ---- Making one ----

enum { TEXT = 1, SYMBOLS, NAMES, SECTIONS };

// The header, the sections' headers, and then the sections.
static size_t lay_out(const elf_code *functions, int count, size_t own_names,
                      Elf64_Shdr *sections) {
  sections[SYMBOLS].sh_size = (size_t)(1 + count) * sizeof(Elf64_Sym);
  sections[NAMES].sh_size = own_names;
  for (int i = 0; i < count; i++) {
    sections[TEXT].sh_size += (size_t)round_up((int64_t)functions[i].size, MEM_ALIGNMENT);
    sections[NAMES].sh_size += strlen(functions[i].name) + 1;
  }
  size_t size = sizeof(Elf64_Ehdr) + SECTIONS * sizeof *sections;
  for (int i = TEXT; i < SECTIONS; i++) {
    sections[i].sh_offset = size;
    size += sections[i].sh_size;
  }
  return size;
}

void *elf_of_x86_functions(arena *a, const elf_code *functions, int count, size_t *out_size) {
  static const char own_names[] = "\0.text\0.symtab\0.strtab";
  Elf64_Shdr sections[SECTIONS] = {
      [TEXT] = {1, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, .sh_addralign = MEM_ALIGNMENT},
      [SYMBOLS] = {7, SHT_SYMTAB, .sh_link = NAMES, .sh_info = 1, .sh_addralign = 8,
                   .sh_entsize = sizeof(Elf64_Sym)},
      [NAMES] = {15, SHT_STRTAB, .sh_addralign = 1}};
  Elf64_Ehdr *object =
      arena_alloc(a, *out_size = lay_out(functions, count, sizeof own_names, sections));
  *object = (Elf64_Ehdr){{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                         ET_REL,
                         EM_X86_64,
                         EV_CURRENT,
                         .e_shoff = sizeof *object,
                         .e_ehsize = sizeof *object,
                         .e_shentsize = sizeof *sections,
                         .e_shnum = SECTIONS,
                         .e_shstrndx = NAMES};
  memcpy(section_at(object, 0), sections, sizeof sections);
  char *names = memcpy(at(object, sections[NAMES].sh_offset), own_names, sizeof own_names);
  Elf64_Sym *symbols = at(object, sections[SYMBOLS].sh_offset);
  size_t name = sizeof own_names, offset = 0;
  for (int i = 0; i < count; i++) {
    const elf_code *f = &functions[i];
    symbols[1 + i] = (Elf64_Sym){(Elf64_Word)name, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                                 .st_shndx = TEXT, .st_value = offset, .st_size = f->function_size};
    memcpy(at(object, sections[TEXT].sh_offset + offset), f->bytes, f->size);
    memcpy(names + name, f->name, strlen(f->name) + 1);
    offset += (size_t)round_up((int64_t)f->size, MEM_ALIGNMENT);
    name += strlen(f->name) + 1;
  }
  return object;
}
