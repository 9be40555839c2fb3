#include "runtime/cuda/nccl.h"

#include "runtime/collectives/group.h"
#include "runtime/collectives/ranks.h"
#include "runtime/cuda/run.h"

#include <sched.h>
#include <string.h>

// A rank that waits for its device asks after the others once in this many queries, some tens of
// milliseconds. A collective never ends if another rank's device has failed.
#define QUERIES_A_VOTE 20000

typedef struct nccl_link {
  const cuda_device *device;
  nccl_comm communicator;
  cu_stream stream;
  cu_event ready, done; // the run's stream has made a bucket; this stream has finished its work
} nccl_link;

// ---- The communicator ----

// Aborting ends whatever is under way, and waits for no other rank.
static void release_link(nccl_link *link) {
  if (cuda_enter(link->device, NULL) == PLAN_OK) {
    if (link->communicator) nccl.CommAbort(link->communicator);
    if (link->stream) cu.StreamDestroy(link->stream);
    if (link->ready) cu.EventDestroy(link->ready);
    if (link->done) cu.EventDestroy(link->done);
    cuda_leave(PLAN_OK, NULL);
  }
  mem_free(link);
}

// Each rank gives its device's UUID in a slot of its own, and all come to the same answer.
static plan_status require_own_devices(const plan_t *plan, const cuda_device *device,
                                       plan_error *err) {
  plan_group *group = plan->ranks->group;
  size_t ranks = (size_t)plan_group_size(group);
  char(*slots)[MEM_ALIGNMENT] = mem_alloc_zero(ranks * sizeof *slots);
  if (!slots) return error_out_of_memory(err, ranks * sizeof *slots);
  int handle = 0;
  plan_status status = cuda_find_device(device->ordinal, &handle, err);
  if (status == PLAN_OK)
    status = CUDA_CALL(err, DeviceGetUuid, (cu_uuid *)slots[plan_group_rank(group)], handle);
  collective sharing = {{BALLOT_GO, plan->ranks->fingerprint, PLACE_CONNECT},
                        OP_ALL_MAX,
                        PLAN_U8,
                        .data = *slots,
                        .bytes = (int64_t)(ranks * sizeof *slots)};
  if (status == PLAN_OK) status = group_do(group, &sharing, err);
  for (size_t i = 1; status == PLAN_OK && i < ranks; i++)
    for (size_t j = 0; status == PLAN_OK && j < i; j++)
      if (memcmp(slots[i], slots[j], sizeof(cu_uuid)) == 0)
        status = error_set(err, PLAN_INVALID_ARGUMENT,
                           "run: ranks %zu and %zu use the same GPU, which NCCL forbids: give each "
                           "its own plan_options.device",
                           j, i);
  mem_free(slots);
  return status;
}

static plan_status open_link(const plan_t *plan, nccl_link *link, plan_error *err) {
  plan_group *group = plan->ranks->group;
  nccl_id id = {0};
  plan_status status = require_own_devices(plan, link->device, err);
  if (status == PLAN_OK)
    status = CUDA_CALL(err, StreamCreate, &link->stream, NV_CU_STREAM_NON_BLOCKING);
  if (status == PLAN_OK)
    status = CUDA_CALL(err, EventCreate, &link->ready, NV_CU_EVENT_DISABLE_TIMING);
  if (status == PLAN_OK)
    status = CUDA_CALL(err, EventCreate, &link->done, NV_CU_EVENT_DISABLE_TIMING);
  if (status == PLAN_OK && plan_group_rank(group) == 0) status = NCCL_CALL(err, GetUniqueId, &id);
  collective sending = {{BALLOT_GO, plan->ranks->fingerprint, PLACE_CONNECT},
                        OP_BROADCAST,
                        .data = id.bytes,
                        .bytes = sizeof id};
  if (status == PLAN_OK) status = group_do(group, &sending, err);
  if (status != PLAN_OK) return status;
  nccl_comm made = NULL;
  status = NCCL_CALL(err, CommInitRank, &made, plan_group_size(group), id, plan_group_rank(group));
  if (status != PLAN_OK) return status;
  link->communicator = made;
  return ranks_vote(plan, PLACE_CONNECT, err); // so that all keep their links, or none does
}

plan_status nccl_connect(plan_runner *r, plan_error *err) {
  plan_group *group = r->plan->ranks->group;
  const cuda_device *device = r->on_device->loaded->device;
  if (group->nccl && group->nccl->device != device)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "run: the plan is on device %d, but this rank of its group uses device %d",
                     device->ordinal, group->nccl->device->ordinal);
  if (group->nccl) return PLAN_OK;
  nccl_link *link = mem_alloc(sizeof *link);
  if (!link) return error_out_of_memory(err, sizeof *link);
  *link = (nccl_link){device};
  plan_status status = open_link(r->plan, link, err);
  if (status == PLAN_OK) {
    group->nccl = link;
    group->release_nccl = release_link;
  } else {
    release_link(link);
  }
  return status;
}

// ---- Steps ----

static plan_status follow(cu_stream follower, cu_stream leader, cu_event event, plan_error *err) {
  plan_status status = CUDA_CALL(err, EventRecord, event, leader);
  return status == PLAN_OK ? CUDA_CALL(err, StreamWaitEvent, follower, event, 0) : status;
}

