// Slots: the state that a server's requests use now, and the older ones that some are still using.
#include "runtime/state/state.h"
#include "runtime/system/fork.h"

#include <gradplan/host.h>

typedef struct edition {
  struct edition *older;
  plan_state *state; // locked for reading, so that nothing can write to it
  int64_t users;     // those that acquired it, and one for being the current
} edition;

struct plan_slot {
  fork_mutex lock;
  edition *current;
};

plan_slot *plan_slot_new(plan_error *err) {
  plan_slot *slot = mem_alloc_zero(sizeof *slot);
  if (!slot) error_out_of_memory(err, sizeof *slot);
  return slot;
}

static void free_edition(edition *e) {
  state_unlock(e->state, false);
  plan_state_free(e->state);
  mem_free(e);
}

void plan_slot_free(plan_slot *slot) {
  for (edition *e = slot ? slot->current : NULL, *older; e; e = older) {
    older = e->older;
    free_edition(e);
  }
  mem_free(slot);
}

// Where the list points to the state's edition, or else its end.
static edition **link_to(plan_slot *slot, const plan_state *state) {
  edition **link = &slot->current;
  while (*link && (*link)->state != state) link = &(*link)->older;
  return link;
}

plan_status plan_slot_publish(plan_slot *slot, plan_state *state, plan_error *err) {
  if (!slot || !state)
    return error_set(err, PLAN_INVALID_ARGUMENT, "slot: the %s is NULL", slot ? "state" : "slot");
  edition *fresh = mem_alloc(sizeof *fresh);
  plan_status status =
      fresh ? state_lock(state, false, err) : error_out_of_memory(err, sizeof *fresh);
  if (!fresh || status != PLAN_OK) {
    mem_free(fresh);
    return status;
  }
  fork_mutex_lock(&slot->lock);
  bool is_new = !*link_to(slot, state);
  plan_state *replaced = slot->current ? slot->current->state : NULL;
  *fresh = (edition){slot->current, state, 1};
  if (is_new) slot->current = fresh;
  fork_mutex_unlock(&slot->lock);
  if (is_new) {
    plan_slot_release(slot, replaced);
    return PLAN_OK;
  }
  state_unlock(state, false);
  mem_free(fresh);
  return error_set(err, PLAN_INVALID_ARGUMENT, "slot: it has this state already; publish a copy");
}

plan_state *plan_slot_acquire(plan_slot *slot) {
  if (!slot) return NULL;
  fork_mutex_lock(&slot->lock);
  edition *e = slot->current;
  if (e) e->users++;
  fork_mutex_unlock(&slot->lock);
  return e ? e->state : NULL;
}

void plan_slot_release(plan_slot *slot, plan_state *state) {
  if (!slot || !state) return;
  fork_mutex_lock(&slot->lock);
  edition **link = link_to(slot, state), *e = *link;
  bool is_unused = e && --e->users == 0;
  if (is_unused) *link = e->older;
  fork_mutex_unlock(&slot->lock);
  if (is_unused) free_edition(e);
}
