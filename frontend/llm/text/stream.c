// From tokens to text, in whole characters: a token may hold only part of one.
#include "frontend/llm/text/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd" // U+FFFD

struct plan_text_stream {
  const plan_tokenizer *tokenizer;
  bool drops_space;
  uint8_t held[4]; // the start of a character
  size_t held_count, length;
  char text[];
};

plan_text_stream *plan_text_stream_new(const plan_tokenizer *tokenizer, bool starts_text,
                                       plan_error *err) {
  // Each byte of a token may become a replacement, and so may what was held.
  plan_text_stream *s = tokenizer ? calloc(1, sizeof *s + 3 * tokenizer->longest + 4) : NULL;
  if (!tokenizer) llm_fail(err, PLAN_INVALID_ARGUMENT, "plan_text_stream_new: no tokenizer");
  if (tokenizer && !s) llm_fail(err, PLAN_OUT_OF_MEMORY, "out of memory");
  if (!s) return NULL;
  s->tokenizer = tokenizer;
  s->drops_space = starts_text && tokenizer->marks_spaces && tokenizer->prefix != PREFIX_NEVER;
  return s;
}

void plan_text_stream_free(plan_text_stream *stream) { free(stream); }

static void put(plan_text_stream *s, const void *bytes, size_t count) {
  memcpy(s->text + s->length, bytes, count);
  s->length += count;
  s->held_count = 0;
}

// The second byte's range rules out long forms, surrogates, and what lies past U+10FFFF.
static bool continues(const plan_text_stream *s, uint8_t byte) {
  uint8_t lead = s->held_count == 1 ? s->held[0] : 0;
  uint8_t least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  return byte >= least && byte <= most;
}

static void add_byte(plan_text_stream *s, uint8_t byte) {
  bool dropped = s->drops_space && byte == ' ';
  s->drops_space = false;
  if (dropped) return;
  if (s->held_count && !continues(s, byte)) put(s, REPLACEMENT, 3);
  s->held[s->held_count++] = byte;
  uint8_t lead = s->held[0];
  if ((lead >= 0x80 && lead < 0xc2) || lead > 0xf4)
    put(s, REPLACEMENT, 3);
  else if (s->held_count == (lead < 0x80 ? 1U : lead < 0xe0 ? 2U : lead < 0xf0 ? 3U : 4U))
    put(s, s->held, s->held_count);
}

const char *plan_text_stream_add(plan_text_stream *stream, int32_t token, size_t *out_bytes) {
  if (out_bytes) *out_bytes = 0;
  if (!stream) return "";
  const plan_tokenizer *t = stream->tokenizer;
  const piece *p = token >= 0 && token < t->size ? &t->pieces[token] : NULL;
  span text = p && p->kind != PIECE_UNUSED && p->kind != PIECE_SPECIAL ? p->text : (span){"", 0};
  stream->length = 0;
  for (size_t i = 0; i < text.length; i++) {
    bool is_mark =
        t->marks_spaces && i + 3 <= text.length && !memcmp(text.bytes + i, SPACE_MARK, 3);
    add_byte(stream, is_mark ? ' ' : (uint8_t)text.bytes[i]);
    if (is_mark) i += 2;
  }
  if (token == -1 && stream->held_count) put(stream, REPLACEMENT, 3);
  stream->text[stream->length] = '\0';
  if (out_bytes) *out_bytes = stream->length;
  return stream->text;
}
