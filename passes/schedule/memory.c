// The memory plan: finds when each buffer of the arena is first and last used, and lets buffers
// whose lifetimes don't meet share memory.
#include "passes/schedule/steps.h"

#include <stdlib.h>
#include <string.h>

// In ticks of a clock that counts launches, those inside bodies included.
typedef struct lifetime {
  int buffer, first, last;
} lifetime;

typedef struct timeline {
  schedule *schedule;
  lifetime *lives; // by buffer; `first` is 0 for one that is never used
  int now;
} timeline;

static void touch(timeline *t, const sched_launch *launch) {
  VEC_EACH (buffer, launch->buffers) {
    int whole = t->schedule->buffers.items[*buffer].whole;
    lifetime *life = &t->lives[whole ? whole : *buffer];
    if (life->first == 0) life->first = t->now;
    life->last = t->now;
  }
}

static void walk(timeline *t, const sched_block *block, bool prepare);

// A control step's operands and results, and what its bodies prepare, last as long as it does.
static void walk_launch(timeline *t, const sched_step *step, const sched_launch *launch) {
  t->now++;
  touch(t, launch);
  if (step->kind != STEP_CONTROL || launch->kind == RUN_COPY) return;
  for (int phase = 0; phase < 2; phase++)
    for (int i = 0; i < 2 && step->bodies[i]; i++) walk(t, step->bodies[i], phase == 0);
  t->now++;
  touch(t, launch);
  for (int i = 0; i < 2 && step->bodies[i]; i++)
    VEC_EACH (inner, step->bodies[i]->steps)
      VEC_EACH (inner_launch, (*inner)->launches)
        if (inner_launch->prepare) touch(t, inner_launch);
}

static void walk(timeline *t, const sched_block *block, bool prepare) {
  VEC_EACH (step, block->steps)
    VEC_EACH (launch, (*step)->launches)
      if (launch->prepare == prepare) walk_launch(t, *step, launch);
}

// What an undoing launch needs lasts as long as any step can fail.
static void walk_undoing(timeline *t, const sched_block *entry) {
  VEC_EACH (step, entry->steps)
    VEC_EACH (launch, (*step)->launches)
      if (launch->undoes) touch(t, launch);
}

// ---- Best fit over a list of holes, sorted by offset ----

typedef struct hole {
  int64_t offset, size;
} hole;

typedef struct heap {
  arena *arena;
  VEC(hole) holes;
  int64_t size;
} heap;

static void remove_hole(heap *h, int at) {
  h->holes.count--;
  memmove(h->holes.items + at, h->holes.items + at + 1,
          (size_t)(h->holes.count - at) * sizeof(hole));
}

// Takes the smallest hole that fits, or else grows the heap, from any hole at its end.
static int64_t take(heap *h, int64_t size) {
  hole *best = NULL;
  VEC_EACH (free, h->holes)
    if (free->size >= size && (!best || free->size < best->size)) best = free;
  if (!best) {
    bool ends_free =
        h->holes.count && VEC_LAST(h->holes).offset + VEC_LAST(h->holes).size == h->size;
    int64_t offset = ends_free ? h->holes.items[--h->holes.count].offset : h->size;
    h->size = offset + size;
    if (h->size > INT64_MAX / 4)
      arena_fail(h->arena, PLAN_OUT_OF_MEMORY, "the plan's memory overflows");
    return offset;
  }
  int64_t offset = best->offset;
  *best = (hole){offset + size, best->size - size};
  if (best->size == 0) remove_hole(h, (int)(best - h->holes.items));
  return offset;
}

static void give_back(heap *h, hole freed) {
  VEC_PUSH(h->arena, h->holes, freed);
  hole *holes = h->holes.items;
  int at = h->holes.count - 1;
  for (; at > 0 && holes[at - 1].offset > freed.offset; at--) holes[at] = holes[at - 1];
  holes[at] = freed;
  for (int i = (int)min_i64(at, h->holes.count - 2); i >= 0 && i >= at - 1; i--) {
    if (holes[i].offset + holes[i].size != holes[i + 1].offset) continue;
    holes[i].size += holes[i + 1].size;
    remove_hole(h, i + 1);
  }
}

static int64_t padded_size(const image_buffer *buffer) {
  return round_up(max_i64(buffer->bytes, 1), MEM_ALIGNMENT);
}

static int by_first(const void *a, const void *b) {
  const lifetime *x = a, *y = b;
  return x->first != y->first ? x->first - y->first : x->buffer - y->buffer;
}

static int by_last(const void *a, const void *b) {
  const lifetime *x = a, *y = b;
  return x->last != y->last ? x->last - y->last : x->buffer - y->buffer;
}

// ---- Largest first, as best fit leaves holes that a large, late buffer cannot use ----

