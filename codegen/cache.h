// The cache folder: entries of bytes under keys, private to the user and bounded in size. Processes
// share it without locks, because an entry is renamed into place whole and checked when it is read.
// Nothing that goes wrong with the folder is an error: it is a miss, or an entry that isn't kept.
#ifndef CODEGEN_CACHE_H
#define CODEGEN_CACHE_H

#include "ir/base/arena.h"
#include "ir/base/digest.h"

typedef struct cache_folder {
  arena *arena;
  int descriptor;
  int64_t most_bytes; // of all its entries
} cache_folder;

// The folder that the environment names, made if need be, and open until the arena is freed. NULL
// if the cache is off, or others could write there. All of these calls need the arena's guard.
cache_folder *cache_open(arena *a);

// The entry's bytes, which the caller releases, or NULL.
mem_blob *cache_get(const cache_folder *folder, const digest *key);
bool cache_has_room(const cache_folder *folder, int64_t size);
// Keeps an entry that there is room for, and removes the least recently used to pay for it.
void cache_put(const cache_folder *folder, const digest *key, const void *bytes, size_t size);

#endif
