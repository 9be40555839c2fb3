#include "ir/base/memory.h"

#include "ir/base/error.h"
#include "ir/base/reserved.h"

#include <gradplan/host.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

// Beyond any address space, and small enough that sums of a few sizes cannot overflow.
#define MAX_ALLOCATION ((size_t)1 << 56)

// Stands before each block, so that the host can change its allocator while memory is in use.
typedef struct block_header {
  _Alignas(MEM_ALIGNMENT) const plan_allocator *allocator; // NULL for the C library
  size_t bytes;
} block_header;

static _Atomic(const plan_allocator *) host_allocator;
static _Atomic uint64_t allocation_count;

plan_status plan_set_allocator(const plan_allocator *allocator, plan_error *err) {
  if (allocator && USES_RESERVED(allocator))
    return error_set(err, PLAN_INVALID_ARGUMENT, "allocator: " RESERVED_MESSAGE("it"));
  if (allocator && (!allocator->allocate || !allocator->release))
    return error_set(err, PLAN_INVALID_ARGUMENT, "allocator: `allocate` or `release` is NULL");
  atomic_store(&host_allocator, allocator);
  return PLAN_OK;
}

// Large tensors are read from end to end, and in small pages that misses the TLB all the way.
static void ask_for_huge_pages(char *block, size_t bytes) {
#ifdef MADV_HUGEPAGE
  size_t skipped = -(uintptr_t)block % HUGE_PAGE_BYTES;
  if (bytes >= skipped + HUGE_PAGE_BYTES)
    madvise(block + skipped, (bytes - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
#endif
}

void *mem_alloc(size_t bytes) {
  atomic_fetch_add_explicit(&allocation_count, 1, memory_order_relaxed);
  if (bytes > MAX_ALLOCATION) return NULL;
  block_header header = {atomic_load(&host_allocator), sizeof header + bytes};
  void *block = NULL;
  if (header.allocator) {
    header.bytes = (size_t)round_up((int64_t)header.bytes, MEM_ALIGNMENT);
    block = header.allocator->allocate(header.allocator->context, header.bytes, MEM_ALIGNMENT);
  } else if (posix_memalign(&block, MEM_ALIGNMENT, header.bytes) == 0) {
    ask_for_huge_pages(block, header.bytes);
  }
  return block ? (block_header *)memcpy(block, &header, sizeof header) + 1 : NULL;
}

void *mem_alloc_zero(size_t bytes) {
  void *memory = mem_alloc(bytes);
  return memory ? memset(memory, 0, bytes) : NULL;
}

void mem_free(void *memory) {
  if (!memory) return;
  block_header *header = (block_header *)memory - 1;
  if (header->allocator)
    header->allocator->release(header->allocator->context, header, header->bytes);
  else
    free(header);
}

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
