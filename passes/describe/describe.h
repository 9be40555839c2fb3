// What a schedule does, in words and figures: the text of plan_describe.
#ifndef PASSES_DESCRIBE_DESCRIBE_H
#define PASSES_DESCRIBE_DESCRIBE_H

#include "ir/base/text.h"
#include "ir/schedule.h"

#include <gradplan/plan.h>

// Writes the description, and fills in the stats but for backend, threads and nodes.
void describe_schedule(text *out, const schedule *s, plan_stats *stats);

#endif
