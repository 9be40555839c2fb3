// What a schedule does, in words and figures: the text of plan_describe.
#ifndef PASSES_DESCRIBE_H
#define PASSES_DESCRIBE_H

#include "ir/base/text.h"
#include "ir/schedule.h"

#include <gradplan/plan.h>

typedef struct step_summary {
  const char *pattern; // such as "conv + bias + relu"
  const ir_type *type;
  int64_t flops, bytes;
} step_summary;

step_summary summarize_step(arena *a, const sched_block *block, const sched_step *step);

// Whether a step has a line of its own in the description and in a profile. Lines are numbered
// block by block, in the order of the steps.
bool step_is_reported(const sched_step *step);

// Writes the description, and fills in the stats but for those it is given: backend, threads,
// nodes.
void describe_schedule(text *out, const schedule *s, plan_stats *stats);

#endif
