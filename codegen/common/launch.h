// What every target's kernel generators share: turning a function into a launch of its step, and
// the bodies of the loop nests that all of them run.
#ifndef CODEGEN_COMMON_LAUNCH_H
#define CODEGEN_COMMON_LAUNCH_H

#include "codegen/codegen.h"
#include "codegen/common/evaluate.h"

typedef struct generator {
  schedule *schedule;
  const sched_block *block;
  sched_step *step;
  codegen_kernels *kernels;
  bool undoing; // its launches are those that undo the step
} generator;

// Closes the loop over tasks, and adds the launch to the step; with `prepare`, in that phase.
void launch_end(generator *g, kir_function *k, bool prepare);

// A buffer that passes values from one of the step's launches to another.
int launch_workspace(generator *g, plan_dtype dtype, int64_t count, bool prepared);
// For tasks that each see a part of every row: buffers for `parts` results of each reduction.
const int *launch_partials(generator *g, int64_t parts);

evaluation launch_evaluation(generator *g, recipe *b);

// ---- Bodies, for a nest_spec ----

typedef struct members_job {
  generator *generator;
  member_plan plan;
} members_job;

// The step's members at a position of the plan's domain. The context is a members_job.
void describe_members(recipe *b, const kir_index *at, void *context);
// Combines the plan's partials at [part, row], and does the members that wait for them.
void describe_finish(recipe *b, const kir_index *at, void *context);

typedef struct placing {
  generator *generator;
  const ir_node *source;
  int64_t offset; // along the axis, for a part of a concat
  bool indexed;   // the node's second operand says where
} placing;

// Puts an element of the source in its place in the step's anchor. The context is a placing.
void describe_placing(recipe *b, const kir_index *at, void *context);

// Whether the step's scatter keeps the element of its source that is at `at`; NULL if it keeps all.
kir_value *scatter_lands(evaluation *e, const kir_index *at);

// An undoable step's launches start with two nests over its source. The first saves the elements of
// the anchor that will be overwritten; the second, from an `undoing` generator, puts them back.
typedef struct saving {
  generator *generator;
  int buffer;
} saving;

saving saving_new(generator *g);
// The context is a saving.
void describe_saving(recipe *b, const kir_index *at, void *context);

#endif
