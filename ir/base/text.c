#include "ir/base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

void text_printf(text *t, const char *format, ...) {
  for (;;) {
    size_t room = t->capacity - t->length;
    va_list args;
    va_start(args, format);
    size_t needed = (size_t)vsnprintf(room ? t->data + t->length : NULL, room, format, args);
    va_end(args);
    if (needed < room) {
      t->length += needed;
      return;
    }
    size_t capacity = 2 * (t->length + needed) + 64;
    char *larger = arena_alloc(t->arena, capacity);
    if (t->length) memcpy(larger, t->data, t->length);
    t->data = larger;
    t->capacity = capacity;
  }
}

void text_number(text *t, double value, int digits) {
  char printed[64];
  snprintf(printed, sizeof printed, "%.*g", digits, value);
  // The locale's decimal mark, of one or more bytes, is what lies between two runs of digits.
  size_t whole = strspn(printed, "-0123456789");
  const char *rest = printed + whole;
  if (isfinite(value) && *rest && *rest != 'e')
    text_printf(t, "%.*s.%s", (int)whole, printed, rest + strcspn(rest, "0123456789"));
  else
    text_printf(t, "%s", printed);
}

void text_quantity(text *t, int64_t count, const char *unit) {
  static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
  double value = (double)count;
  int prefix = 0;
  for (; value >= 999.5; prefix++) value /= 1000;
  text_number(t, value, 3);
  text_printf(t, " %s%s", prefixes[prefix], unit);
}

// `digits` hexadecimal ones follow `escape`.
static void quote(text *t, const char *string, const char *escape, int digits) {
  text_printf(t, "\"");
  for (const unsigned char *c = (const unsigned char *)string; *c; c++)
    if (*c < ' ' || *c == '"' || *c == '\\' || *c == 127)
      text_printf(t, "%s%0*x", escape, digits, *c);
    else
      text_printf(t, "%c", *c);
  text_printf(t, "\"");
}

void text_quoted(text *t, const char *string) { quote(t, string, "\\x", 2); }
void text_json_string(text *t, const char *string) { quote(t, string, "\\u", 4); }
