// A language model across the contestants.
#ifndef BENCH_DRIVER_GENERATING_H
#define BENCH_DRIVER_GENERATING_H

#include "contest.h"

// As contest_hold. Rows of one generation that follow each other share their trials.
json_t *generating_hold(field *f, const bench_case *row);

#endif
