// The room for a plan's packed weights, which a state keeps for as long as the plan exists.
#include "runtime/plan.h"
#include "runtime/state/state.h"

plan_status state_prepared_new(const plan_t *plan, state_prepared **out_prepared, plan_error *err) {
  size_t bytes = (size_t)plan->image->prepared_bytes;
  state_prepared *prepared = mem_alloc(sizeof *prepared);
  if (!prepared) return error_out_of_memory(err, sizeof *prepared);
  mem_blob_retain(plan->token);
  *prepared = (state_prepared){.plan = plan->token, .device = plan->device};
  plan_status status = PLAN_OK;
  if (plan->device)
    status = plan->device->allocate(plan->device, bytes, &prepared->data, err);
  else if (!(prepared->data = mem_alloc(bytes)))
    status = error_out_of_memory(err, bytes);
  if (status == PLAN_OK)
    *out_prepared = prepared;
  else
    state_prepared_free(prepared);
  return status;
}

void state_prepared_free(state_prepared *prepared) {
  if (!prepared) return;
  mem_blob_release(prepared->plan);
  if (prepared->device)
    prepared->device->release(prepared->device, prepared->data);
  else
    mem_free(prepared->data);
  mem_free(prepared);
}

plan_status state_prepared_for(plan_state *state, const plan_t *plan, state_prepared **out_prepared,
                               plan_error *err) {
  state_prepared *found = NULL;
  fork_mutex_lock(&state->readers_lock);
  for (state_prepared **link = &state->prepared; *link;) {
    state_prepared *prepared = *link;
    if (prepared->plan == plan->token) found = prepared;
    if (plan_token_is_live(prepared->plan)) {
      link = &prepared->next;
    } else {
      *link = prepared->next;
      state_prepared_free(prepared);
    }
  }
  plan_status status = PLAN_OK;
  if (!found) {
    status = state_prepared_new(plan, &found, err);
    if (found) found->next = state->prepared;
    if (found) state->prepared = found;
  }
  fork_mutex_unlock(&state->readers_lock);
  *out_prepared = found;
  return status;
}
