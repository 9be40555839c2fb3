// The request "serve", which is the only one of its process. peers/serve.py is its twin.
//
// It opens the ONNX file `model`, and answers the `requests` in the file `data`, `passes` times.
// The tensor "7/x" is the input x from request 7 on. An output "present.NAME" becomes the input
// "past_key_values.NAME" of the next request. For each request that `checked` lists, the first
// output of the last pass goes to the file `path`; with `only_checked`, the others are left out.
// The reply:
//
//   opening        seconds to open the model; for Gradplan also those since `started`, by now()
//   first, again   the seconds of each request, in each pass
//   resident       the bytes that the process had in memory after each request of the first pass
//   peak, python   the most that it ever had; and what Python and NumPy alone took of that
#ifndef BENCH_WORKER_SERVE_H
#define BENCH_WORKER_SERVE_H

#include <gradplan.h>
#include <jansson.h>

json_t *serve(const json_t *request, plan_options options);

#endif
