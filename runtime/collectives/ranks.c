#include "runtime/collectives/ranks.h"

#include "runtime/collectives/group.h"

#include <string.h>

// ---- Around a run ----

static plan_status enter(const plan_t *plan, plan_error *err) {
  plan_group *group = plan->ranks->group;
  if (pthread_mutex_lock(&group->turn) != 0)
    return error_set(err, PLAN_BUSY, "run: this thread is already in a run of the plan's group");
  if (group->closed) {
    plan_status status = error_copy(err, &group->failure);
    pthread_mutex_unlock(&group->turn);
    return status;
  }
  group->failure.code = PLAN_OK;
  group->committed = false;
  group->runs++;
  return PLAN_OK;
}

static plan_status leave(const plan_t *plan, plan_status status, plan_error *err) {
  plan_group *group = plan->ranks->group;
  if (status != PLAN_OK && !group->committed) status = group_fail(group, err);
  pthread_mutex_unlock(&group->turn);
  return status;
}

void ranks_attach(plan_t *plan, plan_group *group, uint64_t fingerprint,
                  const plan_data_parallel_options *parallel) {
  arena *a = &plan->arena;
  plan_ranks *ranks = plan->ranks = ARENA_NEW(a, plan_ranks, 1);
  *ranks = (plan_ranks){enter,       leave,           ranks_join,
                        ranks_part,  group_poll,      group_keep(a, group),
                        fingerprint, parallel != NULL};
  if (parallel && parallel->local_prefix)
    ranks->local_prefix = arena_strdup(a, parallel->local_prefix);
  for (int i = 0; i < plan->image->variables.count; i++)
    ranks->fingerprint = hash_mix(ranks->fingerprint, ranks_is_replicated(plan, i));
  plan->assigns |= parallel && plan->image->variables.count > 0; // it may bring rank 0's values
}

plan_status ranks_vote(const plan_t *plan, uint64_t place, plan_error *err) {
  collective vote = {{BALLOT_GO, plan->ranks->fingerprint, place}};
  return group_do(plan->ranks->group, &vote, err);
}

// ---- Steps on the host ----

static plan_status run_step(const void *context, void *const *tensors, plan_error *err) {
  const ranks_step *step = context;
  const sched_collective *what = &step->what;
  const plan_ranks *ranks = step->plan->ranks;
  if (what->action == ACTION_WAIT) return group_wait(ranks->group, err);
  if (what->action == ACTION_AGREE) {
    plan_status status = ranks_vote(step->plan, step->place, err);
    ranks->group->committed = status == PLAN_OK;
    return status;
  }
  collective work = {{BALLOT_GO, ranks->fingerprint, step->place},
                     what->op,
                     what->type.dtype,
                     what->root,
                     tensors[0],
                     ir_type_bytes(&what->type)};
  return group_start(ranks->group, &work, err);
}

host_call ranks_host_call(plan_t *plan, const sched_collective *what, int number) {
  ranks_step step = {plan, *what, PLACE_STEPS + (uint64_t)number};
  return (host_call){run_step, arena_copy(&plan->arena, &step, sizeof step)};
}

bool ranks_is_step(const host_call *call) { return call->run == run_step; }
