// The part of a plan's options that applies whether it is compiled or was exported.
#ifndef RUNTIME_OPTIONS_H
#define RUNTIME_OPTIONS_H

#include "ir/base/arena.h"

#include <gradplan/plan.h>

// Checks that part, and gives the threads that they ask for. Needs the guard of `a`.
int options_threads(arena *a, const plan_options *options);

#endif
