// Tensors in the caller's memory, and the account of where a state's bytes are.
#include "runtime/state/borrow.h"

#include "ir/base/reserved.h"
#include "runtime/state/prepared.h"
#include "runtime/state/replica.h"
#include "runtime/state/tensor.h"

plan_borrow_options plan_borrow_options_default(void) { return (plan_borrow_options){0}; }

static plan_status check_loan(const char *name, const ir_type *type, const void *data,
                              const plan_borrow_options *options, plan_error *err) {
  plan_error cause;
  if (!name || !*name) return error_set(err, PLAN_BAD_NAME, "borrow: the name is NULL or empty");
  if (USES_RESERVED(options))
    return error_set(err, PLAN_INVALID_ARGUMENT, "borrow: " RESERVED_MESSAGE("the options"));
  if (ir_check_type(name, type, &cause) != PLAN_OK)
    return error_set(err, cause.code, "borrow: %s", cause.message);
  if (!data && ir_type_bytes(type))
    return error_set(err, PLAN_INVALID_ARGUMENT, "borrow: the data of \"%s\" is NULL", name);
  if ((uintptr_t)data % plan_dtype_size(type->dtype))
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "borrow: the data of \"%s\" is not aligned to %zu bytes", name,
                     plan_dtype_size(type->dtype));
  return PLAN_OK;
}

static plan_status borrow_locked(plan_state *state, const state_variable *variable,
                                 const plan_borrow_options *options, plan_error *err) {
  plan_status status = state_add(state, variable, 1, err);
  if (status != PLAN_OK) return status;
  variable->values->release = options->release;
  variable->values->context = options->context;
  state_tensor *tensor = state_find(state, variable->name);
  tensor_replace(tensor, variable->values, NULL, options->writable);
  replica_written(tensor, NULL, state_next_version());
  return PLAN_OK;
}

plan_status plan_state_borrow(plan_state *state, const char *name, plan_dtype dtype,
                              plan_shape shape, const void *data,
                              const plan_borrow_options *options, plan_error *err) {
  static const int64_t nothing; // stands for an empty tensor's memory
  if (!state) return error_set(err, PLAN_INVALID_ARGUMENT, "borrow: the state is NULL");
  plan_borrow_options chosen = options ? *options : plan_borrow_options_default();
  state_variable variable = {name, {dtype, shape}, .own = true};
  plan_status status = check_loan(name, &variable.type, data, &chosen, err);
  if (status != PLAN_OK) return status;
  variable.values =
      mem_blob_over(MEM_LENT, data ? data : &nothing, (size_t)ir_type_bytes(&variable.type));
  status =
      variable.values ? state_lock(state, true, err) : error_out_of_memory(err, sizeof(mem_blob));
  if (variable.values && status == PLAN_OK) {
    status = borrow_locked(state, &variable, &chosen, err);
    state_unlock(state, true);
  }
  mem_blob_release(variable.values);
  return status;
}

// The host's copy takes no pages until the tensor is read there.
plan_status state_borrow_on_device(plan_state *state, const char *name, const ir_type *type,
                                   const accelerator *device, void *data, plan_error *err) {
  if (!state) return error_set(err, PLAN_INVALID_ARGUMENT, "borrow: the state is NULL");
  plan_status status = check_loan(name, type, data, &(plan_borrow_options){0}, err);
  if (status == PLAN_OK) status = state_lock(state, true, err);
  if (status != PLAN_OK) return status;
  size_t bytes = (size_t)ir_type_bytes(type);
  state_variable variable = {name, *type, .values = mem_blob_of_zeros(bytes), .own = true};
  replica *copy = mem_alloc(sizeof *copy);
  status = variable.values && copy ? state_add(state, &variable, 1, err)
                                   : error_out_of_memory(err, bytes);
  if (status == PLAN_OK && copy) {
    state_tensor *tensor = state_find(state, name);
    tensor_replace(tensor, variable.values, NULL, true);
    atomic_store(&tensor->ready_for, USE_WRITE);
    *copy = (replica){.device = device, .data = data, .is_lent = true};
    replica_lend(tensor, copy, state_next_version());
  } else {
    mem_free(copy);
  }
  mem_blob_release(variable.values);
  state_unlock(state, true);
  return status;
}

static bool note_change(state_tensor *tensor) {
  const replica *lent = tensor ? replica_lent(tensor) : NULL;
  if (!tensor || (!lent && tensor->values->kind != MEM_LENT)) return false;
  replica_written(tensor, lent ? lent->device : NULL, state_next_version());
  return true;
}

plan_status plan_state_changed(plan_state *state, const char *name, plan_error *err) {
  if (!state) return error_set(err, PLAN_INVALID_ARGUMENT, "state: the state is NULL");
  plan_status status = state_lock(state, true, err);
  if (status != PLAN_OK) return status;
  if (!name)
    VEC_EACH (tensor, state->tensors) note_change(*tensor);
  else if (!note_change(map_get_name(&state->names, name)))
    status = error_set(err, PLAN_BAD_NAME, "state: it borrows no tensor \"%s\"", name);
  state_unlock(state, true);
  return status;
}

static void count_tensor(const state_tensor *tensor, plan_state_stats *stats) {
  bool is_packed = false;
  for (const state_prepared *p = tensor->prepared; p; p = p->next) {
    const void *data = atomic_load(&p->data);
    if (data) stats->packed_bytes += p->bytes;
    is_packed |= data == tensor->values->bytes;
  }
  bool is_own = tensor->writable && tensor->values->kind == MEM_HEAP && !replica_lent(tensor);
  if (!is_packed)
    *(is_own ? &stats->own_bytes : &stats->borrowed_bytes) += ir_type_bytes(&tensor->type);
}

plan_status plan_state_get_stats(const plan_state *state, plan_state_stats *out_stats,
                                 plan_error *err) {
  if (!state || !out_stats)
    return error_set(err, PLAN_INVALID_ARGUMENT, "state: the state or the result is NULL");
  plan_status status = state_lock(state, false, err);
  if (status != PLAN_OK) return status;
  fork_mutex *mutex = &((plan_state *)state)->readers_lock;
  *out_stats = (plan_state_stats){.bytes_ever_packed = atomic_load(&state->bytes_packed)};
  fork_mutex_lock(mutex);
  VEC_EACH (tensor, state->tensors) count_tensor(*tensor, out_stats);
  fork_mutex_unlock(mutex);
  state_unlock(state, false);
  return PLAN_OK;
}
