#include "runtime/state/state.h"

#include "runtime/plan.h"
#include "runtime/state/initialize.h"
#include "runtime/state/layout.h"
#include "runtime/state/prepared.h"
#include "runtime/state/replica.h"
#include "runtime/state/tensor.h"

#include <gradplan/export.h>
#include <stdatomic.h>
#include <string.h>

uint64_t state_next_version(void) {
  static _Atomic uint64_t last;
  return atomic_fetch_add_explicit(&last, 1, memory_order_relaxed) + 1;
}

plan_state *state_new(plan_state *parent, uint64_t seed, plan_error *err) {
  plan_state *state = mem_alloc(sizeof *state);
  if (!state) {
    error_out_of_memory(err, sizeof *state);
    return NULL;
  }
  *state = (plan_state){.id = state_next_version(), .seed = seed, .parent = parent};
  return state;
}

void plan_state_free(plan_state *state) {
  if (!state) return;
  prepared_free_all(state);
  VEC_EACH (tensor, state->tensors) tensor_free(*tensor);
  arena_free(&state->arena);
  mem_free(state);
}

// ---- Locking ----

static bool try_lock(_Atomic int *users, bool write) {
  int seen = 0;
  while (!atomic_compare_exchange_weak(users, &seen, write ? -1 : seen + 1))
    if (seen < 0 || (write && seen > 0)) return false;
  return true;
}

static void unlock_until(const plan_state *state, bool write, const plan_state *end) {
  for (; state != end; state = state->parent, write = false)
    atomic_fetch_add(&((plan_state *)state)->users, write ? 1 : -1);
}

plan_status state_lock(const plan_state *state, bool write, plan_error *err) {
  for (const plan_state *s = state; s; s = s->parent) {
    if (try_lock(&((plan_state *)s)->users, write && s == state)) continue;
    unlock_until(state, write, s);
    return error_set(err, PLAN_BUSY, "the state is busy: it has many readers or one writer");
  }
  return PLAN_OK;
}

void state_unlock(const plan_state *state, bool write) { unlock_until(state, write, NULL); }

// ---- Adding tensors ----

state_tensor *state_find(const plan_state *state, const char *name) {
  for (; state; state = state->parent) {
    state_tensor *tensor = map_get_name(&state->names, name);
    if (tensor) return tensor;
  }
  return NULL;
}

plan_status state_check_type(const state_tensor *tensor, const ir_type *type, plan_error *err) {
  if (ir_type_equal(&tensor->type, type)) return PLAN_OK;
  return error_set(err, tensor->type.dtype == type->dtype ? PLAN_BAD_SHAPE : PLAN_BAD_DTYPE,
                   "state: got %s for \"%s\", which is %s", ir_type_text(type).text, tensor->name,
                   ir_type_text(&tensor->type).text);
}

typedef struct addition {
  plan_state *state;
  const state_variable *variables;
  size_t count;
} addition;

static bool can_refer(const state_variable *variable) {
  const mem_blob *values = variable->values;
  return values && (values->kind == MEM_LENT ||
                    (values->size >= TENSOR_MIN_SHARED_BYTES && mem_blob_can_be_kept(values)));
}

static plan_status fill_tensor(state_tensor *tensor, const state_variable *variable,
                               plan_error *err) {
  if (variable->like) return tensor_take_from(tensor, variable->like, err);
  if (can_refer(variable)) {
    tensor_replace(tensor, variable->values, NULL, false);
    return PLAN_OK;
  }
  size_t bytes = (size_t)ir_type_bytes(&tensor->type);
  mem_blob *own = variable->values ? mem_blob_new(NULL, bytes) : mem_blob_of_zeros(bytes);
  if (!own) return tensor_out_of_memory(tensor, err);
  tensor_replace(tensor, own, NULL, true);
  mem_blob_release(own);
  if (!variable->values) return state_initialize(variable, tensor->owner->seed, tensor->data, err);
  layout_copy_out(variable->values, &tensor->layout, &tensor->type, tensor->data);
  return PLAN_OK;
}

static void add_tensor(plan_state *state, state_variable variable) {
  arena *a = &state->arena;
  plan_error err;
  state_tensor *found = state_find(state, variable.name);
  if (found && state_check_type(found, &variable.type, &err) != PLAN_OK) arena_fail_with(a, &err);
  if (found && (found->owner == state || !variable.own)) return;
  if (found && !(variable.values && variable.values->kind == MEM_LENT)) variable.like = found;

  state_tensor *tensor = ARENA_NEW(a, state_tensor, 1);
  *tensor = (state_tensor){arena_strdup(a, variable.name), variable.type,
                           .version = state_next_version(), .owner = state};
  VEC_PUSH(a, state->tensors, tensor);
  map_put_name(a, &state->names, tensor->name, tensor);
  if (fill_tensor(tensor, &variable, &err) != PLAN_OK) arena_fail_with(a, &err);
}

static void add_tensors(void *context) {
  addition *job = context;
  for (size_t i = 0; i < job->count; i++) add_tensor(job->state, job->variables[i]);
}

plan_status state_add(plan_state *state, const state_variable *variables, size_t count,
                      plan_error *err) {
  int before = state->tensors.count;
  if (arena_guard(&state->arena, add_tensors, &(addition){state, variables, count})) return PLAN_OK;
  for (; state->tensors.count > before; state->tensors.count--) {
    map_forget_name(&state->names, VEC_LAST(state->tensors)->name);
    tensor_free(VEC_LAST(state->tensors));
  }
  plan_status status = error_copy(err, &state->arena.error);
  state->arena.error.code = PLAN_OK;
  return status;
}

