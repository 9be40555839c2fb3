#include "frontend/lower/build_id.h"

#include "ir/base/memory.h"
#include "runtime/system/fork.h"

#include <link.h>
#include <stdbool.h>
#include <string.h>

static void look_in_notes(const char *at, const ElfW(Phdr) * segment, build_id *out_id) {
  int64_t alignment = max_i64((int64_t)segment->p_align, 4);
  for (const char *end = at + segment->p_memsz; at + sizeof(ElfW(Nhdr)) <= end;) {
    const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)at;
    const char *content = at + round_up((int64_t)sizeof *note + note->n_namesz, alignment);
    if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 && memcmp(note + 1, "GNU", 4) == 0)
      *out_id = (build_id){content, note->n_descsz};
    at = content + round_up(note->n_descsz, alignment);
  }
}

static int look_in_module(struct dl_phdr_info *module, size_t size, void *out_id) {
  (void)size;
  const ElfW(Phdr) *first = module->dlpi_phdr, *end = first + module->dlpi_phnum;
  uintptr_t here = (uintptr_t)look_in_module - module->dlpi_addr;
  bool is_ours = false;
  for (const ElfW(Phdr) *segment = first; segment < end; segment++)
    is_ours |= segment->p_type == PT_LOAD && here - segment->p_vaddr < segment->p_memsz;
  for (const ElfW(Phdr) *segment = first; is_ours && segment < end; segment++)
    if (segment->p_type == PT_NOTE) // NOLINTNEXTLINE(performance-no-int-to-ptr)
      look_in_notes((const char *)(module->dlpi_addr + segment->p_vaddr), segment, out_id);
  return is_ours;
}

build_id build_id_here(void) {
  build_id id = {0};
  fork_hold_off(); // the loader has a lock
  dl_iterate_phdr(look_in_module, &id);
  fork_allow();
  return id;
}
