// GPT-2's tokenizer: byte-pair encoding, built from its list of merges.
#ifndef GPT2_TOKENIZER_H
#define GPT2_TOKENIZER_H

#include <stdint.h>
#include <stdio.h>

typedef struct tokenizer tokenizer;

// Reads a merges.txt. Returns NULL, after saying why, if it cannot.
tokenizer *tokenizer_load(const char *path);
void tokenizer_free(tokenizer *t);

// The last token, which ends a text.
int64_t tokenizer_end(const tokenizer *t);
// Writes the tokens of the UTF-8 `text`, at most one for each byte, and returns how many there are.
int64_t tokenizer_encode(const tokenizer *t, const char *text, int64_t *out_tokens);
// Writes the token's bytes, which may be only part of a character.
void tokenizer_print(const tokenizer *t, int64_t token, FILE *file);

#endif
