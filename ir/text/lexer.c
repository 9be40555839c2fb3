#include "ir/text/lexer.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Far more digits than any number needs.
#define MAX_NUMBER_BYTES 128
// How much of a source's name, and of a wrong token, a message shows.
#define MAX_SHOWN_SOURCE 120
#define MAX_SHOWN_TOKEN 40

static bool looks_at(const lexer *in, const char *at, const char *bytes) {
  return (size_t)(in->end - at) >= strlen(bytes) && memcmp(at, bytes, strlen(bytes)) == 0;
}

static bool is_line_end(char c) { return c == '\n' || c == '\r'; }

static bool in_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || c == '_' ||
         c == '.' || c == '+' || c == '-';
}

static size_t word_length(const lexer *in) {
  const char *end = in->at;
  while (end < in->end && in_word(*end)) end++;
  return (size_t)(end - in->at);
}

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define NO_BREAK_SPACE "\xC2\xA0"

// Moves `length` bytes on, and then to the next token.
static void advance(lexer *in, size_t length) {
  for (in->at += length; in->at < in->end;) {
    if (*in->at == ' ' || *in->at == '\t' || is_line_end(*in->at))
      in->at++;
    else if (*in->at == '#')
      while (in->at < in->end && !is_line_end(*in->at)) in->at++;
    else if (looks_at(in, in->at, NO_BREAK_SPACE))
      in->at += strlen(NO_BREAK_SPACE);
    else
      return;
  }
}

lexer lex_start(arena *a, const char *source, const char *text, size_t size) {
  lexer in = {a, source, text, text + size, text};
  if (looks_at(&in, text, "\xFF\xFE") || looks_at(&in, text, "\xFE\xFF"))
    lex_fail(&in, text, PLAN_BAD_FORMAT, "got UTF-16 text, expected UTF-8");
  if (looks_at(&in, text, BYTE_ORDER_MARK)) in.at = in.begin += strlen(BYTE_ORDER_MARK);
  advance(&in, 0);
  return in;
}

void lex_fail(const lexer *in, const char *where, plan_status code, const char *format, ...) {
  plan_error cause;
  va_list args;
  va_start(args, format);
  error_set_list(&cause, code, format, args);
  va_end(args);
  size_t line = 1, column = 1;
  for (const char *c = in->begin; c < where; c++) {
    column += (*c & 0xC0) != 0x80; // characters, not bytes
    if (is_line_end(*c) && !looks_at(in, c, "\r\n")) line++, column = 1;
  }
  size_t cut = (size_t)max_i64((int64_t)strlen(in->source) - MAX_SHOWN_SOURCE, 0);
  arena_fail(in->arena, code, "%s%s:%zu:%zu: %s", cut ? "..." : "", in->source + cut, line, column,
             cause.message);
}

void lex_expected(const lexer *in, const char *what) {
  if (in->at == in->end)
    lex_fail(in, in->at, PLAN_BAD_FORMAT, "truncated: the text ends, expected %s", what);
  unsigned char first = (unsigned char)*in->at;
  if (first < ' ' || first > '~')
    lex_fail(in, in->at, PLAN_BAD_FORMAT, "got the byte 0x%02x, expected %s", first, what);
  int shown = (int)min_i64(max_i64((int64_t)word_length(in), 1), MAX_SHOWN_TOKEN);
  lex_fail(in, in->at, PLAN_BAD_FORMAT, "got `%.*s`, expected %s", shown, in->at, what);
}

bool lex_sees(const lexer *in, const char *token) {
  return looks_at(in, in->at, token) && (!in_word(*token) || word_length(in) == strlen(token));
}

bool lex_accept(lexer *in, const char *token) {
  if (!lex_sees(in, token)) return false;
  advance(in, strlen(token));
  return true;
}

void lex_expect(lexer *in, const char *token) {
  if (!lex_accept(in, token)) lex_expected(in, arena_printf(in->arena, "`%s`", token));
}

