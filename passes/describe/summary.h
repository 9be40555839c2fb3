// One step of a schedule as a line of a description or a profile: its name and its figures.
#ifndef PASSES_DESCRIBE_SUMMARY_H
#define PASSES_DESCRIBE_SUMMARY_H

#include "ir/schedule.h"

typedef struct step_summary {
  const char *pattern; // such as "conv + bias + relu"
  const ir_type *type;
  int64_t flops, bytes;
} step_summary;

int64_t summary_flops(const ir_node *node);
step_summary summary_of_step(arena *a, const sched_block *block, const sched_step *step);

// Whether a step has a line of its own in the description and in a profile. Lines are numbered
// block by block, in the order of the steps.
bool summary_has_line(const sched_step *step);

// ---- names.c ----

const char *summary_pattern(arena *a, const sched_block *block, const sched_step *step);
// A layer's or an optimizer's bookkeeping: it reads nothing but scalars of the state.
bool summary_only_counts(const sched_step *step);

#endif
