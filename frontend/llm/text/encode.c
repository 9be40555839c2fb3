// From text to tokens: finds the added tokens, and normalizes and cuts the text between them.
#include "frontend/llm/text/tokenizer.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

void plan_tokens_free(plan_tokens *tokens) {
  if (!tokens) return;
  free(tokens->ids);
  free(tokens->answers);
  *tokens = (plan_tokens){0};
}

void encoder_emit(encoder *e, int32_t token) {
  plan_tokens *list = e->tokens;
  if (list->count == list->capacity) {
    size_t capacity = 2 * list->capacity + 64;
    int32_t *ids = realloc(list->ids, capacity * sizeof *ids);
    if (ids) list->ids = ids;
    bool *answers = realloc(list->answers, capacity * sizeof *answers);
    if (answers) list->answers = answers;
    if (!ids || !answers) llm_throw(&e->arena, PLAN_OUT_OF_MEMORY, "out of memory");
    list->capacity = capacity;
  }
  list->answers[list->count] = e->answering;
  list->ids[list->count++] = token;
}

// ---- Plain text ----

// Cuts `text` by the patterns from `level` on.
static void cut(encoder *e, span text, size_t level) {
  if (text.length == 0) return;
  if (level == e->tokenizer->patterns.count) {
    encoder_merge_word(e, text);
    return;
  }
  for (size_t at = 0; at < text.length;) {
    int found = pcre2_match(e->tokenizer->patterns.items[level], (PCRE2_SPTR)text.bytes,
                            text.length, at, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, e->match, NULL);
    if (found < 0 && found != PCRE2_ERROR_NOMATCH) {
      PCRE2_UCHAR why[128];
      pcre2_get_error_message(found, why, sizeof why);
      llm_throw(&e->arena, PLAN_UNSUPPORTED, "cannot cut the text into words: %s", (char *)why);
    }
    const size_t *ends = pcre2_get_ovector_pointer(e->match);
    size_t start = found < 0 ? text.length : ends[0], end = found < 0 ? text.length : ends[1];
    cut(e, (span){text.bytes + at, start - at}, level + 1);
    cut(e, (span){text.bytes + start, end - start}, level + 1);
    at = end;
  }
}

static bool needs_prefix(const encoder *e) {
  const plan_tokenizer *t = e->tokenizer;
  const char *text = e->pending.items;
  bool has_one = *text == ' ' || (t->marks_spaces && strncmp(text, SPACE_MARK, 3) == 0);
  if (t->prefix == PREFIX_NEVER || e->place == INSIDE_TEXT) return false;
  if (t->prefix == PREFIX_ALWAYS) return true;
  return !has_one && (t->prefix == PREFIX_IF_MISSING || e->place == AT_START);
}

