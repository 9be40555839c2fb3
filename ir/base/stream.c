#include "ir/base/stream.h"

// Larger pieces mean fewer writes and more memory.
#define PIECE_BYTES 65536
#define DIGITS_AT_ONCE 1024

void stream_flush(stream *s) {
  if (!s->pending.length) return;
  s->take(s->context, s->pending.data, s->pending.length);
  s->pending.length = 0;
}

void stream_flush_if_full(stream *s) {
  if (s->pending.length >= PIECE_BYTES) stream_flush(s);
}

void stream_hex(stream *s, const void *bytes, size_t size) {
  static const char hex[] = "0123456789abcdef";
  for (const unsigned char *byte = bytes, *end = byte + size; byte < end;) {
    char digits[DIGITS_AT_ONCE];
    int used = 0;
    for (; byte < end && used < DIGITS_AT_ONCE; byte++) {
      digits[used++] = hex[*byte >> 4];
      digits[used++] = hex[*byte & 15];
    }
    text_printf(&s->pending, "%.*s", used, digits);
    stream_flush_if_full(s);
  }
}
