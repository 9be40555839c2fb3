// A state's tensors on devices. A tensor that a device uses is plain on the host too, and gains a
// replica there. Values move only when someone needs them where they are not.
//
// Callers hold the state's lock. Readers may call these at the same time.
#ifndef RUNTIME_STATE_REPLICA_H
#define RUNTIME_STATE_REPLICA_H

#include "runtime/device.h"
#include "runtime/state/state.h"

#include <stdatomic.h>

typedef struct replica {
  struct replica *next;
  const accelerator *device;
  void *data;
  bool is_lent;             // the caller's memory
  _Atomic uint64_t version; // the tensor's, if it holds the current values
} replica;

plan_status replica_download(state_tensor *tensor, plan_error *err);

// Brings `tensor->data` up to date. Whoever reads that calls this first.
static inline plan_status replica_to_host(state_tensor *tensor, plan_error *err) {
  return atomic_load(&tensor->ahead) ? replica_download(tensor, err) : PLAN_OK;
}

// Brings the tensor's replica on `device` up to date, and gives its memory.
plan_status replica_to_device(state_tensor *tensor, const accelerator *device, void **out_data,
                              plan_error *err);

// For the writer: all of the tensor has new values, on `device` or, if that is NULL, on the host.
void replica_written(state_tensor *tensor, const accelerator *device, uint64_t version);
// For the writer: the device failed, and may have written some of the tensor. If it held the only
// current values, using the tensor is an error until it is written again.
void replica_spoiled(state_tensor *tensor, const accelerator *device);

// For the writer: the tensor's values are those that `copy`, from mem_alloc, has on its device.
void replica_lend(state_tensor *tensor, replica *copy, uint64_t version);
// The one that is lent, or NULL.
replica *replica_lent(const state_tensor *tensor);
// For the writer: forgets it, and any values that only it has.
void replica_end_loan(state_tensor *tensor);

void replica_free_all(state_tensor *tensor);

#endif
