#include "codegen/common/twins.h"

#include "ir/node_wire.h"

#include <string.h>

// All that a generator may look at, with nodes and buffers numbered as they are met. A build with
// GRADPLAN_VERIFY generates every twin too, and so finds anything that is missing here.
typedef struct portrait {
  wire bytes;
  VEC(const ir_node *) nodes;
  sched_ids buffers;
  // Once it has been generated: its step, and the workspaces that were added for it.
  const sched_step *step;
  int first_workspace, workspaces;
} portrait;

static int place_of(const sched_ids *ids, int id) {
  for (int i = 0; i < ids->count; i++)
    if (ids->items[i] == id) return i;
  return -1;
}

static void put_buffer(portrait *p, const generator *g, int buffer) {
  wire_put(&p->bytes, buffer < 0 ? -2 : place_of(&p->buffers, buffer));
  if (buffer < 0 || place_of(&p->buffers, buffer) >= 0) return;
  VEC_PUSH(p->bytes.arena, p->buffers, buffer);
  const sched_buffer *b = &g->schedule->buffers.items[buffer];
  wire_put(&p->bytes, 2 * b->place.space + b->assigned);
}

static void put_node(portrait *p, const generator *g, const ir_node *node) {
  wire *w = &p->bytes;
  int number = 0;
  while (number < p->nodes.count && p->nodes.items[number] != node) number++;
  wire_put(w, number);
  if (number < p->nodes.count) return;
  VEC_PUSH(w->arena, p->nodes, node);

  const sched_value *v = sched_value_of(g->block, node);
  bool is_read = v->root && v->step != g->step;
  ir_put_type(w, node->type);
  wire_put(w, v->root + 2 * v->invariant + 4 * v->row_major + 8 * is_read +
                  16 * (node == g->step->anchor));
  wire_put(w, v->minor);
  put_buffer(p, g, v->buffer);
  wire_put(w, is_read && !sched_is_given(node) ? OP_POISON : node->op);
  if (is_read) return;
  wire_put(w, 4 * v->pass + v->level);
  wire_put(w, node->value.integer);
  ir_put_fields(w, node->attrs);
  if (node->attrs->name) wire_put_string(w, node->attrs->name);
  wire_put(w, node->input_count);
  for (int i = 0; i < node->input_count; i++) put_node(p, g, node->inputs[i]);
}

static portrait *portray(const generator *g) {
  const sched_step *step = g->step;
  portrait *p = arena_copy(g->schedule->arena, &(portrait){{g->schedule->arena}}, sizeof *p);
  const int64_t fields[] = {g->block->index,     step->prepare, step->reduced,
                            step->whole_rows,    step->passes,  step->reads.count,
                            step->covered.count, step->variant};
  for (int i = 0; i < COUNT_OF(fields); i++) wire_put(&p->bytes, fields[i]);
  ir_put_type(&p->bytes, &(ir_type){PLAN_F32, step->domain});
  VEC_EACH (member, step->members) put_node(p, g, *member);
  VEC_EACH (read, step->reads) put_node(p, g, read->node);
  return p;
}

static bool is_alike(const void *item, const void *key) {
  const wire *a = &((const portrait *)item)->bytes, *b = &((const portrait *)key)->bytes;
  return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

// The others' kernels depend on their place in the run, or on a body.
static bool may_have_twin(const generator *g) {
  const sched_step *step = g->step;
  const ir_node *anchor = step->anchor;
  return step->kind == STEP_KERNEL && !step->can_fail && !step->undoable &&
         !g->kernels->target->runs_past_failure &&
         (!anchor || ir_class_of(anchor) == CLASS_CONTRACT ||
          ir_class_of(anchor) == CLASS_COMPOSITE);
}

static void copy_launches(generator *g, const portrait *own, const portrait *twin) {
  schedule *s = g->schedule;
  int shift = s->buffers.count - twin->first_workspace;
  for (int i = 0; i < twin->workspaces; i++) {
    sched_buffer workspace = s->buffers.items[twin->first_workspace + i];
    VEC_PUSH(s->arena, s->buffers, workspace);
  }
  VEC_EACH (original, twin->step->launches) {
    sched_launch launch = *original;
    launch.buffers = (sched_ids){0};
    VEC_EACH (buffer, original->buffers) {
      int place = place_of(&twin->buffers, *buffer);
      VEC_PUSH(s->arena, launch.buffers, place < 0 ? *buffer + shift : own->buffers.items[place]);
    }
    VEC_PUSH(s->arena, g->step->launches, launch);
  }
  g->step->algorithm = twin->step->algorithm;
}

static void verify_copy(generator *g, void (*generate)(generator *g), int first_workspace) {
  sched_step copied = *g->step;
  g->schedule->buffers.count = first_workspace;
  memset(&g->step->launches, 0, sizeof g->step->launches);
  generate(g);
  bool same = g->step->launches.count == copied.launches.count;
  for (int i = 0; same && i < copied.launches.count; i++) {
    const sched_launch *a = &copied.launches.items[i], *b = &g->step->launches.items[i];
    same = a->code == b->code && a->tasks == b->tasks && a->prepare == b->prepare &&
           !a->layout == !b->layout &&
           memcmp(a->buffers.items, b->buffers.items, (size_t)a->buffers.count * sizeof(int)) == 0;
  }
  if (!same)
    arena_fail(g->schedule->arena, PLAN_INTERNAL_ERROR,
               "the kernels of %%%d are not those of its twin", g->step->members.items[0]->id);
}

void twins_generate(map *known, generator *g, void (*generate)(generator *g)) {
  if (!may_have_twin(g)) {
    generate(g);
    return;
  }
  portrait *own = portray(g);
  uint64_t hash = hash_bytes(0, own->bytes.bytes, own->bytes.size);
  const portrait *twin = map_find(known, hash, is_alike, own);
  own->first_workspace = g->schedule->buffers.count;
  if (twin) {
    copy_launches(g, own, twin);
    if (GRADPLAN_VERIFY) verify_copy(g, generate, own->first_workspace);
    return;
  }
  generate(g);
  own->step = g->step;
  own->workspaces = g->schedule->buffers.count - own->first_workspace;
  map_add(g->schedule->arena, known, hash, own);
}
