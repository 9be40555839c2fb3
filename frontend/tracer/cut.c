#include "frontend/tracer/cut.h"

#include <stdlib.h>

#define NO_SLOT (-1)

typedef struct cut_mark {
  int slot;
  bool varies;         // with the inputs; what doesn't is prepared ahead by the stage that needs it
  int member, reached; // the last walk that found it in the stage, and on the way from a kept value
  ir_node *means; // for a node of an effect that has been settled: the earlier node that it gives
  ir_node *copy;
} cut_mark;

const char *cut_name(arena *a, int index) { return arena_printf(a, "(cut %d)", index); }

static cut_mark *mark_of(const cutter *c, const ir_node *x) { return &c->marks.items[x->id]; }

static void begin_walk(cutter *c) {
  while (c->marks.count < c->graph->ir.nodes.count) {
    const ir_node *x = c->graph->ir.nodes.items[c->marks.count];
    cut_mark mark = {NO_SLOT, x->op == OP_INPUT || x->op == OP_LATEST};
    for (int i = 0; i < x->input_count; i++) mark.varies |= mark_of(c, x->inputs[i])->varies;
    c->has_effects |= x->op == OP_LATEST;
    VEC_PUSH(c->arena, c->marks, mark);
  }
  c->walks++;
  c->members.count = 0;
}

static void push_operands(cutter *c, const ir_node *x) {
  ir_node *means = mark_of(c, x)->means;
  if (means) VEC_PUSH(c->arena, c->pending, means);
  for (int i = 0; !means && i < x->input_count; i++) VEC_PUSH(c->arena, c->pending, x->inputs[i]);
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

static ir_nodes members_in_order(cutter *c) {
  add_pending(c);
  if (c->members.count)
    qsort((void *)c->members.items, (size_t)c->members.count, sizeof(ir_node *), by_id);
  return c->members;
}

static void finish(cutter *c, cut *stage) {
  stage->nodes = members_in_order(c);
  VEC_EACH (x, stage->nodes)
    if (mark_of(c, *x)->slot != NO_SLOT) VEC_PUSH(c->arena, stage->reads, mark_of(c, *x)->slot);
}

// ---- Effects ----
//
// Only the last stage may change the state, or a failed call would not leave it as it was. So the
// effects that the recorder still holds are settled at each cut, as extract.c would do at the end:
// their nodes become plain values, and the last stage assigns what they leave.

static entry_assignment *write_to(const cutter *c, const ir_node *variable) {
  VEC_EACH (write, c->writes)
    if (write->variable == variable) return write;
  return NULL;
}

static void settle(cutter *c, const ir_node *x) {
  ir_node *variable = x->op == OP_EFFECT ? x->inputs[1]->inputs[0] : x->inputs[0];
  entry_assignment *write = x->op == OP_KEEP ? NULL : write_to(c, variable);
  if (x->op == OP_EFFECT && write) write->value = x->inputs[2];
  if (x->op == OP_EFFECT && !write)
    VEC_PUSH(c->arena, c->writes, (entry_assignment){variable, x->inputs[2]});
  ir_node *means = x->op == OP_LATEST && write ? write->value : x->inputs[0];
  if (means->id > x->id)
    arena_fail(c->arena, PLAN_INVALID_ARGUMENT,
               "tracer: a value that changes \"%s\" is used after a cut, but was not kept there",
               variable->attrs->name);
  mark_of(c, x)->means = means;
}

static void settle_effects(cutter *c, ir_node *asked, ir_nodes roots) {
  begin_walk(c);
  if (!c->has_effects) return;
  if (asked) VEC_PUSH(c->arena, c->pending, asked);
  VEC_EACH (x, roots) VEC_PUSH(c->arena, c->pending, *x);
  ir_nodes nodes = members_in_order(c);
  VEC_EACH (x, nodes) {
    ir_op op = (*x)->op;
    if ((op == OP_LATEST || op == OP_EFFECT || op == OP_KEEP) && !mark_of(c, *x)->means)
      settle(c, *x);
  }
}

// ---- Stages ----

// A view costs nothing to make again, so its operand is stored in its place.
static bool is_worth_storing(const cutter *c, const ir_node *x) {
  if (mark_of(c, x)->means) return false;
  if (x->op == OP_INPUT || (ir_class_of(x) == CLASS_VIEW && ir_ops[x->op].cost == 0)) return false;
  return mark_of(c, x->op == OP_RESULT ? x->inputs[0] : x)->member == c->walks && !x->result_count;
}

// Walks back from the kept values to where they meet this stage, or an earlier one's slots.
static void find_results(cutter *c, cut *stage, ir_nodes kept) {
  VEC_EACH (x, kept) VEC_PUSH(c->arena, c->pending, *x);
  VEC_EACH (write, c->writes) VEC_PUSH(c->arena, c->pending, write->value);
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

cut cut_before(cutter *c, ir_node *asked, ir_nodes kept) {
  cut stage = {0};
  settle_effects(c, asked, kept);
  begin_walk(c);
  VEC_PUSH(c->arena, stage.results, asked);
  VEC_PUSH(c->arena, c->pending, asked);
  add_pending(c);
  VEC_EACH (x, c->members)
    if ((*x)->op == OP_ARG)
      arena_fail(c->arena, PLAN_UNSUPPORTED,
                 "tracer: a cut cannot lie inside a scan, cond, while or transform");
  find_results(c, &stage, kept);
  VEC_EACH (x, stage.results) VEC_PUSH(c->arena, c->pending, *x);
  finish(c, &stage);
  return stage;
}

cut cut_last(cutter *c, const plan_entry *entry) {
  cut stage = {.entry = entry};
  ir_nodes roots = {0};
  VEC_EACH (output, entry->outputs) VEC_PUSH(c->arena, roots, output->value);
  VEC_EACH (assignment, entry->assignments) VEC_PUSH(c->arena, roots, assignment->value);
  settle_effects(c, NULL, roots);
  VEC_EACH (assignment, entry->assignments) { // the entry's own assignment overrides a layer's
    entry_assignment *write = write_to(c, assignment->variable);
    if (write) *write = *assignment;
    if (!write) VEC_PUSH(c->arena, c->writes, *assignment);
  }
  begin_walk(c);
  VEC_EACH (x, roots) VEC_PUSH(c->arena, c->pending, *x);
  VEC_EACH (write, c->writes) {
    VEC_PUSH(c->arena, c->pending, write->variable);
    VEC_PUSH(c->arena, c->pending, write->value);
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
    if (mark->means) {
      mark->copy = mark_of(c, mark->means)->copy;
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
  VEC_EACH (write, c->writes)
    plan_assign(entry, copy_of(c, write->variable), copy_of(c, write->value));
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
