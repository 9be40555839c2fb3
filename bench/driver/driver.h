// The `run` command, once its arguments are known.
#ifndef BENCH_DRIVER_DRIVER_H
#define BENCH_DRIVER_DRIVER_H

#include "contest.h"

typedef struct run_options {
  json_t *cases, *backends; // their names are the keys
  contest_options contest;  // threads may be 0, for every core
  const char *json_path;    // or NULL
  const char *peer_cache;   // where torch.compile keeps its kernels between runs, or NULL
  bool verbose, dry_run;
} run_options;

// Returns an exit status.
int driver_run(const run_options *options);

#endif
