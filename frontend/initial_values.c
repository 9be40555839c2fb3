#include "frontend/initial_values.h"

#include "ir/base/map.h"
#include "runtime/system/fork.h"

#include <stdatomic.h>
#include <string.h>

// Fewer bytes are copied without a search.
#define MIN_SHARED_BYTES 1024
// The hash is of this many bytes at each end, and comparing settles the rest.
#define HASHED_BYTES 256
#define BUCKETS 1024

// It holds no reference: a blob leaves the list at its end.
typedef struct listing {
  struct listing *next, **bucket;
  mem_blob *blob;
} listing;

static listing *buckets[BUCKETS];
static fork_mutex lock;

static void leave_list(void *context) {
  listing *own = context, **link = own->bucket;
  fork_mutex_lock(&lock);
  while (*link != own) link = &(*link)->next;
  *link = own->next;
  fork_mutex_unlock(&lock);
  mem_free(own);
}

static bool retain_unless_ending(mem_blob *blob) {
  int64_t seen = atomic_load(&blob->references);
  while (seen > 0 && !atomic_compare_exchange_weak(&blob->references, &seen, seen + 1)) continue;
  return seen > 0;
}

static mem_blob *find(listing *const *bucket, const void *data, size_t size) {
  mem_blob *found = NULL;
  fork_mutex_lock(&lock);
  for (const listing *l = *bucket; l && !found; l = l->next)
    if (l->blob->size == size && mem_blob_can_be_kept(l->blob) &&
        memcmp(l->blob->bytes, data, size) == 0 && retain_unless_ending(l->blob))
      found = l->blob;
  fork_mutex_unlock(&lock);
  return found;
}

mem_blob *initial_values_of(const void *data, size_t size) {
  if (size < MIN_SHARED_BYTES) return mem_blob_new(data, size);
  uint64_t hash = hash_bytes(size, data, HASHED_BYTES);
  hash = hash_bytes(hash, (const char *)data + size - HASHED_BYTES, HASHED_BYTES);
  listing **bucket = &buckets[hash % BUCKETS];
  mem_blob *blob = find(bucket, data, size);
  if (blob) return blob;

  listing *own = mem_alloc(sizeof *own);
  blob = own ? mem_blob_new(data, size) : NULL;
  if (!blob) {
    mem_free(own);
    return NULL;
  }
  blob->release = leave_list;
  blob->context = own;
  fork_mutex_lock(&lock);
  *own = (listing){*bucket, bucket, blob};
  *bucket = own;
  fork_mutex_unlock(&lock);
  return blob;
}
