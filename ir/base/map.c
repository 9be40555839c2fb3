#include "ir/base/map.h"

#include <string.h>

typedef struct map_slot {
  uint64_t hash;
  void *item;
} map_slot;

void *map_find(const map *m, uint64_t hash, map_matches *matches, const void *key) {
  if (!m->capacity) return NULL;
  for (size_t at = hash;; at++) {
    const map_slot *slot = &m->slots[at & (m->capacity - 1)];
    if (!slot->item || (slot->hash == hash && matches(slot->item, key))) return slot->item;
  }
}

static void place(map *m, map_slot slot) {
  size_t at = slot.hash;
  while (m->slots[at & (m->capacity - 1)].item) at++;
  m->slots[at & (m->capacity - 1)] = slot;
}

void map_add(arena *a, map *m, uint64_t hash, void *item) {
  if (2 * (m->count + 1) > m->capacity) {
    map larger = {.count = m->count, .capacity = m->capacity ? 2 * m->capacity : 16};
    larger.slots = ARENA_NEW(a, map_slot, larger.capacity);
    for (size_t i = 0; i < m->capacity; i++)
      if (m->slots[i].item) place(&larger, m->slots[i]);
    *m = larger;
  }
  place(m, (map_slot){hash, item});
  m->count++;
}

typedef struct named {
  const char *name;
  void *value;
} named;

static bool has_name(const void *item, const void *name) {
  return strcmp(((const named *)item)->name, name) == 0;
}

void *map_get_name(const map *m, const char *name) {
  const named *found = map_find(m, hash_string(name), has_name, name);
  return found ? found->value : NULL;
}

void map_put_name(arena *a, map *m, const char *name, void *value) {
  uint64_t hash = hash_string(name);
  named *found = map_find(m, hash, has_name, name);
  if (found)
    found->value = value;
  else
    map_add(a, m, hash, arena_copy(a, &(named){name, value}, sizeof(named)));
}

void map_forget_name(map *m, const char *name) {
  named *found = map_find(m, hash_string(name), has_name, name);
  if (found) found->value = NULL;
}

typedef struct addressed {
  const void *address;
  void *value;
} addressed;

static bool has_address(const void *item, const void *address) {
  return ((const addressed *)item)->address == address;
}

void *map_get_address(const map *m, const void *address) {
  const addressed *found = map_find(m, hash_mix(0, (uintptr_t)address), has_address, address);
  return found ? found->value : NULL;
}

void map_put_address(arena *a, map *m, const void *address, void *value) {
  addressed *item = arena_copy(a, &(addressed){address, value}, sizeof *item);
  map_add(a, m, hash_mix(0, (uintptr_t)address), item);
}

uint64_t hash_bytes(uint64_t hash, const void *data, size_t size) {
  const unsigned char *bytes = data;
  for (size_t at = 0; at < size; at += 8) {
    uint64_t word = 0;
    memcpy(&word, bytes + at, size - at < 8 ? size - at : 8);
    hash = hash_mix(hash, word);
  }
  return hash_mix(hash, size);
}

uint64_t hash_string(const char *text) { return hash_bytes(0, text, strlen(text)); }
