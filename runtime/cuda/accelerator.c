// A GPU as the rest of the runtime sees it, which knows nothing of contexts.
#include "runtime/cuda/run.h"
#include "runtime/system/fork.h"

static plan_status allocate(const accelerator *device, size_t bytes, void **out_memory,
                            plan_error *err) {
  plan_status status = cuda_enter(cuda_device_of(device), err);
  if (status != PLAN_OK) return status;
  void *memory = NULL;
  status = cuda_leave(cuda_allocate(bytes, &memory, err), err);
  if (status == PLAN_OK)
    *out_memory = memory;
  else
    device->release(device, memory);
  return status;
}

static void release(const accelerator *device, void *memory) {
  if (!memory || cuda_enter(cuda_device_of(device), NULL) != PLAN_OK) return;
  cuda_release(memory);
  cuda_leave(PLAN_OK, NULL);
}

// Not cuMemcpyHtoD, which may return while pageable memory is still on its way.
static plan_status transfer(const accelerator *device, void *to, const void *from, size_t bytes,
                            bool to_device, plan_error *err) {
  plan_status status = cuda_enter(cuda_device_of(device), err);
  if (status != PLAN_OK) return status;
  cu_stream stream = NV_CU_STREAM_PER_THREAD;
  status =
      cuda_copy(to, from, (int64_t)bytes, to_device ? COPY_TO_DEVICE : COPY_TO_HOST, stream, err);
  if (status == PLAN_OK) status = CUDA_CALL(err, StreamSynchronize, stream);
  return cuda_leave(status, err);
}

static const accelerator operations = {.allocate = allocate,
                                       .release = release,
                                       .transfer = transfer,
                                       .open = cuda_runner_open,
                                       .close = cuda_runner_close,
                                       .run = cuda_run,
                                       .can_queue = cuda_can_queue,
                                       .wait = cuda_finish,
                                       .step = cuda_step,
                                       .copy = cuda_step_copy,
                                       .read_flag = cuda_read_flag};

// Releasing the context with the last plan would destroy it, and making it again takes a good part
// of a second.
plan_status cuda_device_open(int ordinal, const cuda_device **out_device, plan_error *err) {
  static cuda_device devices[CUDA_MOST_DEVICES];
  static fork_mutex opening;
  int handle = 0;
  plan_status status = cuda_find_device(ordinal, &handle, err);
  if (status != PLAN_OK) return status;
  cuda_device *device = &devices[ordinal];
  fork_mutex_lock(&opening);
  if (!device->context) {
    cu_context context = NULL;
    status = CUDA_CALL(err, DevicePrimaryCtxRetain, &context, handle);
    if (status == PLAN_OK) *device = (cuda_device){operations, ordinal, context};
  }
  fork_mutex_unlock(&opening);
  *out_device = device;
  return status;
}
