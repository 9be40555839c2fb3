// The inside of a plan_state: named tensors, who is using them, and what plans prepared from them.
#ifndef RUNTIME_STATE_STATE_H
#define RUNTIME_STATE_STATE_H

#include "ir/base/map.h"
#include "ir/type.h"
#include "runtime/device.h"
#include "runtime/system/fork.h"

#include <gradplan/graph.h>
#include <gradplan/state.h>

typedef struct state_tensor {
  const char *name;
  ir_type type;
  void *data;       // on the host, where it may be out of date: see runtime/state/replica.h
  uint64_t version; // see state_next_version
  plan_state *owner;
  _Atomic(struct replica *) replicas;
  _Atomic(struct replica *) ahead; // the one that is newer than `data`, if any
  // When ranks last had the same values: see runtime/collectives/replicate.c.
  _Atomic uint64_t seal, sealed_in_run;
} state_tensor;

// A plan's packed weights. They are kept with the state, so that all of its runners share them.
typedef struct state_prepared {
  struct state_prepared *next;
  mem_blob *plan;            // the plan's token (runtime/plan.h), retained
  const accelerator *device; // where `data` is, or NULL for the host
  void *data;
  _Atomic uint64_t stamp; // the sum of the versions that it was made from, or 0
  fork_mutex filling;
} state_prepared;

struct plan_state {
  uint64_t id; // never used twice in a process
  uint64_t seed;
  plan_state *parent;
  _Atomic int users; // how many readers, or -1 for a writer
  arena arena;       // holds the tensors' records, which never move
  VEC(state_tensor *) tensors;
  map names;
  fork_mutex readers_lock; // for what readers may change: replicas, and this list
  state_prepared *prepared;
};

// Takes the state for writing or reading, and its parents for reading. Never waits: fails with
// PLAN_BUSY. Both accept NULL.
plan_status state_lock(const plan_state *state, bool write, plan_error *err);
void state_unlock(const plan_state *state, bool write);

// The tensor of this name in the state, or else in its nearest parent that has one; or NULL.
state_tensor *state_find(const plan_state *state, const char *name);

// Whoever changes a tensor's values passes this to replica_written. It grows with every call.
uint64_t state_next_version(void);

// A tensor to add to a state. It is a copy of `init.data` if that is set.
typedef struct state_variable {
  const char *name;
  ir_type type;
  plan_init init;
  bool own; // wanted in the state itself: a parent's tensor is copied
} state_variable;

// Adds those of the variables that the state lacks: all of them, or on failure none. A name that it
// has with another type is an error. The caller holds the write lock.
plan_status state_add(plan_state *state, const state_variable *variables, size_t count,
                      plan_error *err);

// The same, taking the lock itself.
plan_status state_extend(plan_state *state, const state_variable *variables, size_t count,
                         plan_error *err);

// An empty state, or NULL.
plan_state *state_new(plan_state *parent, uint64_t seed, plan_error *err);

// ---- prepared.c ----

// Finds or makes the room for a plan's packed weights.
plan_status state_prepared_for(plan_state *state, const plan_t *plan, state_prepared **out_prepared,
                               plan_error *err);
// The same room, kept by no state. Freeing accepts NULL.
plan_status state_prepared_new(const plan_t *plan, state_prepared **out_prepared, plan_error *err);
void state_prepared_free(state_prepared *prepared);

#endif
