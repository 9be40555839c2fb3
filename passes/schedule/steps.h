// The stages that turn one graph into a block of a schedule, in the order that they run.
#ifndef PASSES_SCHEDULE_STEPS_H
#define PASSES_SCHEDULE_STEPS_H

#include "passes/pipeline.h"

typedef struct scheduling {
  schedule *schedule;
  sched_block *block;
  const pass_options *options;
  sched_kind *kinds; // by node id: what sort of step would compute it
  // Of a body, by output: the operand of its control node whose buffer it shares, or -1. Or NULL.
  const int *in_place;
  int first_operand; // the one that is its first arg
} scheduling;

// roots.c: what is computed once, and what is inlined.
void steps_choose_roots(const scheduling *s);
// layout.c: which axis of each value is innermost.
void steps_choose_layouts(const scheduling *s);
// cluster.c: which roots share a kernel.
void steps_form(const scheduling *s);
// order.c: moves up the steps that free memory.
void steps_free_early(const scheduling *s);
// collectives.c: when each starts, and when it must have ended.
void steps_overlap_collectives(const scheduling *s);
// buffers.c: where stored values go.
void steps_bind_buffers(const scheduling *s);

// held.c: the arena's bytes at each of the entry's steps.
typedef struct holding {
  struct held_life {
    int first, end; // steps; `end` is 0 for a buffer that is not in the arena
  } *lives;         // by buffer
  double *bytes;    // by step
  int peak;         // the first step with the most
} holding;

holding steps_holding(const schedule *s);
// The same bytes, of only the flagged buffers.
double *steps_held_by(const schedule *s, const holding *h, const bool *buffers);

// row_blocks.c: the graph of a finished schedule, with what makes its peak computed a block of rows
// at a time; or NULL if that would save little, or take too long. `leanest` is the peak without
// blocks.
const ir_graph *steps_in_row_blocks(const schedule *s, double leanest, const pass_options *options);
// recompute.c: the graph of a finished schedule, with values computed again that it would keep for
// long; or NULL if there are none.
const ir_graph *steps_recompute(const schedule *s, int effort);

// preparations.c: once every step has its launches, groups those that prepare, and places what they
// make.
void steps_group_preparations(schedule *s);

// in_place.c: by result of a control node, the operand that it is an update of, or -1.
const int *steps_in_place_operands(arena *a, const ir_node *control);
// The value that a node is a copy of, with a part changed; or NULL.
const ir_node *steps_updated_operand(const ir_node *node);

// The launches of a collective step whose operands have their buffers.
void steps_launch_collective(const scheduling *s, sched_step *step);

static inline bool steps_is_alias(const scheduling *s, const ir_node *node) {
  const sched_step *step = sched_value_of(s->block, node)->step;
  return step && step->kind == STEP_ALIAS;
}

// The node whose memory this one is: itself, unless it is an alias.
static inline const ir_node *steps_memory_holder(const scheduling *s, const ir_node *node) {
  while (steps_is_alias(s, node)) node = node->inputs[0];
  return node;
}

// Operand `index` as the node's step reads it.
static inline const ir_node *steps_operand(const scheduling *s, const ir_node *node, int index) {
  return s->kinds[node->id] == STEP_BLAS ? sched_blas_operand(node, index) : node->inputs[index];
}

#endif
