#include "runtime/state/replica.h"

static replica *find(const state_tensor *tensor, const accelerator *device) {
  replica *found = atomic_load(&tensor->replicas);
  while (found && found->device != device) found = found->next;
  return found;
}

static bool is_current(const state_tensor *tensor, const replica *copy) {
  return copy && atomic_load(&copy->version) == tensor->version;
}

static plan_status transfer(const state_tensor *tensor, const replica *copy, bool to_device,
                            plan_error *err) {
  return copy->device->transfer(copy->device, to_device ? copy->data : tensor->data,
                                to_device ? tensor->data : copy->data,
                                (size_t)ir_type_bytes(&tensor->type), to_device, err);
}

// ---- Moving values, which one reader at a time does under the owner's mutex ----

static plan_status download(state_tensor *tensor, plan_error *err) {
  const replica *ahead = atomic_load(&tensor->ahead);
  if (!ahead) return PLAN_OK;
  if (!is_current(tensor, ahead))
    return error_set(err, PLAN_DEVICE_ERROR,
                     "state: \"%s\" was lost when its device failed during a run; write or load it "
                     "again",
                     tensor->name);
  plan_status status = transfer(tensor, ahead, false, err);
  if (status == PLAN_OK) atomic_store(&tensor->ahead, NULL);
  return status;
}

static plan_status add(state_tensor *tensor, const accelerator *device, plan_error *err) {
  replica *copy = mem_alloc(sizeof *copy);
  if (!copy) return error_out_of_memory(err, sizeof *copy);
  *copy = (replica){atomic_load(&tensor->replicas), device};
  plan_status status =
      device->allocate(device, (size_t)ir_type_bytes(&tensor->type), &copy->data, err);
  if (status == PLAN_OK)
    atomic_store(&tensor->replicas, copy);
  else
    mem_free(copy);
  return status;
}

// Values pass from one device to another by way of the host.
static plan_status upload(state_tensor *tensor, const accelerator *device, plan_error *err) {
  plan_status status = find(tensor, device) ? PLAN_OK : add(tensor, device, err);
  replica *copy = find(tensor, device);
  if (status != PLAN_OK || is_current(tensor, copy)) return status;
  status = download(tensor, err);
  if (status == PLAN_OK) status = transfer(tensor, copy, true, err);
  if (status == PLAN_OK) atomic_store(&copy->version, tensor->version);
  return status;
}

plan_status replica_download(state_tensor *tensor, plan_error *err) {
  fork_mutex_lock(&tensor->owner->readers_lock);
  plan_status status = download(tensor, err);
  fork_mutex_unlock(&tensor->owner->readers_lock);
  return status;
}

plan_status replica_to_device(state_tensor *tensor, const accelerator *device, void **out_data,
                              plan_error *err) {
  if (!is_current(tensor, find(tensor, device))) {
    fork_mutex_lock(&tensor->owner->readers_lock);
    plan_status status = upload(tensor, device, err);
    fork_mutex_unlock(&tensor->owner->readers_lock);
    if (status != PLAN_OK) return status;
  }
  *out_data = find(tensor, device)->data;
  return PLAN_OK;
}

// ---- For the writer, which has the state to itself ----

void replica_written(state_tensor *tensor, const accelerator *device, uint64_t version) {
  replica *copy = device ? find(tensor, device) : NULL;
  tensor->version = version;
  if (copy) atomic_store_explicit(&copy->version, version, memory_order_relaxed);
  atomic_store_explicit(&tensor->ahead, copy, memory_order_relaxed);
}

void replica_spoiled(state_tensor *tensor, const accelerator *device) {
  atomic_store(&find(tensor, device)->version, 0);
}

// Accepts NULL.
static void drop(state_tensor *tensor, replica *copy) {
  if (!copy) return;
  if (atomic_load(&tensor->ahead) == copy) atomic_store(&tensor->ahead, NULL);
  if (atomic_load(&tensor->replicas) == copy) atomic_store(&tensor->replicas, copy->next);
  for (replica *each = atomic_load(&tensor->replicas); each; each = each->next)
    if (each->next == copy) each->next = copy->next;
  if (!copy->is_lent) copy->device->release(copy->device, copy->data);
  mem_free(copy);
}

void replica_lend(state_tensor *tensor, replica *copy, uint64_t version) {
  drop(tensor, find(tensor, copy->device));
  copy->next = atomic_load(&tensor->replicas);
  atomic_store(&tensor->replicas, copy);
  replica_written(tensor, copy->device, version);
}

replica *replica_lent(const state_tensor *tensor) {
  replica *found = atomic_load(&tensor->replicas);
  while (found && !found->is_lent) found = found->next;
  return found;
}

void replica_end_loan(state_tensor *tensor) { drop(tensor, replica_lent(tensor)); }

void replica_free_all(state_tensor *tensor) {
  while (atomic_load(&tensor->replicas)) drop(tensor, atomic_load(&tensor->replicas));
}
