// A served model across the contestants. Each sample of it is a new process.
#ifndef BENCH_DRIVER_SERVING_H
#define BENCH_DRIVER_SERVING_H

#include "contest.h"

// As contest_hold. Rows of one workload that follow each other share their processes' figures.
json_t *serving_hold(field *f, const bench_case *row);

#endif