void encoder_flush(encoder *e) {
  if (e->pending.count == 0) return;
  llm_arena *a = &e->arena;
  span text = {e->pending.items, e->pending.count};
  uint8_t *composed = NULL;
  if (e->tokenizer->composes) {
    text.length = (size_t)utf8proc_map((const uint8_t *)text.bytes, (ptrdiff_t)text.length,
                                       &composed, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    text.bytes = llm_own(a, composed, free);
  }
  span space = e->tokenizer->marks_spaces ? (span){SPACE_MARK, 3} : (span){" ", 1};
  e->normal.count = 0;
  if (needs_prefix(e)) llm_append(a, &e->normal, space.bytes, space.length);
  for (size_t i = 0; i < text.length; i++)
    if (text.bytes[i] == ' ')
      llm_append(a, &e->normal, space.bytes, space.length);
    else
      LLM_PUSH(a, e->normal, text.bytes[i]);
  if (composed) llm_release(a, composed);
  cut(e, (span){e->normal.items, e->normal.count}, 0);
  e->pending.count = 0;
  e->place = INSIDE_TEXT;
}

// ---- Added tokens ----

// The longest that `text` starts with, or NULL.
static const piece *added_at(const plan_tokenizer *t, span text, bool with_special) {
  const piece *longest = NULL;
  for (size_t i = 0; t->starts_added[(uint8_t)*text.bytes] && i < t->added.count; i++) {
    const piece *p = &t->pieces[t->added.items[i]];
    if (p->text.length <= text.length && (with_special || p->kind != PIECE_SPECIAL) &&
        (!longest || p->text.length > longest->text.length) &&
        memcmp(p->text.bytes, text.bytes, p->text.length) == 0)
      longest = p;
  }
  return longest;
}

// Whether the text's first character is white space, and its bytes; 0 if it is not UTF-8.
static size_t first_character(span text, bool *out_is_space) {
  int32_t c;
  ptrdiff_t length = utf8proc_iterate((const uint8_t *)text.bytes, (ptrdiff_t)text.length, &c);
  utf8proc_category_t kind = length > 1 ? utf8proc_category(c) : UTF8PROC_CATEGORY_CN;
  *out_is_space = c == ' ' || (c >= '\t' && c <= '\r') || c == 0x85 ||
                  (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
  return length > 0 ? (size_t)length : 0;
}

size_t text_valid_length(span text) {
  bool is_space;
  size_t at = 0;
  for (size_t length = 1; length && at < text.length; at += length)
    length = first_character((span){text.bytes + at, text.length - at}, &is_space);
  return at;
}

span text_trimmed(span text, bool left, bool right) {
  size_t start = left ? text.length : 0, end = right ? 0 : text.length;
  for (size_t at = 0; at < text.length && (right || start > at);) {
    bool is_space;
    size_t length = first_character((span){text.bytes + at, text.length - at}, &is_space);
    if (!is_space && start > at) start = at;
    at += length ? length : 1;
    if (!is_space && end < at) end = at;
  }
  return (span){text.bytes + start, end > start ? end - start : 0};
}

void encoder_add_token(encoder *e, int32_t token) {
  encoder_flush(e);
  encoder_emit(e, token);
  e->place = AFTER_ADDED;
}

void encoder_add_text(encoder *e, span text, bool with_special) {
  const char *first = text.bytes;
  while (text.length) {
    bool is_space;
    size_t length = first_character(text, &is_space);
    if (!length)
      llm_throw(&e->arena, PLAN_INVALID_ARGUMENT, "the text is not UTF-8: byte %td is 0x%02x",
                text.bytes - first, (uint8_t)*text.bytes);
    const piece *p = added_at(e->tokenizer, text, with_special);
    if (p) {
      span before = {e->pending.items, e->pending.count};
      if (p->strips_left && before.length)
        e->pending.count = text_trimmed(before, false, true).length;
      encoder_add_token(e, (int32_t)(p - e->tokenizer->pieces));
      length = p->text.length;
    } else {
      llm_append(&e->arena, &e->pending, text.bytes, length);
    }
    text = (span){text.bytes + length, text.length - length};
    if (p && p->strips_right) text = text_trimmed(text, true, false);
  }
}

// ---- The calls ----

plan_status encoder_run(const plan_tokenizer *t, void (*work)(void *e), const void *request,
                        plan_tokens *tokens, plan_error *err) {
  encoder e = {.tokenizer = t, .tokens = tokens, .request = request};
  size_t count = tokens->count;
  e.match = pcre2_match_data_create(1, NULL);
  plan_status status = e.match ? llm_guard(&e.arena, work, &e, err)
                               : llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
  if (status != PLAN_OK) tokens->count = count;
  pcre2_match_data_free(e.match);
  llm_arena_free(&e.arena);
  return status;
}

typedef struct text_request {
  span text;
  plan_tokenize_options options;
} text_request;

static void encode_text(void *context) {
  encoder *e = context;
  const plan_tokenizer *t = e->tokenizer;
  const text_request *r = e->request;
  for (size_t i = 0; !r->options.no_start && i < t->before.count; i++)
    encoder_emit(e, t->before.items[i]);
  encoder_add_text(e, r->text, !r->options.no_special);
  encoder_flush(e);
  for (size_t i = 0; !r->options.no_start && i < t->after.count; i++)
    encoder_emit(e, t->after.items[i]);
}

plan_status plan_tokenize(const plan_tokenizer *tokenizer, const char *text, size_t bytes,
                          const plan_tokenize_options *options, plan_tokens *tokens,
                          plan_error *err) {
  if (!tokenizer || !tokens || (!text && bytes))
    return llm_fail(err, PLAN_INVALID_ARGUMENT, "plan_tokenize: an argument is NULL");
  text_request request = {{text, bytes}};
  if (options) request.options = *options;
  if (LLM_RESERVED_IS_SET(request.options))
    return llm_fail(err, PLAN_INVALID_ARGUMENT, "plan_tokenize: reserved fields must be zero");
  return encoder_run(tokenizer, encode_text, &request, tokens, err);
}
