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

// The bytes of the character that starts here, or 0 if that is not well-formed UTF-8.
static int character_length(const char *start) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  const unsigned char *c = (const unsigned char *)start;
  if (*c < 0x80) return 1;
  int length = *c < 0xC0 ? 0 : *c < 0xE0 ? 2 : *c < 0xF0 ? 3 : *c < 0xF8 ? 4 : 0;
  uint32_t code = *c & 0x7FU >> length;
  for (int i = 1; i < length; i++) {
    if ((c[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (c[i] & 0x3FU);
  }
  bool is_surrogate = code >= 0xD800 && code < 0xE000;
  return code >= least[length] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

bool text_is_utf8(const char *string) {
  while (*string && character_length(string)) string += character_length(string);
  return !*string;
}

static void quote(text *t, const char *string, bool as_json) {
  text_printf(t, "\"");
  for (int length; *string; string += length ? length : 1) {
    unsigned char c = (unsigned char)*string;
    length = character_length(string);
    if (length && c >= ' ' && c != '"' && c != '\\' && c != 127)
      text_printf(t, "%.*s", length, string);
    else if (as_json)
      text_printf(t, "\\u%04x", length ? c : 0xFFFD);
    else
      text_printf(t, "\\x%02x", c);
  }
  text_printf(t, "\"");
}

void text_quoted(text *t, const char *string) { quote(t, string, false); }
void text_json_string(text *t, const char *string) { quote(t, string, true); }
