// Groups the entry's prepare launches, so that a changed weight repeats only those that read it,
// and plans that differ in their other launches can share what these make.
#include "passes/schedule/steps.h"

typedef struct grouping {
  schedule *schedule;
  VEC(struct sched_part) parts;
  int *leader;    // by part: an earlier one of its group, or itself
  int *last_part; // by buffer: 1 + the last part that uses it, or 0
  bool *in_runs;  // by buffer: a launch that every run makes uses it
} grouping;

static int leader_of(const grouping *g, int part) {
  while (g->leader[part] != part) part = g->leader[part] = g->leader[g->leader[part]];
  return part;
}

static image_space space_of(const grouping *g, int buffer) {
  return g->schedule->buffers.items[buffer].place.space;
}

static void join_through_buffers(const grouping *g, int part) {
  g->leader[part] = part;
  VEC_EACH (buffer, g->parts.items[part].launch->buffers) {
    if (space_of(g, *buffer) != SPACE_PREPARED && space_of(g, *buffer) != SPACE_ARENA) continue;
    int own = leader_of(g, part);
    int other = g->last_part[*buffer] ? leader_of(g, g->last_part[*buffer] - 1) : own;
    g->leader[max_i64(own, other)] = (int)min_i64(own, other);
    g->last_part[*buffer] = part + 1;
  }
}

static void add_once(arena *a, sched_ids *ids, int id) {
  VEC_EACH (known, *ids)
    if (*known == id) return;
  VEC_PUSH(a, *ids, id);
}

// What no run reads is needed only while it is being prepared from, and goes to the arena.
static void add_part(const grouping *g, sched_preparation *p, struct sched_part part) {
  schedule *s = g->schedule;
  VEC_PUSH(s->arena, p->parts, part);
  VEC_EACH (buffer, part.launch->buffers) {
    image_space *space = &s->buffers.items[*buffer].place.space;
    if (*space == SPACE_PREPARED && !g->in_runs[*buffer]) *space = SPACE_ARENA;
    if (*space == SPACE_PREPARED) add_once(s->arena, &p->made, *buffer);
    if (*space == SPACE_VARIABLE) add_once(s->arena, &p->variables, *buffer);
  }
}

static void place(schedule *s, sched_preparation *p) {
  p->offset = s->prepared_bytes;
  VEC_EACH (buffer, p->made) {
    image_buffer *made = &s->buffers.items[*buffer].place;
    made->offset = s->prepared_bytes;
    s->prepared_bytes += round_up(max_i64(made->bytes, 1), MEM_ALIGNMENT);
    if (s->prepared_bytes > INT64_MAX / 4)
      arena_fail(s->arena, PLAN_OUT_OF_MEMORY, "the plan's memory overflows");
  }
  p->bytes = s->prepared_bytes - p->offset;
}

void steps_group_preparations(schedule *s) {
  arena *a = s->arena;
  grouping g = {s, .last_part = ARENA_NEW(a, int, s->buffers.count),
                .in_runs = ARENA_NEW(a, bool, s->buffers.count)};
  VEC_EACH (step, s->blocks.items[0]->steps) {
    VEC_EACH (launch, (*step)->launches) {
      if (launch->prepare) VEC_PUSH(a, g.parts, (struct sched_part){*step, launch});
      VEC_EACH (buffer, launch->buffers) g.in_runs[*buffer] |= !launch->prepare;
    }
  }
  g.leader = ARENA_NEW(a, int, g.parts.count);
  for (int part = 0; part < g.parts.count; part++) join_through_buffers(&g, part);

  int *numbers = ARENA_NEW(a, int, g.parts.count); // by leader
  for (int part = 0; part < g.parts.count; part++) {
    int leader = leader_of(&g, part);
    if (leader == part) {
      numbers[part] = s->preparations.count;
      VEC_PUSH(a, s->preparations, (sched_preparation){0});
    }
    add_part(&g, &s->preparations.items[numbers[leader]], g.parts.items[part]);
  }
  VEC_EACH (p, s->preparations) place(s, p);
}
