// The one allocator behind all of the library's own memory. Every call may fail.
#ifndef IR_BASE_MEMORY_H
#define IR_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A cache line, and the widest vector.
#define MEM_ALIGNMENT 64

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// For counts that are not negative: a result that is too large becomes INT64_MAX.
static inline int64_t saturating_sum(int64_t a, int64_t b) {
  return a > INT64_MAX - b ? INT64_MAX : a + b;
}
static inline int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

// Both align to MEM_ALIGNMENT, and return NULL only on failure, even for 0 bytes. Unless the host
// has an allocator, many zeros take no pages until they are written.
void *mem_alloc(size_t bytes);
void *mem_alloc_zero(size_t bytes);
void mem_free(void *memory);
char *mem_strdup(const char *text);
uint64_t mem_allocation_count(void);

// ---- Blobs ----

typedef enum mem_kind {
  MEM_HEAP,    // from mem_alloc
  MEM_MAPPED,  // of a file, read-only, so its pages can be given back and read again
  MEM_LENT,    // the host program's, which may change it
  MEM_LINKED,  // in the program itself: read-only, and there to the end
  MEM_PASSING, // lasts only as long as the plan that has it, whatever its references
} mem_kind;

// Bytes that graphs, plans and states share, and let go with their last reference. Only a part of
// another blob, or what is lent, may be aligned to less than MEM_ALIGNMENT.
typedef struct mem_blob {
  _Atomic int64_t references;
  size_t size;
  unsigned char *bytes;
  mem_kind kind;
  struct mem_blob *whole;         // that it is a part of, or NULL
  void (*release)(void *context); // if set, it is called at the end
  void *context;
  _Atomic uint64_t identity; // see mem_blob_identity
} mem_blob;

// These give a blob with one reference, or NULL. This one holds a copy of `data` unless it is NULL.
mem_blob *mem_blob_new(const void *data, size_t size);
mem_blob *mem_blob_of_zeros(size_t size);
// Bytes that lie elsewhere. Those of MEM_MAPPED are a whole mapping, which the blob takes over.
mem_blob *mem_blob_over(mem_kind kind, const void *bytes, size_t size);
// Some of the bytes of `whole`, which it retains.
mem_blob *mem_blob_part(mem_blob *whole, const void *bytes, size_t size);

mem_blob *mem_blob_retain(mem_blob *blob);
// Accepts NULL.
void mem_blob_release(void *blob);
// The same for a large one that has been replaced. If this is its end, its pages go back to the
// system at once, which the C library does not always see to.
void mem_blob_discard(mem_blob *blob);

// A number that no other blob of this process has or ever will, unlike its address.
uint64_t mem_blob_identity(mem_blob *blob);
// Whether an object made now may keep the blob: the host's earlier allocators need not outlive it.
bool mem_blob_can_be_kept(const mem_blob *blob);
// Gives back the pages of a mapped blob, and those around them. It does nothing to any other kind.
void mem_blob_evict(const mem_blob *blob);
// Makes the pages of a blob on the heap resident, if the system can do that without a write.
void mem_blob_touch(const mem_blob *blob);

#endif
