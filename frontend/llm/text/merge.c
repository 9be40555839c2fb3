// Byte-pair encoding of one word: of all neighbours that can merge, those of the lowest rank do,
// leftmost first, until none can. A heap keeps this quick where a whole text is one word.
#include "frontend/llm/text/tokenizer.h"

static bool comes_first(const pairing *a, const pairing *b) {
  return a->rank != b->rank ? a->rank < b->rank : a->left < b->left;
}

static void push(encoder *e, pairing p) {
  LLM_RESERVE(&e->arena, e->heap, e->heap.count + 1);
  pairing *heap = e->heap.items;
  size_t at = e->heap.count++;
  for (; at > 0 && comes_first(&p, &heap[(at - 1) / 2]); at = (at - 1) / 2)
    heap[at] = heap[(at - 1) / 2];
  heap[at] = p;
}

static pairing pop(encoder *e) {
  pairing *heap = e->heap.items, first = heap[0], last = heap[--e->heap.count];
  size_t at = 0;
  for (size_t child = 1; child < e->heap.count; at = child, child = 2 * child + 1) {
    if (child + 1 < e->heap.count && comes_first(&heap[child + 1], &heap[child])) child++;
    if (!comes_first(&heap[child], &last)) break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return first;
}

// Offers the symbol at `left` and its successor for merging.
static void consider(encoder *e, span word, size_t left) {
  const plan_tokenizer *t = e->tokenizer;
  const symbol *first = &e->symbols.items[left], *second = first + first->length;
  if (left + first->length == word.length) return;
  double rank = t->ranks_pieces ? 1 : tokenizer_merge_rank(t, first->token, second->token);
  size_t length = first->length + second->length;
  int32_t token = rank > 0 ? tokenizer_find(t, (span){word.bytes + left, length}) : -1;
  if (token >= 0)
    push(e, (pairing){t->ranks_pieces ? t->pieces[token].rank : rank, left, length, token});
}

static void cut_into_symbols(encoder *e, span word) {
  const plan_tokenizer *t = e->tokenizer;
  LLM_RESERVE(&e->arena, e->symbols, word.length);
  for (size_t at = 0, previous = 0; at < word.length;) {
    size_t length = 1;
    while (!t->byte_level && at + length < word.length && (word.bytes[at + length] & 0xc0) == 0x80)
      length++;
    e->symbols.items[at] =
        (symbol){length, previous, tokenizer_find(t, (span){word.bytes + at, length})};
    if (at > 0) consider(e, word, previous);
    previous = at;
    at += length;
  }
}

// A byte-level vocabulary may lack a few control bytes. Its model was trained without them.
static span without_unknown_bytes(encoder *e, span word) {
  e->word.count = 0;
  for (size_t i = 0; i < word.length; i++)
    if (tokenizer_find(e->tokenizer, (span){word.bytes + i, 1}) >= 0)
      LLM_PUSH(&e->arena, e->word, word.bytes[i]);
  return (span){e->word.items, e->word.count};
}

// A character that has no piece is spelled in bytes. Failing that, a run of them is one unknown.
static void emit_symbols(encoder *e, span word) {
  const plan_tokenizer *t = e->tokenizer;
  bool was_unknown = false;
  for (size_t at = 0; at < word.length; at += e->symbols.items[at].length) {
    const symbol *s = &e->symbols.items[at];
    const uint8_t *bytes = (const uint8_t *)word.bytes + at;
    bool unknown = false;
    for (size_t i = 0; s->token < 0 && i < s->length; i++) unknown |= t->byte_tokens[bytes[i]] < 0;
    if (s->token >= 0)
      encoder_emit(e, s->token);
    else if (!unknown)
      for (size_t i = 0; i < s->length; i++) encoder_emit(e, t->byte_tokens[bytes[i]]);
    else if (!was_unknown && t->unknown >= 0)
      encoder_emit(e, t->unknown);
    was_unknown = unknown;
  }
}

void encoder_merge_word(encoder *e, span word) {
  const plan_tokenizer *t = e->tokenizer;
  int32_t whole = t->whole_words ? tokenizer_find(t, word) : -1;
  if (whole >= 0) {
    encoder_emit(e, whole);
    return;
  }
  if (t->byte_level && t->unknown < 0) word = without_unknown_bytes(e, word);
  cut_into_symbols(e, word);
  while (e->heap.count) {
    pairing p = pop(e);
    symbol *first = &e->symbols.items[p.left], *second = first + first->length;
    if (!first->length || first->length >= p.length || first->length + second->length != p.length)
      continue;
    second->length = 0;
    first->length = p.length;
    first->token = p.token;
    if (p.left + p.length < word.length) first[p.length].previous = p.left;
    if (p.left > 0) consider(e, word, first->previous);
    consider(e, word, p.left);
  }
  emit_symbols(e, word);
}
