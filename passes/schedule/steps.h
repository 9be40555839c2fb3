// The stages that turn one graph into a block of a schedule, in the order that they run.
#ifndef PASSES_SCHEDULE_STEPS_H
#define PASSES_SCHEDULE_STEPS_H

#include "passes/pipeline.h"

typedef struct scheduling {
  schedule *schedule;
  sched_block *block;
  const pass_options *options;
  sched_kind *kinds; // by node id: what sort of step would compute it
} scheduling;

void choose_roots(const scheduling *s);   // roots.c: what is computed once, and what is inlined
void choose_layouts(const scheduling *s); // layout.c: which axis of each value is innermost
void form_steps(const scheduling *s);     // cluster.c: which roots share a kernel
void overlap_collectives(const scheduling *s); // collectives.c: when each starts, and must end
void bind_buffers(const scheduling *s);        // buffers.c: where stored values go

// The launches of a collective step whose operands have their buffers.
void launch_collective(const scheduling *s, sched_step *step);

// The node whose memory this one is: itself, unless it is an alias.
const ir_node *memory_holder(const scheduling *s, const ir_node *node);
// Operand `index` as the node's step reads it.
const ir_node *step_operand(const scheduling *s, const ir_node *node, int index);

#endif
