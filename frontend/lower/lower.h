// What other parts of the front end need of plan_lower.
#ifndef FRONTEND_LOWER_LOWER_H
#define FRONTEND_LOWER_LOWER_H

#include "codegen/sharing.h"
#include "passes/pipeline.h"

#include <gradplan/plan.h>

pass_goal lower_goal(const plan_options *options);
// Options for the passes, with the interpreter as their evaluator, and a target that has no
// capabilities.
pass_options lower_pass_options(pass_goal goal);

// plan_lower for one of many sizes, whose plans share machine code through `store`.
plan_t *lower_sharing(const plan_entry *entry, const plan_options *options, code_store *store,
                      plan_error *err);

// For an export: the plan of `recorded`, which is the entry extracted, for `kernels->target`. It
// cannot run, because its kernels are added to `kernels`. `a` owns both. Needs its guard.
plan_t *lower_without_code(arena *a, const plan_entry *entry, const ir_graph *recorded,
                           const plan_options *options, codegen_kernels *kernels);

#endif
