// What a schedule does, in words and figures: the text of plan_describe.
#ifndef PASSES_DESCRIBE_DESCRIBE_H
#define PASSES_DESCRIBE_DESCRIBE_H

#include "ir/base/text.h"
#include "ir/schedule.h"
#include "ir/target.h"

#include <gradplan/plan.h>

// Writes the description, and fills in the stats but for backend, threads and nodes.
void describe_schedule(text *out, const schedule *s, const ir_target *target, const char *backend,
                       plan_stats *stats);

#endif
