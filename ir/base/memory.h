// The one allocator behind all of the library's own memory. Every call may fail.
#ifndef IR_BASE_MEMORY_H
#define IR_BASE_MEMORY_H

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

// Both align to MEM_ALIGNMENT, and return NULL only on failure, even for 0 bytes.
void *mem_alloc(size_t bytes);
void *mem_alloc_zero(size_t bytes);
void mem_free(void *memory);
char *mem_strdup(const char *text);
uint64_t mem_allocation_count(void);

// Read-only bytes that graphs and plans share, freed with their last reference.
typedef struct mem_blob {
  _Atomic int64_t references;
  size_t size;
  _Alignas(MEM_ALIGNMENT) unsigned char bytes[];
} mem_blob;

// A blob with one reference, holding a copy of `data` unless that is NULL.
mem_blob *mem_blob_new(const void *data, size_t size);
void mem_blob_retain(mem_blob *blob);
void mem_blob_release(void *blob);

#endif
