#include "frontend/tracer/cut.h"

#include <stdlib.h>

#define NO_SLOT (-1)

typedef struct cut_mark {
  int slot;
  bool varies;         // with the inputs; what doesn't is prepared ahead by the stage that needs it
  int member, reached; // the last walk that found it in the stage, and on the way from a kept value
  ir_node *copy;
} cut_mark;

const char *cut_name(arena *a, int index) { return arena_printf(a, "(cut %d)", index); }

static cut_mark *mark_of(const cutter *c, const ir_node *x) { return &c->marks.items[x->id]; }

static void begin_walk(cutter *c) {
  while (c->marks.count < c->graph->ir.nodes.count) {
    const ir_node *x = c->graph->ir.nodes.items[c->marks.count];
    cut_mark mark = {NO_SLOT, x->op == OP_INPUT};
    for (int i = 0; i < x->input_count; i++) mark.varies |= mark_of(c, x->inputs[i])->varies;
    VEC_PUSH(c->arena, c->marks, mark);
  }
  c->walks++;
  c->members.count = 0;
}

static void push_operands(cutter *c, const ir_node *x) {
  for (int i = 0; i < x->input_count; i++) VEC_PUSH(c->arena, c->pending, x->inputs[i]);
}

// Adds to the stage all that the pending nodes are computed from, as far back as the slots.
static void add_pending(cutter *c) {
  while (c->pending.count) {
    ir_node *x = c->pending.items[--c->pending.count];
    if (mark_of(c, x)->member == c->walks) continue;
    mark_of(c, x)->member = c->walks;
    VEC_PUSH(c->arena, c->members, x);
    if (mark_of(c, x)->slot == NO_SLOT) push_operands(c, x);
  }
}

static int by_id(const void *a, const void *b) {
  return (*(ir_node *const *)a)->id - (*(ir_node *const *)b)->id;
}

static void finish(cutter *c, cut *stage) {
  add_pending(c);
  stage->nodes = c->members;
  if (stage->nodes.count)
    qsort((void *)stage->nodes.items, (size_t)stage->nodes.count, sizeof(ir_node *), by_id);
  VEC_EACH (x, stage->nodes)
    if (mark_of(c, *x)->slot != NO_SLOT) VEC_PUSH(c->arena, stage->reads, mark_of(c, *x)->slot);
}

// A view costs nothing to make again, so its operand is stored in its place.
static bool is_worth_storing(const cutter *c, const ir_node *x) {
  if (x->op == OP_INPUT || (ir_class_of(x) == CLASS_VIEW && ir_ops[x->op].cost == 0)) return false;
  return mark_of(c, x->op == OP_RESULT ? x->inputs[0] : x)->member == c->walks && !x->result_count;
}

// Walks back from the kept values to where they meet this stage, or an earlier one's slots.
static void find_results(cutter *c, cut *stage, ir_nodes kept) {
  VEC_EACH (x, kept) VEC_PUSH(c->arena, c->pending, *x);
  while (c->pending.count) {
    ir_node *x = c->pending.items[--c->pending.count];
    cut_mark *mark = mark_of(c, x);
    if (mark->reached == c->walks || !mark->varies) continue;
    mark->reached = c->walks;
    if (mark->slot != NO_SLOT) continue;
    if (is_worth_storing(c, x))
      VEC_PUSH(c->arena, stage->results, x);
    else
      push_operands(c, x);
  }
  VEC_EACH (x, c->stored)
    if (mark_of(c, *x)->reached != c->walks) VEC_PUSH(c->arena, stage->drops, mark_of(c, *x)->slot);
}

// Only the last stage may change the state, or a failed run would not leave it as it was.
static void check_members(const cutter *c) {
  VEC_EACH (x, c->members) {
    if ((*x)->op == OP_ARG)
      arena_fail(c->arena, PLAN_UNSUPPORTED,
                 "tracer: a cut cannot lie inside a scan, cond, while or transform");
    if ((*x)->op == OP_LATEST)
      arena_fail(c->arena, PLAN_UNSUPPORTED,
                 "tracer: a cut cannot depend on \"%s\", which a layer changes as it runs",
                 (*x)->inputs[0]->attrs->name);
  }
}

cut cut_before(cutter *c, ir_node *asked, ir_nodes kept) {
  cut stage = {0};
  begin_walk(c);
  VEC_PUSH(c->arena, stage.results, asked);
  VEC_PUSH(c->arena, c->pending, asked);
  add_pending(c);
  check_members(c);
  find_results(c, &stage, kept);
  VEC_EACH (x, stage.results) VEC_PUSH(c->arena, c->pending, *x);
  finish(c, &stage);
  return stage;
}

cut cut_last(cutter *c, const plan_entry *entry) {
  cut stage = {.entry = entry};
  begin_walk(c);
  VEC_EACH (output, entry->outputs) VEC_PUSH(c->arena, c->pending, output->value);
  VEC_EACH (assignment, entry->assignments) {
    VEC_PUSH(c->arena, c->pending, assignment->variable);
    VEC_PUSH(c->arena, c->pending, assignment->value);
  }
  finish(c, &stage);
  return stage;
}

static plan_value copy_of(const cutter *c, const ir_node *x) {
  return value_of(mark_of(c, x)->copy);
}

static void copy_nodes(cutter *c, const cut *stage, plan_graph *to) {
  int reads = 0;
  VEC_EACH (each, stage->nodes) {
    const ir_node *x = *each;
    cut_mark *mark = mark_of(c, x);
    if (mark->slot != NO_SLOT) {
      mark->copy = node_of(plan_input(to, cut_name(c->arena, reads++), ir_dtype(x), *ir_shape(x)));
      continue;
    }
    for (int i = 0; i < x->input_count; i++)
      VEC_PUSH(c->arena, c->pending, mark_of(c, x->inputs[i])->copy);
    mark->copy = ir_clone(&to->ir, x, c->pending.items);
    c->pending.count = 0;
  }
}

plan_entry *cut_record(cutter *c, const cut *stage, plan_graph *to) {
  copy_nodes(c, stage, to);
  plan_entry *entry = plan_entry_new(to);
  for (int i = 0; i < stage->results.count; i++)
    plan_output(entry, cut_name(c->arena, i), copy_of(c, stage->results.items[i]));
  if (!stage->entry || !entry) return entry;
  VEC_EACH (output, stage->entry->outputs)
    plan_output(entry, output->name, copy_of(c, output->value));
  VEC_EACH (assignment, stage->entry->assignments)
    plan_assign(entry, copy_of(c, assignment->variable), copy_of(c, assignment->value));
  entry->group = stage->entry->group;
  entry->parallel = stage->entry->parallel;
  return entry;
}

void cut_commit(cutter *c, const cut *stage) {
  int count = 0;
  VEC_EACH (x, c->stored) {
    if (mark_of(c, *x)->reached == c->walks)
      c->stored.items[count++] = *x;
    else
      mark_of(c, *x)->slot = NO_SLOT;
  }
  c->stored.count = count;
  for (int i = 1; i < stage->results.count; i++) {
    mark_of(c, stage->results.items[i])->slot = c->slot_count++;
    VEC_PUSH(c->arena, c->stored, stage->results.items[i]);
  }
}
