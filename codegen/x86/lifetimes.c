#include "codegen/x86/lifetimes.h"

#include <limits.h>
#include <stdlib.h>

// ---- Births and uses ----

typedef struct walk {
  x86_lifetime *lives;
  int *counts; // by value: its uses so far
  int **lists; // in the second walk, where those go
  const x86_region **open;
  int depth;
} walk;

static void use(walk *w, x86_value x, int position) {
  x86_lifetime *life = &w->lives[x];
  if (!w->lists) {
    w->counts[x]++;
    return;
  }
  *w->lists[x]++ = position;
  for (int i = w->depth - 1; i >= 0 && w->open[i]->begin > life->born; i--)
    if (w->open[i]->repeats_if) position = w->open[i]->end;
  if (position > life->last) life->last = position;
}

static void make(walk *w, x86_value x, int position) {
  w->lives[x].born = w->lives[x].last = position;
}

static void walk_all(walk *w, const x86_code *code) {
  for (int at = 0; at < code->instructions.count; at++) {
    const x86_instruction *i = code->instructions.items[at];
    for (int field = 0; field < X86_FIELDS; field++)
      if (i->in[field] > 0) use(w, i->in[field], at);
    if (i->out) make(w, i->out, at);
    if (!i->region) continue;
    bool begins = i->op == X86_BEGIN;
    VEC_EACH (carried, i->region->carried) {
      use(w, begins ? carried->first : carried->next, at);
      make(w, begins ? carried->current : carried->result, at);
    }
    *(begins ? &i->region->begin : &i->region->end) = at;
    if (begins) w->open[w->depth] = i->region;
    w->depth += begins ? 1 : -1;
  }
}

x86_lifetimes x86_find_lifetimes(const x86_code *code) {
  arena *a = code->arena;
  int count = code->values.count, total = count;
  x86_lifetimes lives = {ARENA_NEW(a, x86_lifetime, count),
                         ARENA_NEW(a, x86_value, code->instructions.count)};
  walk w = {lives.of, ARENA_NEW(a, int, count), NULL,
            ARENA_NEW(a, const x86_region *, code->instructions.count)};
  for (x86_value x = 0; x < count; x++) make(&w, x, -1);
  walk_all(&w, code);

  for (x86_value x = 0; x < count; x++) total += w.counts[x];
  int *list = ARENA_NEW(a, int, total);
  w.lists = ARENA_NEW(a, int *, count);
  for (x86_value x = 0; x < count; x++) {
    lives.of[x].uses = w.lists[x] = list;
    list += w.counts[x];
    *list++ = INT_MAX;
  }
  walk_all(&w, code);

  for (x86_value x = 1; x < count; x++) {
    x86_lifetime *life = &lives.of[x];
    if (life->born < 0) continue;
    life->next_to_end = lives.first_to_end[life->last];
    lives.first_to_end[life->last] = x;
  }
  return lives;
}

void x86_find_pressure(const x86_code *code, const x86_lifetimes *lives, const x86_region *region,
                       int *out_most) {
  int alive[2] = {0};
  out_most[0] = out_most[1] = 0;
  for (int at = region->begin; at < region->end; at++) {
    const x86_instruction *i = code->instructions.items[at];
    if (i->out) alive[x86_is_vector(code, i->out)]++;
    for (int number = 0; i->region && number < i->region->carried.count; number++)
      alive[x86_is_vector(code, i->region->carried.items[number].current)]++;
    for (x86_value x = lives->first_to_end[at]; x; x = lives->of[x].next_to_end)
      alive[x86_is_vector(code, x)] -= lives->of[x].born >= region->begin;
    for (int kind = 0; kind < 2; kind++)
      if (alive[kind] > out_most[kind]) out_most[kind] = alive[kind];
  }
}

// ---- The stack ----

typedef struct spilled {
  int born, last;
  x86_value value;
} spilled;

static int by_birth(const void *a, const void *b) {
  const spilled *x = a, *y = b;
  return x->born != y->born ? x->born - y->born : x->value - y->value;
}

static void lay_out_values_of_size(x86_code *code, const x86_lifetimes *lives, int bytes) {
  VEC(spilled) all = {0};
  VEC(int) taken_until = {0};
  for (x86_value x = 1; x < code->values.count; x++)
    if (code->values.items[x].is_spilled && code->values.items[x].bytes == bytes)
      VEC_PUSH(code->arena, all, (spilled){lives->of[x].born, lives->of[x].last, x});
  if (all.count) qsort(all.items, (size_t)all.count, sizeof *all.items, by_birth);
  int start = (int)round_up(code->stack_bytes, bytes);
  VEC_EACH (each, all) {
    int place = 0;
    while (place < taken_until.count && taken_until.items[place] >= each->born) place++;
    if (place == taken_until.count) VEC_PUSH(code->arena, taken_until, 0);
    taken_until.items[place] = each->last;
    code->values.items[each->value].stack_offset = start + place * bytes;
  }
  code->stack_bytes = start + taken_until.count * bytes;
}

void x86_lay_out_stack(x86_code *code, const x86_lifetimes *lives) {
  for (int bytes = 8; bytes <= X86_VECTOR_BYTES; bytes *= 2)
    lay_out_values_of_size(code, lives, bytes);
}
