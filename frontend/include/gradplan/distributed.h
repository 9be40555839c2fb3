// Running one program as several processes, the ranks of a group. <gradplan_mpi.h> makes groups.
//
// Every rank records the same entries, and runs their plans in the same order. A run succeeds on
// all ranks, or fails on all with the same error and changes no state.
#ifndef GRADPLAN_DISTRIBUTED_H
#define GRADPLAN_DISTRIBUTED_H

#include <gradplan/types.h>

PLAN_BEGIN_DECLS

// ---- Groups ----

typedef struct plan_group plan_group;

// This process's number, from 0, and how many there are. NULL is a process on its own.
PLAN_API int32_t plan_group_rank(const plan_group *group);
PLAN_API int32_t plan_group_size(const plan_group *group);
// How many seconds a rank waits for the others. Past that, its run fails with PLAN_IO_ERROR, and so
// does any later one. For a new group and for NULL it is GRADPLAN_GROUP_TIMEOUT, or else 1800.
PLAN_API double plan_group_timeout(const plan_group *group);
// INFINITY is no limit. Each rank has its own.
PLAN_API plan_status plan_group_set_timeout(plan_group *group, double seconds, plan_error *err);
// Leaves the group, once each other rank has also left or has begun a run. That run fails, and so
// does any later one of the group's plans. Accepts NULL.
PLAN_API void plan_group_free(plan_group *group);

// ---- Data-parallel training ----

typedef struct plan_data_parallel_options {
  // Batch norms take their statistics over all ranks' batches. Without it, each rank normalizes by
  // its own, and the running statistics follow the mean of those.
  bool sync_batch_norm;
  // Collectives are started together once they come to this size. 0 chooses one.
  int64_t bucket_bytes;
  // Buffers whose names start with this are each rank's own, such as a carried hidden state.
  const char *local_prefix;
  uint64_t reserved[8];
} plan_data_parallel_options;

PLAN_API plan_data_parallel_options plan_data_parallel_options_default(void);

// Makes `entry` train one model on the shards that the ranks feed it. Call it before plan_lower,
// before or after the optimizer. Its runs keep the variables the same, bit for bit, on all ranks:
//   - a run that finds them new, or changed by the caller, starts from rank 0's;
//   - optimizers and plan_clip_by_norm get the mean of the ranks' gradients;
//   - a buffer that the ranks would set differently gets their mean, or if it is no float, their
//     largest value. For a param, that is an error of plan_lower's.
// Each rank draws its own random numbers, and fetches its own outputs. With a group of one, or
// NULL, the entry is as it was. Returns the graph's status. Nothing of `options` is kept.
PLAN_API plan_status plan_data_parallel(plan_entry *entry, plan_group *group,
                                        const plan_data_parallel_options *options);
// Makes the entry's collectives span `group`, and no more: each rank's variables are its own.
PLAN_API plan_status plan_entry_set_group(plan_entry *entry, plan_group *group);

// ---- Collectives ----
//
// They span the group of the entry that computes them; without one, this process alone. Derivatives
// are those of the sum of every rank's result.

typedef enum plan_reducer {
  PLAN_ALL_SUM = 0,
  PLAN_ALL_MEAN = 1, // for floats
  PLAN_ALL_MAX = 2,
  PLAN_ALL_MIN = 3
} plan_reducer;

// Combines the ranks' x, element by element. Every rank gets the same bits.
PLAN_API plan_value plan_all_reduce(plan_value x, plan_reducer reducer);
// The x of rank `root`.
PLAN_API plan_value plan_broadcast(plan_value x, int32_t root);
// The rank that runs the plan, as an i64 scalar.
PLAN_API plan_value plan_rank(plan_graph *g);

// ---- For the library that connects the ranks ----

// Three nonblocking collectives with MPI's meanings, on at most 2^30 bytes. One is under way at a
// time. Calls come from the thread that runs a plan, and never from two at once.
typedef struct plan_transport {
  int32_t rank, size;
  const void *context; // `context_size` bytes are copied, and each function is given the copy
  size_t context_size;
  // `parts` has `bytes` for each rank, in order. This rank's are filled in, and it gets the rest.
  plan_status (*all_gather)(void *context, void *parts, size_t bytes, plan_error *err);
  // Part r of `parts` goes to rank r, and part r of `out_parts` comes from it.
  plan_status (*all_to_all)(void *context, const void *parts, void *out_parts, size_t bytes,
                            plan_error *err);
  plan_status (*broadcast)(void *context, void *data, size_t bytes, int32_t root, plan_error *err);
  // Moves the collective on, to its end if `wait` is set, and says whether it has ended. Under a
  // timeout it is polled instead, and may be given up: `release` is then the next call.
  plan_status (*progress)(void *context, bool wait, bool *out_done, plan_error *err);
  void (*release)(void *context); // may be NULL
  // What plan_options.cores = 0 means in the group. It must be the same on all ranks, as the least
  // of their plan_default_cores is. 0 is 8, or plan_default_cores for a group of one.
  int64_t cores;
  uint64_t reserved[7];
} plan_transport;

// A group to free with plan_group_free, or NULL. Either way it takes over releasing the transport.
// A group of one calls no other function.
PLAN_API plan_group *plan_group_new(const plan_transport *transport, plan_error *err);

PLAN_END_DECLS

#endif
