// LLVM's code is some 50 MB of resident pages once it has started and compiled. They can be given
// back, and come again from the file when they are next needed. So can the heap that compiling has
// freed, which the C library keeps, between the plans that stay.
#include "codegen/llvm/llvm.h"
#include "runtime/system/fork.h"

#include <fcntl.h>
#include <link.h>
#include <llvm-c/Core.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

// Bits of an entry of /proc/self/pagemap.
#define IS_PRESENT ((uint64_t)1 << 63)
#define IS_SWAPPED ((uint64_t)1 << 62)
#define IS_OF_FILE ((uint64_t)1 << 61)

typedef struct segment {
  uintptr_t begin, end;
} segment;

// The read-only segment that holds the address in `begin`.
static int find_segment(struct dl_phdr_info *object, size_t size, void *context) {
  (void)size;
  segment *s = context;
  for (const ElfW(Phdr) *h = object->dlpi_phdr; h < object->dlpi_phdr + object->dlpi_phnum; h++) {
    uintptr_t begin = object->dlpi_addr + h->p_vaddr;
    if (h->p_type != PT_LOAD || h->p_flags & PF_W || s->begin - begin >= h->p_filesz) continue;
    *s = (segment){begin, begin + h->p_filesz};
    return 1;
  }
  return 0;
}

// A page that a debugger has written to, or that a tool has moved to a huge one, is not the file's.
static bool is_all_of_file(int pagemap, uintptr_t first, uintptr_t end) {
  uint64_t entries[1024];
  for (uintptr_t page = first; page < end; page += COUNT_OF(entries)) {
    int64_t count = min_i64((int64_t)(end - page), COUNT_OF(entries));
    ssize_t bytes = count * (ssize_t)sizeof *entries;
    if (pread(pagemap, entries, (size_t)bytes, (off_t)(page * sizeof *entries)) != bytes)
      return false;
    for (int i = 0; i < count; i++)
      if (entries[i] & (IS_PRESENT | IS_SWAPPED) && !(entries[i] & IS_OF_FILE)) return false;
  }
  return true;
}

void llvm_give_back_pages(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  segment code = {(uintptr_t)LLVMContextCreate};
  fork_hold_off();
  bool found = dl_iterate_phdr(find_segment, &code);
  fork_allow();
  int pagemap = found ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
  if (pagemap < 0) return;
  uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
  uintptr_t first = (code.begin + page - 1) / page, end = code.end / page;
  if (first < end && is_all_of_file(pagemap, first, end))
    madvise((void *)(first * page), (end - first) * page, MADV_DONTNEED); // NOLINT(*-no-int-to-ptr)
  close(pagemap);
}
