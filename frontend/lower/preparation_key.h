// Names a preparation by what it does, so that plans can find each other's packed weights.
#ifndef FRONTEND_LOWER_PREPARATION_KEY_H
#define FRONTEND_LOWER_PREPARATION_KEY_H

#include "ir/schedule.h"
#include "ir/target.h"

#include <gradplan/plan.h>

// Needs the guard of the schedule's arena.
digest preparation_key(const schedule *s, const sched_preparation *p, const ir_target *target,
                       const plan_options *options);

#endif
