// One case across all contestants: compile, check, then time in alternating rounds.
#ifndef BENCH_DRIVER_CONTEST_H
#define BENCH_DRIVER_CONTEST_H

#include "cases.h"
#include "process.h"

typedef struct contest_options {
  int threads;
  int rounds;
  bool small;
  bool untimed;   // only check the results
  bool unchecked; // only time
  bool profile;
  bool peers_cached; // they may find their kernels on disk
} contest_options;

// What stays the same from case to case.
typedef struct field {
  contest_options options;
  const json_t *system;
  const char *scratch; // a folder for the tensor files
  // The interpreter is first. It gives the reference even when it was not asked for.
  process processes[BACKEND_COUNT];
  size_t count;
  process package; // `cpu` for the cases that are in Python; it starts with the first
  bool interpreter_competes, peers_on_gpu;
  const void *served; // the last workload or generation, and the replies of its trials by backend
  json_t *trials;
} field;

// Returns a list with one result for each contestant.
json_t *contest_hold(field *f, const bench_case *row);

#endif
