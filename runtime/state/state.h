// The inside of a plan_state: named tensors, who is using them, and what plans prepared from them.
#ifndef RUNTIME_STATE_STATE_H
#define RUNTIME_STATE_STATE_H

#include "ir/base/map.h"
#include "ir/type.h"
#include "runtime/device.h"
#include "runtime/system/fork.h"

#include <gradplan/graph.h>
#include <gradplan/state.h>

// What runs do to a tensor's plain values, on the host. Compiled kernels read at any alignment.
typedef enum tensor_use { USE_NONE, USE_IN_KERNELS, USE_READ, USE_WRITE } tensor_use;

typedef struct state_tensor {
  const char *name;
  ir_type type;
  // Where the values are: see runtime/state/tensor.h. They may be out of date: see replica.h.
  mem_blob *values;
  image_layout layout; // of rank 0 if they are row-major
  bool writable;
  _Atomic(void *) data; // their bytes if they are plain, which is row-major; or NULL
  _Atomic tensor_use ready_for;
  mem_blob *former;                // plain values that a reader may still have been running on
  struct state_prepared *prepared; // what was made from it: see runtime/state/prepared.h

  uint64_t version; // see state_next_version
  plan_state *owner;
  _Atomic(struct replica *) replicas;
  _Atomic(struct replica *) ahead; // the one that is newer than `data`, if any
  // When ranks last had the same values: see runtime/collectives/replicate.c.
  _Atomic uint64_t seal, sealed_in_run;
} state_tensor;

struct plan_state {
  uint64_t id; // never used twice in a process
  uint64_t seed;
  plan_state *parent;
  _Atomic int users; // how many readers, or -1 for a writer
  arena arena;       // holds the tensors' records, which never move
  VEC(state_tensor *) tensors;
  map names;
  fork_mutex readers_lock; // for what readers may change: where values are, and what is prepared
  struct state_claim *claims;
  _Atomic int64_t bytes_packed; // ever
};

// Takes the state for writing or reading, and its parents for reading. Never waits: fails with
// PLAN_BUSY. Both accept NULL.
plan_status state_lock(const plan_state *state, bool write, plan_error *err);
void state_unlock(const plan_state *state, bool write);

// The tensor of this name in the state, or else in its nearest parent that has one; or NULL.
state_tensor *state_find(const plan_state *state, const char *name);

plan_status state_check_type(const state_tensor *tensor, const ir_type *type, plan_error *err);

// Whoever changes a tensor's values passes this to replica_written. It grows with every call.
uint64_t state_next_version(void);

// A tensor to add to a state. Its values are the first of these three that is set.
typedef struct state_variable {
  const char *name;
  ir_type type;
  state_tensor *like;
  mem_blob *values;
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

#endif
