// Begins a data-parallel run with the same variables on all ranks.
//
// Each tensor remembers the run that last left it the same everywhere. Unless all ranks remember
// the same runs, and no caller has written since, rank 0's values are broadcast.
#include "runtime/collectives/group.h"
#include "runtime/collectives/ranks.h"
#include "runtime/state/replica.h"
#include "runtime/state/tensor.h"

#include <string.h>

bool ranks_is_replicated(const plan_t *plan, int variable) {
  const char *prefix = plan->ranks->local_prefix;
  const char *name = plan->strings + plan->variables[variable].name;
  return plan->ranks->replicates && !(prefix && strncmp(name, prefix, strlen(prefix)) == 0);
}

static uint64_t seal_of(const plan_group *group, const state_tensor *tensor) {
  return hash_mix(hash_mix(0, group->id), tensor->version);
}

// Sums up which runs the variables come from. It is 0 if any does not come from one.
static uint64_t history_of(const plan_runner *r) {
  uint64_t history = 1;
  for (int i = 0; i < r->plan->image->variables.count; i++) {
    if (!ranks_is_replicated(r->plan, i)) continue;
    const state_tensor *tensor = r->tensors[i];
    if (atomic_load(&tensor->seal) != seal_of(r->plan->ranks->group, tensor)) return 0;
    history = hash_mix(history, atomic_load(&tensor->sealed_in_run)) | 1;
  }
  return history;
}

// The tensor keeps its memory, which may be the caller's.
static void swap_values(displaced *d) {
  char piece[4096], *own = d->tensor->data, *other = d->data;
  for (int64_t at = 0, bytes = ir_type_bytes(&d->tensor->type); at < bytes; at += sizeof piece) {
    size_t size = (size_t)min_i64(sizeof piece, bytes - at);
    memcpy(piece, own + at, size);
    memcpy(own + at, other + at, size);
    memcpy(other + at, piece, size);
  }
  replica_written(d->tensor, NULL, state_next_version());
}

// Takes over `values`.
static plan_status adopt(plan_runner *r, state_tensor *tensor, void *values, plan_error *err) {
  bool same = memcmp(tensor->data, values, (size_t)ir_type_bytes(&tensor->type)) == 0;
  bool can_take = !same && tensor->owner == r->state && !tensor_require(tensor, USE_WRITE, err);
  displaced *d = can_take ? mem_alloc(sizeof *d) : NULL;
  if (d) {
    *d = (displaced){r->plan->ranks->displaced, tensor, values};
    r->plan->ranks->displaced = d;
    swap_values(d);
    return PLAN_OK;
  }
  mem_free(values);
  if (same) return PLAN_OK;
  if (tensor->owner == r->state) return error_out_of_memory(err, sizeof *d);
  return error_set(err, PLAN_INVALID_ARGUMENT,
                   "run: variable \"%s\" differs from rank 0's, and belongs to a parent state, "
                   "which no run writes",
                   tensor->name);
}

static plan_status broadcast_variable(plan_runner *r, state_tensor *tensor, plan_error *err) {
  const plan_ranks *ranks = r->plan->ranks;
  plan_status status = replica_to_host(tensor, err);
  if (status != PLAN_OK) return status;
  collective work = {{BALLOT_GO, ranks->fingerprint, PLACE_VARIABLE},
                     OP_BROADCAST,
                     .data = tensor->data,
                     .bytes = ir_type_bytes(&tensor->type)};
  if (plan_group_rank(ranks->group) == 0) return group_do(ranks->group, &work, err);

  work.data = mem_alloc((size_t)work.bytes);
  if (!work.data) return error_out_of_memory(err, (size_t)work.bytes);
  status = group_do(ranks->group, &work, err);
  if (status == PLAN_OK) return adopt(r, tensor, work.data, err);
  mem_free(work.data);
  return status;
}

plan_status ranks_join(plan_runner *r, plan_error *err) {
  const plan_ranks *ranks = r->plan->ranks;
  collective vote = {{BALLOT_GO, ranks->fingerprint, PLACE_BEGIN, history_of(r)}};
  r->in_group = true;
  plan_status status = group_do(ranks->group, &vote, err);
  if (status != PLAN_OK || (vote.ballot.note && group_notes_agree(ranks->group))) return status;
  for (int i = 0; status == PLAN_OK && i < r->plan->image->variables.count; i++)
    if (ranks_is_replicated(r->plan, i)) status = broadcast_variable(r, r->tensors[i], err);
  return status == PLAN_OK ? runner_bind_state(r, err) : status;
}

void ranks_part(plan_runner *r, bool succeeded) {
  plan_ranks *ranks = r->plan->ranks;
  r->in_group = false;
  for (displaced *d; (d = ranks->displaced);) {
    ranks->displaced = d->next;
    if (!succeeded) swap_values(d);
    mem_free(d->data);
    mem_free(d);
  }
  for (int i = 0; succeeded && i < r->plan->image->variables.count; i++) {
    if (!ranks_is_replicated(r->plan, i)) continue;
    state_tensor *tensor = r->tensors[i];
    atomic_store_explicit(&tensor->seal, seal_of(ranks->group, tensor), memory_order_relaxed);
    atomic_store_explicit(&tensor->sealed_in_run, ranks->group->runs, memory_order_relaxed);
  }
}
