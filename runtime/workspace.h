// The memory that a run on the host needs only while it lasts: its arena, its threads' scratch, and
// room for outputs that nobody fetches. Runs that don't meet can take turns with it.
#ifndef RUNTIME_WORKSPACE_H
#define RUNTIME_WORKSPACE_H

#include "ir/base/memory.h"

#include <gradplan/plan.h>
#include <pthread.h>

typedef struct workspace {
  mem_blob *blob;      // NULL while it is empty
  _Atomic int runners; // that share it
  _Atomic bool busy;

  // For a spare.
  struct workspace *next;
  const plan_t *maker; // the plan that it is this large for
  pthread_t thread;    // that used it last
} workspace;

// An empty one for one runner, or NULL.
workspace *workspace_new(void);
// Makes it at least `bytes` long, and if it has to grow, touches the first `touched` of them. What
// it held is lost. Returns false if memory ran out, and then nothing has changed.
bool workspace_reserve(workspace *w, int64_t bytes, int64_t touched);
// For one of its runners. Accepts NULL.
void workspace_release(workspace *w);

// ---- The spares, which plan_run draws on for any plan: one for each of the runs at a time ----

// One that has been reserved in that way, or NULL.
workspace *workspace_take(const plan_t *plan, int64_t bytes, int64_t touched);
void workspace_give_back(workspace *w);
// The plan is ending, so the spares that grew for it go.
void workspace_forget(const plan_t *plan);
// So do those that grew for any plan that passes the test.
void workspace_forget_all(bool (*test)(const plan_t *plan));

#endif
