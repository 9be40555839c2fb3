// Works through a group's collectives in order, one nonblocking call of the transport at a time.
//
// A reduction goes a piece at a time. Each rank is sent everyone's values for its own share of the
// piece, combines them in rank order, and sends the result to all. An element is thus computed once
// and then copied, so all ranks hold the same bits; MPI_Allreduce does not promise that. It moves
// as many bytes as a ring does.
#include "runtime/collectives/group.h"
#include "runtime/profile.h"

#include <math.h>
#include <sched.h>

// The most that one call moves. Larger pieces take fewer polls to finish, and more scratch memory.
#define PIECE_BYTES (8 << 20)
// A rank that has waited this long lets others have its core between polls.
#define SPINNING_SECONDS 1e-4

int64_t group_scratch_bytes(int ranks) {
  return round_up(PIECE_BYTES, ranks * (int64_t)MEM_ALIGNMENT);
}

// ---- Failing ----

static bool has_failed(const plan_group *group) { return group->failure.code != PLAN_OK; }

// After the transport's own failure, nothing is known of the other ranks.
static bool check(plan_group *group, plan_status status, const plan_error *cause) {
  if (status == PLAN_OK) return true;
  error_set(&group->failure, status, "rank %d: %s", group->transport.rank, cause->message);
  group->closed = true;
  return false;
}

// Waits for the end of the transport's call.
static plan_status finish_call(plan_group *group, plan_error *err) {
  double timeout = group->timeout, start = profile_now();
  for (;;) {
    bool done = false;
    plan_status status = group->transport.progress(group->context, isinf(timeout), &done, err);
    if (status != PLAN_OK || done) return status;
    double waited = profile_now() - start;
    if (waited > timeout) break;
    if (waited > SPINNING_SECONDS) sched_yield();
  }
  group->gave_up = true;
  return error_set(err, PLAN_IO_ERROR,
                   "timed out after waiting %lld ms for the other ranks (see "
                   "plan_group_set_timeout and GRADPLAN_GROUP_TIMEOUT)",
                   (long long)(1e3 * timeout));
}

// `reason` counts only on that rank.
static void learn_reason(plan_group *group, int rank, const plan_error *reason) {
  const plan_transport *t = &group->transport;
  plan_error *told = &group->told, err = {0};
  *told = reason ? *reason : err;
  if (check(group, t->broadcast(group->context, told, sizeof *told, rank, &err), &err) &&
      check(group, finish_call(group, &err), &err))
    error_set(&group->failure, told->code, "rank %d: %.*s", rank, (int)sizeof told->message,
              told->message);
}

// ---- Voting ----

static int first_to_choose(const plan_group *group, ballot_choice choice) {
  for (int rank = 0; rank < group->transport.size; rank++)
    if (group->ballots[rank].choice == choice) return rank;
  return -1;
}

// Every rank sees the same ballots, and so comes to the same error. Returns whether this rank's
// ballot has been answered.
static bool count_ballots(plan_group *group, const collective *own) {
  int left = first_to_choose(group, BALLOT_LEAVING), failed = first_to_choose(group, BALLOT_FAILED);
  if (left >= 0) {
    error_set(&group->failure, PLAN_IO_ERROR, "run: rank %d has left the group", left);
    group->closed = true;
  } else if (failed >= 0) {
    learn_reason(group, failed, own->ballot.choice == BALLOT_FAILED ? (void *)own->data : NULL);
  } else if (first_to_choose(group, BALLOT_WAITING) >= 0) {
    return own->ballot.choice == BALLOT_WAITING;
  }
  for (int rank = 1; rank < group->transport.size && !has_failed(group); rank++) {
    if (group->ballots[rank].plan != group->ballots[0].plan)
      error_set(&group->failure, PLAN_INVALID_ARGUMENT,
                "run: the plans of ranks 0 and %d differ, in their graphs (batch sizes included), "
                "their options or their kind of processor",
                rank);
    else if (group->ballots[rank].place != group->ballots[0].place)
      error_set(&group->failure, PLAN_INVALID_ARGUMENT,
                "run: ranks 0 and %d came to different collectives; a cond or while around one "
                "needs the same condition on all ranks",
                rank);
  }
  return true;
}