plan_status state_extend(plan_state *state, const state_variable *variables, size_t count,
                         plan_error *err) {
  plan_status status = state_lock(state, true, err);
  if (status != PLAN_OK) return status;
  status = state_add(state, variables, count, err);
  state_unlock(state, true);
  return status;
}

static plan_status null_argument(plan_error *err, const char *what) {
  return error_set(err, PLAN_INVALID_ARGUMENT, "state: the %s is NULL", what);
}

plan_status plan_state_extend_for_plan(plan_state *state, const plan_t *plan, plan_error *err) {
  if (!state || !plan) return null_argument(err, state ? "plan" : "state");
  size_t count = 0;
  const plan_t *size;
  for (size_t n = 0; (size = plan_size_at(plan, n)); n++)
    count += (size_t)size->image->variables.count;
  state_variable *variables = mem_alloc(count * sizeof *variables), *next = variables;
  if (!variables) return error_out_of_memory(err, count * sizeof *variables);
  for (size_t n = 0; (size = plan_size_at(plan, n)); n++) {
    for (int i = 0; i < size->image->variables.count; i++) {
      const image_tensor *v = &size->variables[i];
      mem_blob *values = v->init == PLAN_INIT_DATA ? size->blobs[v->blob] : NULL;
      *next++ = (state_variable){size->strings + v->name, v->type, .values = values,
                                 .init = {v->init, v->init_range[0], v->init_range[1]},
                                 .own = v->assigned};
    }
  }
  plan_status status = state_extend(state, variables, count, err);
  mem_free(variables);
  return status;
}

plan_state *plan_state_new_for_plan(const plan_t *plan, uint64_t seed, plan_error *err) {
  plan_state *state = state_new(NULL, seed, err);
  if (!state || plan_state_extend_for_plan(state, plan, err) == PLAN_OK) return state;
  plan_state_free(state);
  return NULL;
}

plan_state *plan_state_new_child(plan_state *parent, uint64_t seed, plan_error *err) {
  if (parent) return state_new(parent, seed, err);
  null_argument(err, "parent");
  return NULL;
}

plan_state *plan_state_copy(const plan_state *state, plan_error *err) {
  if (!state) null_argument(err, "state");
  if (!state || state_lock(state, false, err) != PLAN_OK) return NULL;
  plan_state *copy = state_new(NULL, state->seed, err);
  for (int i = 0; copy && i < state->tensors.count; i++) {
    state_tensor *tensor = state->tensors.items[i];
    state_variable variable = {tensor->name, tensor->type, .like = tensor};
    if (state_add(copy, &variable, 1, err) == PLAN_OK) continue;
    plan_state_free(copy);
    copy = NULL;
  }
  if (copy) copy->parent = state->parent;
  state_unlock(state, false);
  return copy;
}

// ---- Reading and writing ----

size_t plan_state_count(const plan_state *state) {
  return state ? (size_t)state->tensors.count : 0;
}

plan_tensor_info plan_state_info(const plan_state *state, size_t index) {
  if (index >= plan_state_count(state)) return (plan_tensor_info){0};
  const state_tensor *tensor = state->tensors.items[index];
  return (plan_tensor_info){tensor->name, tensor->type.dtype, tensor->type.shape};
}

// A weight that is written once it has been packed will be again, so it stays plain from then on.
static plan_status write_tensor(state_tensor *tensor, const void *data, plan_error *err) {
  size_t bytes = (size_t)ir_type_bytes(&tensor->type);
  if (tensor->writable) {
    memmove(tensor->data, data, bytes);
  } else {
    mem_blob *own = mem_blob_new(data, bytes);
    if (!own) return tensor_out_of_memory(tensor, err);
    tensor_replace(tensor, own, NULL, true);
    mem_blob_release(own);
  }
  if (tensor->prepared) atomic_store(&tensor->ready_for, USE_WRITE);
  replica_written(tensor, NULL, state_next_version());
  return PLAN_OK;
}

static plan_status transfer_locked(const plan_state *state, const char *name, const ir_type *type,
                                   void *data, bool write, plan_error *err) {
  state_tensor *tensor = state_find(state, name);
  if (!tensor || (write && tensor->owner != state))
    return error_set(err, PLAN_BAD_NAME, "state: it has no tensor \"%s\"%s", name,
                     tensor ? " of its own; write to its parent" : "");
  plan_status status = state_check_type(tensor, type, err);
  if (status != PLAN_OK || ir_type_bytes(type) == 0) return status;
  if (!data) return null_argument(err, "data");
  return write ? write_tensor(tensor, data, err) : tensor_read(tensor, data, err);
}

static plan_status transfer(const plan_state *state, const char *name, const ir_type *type,
                            void *data, bool write, plan_error *err) {
  if (!state || !name) return null_argument(err, state ? "name" : "state");
  plan_status status = state_lock(state, write, err);
  if (status != PLAN_OK) return status;
  status = transfer_locked(state, name, type, data, write, err);
  state_unlock(state, write);
  return status;
}

plan_status plan_state_read(const plan_state *state, const char *name, plan_dtype dtype,
                            plan_shape shape, void *out_data, plan_error *err) {
  return transfer(state, name, &(ir_type){dtype, shape}, out_data, false, err);
}

plan_status plan_state_write(plan_state *state, const char *name, plan_dtype dtype,
                             plan_shape shape, const void *data, plan_error *err) {
  return transfer(state, name, &(ir_type){dtype, shape}, (void *)data, true, err);
}
