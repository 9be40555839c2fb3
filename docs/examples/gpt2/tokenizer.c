// Tokens 0 to 255 are the bytes. Line i of merges.txt names the two tokens that token 256 + i
// joins, so that file alone gives the vocabulary, and a lower token is a merge to make sooner.
#include "tokenizer.h"

#include <locale.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <wctype.h>

#define MAX_TOKENS 65536
#define SLOTS (2 * MAX_TOKENS)
#define NO_TOKEN (-1)

struct tokenizer {
  int count;
  unsigned char byte_of[256];
  int token_of[256];
  int halves[MAX_TOKENS][2];
  int merges[SLOTS]; // tokens, hashed by their halves; 0 is an empty slot
  locale_t unicode;  // tells letters from other characters; may be null
};

// ---- Merging ----

static int slot_of(const tokenizer *t, int64_t left, int64_t right) {
  int slot = (int)((left * 40503 + right) % SLOTS);
  for (; t->merges[slot]; slot = (slot + 1) % SLOTS) {
    const int *halves = t->halves[t->merges[slot]];
    if (halves[0] == left && halves[1] == right) break;
  }
  return slot;
}

// Joins neighbours, the earliest merge first, until none is left. Returns the new count.
static int64_t merge(const tokenizer *t, int64_t *tokens, int64_t count) {
  for (;; count--) {
    int64_t best = MAX_TOKENS, at = 0;
    for (int64_t i = 0; i + 1 < count; i++) {
      int joined = t->merges[slot_of(t, tokens[i], tokens[i + 1])];
      if (joined && joined < best) best = joined, at = i;
    }
    if (best == MAX_TOKENS) return count;
    tokens[at] = best;
    memmove(tokens + at + 1, tokens + at + 2, (size_t)(count - at - 2) * sizeof *tokens);
  }
}

// ---- Loading ----

// Reads one character of UTF-8 and moves past it. A stray byte stands for itself.
static wint_t next_character(const char **text) {
  const unsigned char *at = (const unsigned char *)*text;
  int more = *at >= 0xF0 ? 3 : *at >= 0xE0 ? 2 : *at >= 0xC0;
  wint_t code = *at++ & (more ? 0x3F >> more : 0xFF);
  for (; more > 0 && (*at & 0xC0) == 0x80; more--) code = code << 6 | (*at++ & 0x3F);
  *text = (const char *)at;
  return code;
}

// The visible bytes come first, and merges.txt spells them as themselves. It spells the others as
// the characters from 256 on.
#define VISIBLE_BYTES 188
static bool is_visible(wint_t byte) {
  return (byte > ' ' && byte < 127) || (byte > 160 && byte != 173);
}

static void number_bytes(tokenizer *t) {
  for (int byte = 0, visible = 0, hidden = VISIBLE_BYTES; byte < 256; byte++) {
    t->token_of[byte] = is_visible((wint_t)byte) ? visible++ : hidden++;
    t->byte_of[t->token_of[byte]] = (unsigned char)byte;
  }
  t->count = 256;
}

// The merges so far make one token of any word that a later merge names.
static int token_spelled(const tokenizer *t, const char *word) {
  int64_t tokens[256], count = 0;
  while (word && *word && count < 256) {
    wint_t code = next_character(&word);
    if (code >= 512 - VISIBLE_BYTES) return NO_TOKEN;
    tokens[count++] = code < 256 ? t->token_of[code] : VISIBLE_BYTES + (int64_t)code - 256;
  }
  return merge(t, tokens, count) == 1 ? (int)tokens[0] : NO_TOKEN;
}

static bool add_merge(tokenizer *t, char *line) {
  char *rest;
  int left = token_spelled(t, strtok_r(line, " \r\n", &rest));
  int right = token_spelled(t, strtok_r(NULL, " \r\n", &rest));
  if (left == NO_TOKEN || right == NO_TOKEN || t->count == MAX_TOKENS) return false;
  t->halves[t->count][0] = left;
  t->halves[t->count][1] = right;
  t->merges[slot_of(t, left, right)] = t->count;
  t->count++;
  return true;
}

tokenizer *tokenizer_load(const char *path) {
  FILE *file = fopen(path, "r");
  tokenizer *t = file ? calloc(1, sizeof *t) : NULL;
  if (!t) perror(path);
  if (t) number_bytes(t);
  char line[1024];
  for (int number = 1; t && fgets(line, sizeof line, file); number++) {
    if ((number == 1 && strncmp(line, "#version", 8) == 0) || add_merge(t, line)) continue;
    fprintf(stderr, "%s: line %d is not a merge of two earlier tokens\n", path, number);
    free(t);
    t = NULL;
  }
  if (t) t->unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
  if (file) fclose(file);
  return t;
}

void tokenizer_free(tokenizer *t) {
  if (t && t->unicode) freelocale(t->unicode);
  free(t);
}

// ---- Cutting text into words, which merges never cross ----

typedef enum kind { END, SPACE, LETTER, DIGIT, SYMBOL } kind;

// Beyond ASCII this follows the C library, which counts other scripts' digits and vowel signs as
// letters. GPT-2's own pattern does not, so it may cut such text elsewhere.
static kind next_kind(const tokenizer *t, const char **text) {
  if (!**text) return END;
  wint_t code = next_character(text);
  if (code >= '0' && code <= '9') return DIGIT;
  if (code == 0xA0 || (t->unicode ? iswspace_l(code, t->unicode) : iswspace(code))) return SPACE;
  return (t->unicode ? iswalpha_l(code, t->unicode) : code > 127 || iswalpha(code)) ? LETTER
                                                                                    : SYMBOL;
}

// A word is a contraction, or a run of one kind of character that may start with one space.
static const char *word_end(const tokenizer *t, const char *text) {
  static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
  for (size_t i = 0; i < sizeof contractions / sizeof *contractions; i++)
    if (strncmp(text, contractions[i], strlen(contractions[i])) == 0)
      return text + strlen(contractions[i]);

  const char *next = text + (text[0] == ' ' && text[1]), *last = text, *end;
  kind run = next_kind(t, &next), following;
  if (run == SPACE) next = text;
  for (end = next; (following = next_kind(t, &next)) == run; end = next) last = end;
  // Spaces leave their last one to the word that follows.
  return run == SPACE && following != END && last > text ? last : end;
}

int64_t tokenizer_encode(const tokenizer *t, const char *text, int64_t *out_tokens) {
  int64_t count = 0;
  while (*text) {
    int64_t length = word_end(t, text) - text;
    for (int64_t i = 0; i < length; i++)
      out_tokens[count + i] = t->token_of[(unsigned char)*text++];
    count += merge(t, out_tokens + count, length);
  }
  return count;
}

int64_t tokenizer_end(const tokenizer *t) { return t->count; }

void tokenizer_print(const tokenizer *t, int64_t token, FILE *file) {
  if (token < 256) {
    fputc(t->byte_of[token], file);
  } else if (token < t->count) {
    tokenizer_print(t, t->halves[token][0], file);
    tokenizer_print(t, t->halves[token][1], file);
  }
}
