#include "frontend/llm/support.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct llm_owned {
  struct llm_owned *older;
  void *thing;
  void (*release)(void *thing);
} llm_owned;

// The arguments may be in `err` itself.
__attribute__((format(printf, 3, 0))) static void describe(plan_error *err, plan_status code,
                                                           const char *format, va_list args) {
  plan_error made = {code};
  vsnprintf(made.message, sizeof made.message, format, args);
  if (err) *err = made;
}

plan_status llm_fail(plan_error *err, plan_status code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  describe(err, code, format, args);
  va_end(args);
  return code;
}

bool llm_any_set(const uint64_t *words, size_t count) {
  while (count && !words[count - 1]) count--;
  return count;
}

// The finalizer of SplitMix64.
static uint64_t scrambled(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

uint64_t llm_random(uint64_t seed, uint64_t index) {
  return scrambled(scrambled(seed) + (index + 1) * 0x9e3779b97f4a7c15);
}

void llm_throw(llm_arena *a, plan_status code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  describe(&a->error, code, format, args);
  va_end(args);
  llm_rethrow(a);
}

void llm_rethrow(llm_arena *a) { longjmp(*a->guard, 1); }

plan_status llm_guard(llm_arena *a, void (*work)(void *context), void *context, plan_error *err) {
  jmp_buf here, *outer = a->guard;
  a->guard = &here;
  if (setjmp(here)) {
    a->guard = outer;
    if (err) *err = a->error;
    return a->error.code;
  }
  work(context);
  a->guard = outer;
  return PLAN_OK;
}

void llm_release(llm_arena *a, const void *thing) {
  llm_owned **link = &a->newest;
  while ((*link)->thing != thing) link = &(*link)->older;
  llm_owned *owned = *link;
  *link = owned->older;
  owned->release(owned->thing);
  free(owned);
}

void llm_arena_free(llm_arena *a) {
  while (a->newest) llm_release(a, a->newest->thing);
}

void *llm_own(llm_arena *a, void *thing, void (*release)(void *thing)) {
  llm_owned *owned = thing ? malloc(sizeof *owned) : NULL;
  if (!owned) {
    if (thing) release(thing);
    llm_throw(a, PLAN_OUT_OF_MEMORY, "out of memory");
  }
  *owned = (llm_owned){a->newest, thing, release};
  a->newest = owned;
  return thing;
}

void *llm_alloc(llm_arena *a, size_t count, size_t size) {
  return llm_own(a, calloc(count ? count : 1, size), free);
}

char *llm_printf(llm_arena *a, const char *format, ...) {
  char *text;
  va_list args;
  va_start(args, format);
  int length = vasprintf(&text, format, args);
  va_end(args);
  return llm_own(a, length < 0 ? NULL : text, free);
}

void *llm_grown(llm_arena *a, void *items, size_t *capacity, size_t total, size_t size) {
  if (total < *capacity) return items;
  size_t room = total < *capacity * 2 ? *capacity * 2 : total + 16;
  void *larger = llm_alloc(a, room, size);
  if (items) {
    memcpy(larger, items, *capacity * size);
    llm_release(a, items);
  }
  *capacity = room;
  return larger;
}

void llm_append(llm_arena *a, llm_text *text, const char *bytes, size_t count) {
  LLM_RESERVE(a, *text, text->count + count);
  memcpy(text->items + text->count, bytes, count);
  text->count += count;
  text->items[text->count] = '\0';
}

static void close_file(void *file) { fclose(file); }

static void make_plain(llm_text *text) {
  size_t count = 0, start = strncmp(text->items, LLM_BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
  for (size_t i = start; i < text->count; i++) {
    char c = text->items[i];
    if (c != '\r' || text->items[i + 1] != '\n')
      text->items[count++] = (char)(c == '\r' ? '\n' : c);
  }
  text->items[text->count = count] = '\0';
}

llm_text llm_read_text(llm_arena *a, const char *path) {
  llm_text text = {0};
  llm_append(a, &text, "", 0);
  FILE *file = fopen(path, "rbe");
  if (file) llm_own(a, file, close_file);
  while (file && !feof(file) && !ferror(file)) {
    char chunk[1 << 14];
    llm_append(a, &text, chunk, fread(chunk, 1, sizeof chunk, file));
  }
  if (!file || ferror(file))
    llm_throw(a, PLAN_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
  make_plain(&text);
  return text;
}
