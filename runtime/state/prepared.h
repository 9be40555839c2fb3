// What preparations make (ir/image.h): packed weights, mostly. A state keeps each by its key, for
// all the plans that ask for it, and for as long as one of them exists.
#ifndef RUNTIME_STATE_PREPARED_H
#define RUNTIME_STATE_PREPARED_H

#include "runtime/state/state.h"

// A zeroed one is empty.
typedef struct state_prepared {
  struct state_prepared *next; // of those that its tensor lists
  digest key;
  const accelerator *device; // where `data` is, or NULL for the host
  int64_t bytes;
  int claims; // how many plans use it

  fork_mutex filling;     // for the rest
  _Atomic(void *) data;   // NULL until it is first made
  mem_blob *blob;         // of `data`, on the host
  _Atomic uint64_t stamp; // 1 + the sum of the versions that it was made from, or 0
} state_prepared;

// A token stands for a plan, and outlives it to tell states that it has gone. NULL on failure.
mem_blob *prepared_token_new(void);
void prepared_token_retire(void *token);

// Preparation `index` of the `count` that a plan has.
typedef struct prepared_request {
  mem_blob *token;
  int index, count;
  const digest *key;
  int64_t bytes;
  const accelerator *device;
} prepared_request;

// Finds or adds it among those that `tensor` lists, which is one that it is made from. With NULL,
// for one that is made from constants alone, the process keeps it.
plan_status prepared_claim(state_tensor *tensor, const prepared_request *request,
                           state_prepared **out_prepared, plan_error *err);
// Offers the tensor a current rearrangement of itself, to keep its values in.
void prepared_offer(state_tensor *tensor, const state_prepared *prepared,
                    const image_layout *layout);
// Frees what only plans that have gone were using.
void prepared_sweep(plan_state *state);
void prepared_sweep_constants(void);

// Frees the memory of one that no state keeps.
void prepared_clear(state_prepared *prepared);
void prepared_free_all(plan_state *state);

#endif
