#include "runtime/state/prepared.h"

#include "runtime/state/tensor.h"

#include <string.h>

// What one plan uses of a state's.
typedef struct state_claim {
  struct state_claim *next;
  mem_blob *token;
  int count;
  state_prepared *prepared[]; // by preparation; NULL where another state has it
} state_claim;

// What is made from constants is listed by these, which have no values, according to its key.
static state_tensor lists_of_constants[16];
static plan_state keeper_of_constants;

// ---- Tokens, whose one byte says whether the plan still exists ----

static _Atomic bool *token_flag(const mem_blob *token) { return (_Atomic bool *)token->bytes; }

mem_blob *prepared_token_new(void) { return mem_blob_new(&(bool){true}, sizeof(bool)); }

void prepared_token_retire(void *token) {
  atomic_store(token_flag(token), false);
  mem_blob_release(token);
}

// ---- Claiming, under the state's mutex ----

// A plan asks for its preparations one after another, so its claim goes to the front.
static state_claim *claim_of(plan_state *state, const prepared_request *request) {
  state_claim **link = &state->claims;
  while (*link && (*link)->token != request->token) link = &(*link)->next;
  state_claim *claim = *link;
  if (claim) {
    *link = claim->next;
  } else {
    claim = mem_alloc_zero(sizeof *claim + (size_t)request->count * sizeof(state_prepared *));
    if (!claim) return NULL;
    claim->token = mem_blob_retain(request->token);
    claim->count = request->count;
  }
  claim->next = state->claims;
  return state->claims = claim;
}

static state_prepared *find_or_add(state_tensor *tensor, const prepared_request *request) {
  for (state_prepared *p = tensor->prepared; p; p = p->next)
    if (p->device == request->device && memcmp(&p->key, request->key, sizeof p->key) == 0) return p;
  state_prepared *added = mem_alloc(sizeof *added);
  if (!added) return NULL;
  *added = (state_prepared){tensor->prepared, *request->key, request->device, request->bytes};
  return tensor->prepared = added;
}

plan_status prepared_claim(state_tensor *tensor, const prepared_request *request,
                           state_prepared **out_prepared, plan_error *err) {
  plan_state *keeper = tensor ? tensor->owner : &keeper_of_constants;
  if (!tensor) tensor = &lists_of_constants[request->key->bytes[0] % COUNT_OF(lists_of_constants)];
  fork_mutex_lock(&keeper->readers_lock);
  state_claim *claim = claim_of(keeper, request);
  state_prepared *prepared = claim ? claim->prepared[request->index] : NULL;
  if (claim && !prepared && (prepared = find_or_add(tensor, request))) {
    prepared->claims++;
    claim->prepared[request->index] = prepared;
  }
  fork_mutex_unlock(&keeper->readers_lock);
  *out_prepared = prepared;
  return prepared ? PLAN_OK : error_out_of_memory(err, sizeof *prepared);
}

// A runner that has yet to pack the tensor's new values must find them plain, or it would allocate.
void prepared_offer(state_tensor *tensor, const state_prepared *prepared,
                    const image_layout *layout) {
  bool is_awaited = false;
  fork_mutex_lock(&tensor->owner->readers_lock);
  for (const state_prepared *p = tensor->prepared; p; p = p->next)
    is_awaited |= p->claims && atomic_load(&p->stamp) != 1 + tensor->version;
  if (!is_awaited) tensor_move_into(tensor, prepared->blob, layout);
  fork_mutex_unlock(&tensor->owner->readers_lock);
}

// ---- Freeing ----

void prepared_clear(state_prepared *prepared) {
  if (prepared->device) prepared->device->release(prepared->device, prepared->data);
  mem_blob_discard(prepared->blob);
}

static void drop_claims(plan_state *state, bool all) {
  for (state_claim **link = &state->claims; *link;) {
    state_claim *claim = *link;
    if (!all && atomic_load(token_flag(claim->token))) {
      link = &claim->next;
      continue;
    }
    *link = claim->next;
    for (int i = 0; i < claim->count; i++)
      if (claim->prepared[i]) claim->prepared[i]->claims--;
    mem_blob_release(claim->token);
    mem_free(claim);
  }
}

// One that holds its tensor's values stays in memory, so it also stays for the next plan to find.
static void drop_unclaimed(state_tensor *tensor, bool all) {
  for (state_prepared **link = &tensor->prepared; *link;) {
    state_prepared *prepared = *link;
    if (!all && (prepared->claims || (tensor->values && prepared->blob == tensor->values))) {
      link = &prepared->next;
      continue;
    }
    *link = prepared->next;
    prepared_clear(prepared);
    mem_free(prepared);
  }
}

void prepared_sweep(plan_state *state) {
  fork_mutex_lock(&state->readers_lock);
  drop_claims(state, false);
  VEC_EACH (tensor, state->tensors) drop_unclaimed(*tensor, false);
  fork_mutex_unlock(&state->readers_lock);
}

void prepared_sweep_constants(void) {
  fork_mutex_lock(&keeper_of_constants.readers_lock);
  drop_claims(&keeper_of_constants, false);
  for (int i = 0; i < COUNT_OF(lists_of_constants); i++)
    drop_unclaimed(&lists_of_constants[i], false);
  fork_mutex_unlock(&keeper_of_constants.readers_lock);
}

void prepared_free_all(plan_state *state) {
  drop_claims(state, true);
  VEC_EACH (tensor, state->tensors) drop_unclaimed(*tensor, true);
}
