// The inside of a group: a queue of collectives, and the votes that keep its ranks in step.
//
// Before each collective, every rank casts a ballot that says where it is. A rank that has failed
// casts one more, which says so. The next vote, wherever the others have got to, is therefore the
// last that any of them waits for, and no data moves unless all are at the same place.
#ifndef RUNTIME_COLLECTIVES_GROUP_H
#define RUNTIME_COLLECTIVES_GROUP_H

#include "ir/base/arena.h"
#include "ir/op.h"

#include <gradplan/distributed.h>
#include <pthread.h>

// With this many collectives unfinished, starting another waits for them.
#define GROUP_QUEUE 64

typedef enum ballot_choice {
  BALLOT_GO,
  BALLOT_WAITING, // this rank only asks whether any has failed; the others cast theirs again
  BALLOT_FAILED,
  BALLOT_LEAVING
} ballot_choice;

typedef struct ballot {
  uint64_t choice;
  uint64_t plan, place; // the same on all ranks, or the vote fails
  uint64_t note;        // may differ: see group_notes_agree
} ballot;

// A vote, and then a collective on `data` unless that has no bytes.
typedef struct collective {
  ballot ballot;
  ir_op op; // ALL_SUM, ALL_MAX, ALL_MIN or BROADCAST
  plan_dtype dtype;
  int32_t root;
  char *data;
  int64_t bytes; // of a reduction: a multiple of MEM_ALIGNMENT for each rank
} collective;

// What the transport is doing for the first collective of the queue.
typedef enum group_stage { STAGE_IDLE, STAGE_VOTE, STAGE_SCATTER, STAGE_DELIVER } group_stage;

struct plan_group {
  _Atomic int references;
  uint64_t id;          // never used twice in a process
  pthread_mutex_t turn; // held through a run. It guards the rest
  plan_transport transport;
  void *context;

  collective queue[GROUP_QUEUE];
  int first, queued;
  group_stage stage;
  int64_t finished_bytes; // of the first collective
  ballot *ballots;        // by rank
  char *scratch;
  plan_error told; // the reason that a failed rank broadcasts
  _Atomic double timeout;
  bool gave_up; // on a collective, which may yet write to the group's memory
  struct plan_group *next_given_up;

  uint64_t runs;
  bool committed;         // the ranks have agreed that this run succeeds
  plan_error failure;     // of this run, as every rank knows it
  bool closed;            // a rank has left, or the transport has failed: `failure` stays
  struct nccl_link *nccl; // made by the first run on a GPU
  void (*release_nccl)(struct nccl_link *link);
};

// What the plans of a group, or of NULL, are cut for unless their options say.
int group_cores(const plan_group *group);
// Returns the group, which then lasts as long as `a`. Needs its guard.
plan_group *group_keep(arena *a, plan_group *group);

// ---- queue.c. Once the run has failed, these do nothing but return its error. ----

int64_t group_scratch_bytes(int ranks);

plan_status group_start(plan_group *group, const collective *work, plan_error *err);
// Moves the collectives on as far as they go without waiting.
void group_poll(plan_group *group);
plan_status group_wait(plan_group *group, plan_error *err);
// Starts one, and waits.
plan_status group_do(plan_group *group, const collective *work, plan_error *err);
// Whether all the ballots of the last vote had the same note.
bool group_notes_agree(const plan_group *group);
// Fails the run on all ranks. `err` gives this rank's reason, and gets the one that all report.
plan_status group_fail(plan_group *group, plan_error *err);

// ---- reduce.c ----

// Combines `ranks` consecutive parts of `bytes` into `out`, from the first to the last.
void group_reduce(ir_op op, plan_dtype dtype, void *out, const void *parts, int ranks,
                  int64_t bytes);

#endif
