// What the executor tells a runner's profile.
#ifndef RUNTIME_PROFILE_H
#define RUNTIME_PROFILE_H

#include "runtime/runner.h"

typedef struct profile_timeline profile_timeline;

// Seconds on the monotonic clock.
double profile_now(void);

// One step's time, for line `report` of the profile. A device knows only how long a step took, and
// gives PROFILE_AFTER_LAST for its start.
#define PROFILE_AFTER_LAST (-1.0)
void profile_add(plan_runner *r, int32_t report, double start, double seconds);

// Around each run of a runner that has a timeline.
void profile_begin_run(profile_timeline *line);
void profile_end_run(profile_timeline *line);

#endif
