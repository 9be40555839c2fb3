// Opening a tokenizer, and its tables of pieces and merges.
#include "frontend/llm/text/tokenizer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>

#define MOST_TOKENS (1 << 22)

// ---- Tables ----

static size_t slots_for(size_t count) {
  size_t slots = 2;
  while (slots < 2 * count) slots *= 2;
  return slots;
}

static uint64_t mixed(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

static int32_t *text_slot(const plan_tokenizer *t, span text) {
  uint64_t hash = text.length;
  for (size_t i = 0; i < text.length; i++) hash = mixed(hash, (uint8_t)text.bytes[i]);
  for (;; hash++) {
    int32_t *slot = &t->by_text[hash & (t->text_slots - 1)];
    if (!*slot) return slot;
    span held = t->pieces[*slot - 1].text;
    if (held.length == text.length && memcmp(held.bytes, text.bytes, text.length) == 0) return slot;
  }
}

static merge *merge_slot(const plan_tokenizer *t, int32_t left, int32_t right) {
  for (uint64_t hash = mixed(mixed(0, (uint32_t)left), (uint32_t)right);; hash++) {
    merge *slot = &t->merges[hash & (t->merge_slots - 1)];
    if (!slot->rank || (slot->left == left && slot->right == right)) return slot;
  }
}

int32_t tokenizer_find(const plan_tokenizer *t, span text) {
  return text.length > t->longest ? -1 : *text_slot(t, text) - 1;
}

int32_t tokenizer_find_added(const plan_tokenizer *t, const char *text) {
  for (size_t i = 0; i < t->added.count; i++)
    if (strcmp(t->pieces[t->added.items[i]].text.bytes, text) == 0) return t->added.items[i];
  return -1;
}

int32_t tokenizer_merge_rank(const plan_tokenizer *t, int32_t left, int32_t right) {
  return merge_slot(t, left, right)->rank;
}

// ---- Building ----

void tokenizer_begin(plan_tokenizer *t, size_t size, size_t merges) {
  llm_arena *a = &t->arena;
  if (size == 0 || size > MOST_TOKENS || merges > (size_t)4 * MOST_TOKENS)
    llm_throw(a, PLAN_BAD_FORMAT, "it has %zu tokens and %zu merges, expected 1 to %d tokens", size,
              merges, MOST_TOKENS);
  t->size = (int32_t)size;
  t->pieces = llm_alloc(a, size, sizeof *t->pieces);
  t->text_slots = slots_for(size);
  t->by_text = llm_alloc(a, t->text_slots, sizeof *t->by_text);
  t->merge_slots = slots_for(merges);
  t->merges = llm_alloc(a, t->merge_slots, sizeof *t->merges);
  memset(t->byte_tokens, -1, sizeof t->byte_tokens);
}

// A byte-level vocabulary spells a visible byte of Latin-1 as itself, and the 68 others, in order,
// as the characters from 256 on. Returns -1 for any other character.
static int byte_spelled_by(int32_t c) {
  if (c < 256) return (c > 32 && c < 127) || (c > 160 && c != 173) ? c : -1;
  c -= 256;
  return c <= 32 ? c : c <= 66 ? c - 33 + 127 : c == 67 ? 173 : -1;
}

// A copy that ends in a NUL. Copies share blocks, as most are a few bytes long.
static span stored(plan_tokenizer *t, span spelling, bool as_bytes) {
  if (t->spare_bytes <= spelling.length) {
    t->spare_bytes = spelling.length + (1 << 16);
    t->spare = llm_alloc(&t->arena, t->spare_bytes, 1);
  }
  char *copy = t->spare;
  size_t length = 0;
  for (size_t at = 0; as_bytes && at < spelling.length;) {
    int32_t c;
    ptrdiff_t step = utf8proc_iterate((const uint8_t *)spelling.bytes + at,
                                      (ptrdiff_t)(spelling.length - at), &c);
    int byte = step > 0 ? byte_spelled_by(c) : -1;
    as_bytes = byte >= 0;
    copy[length++] = (char)byte;
    at += (size_t)step;
  }
  if (!as_bytes) memcpy(copy, spelling.bytes, length = spelling.length);
  copy[length] = '\0';
  return (span){copy, length};
}

piece *tokenizer_add_piece(plan_tokenizer *t, int32_t token, span spelling, piece_kind kind) {
  span text = stored(t, spelling, t->byte_level && kind == PIECE_NORMAL);
  t->spare += text.length + 1;
  t->spare_bytes -= text.length + 1;
  if (text.length > t->longest) t->longest = text.length;
  if (text.length == 0) kind = PIECE_UNUSED;
  piece *p = &t->pieces[token];
  if (p->kind == PIECE_NORMAL && kind == PIECE_NORMAL)
    llm_throw(&t->arena, PLAN_BAD_FORMAT, "two tokens have the number %d", token);
  *p = (piece){.text = text, .kind = kind};
  if (kind == PIECE_NORMAL) *text_slot(t, text) = token + 1;
  if (kind == PIECE_BYTE) {
    uint8_t byte = (uint8_t)strtol(text.length > 3 ? text.bytes + 3 : "", NULL, 16);
    t->byte_tokens[byte] = token;
    *(char *)p->text.bytes = (char)byte;
    p->text.length = 1;
  }
  if (kind >= PIECE_ADDED) {
    LLM_PUSH(&t->arena, t->added, token);
    t->starts_added[(uint8_t)*text.bytes] = true;
  }
  return p;
}

void tokenizer_add_merge(plan_tokenizer *t, span left, span right) {
  int32_t first = tokenizer_find(t, stored(t, left, t->byte_level));
  int32_t second = tokenizer_find(t, stored(t, right, t->byte_level));
  t->merge_count++;
  if (first >= 0 && second >= 0)
    *merge_slot(t, first, second) = (merge){first, second, t->merge_count};
}

void tokenizer_add_merge_line(plan_tokenizer *t, span line) {
  const char *space = line.length ? memchr(line.bytes + 1, ' ', line.length - 1) : NULL;
  if (!space) llm_throw(&t->arena, PLAN_BAD_FORMAT, "merge %d is not a pair", t->merge_count);
  size_t length = (size_t)(space - line.bytes);
  tokenizer_add_merge(t, (span){line.bytes, length}, (span){space + 1, line.length - length - 1});
}

static void free_pattern(void *code) { pcre2_code_free(code); }

void tokenizer_add_pattern(plan_tokenizer *t, const char *pattern) {
  llm_arena *a = &t->arena;
  llm_text exact = {0};
  llm_append(a, &exact, "", 0);
  for (const char *c = pattern; *c; c++) {
    size_t length = c[0] == '\\' && c[1] ? 2 : 1;
    if (length == 2 && (c[1] == 's' || c[1] == 'S')) // PCRE2's own \s also takes U+180E
      llm_append(a, &exact, c[1] == 's' ? "\\p{White_Space}" : "\\P{White_Space}", 15);
    else
      llm_append(a, &exact, c, length);
    c += length - 1;
  }
  int fault;
  size_t offset;
  pcre2_code *code =
      pcre2_compile((PCRE2_SPTR)exact.items, exact.count,
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &fault, &offset, NULL);
  if (!code) llm_throw(a, PLAN_UNSUPPORTED, "PCRE2 does not take the pattern %s", pattern);
  llm_own(a, code, free_pattern);
  LLM_PUSH(a, t->patterns, code);
}

int32_t tokenizer_checked(plan_tokenizer *t, double number, const char *what) {
  if (!(number >= 0 && number < t->size))
    llm_throw(&t->arena, PLAN_BAD_FORMAT, "%s is %g, but there are %d tokens", what, number,
              t->size);
  return (int32_t)number;
}

// ---- Opening ----

typedef struct opening {
  plan_tokenizer *tokenizer;
  const char *path;
} opening;

static void read_tokenizer(void *context) {
  // Files often name only one of the tokens that their model stops with.
  static const char *const endings[] = {"<|endoftext|>",        "<|end_of_text|>", "</s>",
                                        "<|im_end|>",           "<|eot_id|>",      "<|eom_id|>",
                                        "<｜end▁of▁sentence｜>"};
  const opening *o = context;
  plan_tokenizer *t = o->tokenizer;
  struct stat status;
  t->start = t->end = t->unknown = -1;
  if (stat(o->path, &status) == 0 && S_ISDIR(status.st_mode))
    tokenizer_read_folder(t, o->path);
  else
    tokenizer_read_gguf(t, o->path);
  for (size_t i = 0; i < LLM_COUNT(endings); i++) {
    int32_t token = tokenizer_find_added(t, endings[i]);
    if (token >= 0) t->pieces[token].stops = true;
    if (t->end < 0) t->end = token;
  }
  if (t->end >= 0) t->pieces[t->end].stops = true;
}

plan_tokenizer *plan_tokenizer_open(const char *path, plan_error *err) {
  if (!path) {
    llm_fail(err, PLAN_INVALID_ARGUMENT, "plan_tokenizer_open: the path is NULL");
    return NULL;
  }
  plan_tokenizer *t = calloc(1, sizeof *t);
  plan_error why = {PLAN_OUT_OF_MEMORY, "out of memory"};
  if (t && llm_guard(&t->arena, read_tokenizer, &(opening){t, path}, &why) == PLAN_OK) return t;
  if (strstr(why.message, path))
    llm_fail(err, why.code, "%s", why.message);
  else
    llm_fail(err, why.code, "the tokenizer of %s: %s", path, why.message);
  plan_tokenizer_free(t);
  return NULL;
}

void plan_tokenizer_free(plan_tokenizer *tokenizer) {
  if (tokenizer) llm_arena_free(&tokenizer->arena);
  free(tokenizer);
}

int32_t plan_tokenizer_size(const plan_tokenizer *tokenizer) {
  return tokenizer ? tokenizer->size : 0;
}

int32_t plan_tokenizer_end(const plan_tokenizer *tokenizer) {
  return tokenizer ? tokenizer->end : -1;
}

bool plan_tokenizer_stops(const plan_tokenizer *tokenizer, int32_t token) {
  return token >= 0 && token < plan_tokenizer_size(tokenizer) && tokenizer->pieces[token].stops;
}
