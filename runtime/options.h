// The part of a plan's options that applies whether it is compiled or was exported.
#ifndef RUNTIME_OPTIONS_H
#define RUNTIME_OPTIONS_H

#include "runtime/plan.h"

// Checks that part, and gives the threads that they ask for. Needs the guard of `a`.
int options_threads(arena *a, const plan_options *options);

// Sets the plan's `memory_bytes`, and fails if that is over their limit. None of that memory has
// been allocated yet, constants apart. Needs the guard of the plan's arena.
void options_check_memory(plan_t *plan, const plan_options *options, bool stages_inputs);

#endif
