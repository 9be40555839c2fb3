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
// `string` between double quotes, with quotes, backslashes and control characters as \xNN.
void text_quoted(text *t, const char *string);
// The same with JSON's escapes.
void text_json_string(text *t, const char *string);

static inline const char *text_string(const text *t) { return t->data ? t->data : ""; }

#endif
