// A tokenizer, as both readers build it. Text is cut at added tokens, then into words by patterns,
// and each word's symbols are merged in pairs.
#ifndef FRONTEND_LLM_TEXT_TOKENIZER_H
#define FRONTEND_LLM_TEXT_TOKENIZER_H

#include "frontend/llm/support.h"

#include <gradplan_tokenizer.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define SPACE_MARK "\xe2\x96\x81" // U+2581, which SentencePiece writes for a space
#define GPT2_PATTERN                                                                               \
  "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

typedef struct span {
  const char *bytes;
  size_t length;
} span;

typedef enum piece_kind {
  PIECE_UNUSED,
  PIECE_NORMAL,
  PIECE_BYTE,    // <0xAB>, for a character that has no piece
  PIECE_ADDED,   // is found in the text as a whole
  PIECE_SPECIAL, // the same, but it marks structure and is no text
} piece_kind;

typedef struct piece {
  span text; // a byte-level piece holds the bytes themselves
  float rank;
  piece_kind kind;
  bool strips_left, strips_right, stops;
} piece;

// Where a space is put in front, so that a first word looks like any other.
typedef enum prefix_rule {
  PREFIX_NEVER,
  PREFIX_ALWAYS,          // at the start, and after each added token
  PREFIX_IF_MISSING,      // the same, unless a space is there
  PREFIX_FIRST_IF_MISSING // only at the start
} prefix_rule;

typedef struct merge {
  int32_t left, right, rank; // a rank of 0 marks an empty slot
} merge;

struct plan_tokenizer {
  llm_arena arena;
  bool byte_level;   // the first symbols are bytes, not characters
  bool marks_spaces; // as SPACE_MARK
  bool composes;     // text is first brought to Unicode's NFC
  bool whole_words;  // a word that is a piece needs no merges
  bool ranks_pieces; // pairs merge by the rank of what they make, with no list of merges
  prefix_rule prefix;
  LLM_LIST(pcre2_code *) patterns; // each cuts what the one before gave, at both ends of a match

  piece *pieces;
  int32_t size;
  size_t longest; // piece
  char *spare;    // room for the texts of more pieces
  size_t spare_bytes;
  LLM_LIST(int32_t) added;
  bool starts_added[256];
  int32_t byte_tokens[256];
  // Hash tables, whose sizes are powers of two.
  int32_t *by_text; // a token plus 1
  merge *merges;
  size_t text_slots, merge_slots;
  int32_t merge_count;

  int32_t start, end, unknown;     // or -1
  LLM_LIST(int32_t) before, after; // what goes around a text
  const char *chat_template;       // its Jinja source, or NULL
};

// ---- vocabulary.c: building, under the guard of the tokenizer's arena ----

// Set `byte_level` first. The pieces come before the merges.
void tokenizer_begin(plan_tokenizer *t, size_t size, size_t merges);
piece *tokenizer_add_piece(plan_tokenizer *t, int32_t token, span spelling, piece_kind kind);
void tokenizer_add_merge(plan_tokenizer *t, span left, span right);
// The same for "left right".
void tokenizer_add_merge_line(plan_tokenizer *t, span line);
void tokenizer_add_pattern(plan_tokenizer *t, const char *pattern);
// A number from a file as a token, which must exist.
int32_t tokenizer_checked(plan_tokenizer *t, double number, const char *what);

// The normal piece or the added one with this text, or -1.
int32_t tokenizer_find(const plan_tokenizer *t, span text);
int32_t tokenizer_find_added(const plan_tokenizer *t, const char *text);
// From 1 up, or 0 if the pair doesn't merge.
int32_t tokenizer_merge_rank(const plan_tokenizer *t, int32_t left, int32_t right);

void tokenizer_read_gguf(plan_tokenizer *t, const char *path);
void tokenizer_read_folder(plan_tokenizer *t, const char *folder);

// ---- encode.c and merge.c ----

// Part of a word, kept at the index of its first byte.
typedef struct symbol {
  size_t length; // 0 once it has merged into the one before
  size_t previous;
  int32_t token; // or -1
} symbol;

typedef struct pairing {
  double rank;
  size_t left, length; // of both symbols, which shows whether either has changed since
  int32_t token;
} pairing;

typedef struct encoder {
  llm_arena arena;
  const plan_tokenizer *tokenizer;
  plan_tokens *tokens;
  bool answering;
  enum { AT_START, AFTER_ADDED, INSIDE_TEXT } place; // of the pending text
  llm_text pending, normal, word;
  LLM_LIST(symbol) symbols;
  LLM_LIST(pairing) heap;
  pcre2_match_data *match;
  const void *request;
} encoder;

// Calls `work` with an encoder that appends to `tokens`.
plan_status encoder_run(const plan_tokenizer *t, void (*work)(void *e), const void *request,
                        plan_tokens *tokens, plan_error *err);
// Text may come in parts, which join unless it is flushed between them.
void encoder_add_text(encoder *e, span text, bool with_special);
void encoder_add_token(encoder *e, int32_t token);
void encoder_flush(encoder *e);
void encoder_emit(encoder *e, int32_t token);
void encoder_merge_word(encoder *e, span word);
// How many of the first bytes are UTF-8.
size_t text_valid_length(span text);
// Without white space at the ends that are named.
span text_trimmed(span text, bool left, bool right);

#endif
