// From documents to rows of one length, so that one plan serves them all. A long text is cut into
// windows, and short examples share a row, in which attention keeps them apart.
#include "frontend/llm/text/tokenizer.h"
#include "frontend/llm/tune/tune.h"

#include <math.h>

#define USUAL_LENGTH 256
#define MOST_CHOSEN_LENGTH 2048 // attention costs more in longer rows, whatever they hold

void tune_shuffle(size_t *out_order, size_t count, uint64_t seed) {
  for (size_t i = 0; i < count; i++) {
    size_t other = llm_random(seed, i) % (i + 1);
    out_order[i] = out_order[other];
    out_order[other] = i;
  }
}

// Without the tokens after the last that is learnt, within `most`.
static example shortened(const tuning *t, example e, size_t most) {
  if (e.count > most) e.count = most;
  while (e.count > 1 && !t->data.answers[e.start + e.count - 1]) e.count--;
  return e;
}

static int64_t chosen_length(const tuning *t) {
  size_t length = USUAL_LENGTH, context = (size_t)t->model.config.context;
  for (size_t i = 0; i < t->documents.count; i++) {
    example e = shortened(t, t->documents.items[i], SIZE_MAX);
    if (e.is_chat && e.count > length + 1) length = (e.count - 1 + 63) / 64 * 64;
  }
  if (length > MOST_CHOSEN_LENGTH) length = MOST_CHOSEN_LENGTH;
  return (int64_t)(length < context ? length : context);
}

// Each window starts at the last token of the one before, so that every token is a label once.
static void add_windows(tuning *t, example_list *list, example e) {
  size_t length = (size_t)t->progress.length;
  for (size_t at = 0; at + 1 < e.count; at += length)
    LLM_PUSH(&t->arena, *list,
             (example){e.start + at, e.count - at > length ? length + 1 : e.count - at, e.is_chat});
}

// Puts each example in the fullest row that has room for it.
static row_list packed(tuning *t, example_list list) {
  size_t length = (size_t)t->progress.length;
  row_list rows = {llm_alloc(&t->arena, list.count, sizeof *rows.items)};
  // For each amount of room, a stack of the rows that have it, numbered from 1.
  size_t *top = llm_alloc(&t->arena, length + 1, sizeof *top);
  size_t *under = llm_alloc(&t->arena, list.count + 1, sizeof *under);
  for (size_t i = 0; i < list.count; i++) {
    example *e = &list.items[i];
    size_t room = e->count - 1;
    while (room < length && !top[room]) room++;
    size_t row = room < length ? top[room] : ++rows.count;
    top[room] = under[row];
    room -= e->count - 1;
    under[row] = top[room];
    top[room] = row;
    e->next = rows.items[row - 1];
    rows.items[row - 1] = e;
    t->shares_rows |= e->next != NULL;
    rows.tokens += (int64_t)e->count - 1;
    for (size_t k = 1; k < e->count; k++) rows.labels += t->data.answers[e->start + k];
  }
  return rows;
}

// Of `count` things: at least one if any are wanted, but never all.
static size_t held_out_of(const tuning *t, size_t count) {
  size_t held = (size_t)ceil(t->options.held_out * (double)count - 1e-9);
  return held < count ? held : count - 1;
}

void tune_make_rows(tuning *t) {
  plan_finetune_progress *p = &t->progress;
  p->length = t->options.length ? t->options.length : chosen_length(t);
  size_t count = 0, *order = llm_alloc(&t->arena, t->documents.count, sizeof *order);
  example *documents = t->documents.items;
  for (size_t i = 0; i < t->documents.count; i++) {
    example whole = shortened(t, documents[i], SIZE_MAX);
    example e = whole.is_chat ? shortened(t, whole, (size_t)p->length + 1) : whole;
    p->skipped += e.count < 2;
    p->cut += e.count >= 2 && e.count < whole.count;
    if (e.count >= 2) documents[count++] = e;
  }
  if (!count)
    llm_throw(
        &t->arena, PLAN_BAD_FORMAT,
        "%s has nothing to learn: no text, and no answer within the first %lld tokens of a chat",
        t->data_path, (long long)p->length);

  example_list training = {0}, held_out = {0};
  if (count == 1 && !documents->is_chat) { // one text gives its end
    size_t held = held_out_of(t, documents->count - 1), kept = documents->count - held;
    add_windows(t, &training, (example){documents->start, kept});
    add_windows(t, &held_out, (example){documents->start + kept - 1, held + 1});
  } else {
    tune_shuffle(order, count, t->options.seed);
    for (size_t i = 0; i < count; i++)
      add_windows(t, i < held_out_of(t, count) ? &held_out : &training, documents[order[i]]);
  }
  t->training = packed(t, training);
  t->held_out = packed(t, held_out);
  p->tokens = t->training.tokens;
  p->held_out_tokens = t->held_out.tokens;
  int32_t *cells = llm_alloc(&t->arena, 3 * (size_t)p->length, sizeof *cells);
  t->feed = (row_feed){cells, cells + p->length, cells + 2 * p->length};
}

void tune_feed_row(tuning *t, const example *first) {
  row_feed *f = &t->feed;
  int32_t at = 0;
  f->label_count = 0;
  for (const example *e = first; e; e = e->next) {
    int32_t start = at;
    for (size_t i = e->start; i + 1 < e->start + e->count; i++, at++) {
      f->tokens[at] = t->data.ids[i];
      f->labels[at] = t->data.answers[i + 1] ? t->data.ids[i + 1] : NO_LABEL;
      f->starts[at] = start;
      f->label_count += t->data.answers[i + 1];
    }
    // A model that has a start token has never read a text without one.
    if (!e->is_chat && t->tokenizer->before.count) f->tokens[start] = t->tokenizer->before.items[0];
  }
  for (f->token_count = at; at < t->progress.length; at++) {
    f->tokens[at] = 0;
    f->labels[at] = NO_LABEL;
    f->starts[at] = at;
  }
}