// Its time grows as the square.
#define MOST_BUFFERS_BY_SIZE 2048

typedef struct slot {
  lifetime life;
  hole place;
} slot;

static int by_size(const void *a, const void *b) {
  const slot *x = a, *y = b;
  if (x->place.size != y->place.size) return x->place.size > y->place.size ? -1 : 1;
  return by_first(&x->life, &y->life);
}

// Each buffer takes the lowest offset that is free for its lifetime. That replaces the buffers'
// offsets if it takes less than `size` in all. Returns the size that stands.
static int64_t place_largest_first(schedule *s, const lifetime *lives, int count, int64_t size) {
  slot *slots = ARENA_NEW(s->arena, slot, count);
  for (int i = 0; i < count; i++)
    slots[i] = (slot){lives[i], {0, padded_size(&s->buffers.items[lives[i].buffer].place)}};
  qsort(slots, (size_t)count, sizeof *slots, by_size);

  int64_t end = 0;
  for (int placed = 0; placed < count && end < size; placed++) { // those are sorted by offset
    slot next = slots[placed];
    for (const slot *other = slots; other < slots + placed; other++) {
      if (other->place.offset >= next.place.offset + next.place.size) break;
      if (other->life.first <= next.life.last && next.life.first <= other->life.last)
        next.place.offset = max_i64(next.place.offset, other->place.offset + other->place.size);
    }
    int at = placed;
    for (; at > 0 && slots[at - 1].place.offset > next.place.offset; at--)
      slots[at] = slots[at - 1];
    slots[at] = next;
    end = max_i64(end, next.place.offset + next.place.size);
  }
  for (int i = 0; end < size && i < count; i++)
    s->buffers.items[slots[i].life.buffer].place.offset = slots[i].place.offset;
  return min_i64(end, size);
}

// ---- The plan ----

// The verifier compares each buffer with this many that start after it, which keeps it linear.
#define VERIFIED_NEIGHBOURS 1000

static void verify_no_overlap(const schedule *s, const lifetime *starts, int count) {
  for (int i = 0; i < count; i++) {
    const image_buffer *x = &s->buffers.items[starts[i].buffer].place;
    for (int j = i + 1;
         j < count && j - i <= VERIFIED_NEIGHBOURS && starts[j].first <= starts[i].last; j++) {
      const image_buffer *y = &s->buffers.items[starts[j].buffer].place;
      if (x->offset < y->offset + y->bytes && y->offset < x->offset + x->bytes)
        arena_fail(s->arena, PLAN_INTERNAL_ERROR, "buffers %d and %d overlap while both are live",
                   starts[i].buffer, starts[j].buffer);
    }
  }
}

// Places the arena's buffers, and returns its size.
static int64_t place_arena(const timeline *t, bool reuse) {
  schedule *s = t->schedule;
  lifetime *starts = ARENA_NEW(s->arena, lifetime, s->buffers.count);
  int count = 0;
  for (int i = 0; i < s->buffers.count; i++)
    if (s->buffers.items[i].place.space == SPACE_ARENA && t->lives[i].first)
      starts[count++] = (lifetime){i, t->lives[i].first, t->lives[i].last};
  lifetime *ends = arena_copy(s->arena, starts, (size_t)count * sizeof *starts);
  qsort(starts, (size_t)count, sizeof *starts, by_first);
  qsort(ends, (size_t)count, sizeof *ends, by_last);

  heap h = {s->arena};
  for (int i = 0, ended = 0; i < count; i++) {
    for (; reuse && ends[ended].last < starts[i].first; ended++) {
      const image_buffer *dead = &s->buffers.items[ends[ended].buffer].place;
      give_back(&h, (hole){dead->offset, padded_size(dead)});
    }
    image_buffer *buffer = &s->buffers.items[starts[i].buffer].place;
    buffer->offset = take(&h, padded_size(buffer));
  }
  if (reuse && count <= MOST_BUFFERS_BY_SIZE)
    h.size = place_largest_first(s, starts, count, h.size);
  if (GRADPLAN_VERIFY) verify_no_overlap(s, starts, count);
  return h.size;
}

void passes_place_memory(schedule *s, const pass_options *options) {
  steps_group_preparations(s);
  timeline t = {s, ARENA_NEW(s->arena, lifetime, s->buffers.count)};
  walk(&t, s->blocks.items[0], true);
  walk(&t, s->blocks.items[0], false);
  walk_undoing(&t, s->blocks.items[0]);
  s->arena_bytes = place_arena(&t, !options->no_memory_reuse);
  VEC_EACH (buffer, s->buffers)
    if (buffer->whole) buffer->place.offset += s->buffers.items[buffer->whole].place.offset;
}
