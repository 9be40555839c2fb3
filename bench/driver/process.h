// A contestant's process, seen from the driver. Requests and replies are as in worker/worker.h.
//
// Thread pools spin for a while after their work, so a process is kept stopped, with all that it
// started, except while it answers. That leaves one process busy at a time, and lets each keep its
// fastest way of waiting.
#ifndef BENCH_DRIVER_PROCESS_H
#define BENCH_DRIVER_PROCESS_H

#include "backends.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/types.h>

typedef struct process {
  const bench_backend *backend;
  bool verbose; // its standard error is ours
  pid_t id;     // 0 when it is not running
  FILE *requests, *replies;
  bool in_python; // though it is no peer
} process;

// Sends `request`, which it takes, starting the process if need be. Returns the reply. If the
// process could not answer, the reply has an "error", and the next request starts another.
json_t *process_ask(process *p, json_t *request);
// Lets the process exit. False if it did so with an error.
bool process_end(process *p);

// From now on SIGINT, SIGTERM and SIGHUP end the busy process and make every request fail.
void catch_interrupts(void);
// The signal that was caught, or 0.
int interrupt_signal(void);

#endif
