// Cutting a graph into stages while it is being recorded. A stage computes one value that the
// recorder asks for, and stores in numbered slots what later stages would otherwise compute again.
// What is stored decides only the cost: a value without a slot is computed from its operands.
#ifndef FRONTEND_TRACER_CUT_H
#define FRONTEND_TRACER_CUT_H

#include "frontend/record.h"

typedef VEC(int) slot_list;

// Start with {arena, graph}. All of it needs the guard of that arena.
typedef struct cutter {
  arena *arena;
  plan_graph *graph;
  VEC(struct cut_mark) marks;   // by node id
  ir_nodes stored;              // the nodes that have a slot now
  VEC(entry_assignment) writes; // the effects so far, which the last stage makes
  bool has_effects;
  int slot_count, walks;
  ir_nodes pending, members; // room for the walks
} cutter;

typedef struct cut {
  ir_nodes nodes;          // what the stage computes or reads, in order; valid until the next cut
  ir_nodes results;        // what was asked for, then one value for each new slot
  slot_list reads, drops;  // the slots that it reads, and those that no later stage will
  const plan_entry *entry; // for the last stage, in place of `results`
} cut;

// The stage that computes `asked`, for a recorder that will go on with the values in `kept`.
cut cut_before(cutter *c, ir_node *asked, ir_nodes kept);
// The stage that finishes the entry.
cut cut_last(cutter *c, const plan_entry *entry);
// Records the stage into the empty graph `to`. Its result i is the output cut_name(i), and the slot
// reads[i] is the input of that name.
plan_entry *cut_record(cutter *c, const cut *stage, plan_graph *to);
// Gives the stage's results their slots, so that later stages read them.
void cut_commit(cutter *c, const cut *stage);

const char *cut_name(arena *a, int index);

#endif
