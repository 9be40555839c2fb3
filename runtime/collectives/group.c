// Making, sharing and leaving a group.
#include "runtime/collectives/group.h"

#include "ir/base/reserved.h"
#include "runtime/state/state.h"
#include "runtime/system/pool.h"

#include <gradplan/plan.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// Ranks' shares of the machine may differ, and their plans must not.
#define CORES_UNLESS_AGREED 8
// Long enough for one rank to evaluate or save while the others wait.
#define DEFAULT_TIMEOUT_SECONDS 1800

int32_t plan_group_rank(const plan_group *group) { return group ? group->transport.rank : 0; }
int32_t plan_group_size(const plan_group *group) { return group ? group->transport.size : 1; }

int group_cores(const plan_group *group) {
  if (group && group->transport.cores) return (int)group->transport.cores;
  return plan_group_size(group) > 1 ? CORES_UNLESS_AGREED : plan_default_cores();
}

// NaN if the variable is no whole number.
double plan_group_timeout(const plan_group *group) {
  if (group) return group->timeout;
  const char *setting = getenv("GRADPLAN_GROUP_TIMEOUT");
  if (!setting || !*setting) return DEFAULT_TIMEOUT_SECONDS;
  char *end;
  long long seconds = strtoll(setting, &end, 10);
  return *end || seconds < 0 ? NAN : seconds ? (double)seconds : INFINITY;
}

plan_status plan_group_set_timeout(plan_group *group, double seconds, plan_error *err) {
  if (!(seconds > 0))
    return error_set(err, PLAN_INVALID_ARGUMENT, "group: a timeout must be more than 0 seconds");
  if (group) group->timeout = seconds;
  return PLAN_OK;
}

static plan_status check_transport(const plan_transport *t, plan_error *err) {
  if (isnan(plan_group_timeout(NULL)))
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "group: GRADPLAN_GROUP_TIMEOUT must be whole seconds, or 0 for no limit");
  if (USES_RESERVED(t))
    return error_set(err, PLAN_INVALID_ARGUMENT, "group: " RESERVED_MESSAGE("the transport"));
  if (t->rank < 0 || t->rank >= t->size)
    return error_set(err, PLAN_INVALID_ARGUMENT, "group: there is no rank %d among %d", t->rank,
                     t->size);
  if (t->size > 1 && !(t->all_gather && t->all_to_all && t->broadcast && t->progress))
    return error_set(err, PLAN_INVALID_ARGUMENT, "group: a function of the transport is NULL");
  if (t->cores < 0 || t->cores > POOL_MAX_THREADS)
    return error_set(err, PLAN_INVALID_ARGUMENT, "group: got %lld cores, expected 0 to %d",
                     (long long)t->cores, POOL_MAX_THREADS);
  if (t->context_size && !t->context)
    return error_set(err, PLAN_INVALID_ARGUMENT, "group: the transport's context is NULL");
  return PLAN_OK;
}

static void free_memory(plan_group *group) {
  mem_free(group->context);
  mem_free(group->ballots);
  mem_free(group->scratch);
  mem_free(group);
}

static plan_group *allocate(const plan_transport *t, plan_error *err) {
  size_t scratch_bytes = t->size > 1 ? (size_t)group_scratch_bytes(t->size) : 0;
  plan_group *group = mem_alloc_zero(sizeof *group);
  if (group) {
    group->context = mem_alloc(t->context_size);
    group->ballots = mem_alloc((size_t)t->size * sizeof(ballot));
    group->scratch = mem_alloc(scratch_bytes);
    if (group->context && group->ballots && group->scratch) return group;
    free_memory(group);
  }
  error_out_of_memory(err, sizeof *group + scratch_bytes);
  return NULL;
}

plan_group *plan_group_new(const plan_transport *transport, plan_error *err) {
  if (!transport) {
    error_set(err, PLAN_INVALID_ARGUMENT, "group: the transport is NULL");
    return NULL;
  }
  plan_group *group = check_transport(transport, err) == PLAN_OK ? allocate(transport, err) : NULL;
  if (!group) {
    if (transport->release) transport->release((void *)transport->context);
    return NULL;
  }
  group->references = 1;
  group->timeout = plan_group_timeout(NULL);
  group->id = state_next_version();
  // A host op that runs another plan of the group gets an error, not a deadlock.
  group->turn = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  group->transport = *transport;
  if (transport->context_size) memcpy(group->context, transport->context, transport->context_size);
  return group;
}

// No collective can be cancelled, so a group that gave one up keeps its memory to the end.
static _Atomic(plan_group *) given_up;

static void release(void *kept) {
  plan_group *group = kept;
  if (atomic_fetch_sub(&group->references, 1) > 1) return;
  pthread_mutex_destroy(&group->turn);
  if (group->gave_up)
    group->next_given_up = atomic_exchange(&given_up, group);
  else
    free_memory(group);
}

plan_group *group_keep(arena *a, plan_group *group) {
  atomic_fetch_add(&group->references, 1);
  arena_defer(a, release, group);
  return group;
}

void plan_group_free(plan_group *group) {
  if (!group) return;
  pthread_mutex_lock(&group->turn);
  if (group->transport.size > 1 && !group->closed) {
    group->failure.code = PLAN_OK;
    group_do(group, &(collective){{BALLOT_LEAVING}}, NULL);
  }
  group->closed = true;
  error_set(&group->failure, PLAN_INVALID_ARGUMENT, "run: the plan's group has been freed");
  if (group->nccl) group->release_nccl(group->nccl);
  if (group->transport.release) group->transport.release(group->context);
  pthread_mutex_unlock(&group->turn);
  release(group);
}
