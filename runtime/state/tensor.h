// A tensor of a state, and the one place where its values are: its own memory, initial values that
// it shares with graphs and plans, a mapped file, the caller's memory, or a packed weight.
//
// Callers hold the state's lock. Readers may call those that are not for the writer at the same
// time.
#ifndef RUNTIME_STATE_TENSOR_H
#define RUNTIME_STATE_TENSOR_H

#include "ir/image.h"
#include "runtime/state/state.h"

#include <stdatomic.h>

// A smaller tensor always has memory of its own, unless it is borrowed. Sharing it would save
// little, and writing to it then never allocates.
#define TENSOR_MIN_SHARED_BYTES (64 << 10)

plan_status tensor_out_of_memory(const state_tensor *tensor, plan_error *err);

plan_status tensor_arrange(state_tensor *tensor, tensor_use use, plan_error *err);

// Makes `tensor->data` fit for this use, until the writer gives the tensor other memory.
static inline plan_status tensor_require(state_tensor *tensor, tensor_use use, plan_error *err) {
  return atomic_load(&tensor->ready_for) >= use ? PLAN_OK : tensor_arrange(tensor, use, err);
}

// Copies the current values out, row-major.
plan_status tensor_read(state_tensor *tensor, void *out_data, plan_error *err);
// Gives a reference to them, fit for this way of reading, which may be a copy made for the
// occasion.
plan_status tensor_hold(state_tensor *tensor, tensor_use use, mem_blob **out_values,
                        plan_error *err);
// The same for USE_READ under an arena's guard, until the arena is freed or the state unlocked.
const void *tensor_hold_in(arena *a, state_tensor *tensor);

// `packed` has the current values too, so the tensor lets go of its own memory if no plan needs it.
// The caller holds the owner's `readers_lock`.
void tensor_move_into(state_tensor *tensor, mem_blob *packed, const image_layout *layout);

// ---- For the writer ----

// The values are now those of the blob, which is retained. A NULL layout is row-major.
void tensor_replace(state_tensor *tensor, mem_blob *values, const image_layout *layout,
                    bool writable);
// Gives a new tensor the values of another: the same blob if that never changes, or else a copy.
plan_status tensor_take_from(state_tensor *tensor, state_tensor *source, plan_error *err);
void tensor_free(state_tensor *tensor);

#endif
