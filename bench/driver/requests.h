// The seeded requests that a served model gets, as a file for every contestant.
#ifndef BENCH_DRIVER_REQUESTS_H
#define BENCH_DRIVER_REQUESTS_H

#include "cases.h"

// The length of request `number`, along every axis that the model leaves open but the batch.
int64_t request_length(const workload *w, int number);
// Writes the inputs of the first `count` requests, named NUMBER/INPUT. See worker/serve.h.
bool requests_write(const workload *w, int count, const char *model_path, const char *path,
                    plan_error *err);

#endif
