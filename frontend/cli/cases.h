// The small models of `gradplan check`, which between them use every op and every pattern. All
// their inputs are floats, and any values in [-1, 1) are valid.
#ifndef FRONTEND_CLI_CASES_H
#define FRONTEND_CLI_CASES_H

#include <gradplan.h>

int case_count(void);
const char *case_name(int index);
// Whether the case is meant for this float dtype.
bool case_takes(int index, plan_dtype dtype);
// An entry with the case's values, and the gradients of their randomly weighted sum.
plan_entry *case_record(int index, plan_graph *g, plan_dtype dtype);

#endif
