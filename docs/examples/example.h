// What the examples share: stopping at an error, and compiling for the fastest backend.
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <gradplan.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Filled in by the call that fails.
static plan_error err;

static inline void check(bool succeeded) {
  if (succeeded) return;
  fprintf(stderr, "error: %s\n", err.message);
  exit(1);
}

static inline plan_t *compile(const plan_entry *entry, plan_backend backend) {
  plan_options options = plan_options_default();
  options.backend = backend;
  plan_t *plan = plan_lower(entry, &options, &err);
  check(plan);
  return plan;
}

static inline bool is_quick(int argc, char **argv) {
  return argc > 1 && strcmp(argv[1], "--quick") == 0;
}

#endif