// A bucket has elements of 1, 4 or 8 bytes.
static unsigned type_of(plan_dtype dtype) {
  int bits = dtype_bits(dtype);
  if (dtype_is_float(dtype)) return bits == 64 ? NV_ncclFloat64 : NV_ncclFloat32;
  if (dtype_is_signed(dtype))
    return bits == 64 ? NV_ncclInt64 : bits == 32 ? NV_ncclInt32 : NV_ncclInt8;
  return bits == 64 ? NV_ncclUint64 : bits == 32 ? NV_ncclUint32 : NV_ncclUint8;
}

// As on the host, each element is reduced by one rank and copied to the rest.
static plan_status exchange(const plan_group *group, const sched_collective *what, char *bucket,
                            plan_error *err) {
  const nccl_link *link = group->nccl;
  unsigned type = type_of(what->type.dtype);
  size_t count = (size_t)shape_count(&what->type.shape);
  if (what->op == OP_BROADCAST)
    return NCCL_CALL(err, Broadcast, bucket, bucket, count, type, what->root, link->communicator,
                     link->stream);
  unsigned op = what->op == OP_ALL_SUM   ? NV_ncclSum
                : what->op == OP_ALL_MAX ? NV_ncclMax
                                         : NV_ncclMin;
  size_t share = count / (size_t)plan_group_size(group);
  char *own = bucket + (size_t)plan_group_rank(group) * share * plan_dtype_size(what->type.dtype);
  plan_status status =
      NCCL_CALL(err, ReduceScatter, bucket, own, share, type, op, link->communicator, link->stream);
  if (status != PLAN_OK) return status;
  return NCCL_CALL(err, AllGather, own, bucket, share, type, link->communicator, link->stream);
}

// The number of a failed check is in the low half of the status word. The high half gets the
// largest on any rank, so that the word stops every rank's writes, and still says who failed.
static plan_status share_status(const nccl_link *link, int32_t *halves, plan_error *err) {
  return NCCL_CALL(err, AllReduce, halves, halves + 1, 1, NV_ncclInt32, NV_ncclMax,
                   link->communicator, link->stream);
}

static plan_status enqueue(const void *context, void *const *tensors, void *stream,
                           plan_error *err) {
  const ranks_step *step = context;
  const plan_group *group = step->plan->ranks->group;
  const nccl_link *link = group->nccl;
  sched_action action = step->what.action;
  plan_status status = PLAN_OK;
  if (action != ACTION_WAIT) {
    status = follow(link->stream, stream, link->ready, err);
    if (status == PLAN_OK) status = ranks_vote(step->plan, step->place, err);
    if (status != PLAN_OK) return status;
    status = action == ACTION_START ? exchange(group, &step->what, tensors[0], err)
                                    : share_status(link, tensors[0], err);
  }
  return status == PLAN_OK && action != ACTION_START ? follow(stream, link->stream, link->done, err)
                                                     : status;
}

void nccl_load(plan_t *plan) {
  plan_error err;
  if (cuda_open_nccl(&err) != PLAN_OK) arena_fail_with(&plan->arena, &err);
  for (int i = 0; i < plan->image->steps.count; i++) {
    host_call *call =
        plan->steps[i].kind == RUN_HOST ? (host_call *)&plan->hosts[plan->steps[i].code] : NULL;
    if (call && ranks_is_step(call)) call->enqueue = enqueue;
  }
}

// ---- Ending ----

// A fault of the network ends no kernel. Only aborting the communicator does.
static plan_status check_network(const nccl_link *link, plan_error *err) {
  unsigned result = 0;
  plan_status status =
      link ? NCCL_CALL(err, CommGetAsyncError, link->communicator, &result) : PLAN_OK;
  if (status != PLAN_OK || result == NV_ncclInProgress) return status;
  return cuda_check_nccl(result, "a collective of NCCL's", err);
}

plan_status nccl_wait(plan_runner *r, plan_error *err) {
  unsigned result;
  for (int64_t queries = 1;
       (result = cu.StreamQuery(r->on_device->stream)) == NV_CUDA_ERROR_NOT_READY; queries++) {
    sched_yield();
    if (queries % QUERIES_A_VOTE != 0) continue;
    plan_group *group = r->plan->ranks->group;
    plan_status status = check_network(group->nccl, err);
    if (status == PLAN_OK) status = group_do(group, &(collective){{BALLOT_WAITING}}, err);
    if (status != PLAN_OK) return status;
  }
  if (result != 0) return cuda_check(result, "cuStreamQuery", err);
  bool any_failed = r->status[0] != 0;
  r->status[0] &= UINT32_MAX;
  // The rank that failed is about to say why.
  return any_failed && r->status[0] == 0 ? ranks_vote(r->plan, PLACE_END, err) : PLAN_OK;
}

plan_status nccl_finish(plan_runner *r, plan_status status, plan_error *err) {
  plan_group *group = r->plan->ranks->group;
  status = status == PLAN_OK ? ranks_vote(r->plan, PLACE_END, err) : group_fail(group, err);
  group->committed = true;
  if (status == PLAN_OK || !group->nccl) return status;
  if (status == PLAN_DEVICE_ERROR || group->closed) {
    // A collective may lack a rank. The group's next run makes another communicator.
    release_link(group->nccl);
    group->nccl = NULL;
  } else {
    cu.StreamSynchronize(group->nccl->stream); // it is working on the runner's memory
  }
  return status;
}
