// Numbers, strings and bytes in sequence, without pointers or padding: what is stored on disk, and
// what is hashed. All of it needs the arena's guard.
#ifndef IR_BASE_WIRE_H
#define IR_BASE_WIRE_H

#include "ir/base/arena.h"

// Start with `wire w = {.arena = a}`.
typedef struct wire {
  arena *arena;
  unsigned char *bytes;
  size_t size, capacity;
} wire;

// Seven bits a byte, lowest first, so that small numbers are short.
void wire_put(wire *w, int64_t number);
void wire_put_bytes(wire *w, const void *bytes, size_t size);
// Accepts NULL.
void wire_put_string(wire *w, const char *string);

// Reading past the end fails with PLAN_BAD_FORMAT. Bytes and strings are not copied.
typedef struct wire_reader {
  arena *arena;
  const unsigned char *at, *end;
} wire_reader;

int64_t wire_get(wire_reader *r);
// A number from 0 to `most`.
int wire_get_count(wire_reader *r, int64_t most);
const void *wire_get_bytes(wire_reader *r, size_t *out_size);
// Bytes that must be `size` long.
void wire_get_into(wire_reader *r, void *out, size_t size);
const char *wire_get_string(wire_reader *r);

#endif
