// Where and when a run took place.
#ifndef BENCH_DRIVER_SYSTEM_H
#define BENCH_DRIVER_SYSTEM_H

#include <jansson.h>

// The "system" object of a results file. It is made to be shared, so it names no user and no host.
json_t *system_describe(int threads);

#endif
