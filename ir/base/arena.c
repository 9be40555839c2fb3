#include "ir/base/arena.h"

#include "ir/base/float_mode.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

// Chunks double between these sizes: small graphs stay small, large ones allocate rarely.
#define FIRST_CHUNK_BYTES 8192
#define LAST_CHUNK_BYTES (1 << 20)
// An arena that has outgrown this goes on in fresh pages. They cost faults, but return to the
// system when it ends, where the C library would keep hundreds of megabytes after one large
// compile.
#define MOST_HEAP_BYTES (32 << 20)
#define FRESH_CHUNK_BYTES (8 << 20)
#define ITEM_ALIGNMENT 16

typedef struct arena_chunk {
  struct arena_chunk *previous;
  size_t size, used;
  size_t total; // in the newest: the bytes of all, with their headers
  _Alignas(ITEM_ALIGNMENT) unsigned char bytes[];
} arena_chunk;

typedef struct arena_cleanup {
  struct arena_cleanup *previous;
  void (*release)(void *object);
  void *object;
} arena_cleanup;

bool arena_separates_items;

void arena_free(arena *a) {
  for (arena_cleanup *c = a->cleanups; c; c = c->previous) c->release(c->object);
  for (arena_chunk *chunk = a->chunk, *previous; chunk; chunk = previous) {
    previous = chunk->previous;
    mem_free(chunk);
  }
  *a = (arena){0};
}

size_t arena_size(const arena *a) { return a->chunk ? a->chunk->total : 0; }

static bool run_trapped(arena *a, void (*work)(void *context), void *context) {
  jmp_buf trap, *outer = a->trap;
  a->trap = &trap;
  if (setjmp(trap)) {
    a->trap = outer;
    return false;
  }
  work(context);
  a->trap = outer;
  return true;
}

bool arena_guard(arena *a, void (*work)(void *context), void *context) {
  if (a->trap) return run_trapped(a, work, context);
  float_mode host_mode = float_mode_enter();
  bool done = run_trapped(a, work, context);
  float_mode_leave(host_mode);
  return done;
}

plan_status arena_run(arena *a, void (*work)(void *context), void *context, plan_error *err) {
  arena_guard(a, work, context);
  plan_status status = error_copy(err, &a->error);
  arena_free(a);
  return status;
}

void arena_fail_with(arena *a, const plan_error *err) {
  if (a->error.code == PLAN_OK) a->error = *err;
  longjmp(*a->trap, 1);
}

void arena_fail(arena *a, plan_status code, const char *format, ...) {
  plan_error err;
  va_list args;
  va_start(args, format);
  error_set_list(&err, code, format, args);
  va_end(args);
  arena_fail_with(a, &err);
}

// A large item has a chunk to itself, behind the one that small items go on filling.
static arena_chunk *add_chunk(arena *a, size_t bytes) {
  size_t size = (size_t)min_i64(
      max_i64(a->chunk ? 2 * (int64_t)a->chunk->size : 0, FIRST_CHUNK_BYTES), LAST_CHUNK_BYTES);
  size_t total = arena_size(a);
  bool is_fresh = total > MOST_HEAP_BYTES;
  if (is_fresh) size = FRESH_CHUNK_BYTES;
  bool is_alone = bytes > size / 2 || arena_separates_items;
  if (is_alone) size = bytes;
  arena_chunk *chunk = (is_fresh ? mem_alloc_zero : mem_alloc)(sizeof *chunk + size);
  arena_chunk **link = is_alone && a->chunk ? &a->chunk->previous : &a->chunk;
  if (chunk) {
    *chunk = (arena_chunk){.previous = *link, .size = size};
    *link = chunk;
    a->chunk->total = total + sizeof *chunk + size;
  }
  return chunk;
}

void *arena_try_alloc(arena *a, size_t bytes) {
  arena_chunk *chunk = NULL;
  if (bytes < SIZE_MAX / 2) {
    bytes = (size_t)round_up((int64_t)bytes, ITEM_ALIGNMENT);
    chunk = a->chunk && a->chunk->size - a->chunk->used >= bytes ? a->chunk : add_chunk(a, bytes);
  }
  if (!chunk) {
    if (a->error.code == PLAN_OK) error_out_of_memory(&a->error, bytes);
    return NULL;
  }
  chunk->used += bytes;
  return memset(chunk->bytes + chunk->used - bytes, 0, bytes);
}

void *arena_alloc(arena *a, size_t bytes) {
  void *memory = arena_try_alloc(a, bytes);
  if (!memory) arena_fail_with(a, &a->error);
  return memory;
}

void *arena_copy(arena *a, const void *data, size_t bytes) {
  void *copy = arena_alloc(a, bytes);
  return bytes ? memcpy(copy, data, bytes) : copy;
}

char *arena_strdup(arena *a, const char *text) { return arena_copy(a, text, strlen(text) + 1); }

char *arena_printf(arena *a, const char *format, ...) {
  va_list args;
  va_start(args, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
  va_end(args);
  char *text = arena_alloc(a, size);
  va_start(args, format);
  vsnprintf(text, size, format, args);
  va_end(args);
  return text;
}

void arena_defer(arena *a, void (*release)(void *object), void *object) {
  arena_cleanup *cleanup = arena_try_alloc(a, sizeof *cleanup);
  if (!cleanup) {
    release(object);
    arena_fail_with(a, &a->error);
  }
  *cleanup = (arena_cleanup){a->cleanups, release, object};
  a->cleanups = cleanup;
}

mem_blob *arena_keep_blob(arena *a, mem_blob *blob) {
  if (!blob) return NULL;
  mem_blob_retain(blob);
  arena_defer(a, mem_blob_release, blob);
  return blob;
}

mem_blob *arena_new_blob(arena *a, const void *data, size_t size) {
  mem_blob *blob = mem_blob_new(data, size);
  if (!blob) arena_fail(a, PLAN_OUT_OF_MEMORY, "out of memory: could not allocate %zu bytes", size);
  arena_defer(a, mem_blob_release, blob);
  return blob;
}

void *arena_grow(arena *a, void *items, int count, int *capacity, size_t item_size) {
  if (count < *capacity) return items;
  if (count > INT_MAX / 2) arena_fail(a, PLAN_OUT_OF_MEMORY, "a list grew past %d items", count);
  int larger = count < 4 ? 8 : 2 * count;
  void *grown = arena_alloc(a, (size_t)larger * item_size);
  if (count) memcpy(grown, items, (size_t)count * item_size);
  *capacity = larger;
  return grown;
}
