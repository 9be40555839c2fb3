// A hash set of pointers, searched by a hash and an equality that the caller supplies.
#ifndef IR_BASE_MAP_H
#define IR_BASE_MAP_H

#include "ir/base/arena.h"

// A zeroed map is empty.
typedef struct map {
  struct map_slot *slots;
  size_t count, capacity;
} map;

typedef bool map_matches(const void *item, const void *key);

// The item with this hash that matches `key`, or NULL.
void *map_find(const map *m, uint64_t hash, map_matches *matches, const void *key);
void map_add(arena *a, map *m, uint64_t hash, void *item);

// The common case: values under names. The map keeps the name's pointer, not a copy.
void *map_get_name(const map *m, const char *name);
void map_put_name(arena *a, map *m, const char *name, void *value);
// Makes the name read as NULL. Needs no guard.
void map_forget_name(map *m, const char *name);

// Values under the addresses of other things. Each address is put once.
void *map_get_address(const map *m, const void *address);
void map_put_address(arena *a, map *m, const void *address, void *value);

// These are fixed: initial weights depend on them.
static inline uint64_t hash_mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
  return hash ^ (hash >> 32);
}
uint64_t hash_bytes(uint64_t hash, const void *data, size_t size);
uint64_t hash_string(const char *text);

#endif
