// How much memory a plan takes to run, and the caller's limit on it.
#ifndef RUNTIME_LIMIT_H
#define RUNTIME_LIMIT_H

#include "runtime/plan.h"

// Sets the plan's stats.memory_bytes from its image and threads. Fails the plan's arena if that is
// beyond the options' limit. None of that memory has been allocated yet, constants apart.
void limit_check(plan_t *plan, const plan_options *options);

#endif
