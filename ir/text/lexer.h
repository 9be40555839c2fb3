// The tokens of the graph's text form. Spaces, line ends and comments between them don't matter.
// Every call needs the arena's guard, and fails it with "SOURCE:LINE:COLUMN: message".
#ifndef IR_TEXT_LEXER_H
#define IR_TEXT_LEXER_H

#include "ir/base/arena.h"

typedef struct lexer {
  arena *arena;
  const char *source; // its name, for messages
  const char *begin, *end;
  const char *at; // always at a token, or at the end
} lexer;

lexer lex_start(arena *a, const char *source, const char *text, size_t size);
// The message points to `where`, in the text.
_Noreturn void lex_fail(const lexer *in, const char *where, plan_status code, const char *format,
                        ...) PRINTF_LIKE(4);
// Fails at the next token, saying what it is and that `what` was expected.
_Noreturn void lex_expected(const lexer *in, const char *what);

// A token is a punctuation mark or a word: a run of letters, digits and "_.+-".
bool lex_sees(const lexer *in, const char *token);
bool lex_accept(lexer *in, const char *token);
void lex_expect(lexer *in, const char *token);
// Moves past the next word, and returns its length, which is 0 if something else is next.
size_t lex_skip_word(lexer *in);

const char *lex_word(lexer *in, const char *what);
const char *lex_string(lexer *in);
// From 2^63 on, the result is the number's bits.
int64_t lex_integer(lexer *in, int64_t least, uint64_t most);
// Correctly rounded, in any locale.
double lex_real(lexer *in);
// The word "0x", with two digits for each of exactly `size` bytes.
void lex_hex(lexer *in, unsigned char *out_bytes, size_t size);

#endif
