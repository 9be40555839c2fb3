// The process that runs cases on one of Gradplan's backends. peers/worker.py is its twin.
//
// It reads requests from standard input, one line of JSON each, and answers each with one line.
// "do" names the request:
//
//   hello    cached, timed      {"versions"}, and from a GPU {"system"}: more fields for the run's
//   prepare  case, function, mode, small, threads, data
//                               records and compiles; fields for the result, such as "compile_ms"
//   data     path               {"path"}: writes the inputs and weights (Gradplan only)
//   check    path               {"path"}: writes the results of the first run, as in ../tensors.h
//   time     runs, samples      {"seconds"}: for each sample, the time of `runs` runs
//   finish   profile            frees the case; more fields for the result, such as "peak_bytes"
//   serve    see serve.h
//   generate see generate.h
//   finetune see finetune.h
//   fetch    name, path         writes a model there (Python only)
//
// Any reply may instead be {"error": why}, or {"skip": why} for what the contestant cannot do.
#ifndef BENCH_WORKER_WORKER_H
#define BENCH_WORKER_WORKER_H

#include "backends.h"

// Serves until the input ends. Returns an exit status.
int worker_serve(const bench_backend *backend);

#endif
