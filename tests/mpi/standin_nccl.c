// A stand-in for NCCL, on the stand-in CUDA driver (tests/cuda/standin/). Its ranks are those of
// MPI_COMM_WORLD. As with all work there, a collective happens only when a stream needs it, so one
// that no event orders gives wrong results. It insists that the ranks make the same calls.
#include "tests/cuda/standin/standin.h"

#include <mpi.h>
#include <nccl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

struct ncclComm {
  MPI_Comm ranks;
  int rank, count;
  CUcontext context;
  bool aborted; // it is never freed, because work in a stream may still look here
};

typedef enum kind { BROADCAST, ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER } kind;

typedef struct operation {
  struct {
    long kind, count, type, op, root;
  } call; // the same on all ranks
  CUdeviceptr from, to;
  ncclComm_t comm;
} operation;

static ncclResult_t refuse(const char *why) {
  standin_complain(CUDA_ERROR_INVALID_VALUE, "NCCL: %s", why);
  return ncclInvalidArgument;
}

static bool same_everywhere(MPI_Comm ranks, const void *bytes, int size) {
  char first[sizeof(ncclUniqueId)];
  MPI_Bcast(memcpy(first, bytes, (size_t)size), size, MPI_BYTE, 0, ranks);
  return memcmp(first, bytes, (size_t)size) == 0;
}

// ---- Communicators ----

const char *ncclGetErrorString(ncclResult_t result) {
  return result ? "the stand-in refused" : "no error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  return getrandom(uniqueId, sizeof *uniqueId, 0) == sizeof *uniqueId ? ncclSuccess
                                                                      : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
  struct ncclComm made = {0};
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &made.ranks);
  MPI_Comm_rank(made.ranks, &made.rank);
  MPI_Comm_size(made.ranks, &made.count);
  if (made.rank != rank || made.count != nranks) return refuse("the ranks are misnumbered");
  if (!same_everywhere(made.ranks, &commId, sizeof commId) ||
      memcmp(&commId, &(ncclUniqueId){0}, sizeof commId) == 0)
    return refuse("the ranks do not share an id from ncclGetUniqueId");
  if (standin_begin(__func__, true) != CUDA_SUCCESS) return ncclUnhandledCudaError;
  cuCtxGetCurrent(&made.context);
  standin_end();
  *comm = malloc(sizeof made);
  if (!*comm) return ncclSystemError;
  **comm = made;
  standin()->live_objects++;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  *asyncError = ncclSuccess;
  return comm->aborted ? refuse("the communicator has been freed") : ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm->aborted) return refuse("the communicator has been freed");
  comm->aborted = true;
  standin()->live_objects--;
  return ncclSuccess;
}

// ---- Collectives ----

