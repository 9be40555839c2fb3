#include "ir/base/wire.h"

#include <string.h>

#define MAX_NUMBER_BYTES 10
#define MORE 0x80 // set in each byte of a number but its last

// ---- Writing ----

static unsigned char *make_room(wire *w, size_t size) {
  if (w->capacity - w->size < size) {
    w->capacity = 2 * w->capacity + size + 256;
    unsigned char *larger = arena_alloc(w->arena, w->capacity);
    w->bytes = w->size ? memcpy(larger, w->bytes, w->size) : larger;
  }
  return w->bytes + w->size;
}

void wire_put(wire *w, int64_t number) {
  unsigned char *at = make_room(w, MAX_NUMBER_BYTES);
  uint64_t rest = (uint64_t)number;
  for (; rest >= MORE; rest >>= 7) *at++ = (unsigned char)(rest | MORE);
  *at++ = (unsigned char)rest;
  w->size = (size_t)(at - w->bytes);
}

void wire_put_bytes(wire *w, const void *bytes, size_t size) {
  wire_put(w, (int64_t)size);
  if (size) memcpy(make_room(w, size), bytes, size);
  w->size += size;
}

void wire_put_string(wire *w, const char *string) {
  wire_put_bytes(w, string, string ? strlen(string) + 1 : 0);
}

// ---- Reading ----

static void expect(const wire_reader *r, bool fits) {
  if (!fits) arena_fail(r->arena, PLAN_BAD_FORMAT, "the stored plan is damaged");
}

int64_t wire_get(wire_reader *r) {
  uint64_t number = 0;
  for (int shift = 0;; shift += 7) {
    expect(r, r->at < r->end && shift < 64);
    number |= (uint64_t)(*r->at & ~MORE) << shift;
    if (!(*r->at++ & MORE)) return (int64_t)number;
  }
}

int wire_get_count(wire_reader *r, int64_t most) {
  int64_t count = wire_get(r);
  expect(r, count >= 0 && count <= min_i64(most, INT32_MAX));
  return (int)count;
}

const void *wire_get_bytes(wire_reader *r, size_t *out_size) {
  *out_size = (size_t)wire_get(r);
  expect(r, *out_size <= (size_t)(r->end - r->at));
  r->at += *out_size;
  return r->at - *out_size;
}

void wire_get_into(wire_reader *r, void *out, size_t size) {
  size_t found;
  const void *bytes = wire_get_bytes(r, &found);
  expect(r, found == size);
  memcpy(out, bytes, size);
}

const char *wire_get_string(wire_reader *r) {
  size_t size;
  const char *string = wire_get_bytes(r, &size);
  expect(r, size == 0 || string[size - 1] == '\0');
  return size ? string : NULL;
}
