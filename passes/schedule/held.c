// What a schedule's steps hold in the arena, before their kernels ask for any room of their own.
#include "passes/schedule/steps.h"

static void touch(const schedule *s, holding *h, int buffer, int step) {
  if (buffer < 0 || s->buffers.items[buffer].place.space != SPACE_ARENA) return;
  if (!h->lives[buffer].end) h->lives[buffer].first = step;
  h->lives[buffer].end = step + 1;
}

double *steps_held_by(const schedule *s, const holding *h, const bool *buffers) {
  int steps = s->blocks.items[0]->steps.count;
  double *held = ARENA_NEW(s->arena, double, steps + 1);
  for (int i = 0; i < s->buffers.count; i++) {
    if (!h->lives[i].end || (buffers && !buffers[i])) continue;
    held[h->lives[i].first] += (double)s->buffers.items[i].place.bytes;
    held[h->lives[i].end] -= (double)s->buffers.items[i].place.bytes;
  }
  for (int i = 1; i < steps; i++) held[i] += held[i - 1];
  return held;
}

holding steps_holding(const schedule *s) {
  const sched_block *block = s->blocks.items[0];
  holding h = {ARENA_NEW(s->arena, struct held_life, s->buffers.count)};
  VEC_EACH (each, block->steps) {
    const sched_step *step = *each;
    VEC_EACH (member, step->members)
      touch(s, &h, sched_value_of(block, *member)->buffer, step->index);
    VEC_EACH (read, step->reads)
      touch(s, &h, sched_value_of(block, read->node)->buffer, step->index);
    VEC_EACH (launch, step->launches)
      VEC_EACH (buffer, launch->buffers) touch(s, &h, *buffer, step->index);
  }
  h.bytes = steps_held_by(s, &h, NULL);
  for (int i = 0; i < block->steps.count; i++)
    if (h.bytes[i] > h.bytes[h.peak]) h.peak = i;
  return h;
}
