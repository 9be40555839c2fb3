// A string builder in an arena.
#ifndef IR_BASE_TEXT_H
#define IR_BASE_TEXT_H

#include "ir/base/arena.h"

// Start with `text t = {.arena = a}`.
typedef struct text {
  arena *arena;
  char *data;
  size_t length, capacity;
} text;

// Floats must go through text_number: printf's would follow the host's locale.
void text_printf(text *t, const char *format, ...) PRINTF_LIKE(2);
// `value` to `digits` significant digits, with a decimal point in every locale. 17 are exact.
void text_number(text *t, double value, int digits);
// A count with a metric prefix, such as "1.5 M" + unit.
void text_quantity(text *t, int64_t count, const char *unit);
bool text_is_utf8(const char *string);
// `string` between double quotes. Quotes, backslashes, control characters and bytes that are not
// UTF-8 become \xNN.
void text_quoted(text *t, const char *string);
// The same with JSON's escapes. It has none for a byte, so one that is not UTF-8 becomes U+FFFD.
void text_json_string(text *t, const char *string);

static inline const char *text_string(const text *t) { return t->data ? t->data : ""; }

#endif