bool group_notes_agree(const plan_group *group) {
  for (int rank = 1; rank < group->transport.size; rank++)
    if (group->ballots[rank].note != group->ballots[0].note) return false;
  return true;
}

// ---- The stages of the first collective ----

static int64_t piece_bytes(const plan_group *group, const collective *work) {
  return min_i64(work->bytes - group->finished_bytes, group_scratch_bytes(group->transport.size));
}

static plan_status cast_ballot(plan_group *group, const collective *work, plan_error *err) {
  group->stage = STAGE_VOTE;
  group->finished_bytes = 0;
  group->ballots[group->transport.rank] = work->ballot;
  return group->transport.all_gather(group->context, group->ballots, sizeof(ballot), err);
}

static plan_status begin_piece(plan_group *group, const collective *work, plan_error *err) {
  const plan_transport *t = &group->transport;
  char *piece = work->data + group->finished_bytes;
  size_t bytes = (size_t)piece_bytes(group, work);
  group->stage = work->op == OP_BROADCAST ? STAGE_DELIVER : STAGE_SCATTER;
  return work->op == OP_BROADCAST
             ? t->broadcast(group->context, piece, bytes, work->root, err)
             : t->all_to_all(group->context, piece, group->scratch, bytes / (size_t)t->size, err);
}

static plan_status reduce_own_share(plan_group *group, const collective *work, plan_error *err) {
  const plan_transport *t = &group->transport;
  char *piece = work->data + group->finished_bytes;
  int64_t share = piece_bytes(group, work) / t->size;
  group_reduce(work->op, work->dtype, piece + t->rank * share, group->scratch, t->size, share);
  group->stage = STAGE_DELIVER;
  return t->all_gather(group->context, piece, (size_t)share, err);
}

// The transport has finished a stage. Begins the next, if there is one.
static plan_status advance(plan_group *group, plan_error *err) {
  const collective *work = &group->queue[group->first];
  switch (group->stage) {
  case STAGE_IDLE: return cast_ballot(group, work, err);
  case STAGE_VOTE:
    if (!count_ballots(group, work)) return cast_ballot(group, work, err);
    break;
  case STAGE_SCATTER: return reduce_own_share(group, work, err);
  case STAGE_DELIVER: group->finished_bytes += piece_bytes(group, work); break;
  }
  if (!has_failed(group) && group->finished_bytes < work->bytes)
    return begin_piece(group, work, err);
  group->stage = STAGE_IDLE;
  group->first = (group->first + 1) % GROUP_QUEUE;
  group->queued--;
  return PLAN_OK;
}

static void work_through(plan_group *group, bool wait) {
  plan_error err;
  err.message[0] = '\0';
  while (group->queued > 0 && !has_failed(group)) {
    bool done = true;
    plan_status status = group->stage == STAGE_IDLE ? PLAN_OK
                         : wait                     ? finish_call(group, &err)
                                : group->transport.progress(group->context, false, &done, &err);
    if (!check(group, status, &err)) break;
    if (!done) return;
    check(group, advance(group, &err), &err);
  }
  group->queued = 0;
}

// ---- The queue ----

static plan_status outcome(const plan_group *group, plan_error *err) {
  return has_failed(group) ? error_copy(err, &group->failure) : PLAN_OK;
}

plan_status group_start(plan_group *group, const collective *work, plan_error *err) {
  if (group->queued == GROUP_QUEUE) work_through(group, true);
  group->queue[(group->first + group->queued++) % GROUP_QUEUE] = *work;
  work_through(group, false);
  return outcome(group, err);
}

void group_poll(plan_group *group) {
  if (group->queued > 0) work_through(group, false);
}

plan_status group_wait(plan_group *group, plan_error *err) {
  work_through(group, true);
  return outcome(group, err);
}

plan_status group_do(plan_group *group, const collective *work, plan_error *err) {
  group_start(group, work, NULL);
  return group_wait(group, err);
}

// The collectives that this rank has started go first: the others may be part of the way through.
plan_status group_fail(plan_group *group, plan_error *err) {
  plan_error reason = *err;
  return group_do(group, &(collective){{BALLOT_FAILED}, .data = (char *)&reason}, err);
}
