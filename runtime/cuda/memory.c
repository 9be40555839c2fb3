// The public calls on a GPU and its memory.
#include "runtime/cuda/device.h"
#include "runtime/state/borrow.h"

#include <gradplan/device.h>

plan_status plan_device_describe(int32_t device, plan_device_info *out_info, plan_error *err) {
  if (!out_info) return error_set(err, PLAN_INVALID_ARGUMENT, "device: `out_info` is NULL");
  int handle = 0;
  plan_status status = cuda_find_device(device, &handle, err);
  if (status != PLAN_OK) return status;
  *out_info = (plan_device_info){.driver_version = cuda_driver_version()};
  return CUDA_CALL(err, DeviceGetName, out_info->name, sizeof out_info->name, handle);
}

static plan_status enter(int32_t ordinal, plan_error *err) {
  const cuda_device *device;
  plan_status status = cuda_device_open(ordinal, &device, err);
  return status == PLAN_OK ? cuda_enter(device, err) : status;
}

void *plan_device_alloc(int32_t device, size_t bytes, plan_error *err) {
  void *memory = NULL;
  if (enter(device, err) == PLAN_OK) cuda_leave(cuda_allocate(bytes, &memory, err), err);
  return memory;
}

void plan_device_free(int32_t device, void *memory) {
  if (!memory || enter(device, NULL) != PLAN_OK) return;
  cuda_release(memory);
  cuda_leave(PLAN_OK, NULL);
}

plan_status plan_device_copy(int32_t device, void *to, const void *from, size_t bytes,
                             plan_error *err) {
  if (bytes && (!to || !from))
    return error_set(err, PLAN_INVALID_ARGUMENT, "device: one side of a copy is NULL");
  plan_status status = enter(device, err);
  if (status != PLAN_OK) return status;
  cu_stream stream = NV_CU_STREAM_PER_THREAD; // NOLINT(performance-no-int-to-ptr)
  status = CUDA_CALL(err, MemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, stream);
  if (status == PLAN_OK) status = CUDA_CALL(err, StreamSynchronize, stream);
  return cuda_leave(status, err);
}

plan_status plan_state_borrow_device(plan_state *state, const char *name, plan_dtype dtype,
                                     plan_shape shape, int32_t device, uint64_t address,
                                     plan_error *err) {
  const cuda_device *gpu;
  void *data = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
  plan_status status = cuda_device_open(device, &gpu, err);
  if (status == PLAN_OK && name && address % CUDA_ALIGNMENT)
    status =
        error_set(err, PLAN_INVALID_ARGUMENT,
                  "borrow: the data of \"%s\" is not aligned to %d bytes", name, CUDA_ALIGNMENT);
  if (status == PLAN_OK && name && data && (status = cuda_enter(gpu, err)) == PLAN_OK)
    status = cuda_leave(cuda_check_place(gpu, "borrow", name, data, true, err), err);
  if (status != PLAN_OK) return status;
  return state_borrow_on_device(state, name, &(ir_type){dtype, shape}, &gpu->base, data, err);
}
