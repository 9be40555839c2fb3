#include "ir/base/memory.h"

#include "ir/base/error.h"
#include "ir/base/reserved.h"

#include <gradplan/host.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

// The pages of a smaller block are not worth a system call.
#define MIN_UNTOUCHED_BYTES ((size_t)128 << 10)

// glibc cannot align a block within a freed one of the same size, so its heap would grow with each
// compile. From this size on we align by hand; a smaller block ends where a sanitizer can see it.
#define MIN_LOOSE_BYTES ((size_t)8 << 10)

// Beyond any address space, and small enough that sums of a few sizes cannot overflow.
#define MAX_ALLOCATION ((size_t)1 << 56)

// Stands before each block, so that the host can change its allocator while memory is in use.
typedef struct block_header {
  _Alignas(MEM_ALIGNMENT) const plan_allocator *allocator; // NULL for the C library
  size_t bytes;
  size_t skipped; // at the start of the C library's block
  bool is_mapped; // it is fresh pages from the system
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

static void *allocate(size_t bytes, bool zeroed) {
  atomic_fetch_add_explicit(&allocation_count, 1, memory_order_relaxed);
  if (bytes > MAX_ALLOCATION) return NULL;
  block_header header = {atomic_load(&host_allocator), sizeof header + bytes};
  void *block = NULL;
  if (header.allocator) {
    header.bytes = (size_t)round_up((int64_t)header.bytes, MEM_ALIGNMENT);
    block = header.allocator->allocate(header.allocator->context, header.bytes, MEM_ALIGNMENT);
  } else if (zeroed && bytes >= MIN_UNTOUCHED_BYTES) {
    block = mmap(NULL, header.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) return NULL;
    header.is_mapped = true;
  } else {
    size_t slack = bytes >= MIN_LOOSE_BYTES ? MEM_ALIGNMENT : 0;
    if (posix_memalign(&block, slack ? sizeof(void *) : MEM_ALIGNMENT, header.bytes + slack) != 0)
      return NULL;
    header.skipped = -(uintptr_t)block % MEM_ALIGNMENT;
  }
  if (!block) return NULL;
  block_header *start = memcpy((char *)block + header.skipped, &header, sizeof header);
  if (!header.allocator) ask_for_huge_pages((char *)start, header.bytes);
  return zeroed && !header.is_mapped ? memset(start + 1, 0, bytes) : start + 1;
}

void *mem_alloc(size_t bytes) { return allocate(bytes, false); }
void *mem_alloc_zero(size_t bytes) { return allocate(bytes, true); }

void mem_free(void *memory) {
  if (!memory) return;
  block_header *header = (block_header *)memory - 1;
  if (header->allocator)
    header->allocator->release(header->allocator->context, header, header->bytes);
  else if (header->is_mapped)
    munmap(header, header->bytes);
  else
    free((char *)header - header->skipped);
}

char *mem_strdup(const char *text) {
  size_t size = strlen(text) + 1;
  char *copy = mem_alloc(size);
  return copy ? memcpy(copy, text, size) : NULL;
}

uint64_t mem_allocation_count(void) { return atomic_load(&allocation_count); }

// ---- Blobs ----

// On the heap, a blob's bytes follow it.
_Static_assert(sizeof(mem_blob) <= MEM_ALIGNMENT, "a blob's bytes must stay aligned");

static mem_blob *blob_on_heap(size_t size, bool zeroed) {
  mem_blob *blob = size > MAX_ALLOCATION ? NULL : allocate(MEM_ALIGNMENT + size, zeroed);
  if (blob) *blob = (mem_blob){1, size, (unsigned char *)blob + MEM_ALIGNMENT};
  return blob;
}

mem_blob *mem_blob_new(const void *data, size_t size) {
  mem_blob *blob = blob_on_heap(size, false);
  if (blob && data) memcpy(blob->bytes, data, size);
  return blob;
}

mem_blob *mem_blob_of_zeros(size_t size) { return blob_on_heap(size, true); }

mem_blob *mem_blob_over(mem_kind kind, const void *bytes, size_t size) {
  mem_blob *blob = mem_alloc(sizeof *blob);
  if (blob) *blob = (mem_blob){1, size, (unsigned char *)bytes, kind};
  return blob;
}

mem_blob *mem_blob_part(mem_blob *whole, const void *bytes, size_t size) {
  mem_blob *part = mem_blob_over(whole->kind, bytes, size);
  if (part) part->whole = mem_blob_retain(whole->whole ? whole->whole : whole);
  return part;
}

mem_blob *mem_blob_retain(mem_blob *blob) {
  atomic_fetch_add(&blob->references, 1);
  return blob;
}

static const plan_allocator *allocator_of(const mem_blob *blob) {
  return ((const block_header *)blob - 1)->allocator;
}

// For the whole pages of a blob from the C library. What the host's allocator gave is left alone.
static void advise_heap(const mem_blob *blob, int advice) {
  if (blob->kind != MEM_HEAP || blob->size < MIN_UNTOUCHED_BYTES ||
      allocator_of(blob->whole ? blob->whole : blob))
    return;
  size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)blob->bytes % page;
  madvise(blob->bytes + skipped, (blob->size - skipped) / page * page, advice);
}

static void release(mem_blob *blob, bool discards) {
  while (blob && atomic_fetch_sub(&blob->references, 1) == 1) {
    mem_blob *whole = blob->whole;
    if (blob->release) blob->release(blob->context);
    if (discards) advise_heap(blob, MADV_DONTNEED);
    if (blob->kind == MEM_MAPPED && !whole) munmap(blob->bytes, blob->size);
    mem_free(blob);
    blob = whole;
  }
}

void mem_blob_release(void *blob) { release(blob, false); }
void mem_blob_discard(mem_blob *blob) { release(blob, true); }

uint64_t mem_blob_identity(mem_blob *blob) {
  static _Atomic uint64_t last;
  if (!atomic_load(&blob->identity))
    atomic_compare_exchange_strong(&blob->identity, &(uint64_t){0}, atomic_fetch_add(&last, 1) + 1);
  return atomic_load(&blob->identity);
}

bool mem_blob_can_be_kept(const mem_blob *blob) {
  const plan_allocator *current = atomic_load(&host_allocator);
  for (; blob; blob = blob->whole)
    if (blob->kind == MEM_PASSING || (allocator_of(blob) && allocator_of(blob) != current))
      return false;
  return true;
}

// A fault maps a page's neighbours too, up to a huge page.
void mem_blob_evict(const mem_blob *blob) {
  if (blob->kind != MEM_MAPPED) return;
  const mem_blob *whole = blob->whole ? blob->whole : blob;
  int64_t offset = blob->bytes - whole->bytes, reach = HUGE_PAGE_BYTES;
  int64_t first = max_i64(offset / reach - 1, 0) * reach;
  int64_t end = min_i64(offset + (int64_t)blob->size + reach, (int64_t)whole->size);
  madvise(whole->bytes + first, (size_t)(end - first), MADV_DONTNEED);
}

void mem_blob_touch(const mem_blob *blob) {
#ifdef MADV_POPULATE_WRITE
  advise_heap(blob, MADV_POPULATE_WRITE);
#else
  (void)blob;
#endif
}
