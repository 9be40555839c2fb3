#include "runtime/state/tensor.h"

#include "runtime/state/layout.h"
#include "runtime/state/replica.h"

static size_t bytes_of(const state_tensor *tensor) { return (size_t)ir_type_bytes(&tensor->type); }

static bool is_plain(const state_tensor *tensor) { return atomic_load(&tensor->data); }

static bool suits(const state_tensor *tensor, tensor_use use) {
  if (use == USE_WRITE) return tensor->writable;
  return is_plain(tensor) &&
         (use < USE_READ ||
          (uintptr_t)tensor->values->bytes % plan_dtype_size(tensor->type.dtype) == 0);
}

// Returns the blob that it had.
static mem_blob *set_values(state_tensor *tensor, mem_blob *values, const image_layout *layout,
                            bool writable) {
  mem_blob *old = tensor->values;
  tensor->layout = layout ? *layout : (image_layout){0};
  tensor->values = values;
  tensor->writable = writable;
  atomic_store(&tensor->data, layout ? NULL : values->bytes);
  return old;
}

static void copy_out(const state_tensor *tensor, void *out_data) {
  layout_copy_out(tensor->values, &tensor->layout, &tensor->type, out_data);
}

plan_status tensor_out_of_memory(const state_tensor *tensor, plan_error *err) {
  return error_set(err, PLAN_OUT_OF_MEMORY, "state: out of memory for \"%s\", of %s", tensor->name,
                   ir_type_text(&tensor->type).text);
}

static plan_status new_copy(const state_tensor *tensor, mem_blob **out_copy, plan_error *err) {
  *out_copy = mem_blob_new(NULL, bytes_of(tensor));
  if (!*out_copy) return tensor_out_of_memory(tensor, err);
  copy_out(tensor, (*out_copy)->bytes);
  return PLAN_OK;
}

// ---- For readers, which take turns under the owner's mutex ----

// A child of fork must not find it half done.
static mem_blob *move_values(state_tensor *tensor, mem_blob *values, const image_layout *layout) {
  fork_hold_off();
  mem_blob *old = set_values(tensor, values, layout, !layout);
  fork_allow();
  return old;
}

// Another reader may be running on the plain values. One that comes later finds the new address.
static plan_status take_own_copy(state_tensor *tensor, plan_error *err) {
  mem_blob *copy;
  plan_status status = new_copy(tensor, &copy, err);
  if (status != PLAN_OK) return status;
  bool was_plain = is_plain(tensor);
  mem_blob *old = move_values(tensor, copy, NULL);
  if (was_plain && atomic_load(&tensor->owner->users) > 1)
    tensor->former = old;
  else
    mem_blob_discard(old);
  return PLAN_OK;
}

plan_status tensor_arrange(state_tensor *tensor, tensor_use use, plan_error *err) {
  plan_status status = PLAN_OK;
  fork_mutex_lock(&tensor->owner->readers_lock);
  if (!suits(tensor, use))
    status = take_own_copy(tensor, err);
  else if (tensor->writable)
    mem_blob_touch(tensor->values);
  if (status == PLAN_OK && atomic_load(&tensor->ready_for) < use)
    atomic_store(&tensor->ready_for, use);
  fork_mutex_unlock(&tensor->owner->readers_lock);
  return status;
}

// The copy is made outside the mutex, from a record that no other reader can change.
static plan_status take_snapshot(state_tensor *tensor, state_tensor *out, plan_error *err) {
  plan_status status = replica_to_host(tensor, err);
  if (status != PLAN_OK) return status;
  fork_mutex_lock(&tensor->owner->readers_lock);
  *out = (state_tensor){tensor->name,
                        tensor->type,
                        .values = mem_blob_retain(tensor->values),
                        .layout = tensor->layout,
                        .writable = tensor->writable,
                        .data = atomic_load(&tensor->data)};
  fork_mutex_unlock(&tensor->owner->readers_lock);
  return PLAN_OK;
}

plan_status tensor_read(state_tensor *tensor, void *out_data, plan_error *err) {
  state_tensor now;
  plan_status status = take_snapshot(tensor, &now, err);
  if (status != PLAN_OK) return status;
  copy_out(&now, out_data);
  mem_blob_release(now.values);
  return PLAN_OK;
}

plan_status tensor_hold(state_tensor *tensor, tensor_use use, mem_blob **out_values,
                        plan_error *err) {
  state_tensor now;
  plan_status status = take_snapshot(tensor, &now, err);
  if (status != PLAN_OK) return status;
  *out_values = now.values;
  if (suits(&now, use)) return PLAN_OK;
  status = new_copy(&now, out_values, err);
  mem_blob_release(now.values);
  return status;
}

const void *tensor_hold_in(arena *a, state_tensor *tensor) {
  mem_blob *values;
  plan_error err;
  if (tensor_hold(tensor, USE_READ, &values, &err) != PLAN_OK) arena_fail_with(a, &err);
  arena_defer(a, mem_blob_release, values);
  return values->bytes;
}

// Initial values that a graph or a plan still has would stay in memory anyway. The values of a
// weight that is packed in two ways follow the newer, so that the older can go.
void tensor_move_into(state_tensor *tensor, mem_blob *packed, const image_layout *layout) {
  const mem_blob *values = tensor->values;
  if (atomic_load(&tensor->ready_for) > USE_NONE || values->kind != MEM_HEAP || values == packed ||
      bytes_of(tensor) < TENSOR_MIN_SHARED_BYTES ||
      (is_plain(tensor) && atomic_load(&values->references) > 1))
    return;
  mem_blob_discard(move_values(tensor, mem_blob_retain(packed), layout));
}

// ---- For the writer ----

void tensor_replace(state_tensor *tensor, mem_blob *values, const image_layout *layout,
                    bool writable) {
  mem_blob_discard(set_values(tensor, mem_blob_retain(values), layout, writable));
  mem_blob_discard(tensor->former);
  tensor->former = NULL;
  replica_end_loan(tensor);
  if (!writable) atomic_store(&tensor->ready_for, USE_NONE);
}

plan_status tensor_take_from(state_tensor *tensor, state_tensor *source, plan_error *err) {
  state_tensor now;
  plan_status status = take_snapshot(source, &now, err);
  if (status != PLAN_OK) return status;
  bool is_fixed = now.values->kind == MEM_MAPPED || now.values->kind == MEM_LINKED ||
                  (now.values->kind == MEM_HEAP && !now.writable && !now.layout.rank);
  if (is_fixed && mem_blob_can_be_kept(now.values)) {
    set_values(tensor, now.values, now.layout.rank ? &now.layout : NULL, false);
    return PLAN_OK;
  }
  mem_blob *copy;
  status = new_copy(&now, &copy, err);
  if (status == PLAN_OK) set_values(tensor, copy, NULL, true);
  mem_blob_release(now.values);
  return status;
}

void tensor_free(state_tensor *tensor) {
  replica_free_all(tensor);
  mem_blob_release(tensor->values);
  mem_blob_release(tensor->former);
}
