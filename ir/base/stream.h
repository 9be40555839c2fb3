// Text that is handed on in pieces as it grows, so that a model's weights are never held as text.
#ifndef IR_BASE_STREAM_H
#define IR_BASE_STREAM_H

#include "ir/base/text.h"

typedef struct stream {
  text pending; // print into this
  void (*take)(void *context, const void *bytes, size_t size);
  void *context;
} stream;

// Hands on what is pending.
void stream_flush(stream *s);
// The same, if enough is pending to make a piece.
void stream_flush_if_full(stream *s);
// Prints two hexadecimal digits a byte.
void stream_hex(stream *s, const void *bytes, size_t size);

#endif
