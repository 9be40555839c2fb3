// How this library fails, and an arena for work that allocates in many places. Inside llm_guard, a
// failure jumps straight back to it, and the arena still owns all that was made.
#ifndef FRONTEND_LLM_SUPPORT_H
#define FRONTEND_LLM_SUPPORT_H

#include <gradplan/types.h>
#include <setjmp.h>

#define LLM_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))
#define LLM_COUNT(array) (sizeof(array) / sizeof *(array))

// Fills `err`, unless it is NULL, and returns `code`.
plan_status llm_fail(plan_error *err, plan_status code, const char *format, ...) LLM_PRINTF(3);

// Whether a public struct breaks the rule that its reserved space is zero.
#define LLM_RESERVED_IS_SET(value) llm_any_set((value).reserved, LLM_COUNT((value).reserved))
bool llm_any_set(const uint64_t *words, size_t count);

// Random bits: the `index`th of the sequence that `seed` starts.
uint64_t llm_random(uint64_t seed, uint64_t index);

// Start from {0}.
typedef struct llm_arena {
  struct llm_owned *newest;
  jmp_buf *guard;
  plan_error error;
} llm_arena;

// Calls `work`, and returns how it ended. The arena keeps what it owns.
plan_status llm_guard(llm_arena *a, void (*work)(void *context), void *context, plan_error *err);
// Releases what the arena owns, newest first.
void llm_arena_free(llm_arena *a);

// ---- Inside a guard ----

_Noreturn void llm_throw(llm_arena *a, plan_status code, const char *format, ...) LLM_PRINTF(3);
// For a call that was given &a->error.
_Noreturn void llm_rethrow(llm_arena *a);
static inline void llm_check(llm_arena *a, plan_status status) {
  if (status != PLAN_OK) llm_rethrow(a);
}

// Gives `thing` to the arena, and returns it.
void *llm_own(llm_arena *a, void *thing, void (*release)(void *thing));
// Releases it early.
void llm_release(llm_arena *a, const void *thing);
// Zeroed.
void *llm_alloc(llm_arena *a, size_t count, size_t size) __attribute__((returns_nonnull));
char *llm_printf(llm_arena *a, const char *format, ...) LLM_PRINTF(2)
    __attribute__((returns_nonnull));

// A growing array. Start from {0}. Its items are followed by at least one spare.
#define LLM_LIST(type)                                                                             \
  struct {                                                                                         \
    type *items;                                                                                   \
    size_t count, capacity;                                                                        \
  }
#define LLM_RESERVE(a, list, total)                                                                \
  ((list).items = llm_grown(a, (list).items, &(list).capacity, total, sizeof *(list).items))
#define LLM_PUSH(a, list, ...)                                                                     \
  (LLM_RESERVE(a, list, (list).count + 1), (list).items[(list).count++] = __VA_ARGS__)
void *llm_grown(llm_arena *a, void *items, size_t *capacity, size_t total, size_t size)
    __attribute__((returns_nonnull));

// Bytes, with a NUL after them once something has been appended.
typedef LLM_LIST(char) llm_text;
void llm_append(llm_arena *a, llm_text *text, const char *bytes, size_t count);

#define LLM_BYTE_ORDER_MARK "\xef\xbb\xbf"
// A file without its byte order mark, and with \n for each kind of line end.
llm_text llm_read_text(llm_arena *a, const char *path);

#endif
