// plan_options.autotune: chooses the variant of each heavy step by timing them all.
#ifndef FRONTEND_LOWER_TUNING_H
#define FRONTEND_LOWER_TUNING_H

#include "codegen/codegen.h"

// For a CPU's schedule that has no launches yet. `like` gives the target and its settings. Needs
// the guard of the schedule's arena.
void tuning_choose(schedule *s, const codegen_kernels *like, const plan_options *options);

#endif
