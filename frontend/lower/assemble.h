// The last stage of plan_lower: writes a finished schedule out as a plan's image.
#ifndef FRONTEND_LOWER_ASSEMBLE_H
#define FRONTEND_LOWER_ASSEMBLE_H

#include "ir/schedule.h"
#include "ir/target.h"
#include "runtime/plan.h"

// Fills in the plan's image, blobs and host calls, under the guards of both arenas. `recorded` is
// the user's graph, whose other inputs may be fed and are ignored.
void assemble_plan(plan_t *plan, const schedule *s, const ir_graph *recorded,
                   const ir_target *target, const plan_options *options);

#endif
