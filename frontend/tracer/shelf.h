// What a tracer keeps: stages, each under a digest of all that decided it. The least recently used
// goes when there are too many bytes or plans. Any number of threads may use a shelf.
#ifndef FRONTEND_TRACER_SHELF_H
#define FRONTEND_TRACER_SHELF_H

#include "ir/base/digest.h"
#include "runtime/system/fork.h"

#include <gradplan/plan.h>

#define SHELF_BUCKETS 1024

typedef struct stage {
  digest key;
  plan_t *plan; // or NULL, if it runs the plan of the stage under `plan_key`
  digest plan_key;
  bool is_last;
  int read_count, drop_count;

  struct stage *next; // in its bucket
  int users;          // calls in progress, and one for being on the shelf
  uint64_t used_at;
  size_t bytes;

  int slots[]; // of earlier stages' results: those that it reads, then those that no later one does
} stage;

// A zeroed one is empty, and needs its limits.
typedef struct shelf {
  size_t most_plans, most_bytes;
  fork_mutex lock;
  size_t plans, bytes;
  uint64_t clock;
  stage *buckets[SHELF_BUCKETS];
} shelf;

// The stage under `key`, to give back after use; or NULL.
stage *shelf_take(shelf *s, const digest *key);
// Takes over a stage from mem_alloc, with its plan, and lends it back as shelf_take does.
void shelf_add(shelf *s, stage *added);
// A stage that has left the shelf lives on until its last user gives it back. Accepts NULL.
void shelf_give_back(shelf *s, stage *taken);
void shelf_clear(shelf *s);

#endif
