#include "ir/base/memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// Beyond any address space, and small enough that sums of a few sizes cannot overflow.
#define MAX_ALLOCATION ((size_t)1 << 56)

static _Atomic uint64_t allocation_count;

void *mem_alloc(size_t bytes) {
  void *memory = NULL;
  atomic_fetch_add_explicit(&allocation_count, 1, memory_order_relaxed);
  if (bytes > MAX_ALLOCATION || posix_memalign(&memory, MEM_ALIGNMENT, bytes ? bytes : 1) != 0)
    return NULL;
  return memory;
}

void *mem_alloc_zero(size_t bytes) {
  void *memory = mem_alloc(bytes);
  return memory ? memset(memory, 0, bytes) : NULL;
}

void mem_free(void *memory) { free(memory); }

char *mem_strdup(const char *text) {
  size_t size = strlen(text) + 1;
  char *copy = mem_alloc(size);
  return copy ? memcpy(copy, text, size) : NULL;
}

uint64_t mem_allocation_count(void) { return atomic_load(&allocation_count); }

mem_blob *mem_blob_new(const void *data, size_t size) {
  mem_blob *blob = size > MAX_ALLOCATION ? NULL : mem_alloc(sizeof *blob + size);
  if (!blob) return NULL;
  atomic_init(&blob->references, 1);
  blob->size = size;
  if (data) memcpy(blob->bytes, data, size);
  return blob;
}

void mem_blob_retain(mem_blob *blob) { atomic_fetch_add(&blob->references, 1); }

void mem_blob_release(void *blob) {
  if (blob && atomic_fetch_sub(&((mem_blob *)blob)->references, 1) == 1) mem_free(blob);
}