size_t lex_skip_word(lexer *in) {
  size_t length = word_length(in);
  advance(in, length);
  return length;
}

const char *lex_word(lexer *in, const char *what) {
  const char *start = in->at;
  size_t length = lex_skip_word(in);
  if (!length) lex_expected(in, what);
  return memcpy(arena_alloc(in->arena, length + 1), start, length);
}

static int hex_digit(char c) {
  if (c >= '0' && c <= '9') return c - '0';
  return (c | ' ') >= 'a' && (c | ' ') <= 'f' ? (c | ' ') - 'a' + 10 : -1;
}

// The byte that two digits stand for, or -1.
static int hex_byte(const char *digits) {
  int high = hex_digit(digits[0]), low = hex_digit(digits[1]);
  return high < 0 || low < 0 ? -1 : 16 * high + low;
}

const char *lex_string(lexer *in) {
  const char *close = in->at + 1;
  while (close < in->end && *close != '"' && !is_line_end(*close)) close++;
  if (!looks_at(in, close, "\"")) lex_fail(in, in->at, PLAN_BAD_FORMAT, "this quote is not closed");
  char *string = arena_alloc(in->arena, (size_t)(close - in->at)), *next = string;
  for (const char *c = in->at + 1; c < close; c += *c == '\\' ? 4 : 1) {
    int byte = (unsigned char)*c;
    if (*c == '\\') byte = close - c >= 4 && c[1] == 'x' ? hex_byte(c + 2) : -1;
    if (byte <= 0) lex_fail(in, c, PLAN_BAD_FORMAT, "expected an escape from \\x01 to \\xff");
    *next++ = (char)byte;
  }
  advance(in, (size_t)(close + 1 - in->at));
  return string;
}

// Copies the next word, for the C library to read. One that is too long becomes empty.
static size_t copy_number(const lexer *in, char out_word[MAX_NUMBER_BYTES]) {
  size_t length = word_length(in);
  if (length >= MAX_NUMBER_BYTES) length = 0;
  memcpy(out_word, in->at, length);
  out_word[length] = '\0';
  return length;
}

int64_t lex_integer(lexer *in, int64_t least, uint64_t most) {
  char word[MAX_NUMBER_BYTES], *end;
  size_t length = copy_number(in, word);
  errno = 0;
  bool has_minus = *word == '-';
  int64_t value = has_minus ? strtoll(word, &end, 10) : (int64_t)strtoull(word, &end, 10);
  if (!length || *end || errno) lex_expected(in, "an integer");
  if (has_minus ? value < least : (uint64_t)value > most || (value >= 0 && value < least))
    lex_expected(
        in, arena_printf(in->arena, "%lld to %llu", (long long)least, (unsigned long long)most));
  advance(in, length);
  return value;
}

double lex_real(lexer *in) {
  char word[MAX_NUMBER_BYTES], *end;
  size_t length = copy_number(in, word);
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) arena_fail(in->arena, PLAN_OUT_OF_MEMORY, "out of memory: could not make a locale");
  errno = 0;
  double value = strtod_l(word, &end, plain);
  bool overflowed = errno == ERANGE && isinf(value);
  freelocale(plain);
  if (!length || *end || overflowed) lex_expected(in, "a number");
  advance(in, length);
  return value;
}

void lex_hex(lexer *in, unsigned char *out_bytes, size_t size) {
  size_t length = word_length(in);
  if (!looks_at(in, in->at, "0x") || length != 2 + 2 * size)
    lex_expected(in, arena_printf(in->arena, "0x and %zu hexadecimal digits", 2 * size));
  for (size_t i = 0; i < size; i++) {
    const char *digits = in->at + 2 + 2 * i;
    int byte = hex_byte(digits);
    if (byte < 0) lex_fail(in, digits, PLAN_BAD_FORMAT, "expected two hexadecimal digits");
    out_bytes[i] = (unsigned char)byte;
  }
  advance(in, length);
}
