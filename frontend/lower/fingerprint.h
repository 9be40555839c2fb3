// What the ranks of a group compare, to know that their plans are the same.
#ifndef FRONTEND_LOWER_FINGERPRINT_H
#define FRONTEND_LOWER_FINGERPRINT_H

#include "ir/graph.h"
#include "ir/target.h"
#include "runtime/plan.h"

// Covers whatever decides the bits of an assembled plan's results: the graph that it was lowered
// from, and how its work is cut. Threads and initial values are left out. Needs the graph's guard.
uint64_t fingerprint_of(const plan_t *plan, const ir_graph *recorded, const ir_target *target,
                        const plan_options *options);

#endif
