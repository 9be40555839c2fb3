// The value of a graph node at a position, in a loop body. Inlined nodes become arithmetic, views
// become index arithmetic, and other steps' values become loads.
#ifndef CODEGEN_COMMON_EVALUATE_H
#define CODEGEN_COMMON_EVALUATE_H

#include "codegen/common/recipe.h"
#include "ir/schedule.h"

typedef struct evaluation {
  recipe *recipe;
  schedule *schedule;
  const sched_block *block;
  const sched_step *step;
  // The step's members, in its order. Fusion has made sure that they are only ever read at the
  // body's own position.
  kir_value **members;
  map known;
} evaluation;

evaluation evaluation_new(recipe *b, schedule *s, const sched_block *block, const sched_step *step);

// `at` has an index for each of the node's axes. Where `valid` is false, they may be out of range:
// nothing is then read, and the value is arbitrary. It may be NULL.
kir_value *evaluate(evaluation *e, const ir_node *node, const kir_index *at, kir_value *valid);
// What a pad has outside its operand.
kir_value *evaluate_padding(evaluation *e, const ir_node *pad);

// A stored value's memory, and an element's place in it.
const kir_memory *evaluate_memory(evaluation *e, const ir_node *node);
kir_index evaluate_offset(evaluation *e, const ir_node *node, const kir_index *at);

// An index that a run supplies, clamped to [0, most].
kir_index evaluate_clamped(kir_function *k, kir_value *index, int64_t most);

// ---- A step's members ----

// How much of a step one loop nest does.
typedef struct member_plan {
  const plan_shape *domain; // what `at` indexes
  kir_value *anchor;        // the anchor's value at that position, if the step has one
  bool after_row;           // the whole body runs once a row, as after a split contraction

  // If the nest sees only a part of each row, reduction i is stored in partials[i], at `part` of
  // [parts, rows], and the members that need it are left to evaluate_row_members.
  const int *partials; // buffers, by member
  kir_index part;
} member_plan;

// Describes the members, with their stores and checks, at position `at` of the domain.
void evaluate_members(evaluation *e, const member_plan *plan, const kir_index *at);
// Ends a split reduction: combines the partials at (`part`, `row`), then does the row's members.
void evaluate_row_members(evaluation *e, const int *partials, kir_index part, kir_index row);

#endif
