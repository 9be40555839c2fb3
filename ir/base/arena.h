// Arenas, growable vectors, and the one way that the compiler fails.
//
// An arena owns everything that a piece of work makes, so the work can be abandoned at any point.
// arena_guard runs such work. Inside it, allocation never gives NULL, and arena_fail jumps out.
#ifndef IR_BASE_ARENA_H
#define IR_BASE_ARENA_H

#include "ir/base/error.h"
#include "ir/base/memory.h"

#include <setjmp.h>

// A zeroed arena is empty and ready.
typedef struct arena {
  struct arena_chunk *chunk;
  struct arena_cleanup *cleanups;
  jmp_buf *trap;    // the innermost guard
  plan_error error; // the first failure
} arena;

// For tests: every item is an allocation of its own, so that each one can be made to fail.
extern bool arena_separates_items;

// Runs the cleanups, newest first, and frees the memory. The arena is then empty again.
void arena_free(arena *a);

// The memory that it has taken, without what its cleanups release.
size_t arena_size(const arena *a);

// Runs `work(context)` in our floating-point mode (float_mode.h). Returns false if it failed, with
// the reason in a->error.
bool arena_guard(arena *a, void (*work)(void *context), void *context);
// The same for work that leaves nothing behind: frees the arena, and returns how the work ended.
plan_status arena_run(arena *a, void (*work)(void *context), void *context, plan_error *err);

// Zeroed memory, or NULL with the failure recorded. This is the only call that needs no guard.
void *arena_try_alloc(arena *a, size_t bytes);

_Noreturn void arena_fail(arena *a, plan_status code, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void arena_fail_with(arena *a, const plan_error *err);

void *arena_alloc(arena *a, size_t bytes) __attribute__((returns_nonnull));
void *arena_copy(arena *a, const void *data, size_t bytes) __attribute__((returns_nonnull));
char *arena_strdup(arena *a, const char *text);
char *arena_printf(arena *a, const char *format, ...) PRINTF_LIKE(2);
#define ARENA_NEW(a, type, count) ((type *)arena_alloc(a, sizeof(type) * (size_t)(count)))

// Calls `release(object)` when the arena is freed, or at once if this call fails.
void arena_defer(arena *a, void (*release)(void *object), void *object);

// Both give a blob that lasts at least as long as the arena: `blob`, which may be NULL, or a new
// one as from mem_blob_new.
mem_blob *arena_keep_blob(arena *a, mem_blob *blob);
mem_blob *arena_new_blob(arena *a, const void *data, size_t size);

// A vector whose items live in an arena. A zeroed one is empty.
#define VEC(type)                                                                                  \
  struct {                                                                                         \
    type *items;                                                                                   \
    int count, capacity;                                                                           \
  }

// Appends an item. The item's expression must not change the same vector.
#define VEC_PUSH(a, vec, ...)                                                                      \
  ((vec).items = arena_grow(a, (vec).items, (vec).count, &(vec).capacity, sizeof *(vec).items),    \
   (vec).items[(vec).count] = (__VA_ARGS__), (void)(vec).count++)

// Loops with `item` pointing to each item. The body must not append to the vector.
#define VEC_EACH(item, vec)                                                                        \
  for (__typeof__(*(vec).items) *item = (vec).items; item && item < (vec).items + (vec).count;     \
       item++)

#define VEC_LAST(vec) ((vec).items[(vec).count - 1])

// `items`, or a larger copy, with room for one more than `count`.
void *arena_grow(arena *a, void *items, int count, int *capacity, size_t item_size)
    __attribute__((returns_nonnull));

#endif