static MPI_Datatype type_of(long type) {
  switch (type) {
  case ncclUint8: return MPI_UINT8_T;
  case ncclInt8: return MPI_INT8_T;
  case ncclUint32: return MPI_UINT32_T;
  case ncclUint64: return MPI_UINT64_T;
  case ncclInt32: return MPI_INT32_T;
  case ncclInt64: return MPI_INT64_T;
  case ncclFloat32: return MPI_FLOAT;
  case ncclFloat64: return MPI_DOUBLE;
  default: return MPI_DATATYPE_NULL;
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature
static void add_bytes(void *from, void *to, int *count, MPI_Datatype *type) {
  (void)type;
  for (int i = 0; i < *count; i++) ((uint8_t *)to)[i] += ((uint8_t *)from)[i];
}

// Open MPI's vector code saturates a sum of bytes, where NCCL's wraps.
static MPI_Op op_of(long op, long type) {
  static MPI_Op wrapping;
  static bool is_made;
  if (!is_made) is_made = MPI_Op_create(add_bytes, true, &wrapping) == MPI_SUCCESS;
  if (op == ncclSum && (type == ncclInt8 || type == ncclUint8)) return wrapping;
  return op == ncclSum ? MPI_SUM : op == ncclMax ? MPI_MAX : op == ncclMin ? MPI_MIN : MPI_OP_NULL;
}

static size_t share_bytes(const operation *o) {
  int size = 0;
  MPI_Type_size(type_of(o->call.type), &size);
  return (size_t)o->call.count * (size_t)size;
}

static size_t bytes_of(const operation *o, kind whole_for) {
  return share_bytes(o) * (o->call.kind == whole_for ? (size_t)o->comm->count : 1);
}

static CUresult perform(const void *data) {
  const operation *o = data;
  MPI_Comm ranks = o->comm->ranks;
  if (o->comm->aborted) return CUDA_SUCCESS;
  if (!same_everywhere(ranks, &o->call, sizeof o->call))
    return standin_complain(CUDA_ERROR_LAUNCH_FAILED, "NCCL: the ranks made different calls");
  size_t sent = bytes_of(o, REDUCE_SCATTER);
  void *from = standin_reach(o->from, sent), *to = standin_reach(o->to, bytes_of(o, ALL_GATHER));
  void *copy = from && to ? malloc(sent) : NULL;
  if (!copy) return CUDA_ERROR_ILLEGAL_ADDRESS;
  memcpy(copy, from, sent);
  int count = (int)o->call.count;
  MPI_Datatype type = type_of(o->call.type);
  switch (o->call.kind) {
  case BROADCAST: MPI_Bcast(memcpy(to, copy, sent), count, type, (int)o->call.root, ranks); break;
  case ALL_REDUCE:
    MPI_Allreduce(copy, to, count, type, op_of(o->call.op, o->call.type), ranks);
    break;
  case REDUCE_SCATTER:
    MPI_Reduce_scatter_block(copy, to, count, type, op_of(o->call.op, o->call.type), ranks);
    break;
  default: MPI_Allgather(copy, count, type, to, count, type, ranks); break;
  }
  free(copy);
  return CUDA_SUCCESS;
}

// The buffers are apart, or lie just as nccl.h says that they do for working in place.
static bool is_well_placed(const operation *o) {
  size_t own = (size_t)o->comm->rank * share_bytes(o);
  if (o->from + bytes_of(o, REDUCE_SCATTER) <= o->to || o->to + bytes_of(o, ALL_GATHER) <= o->from)
    return true;
  return o->from + (o->call.kind == REDUCE_SCATTER ? own : 0) ==
         o->to + (o->call.kind == ALL_GATHER ? own : 0);
}

static ncclResult_t submit(const char *name, operation o, const void *from, void *to,
                           cudaStream_t stream) {
  o.from = (uintptr_t)from;
  o.to = (uintptr_t)to;
  CUcontext current = NULL;
  cuCtxGetCurrent(&current);
  if (o.comm->aborted || o.comm->context != current)
    return refuse("the communicator has been freed, or is of another context");
  if (type_of(o.call.type) == MPI_DATATYPE_NULL || op_of(o.call.op, o.call.type) == MPI_OP_NULL)
    return refuse("an unexpected type or operation");
  if (!is_well_placed(&o)) return refuse("the buffers overlap");
  if (standin_begin(name, false) != CUDA_SUCCESS) return ncclUnhandledCudaError;
  CUresult status = standin_enqueue(stream, perform, &o, sizeof o);
  standin_end();
  return status == CUDA_SUCCESS ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  operation o = {{BROADCAST, (long)count, datatype, ncclSum, root}, .comm = comm};
  return submit(__func__, o, sendbuff, recvbuff, stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  operation o = {{ALL_REDUCE, (long)count, datatype, op}, .comm = comm};
  return submit(__func__, o, sendbuff, recvbuff, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  operation o = {{REDUCE_SCATTER, (long)recvcount, datatype, op}, .comm = comm};
  return submit(__func__, o, sendbuff, recvbuff, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  operation o = {{ALL_GATHER, (long)sendcount, datatype, ncclSum}, .comm = comm};
  return submit(__func__, o, sendbuff, recvbuff, stream);
}
