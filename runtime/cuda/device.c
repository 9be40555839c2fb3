#include "runtime/cuda/device.h"

#include "runtime/cuda/backend.h"

#include <pthread.h>
#include <unistd.h>

// ---- The driver ----

static plan_error start_failure;
static int device_count;
static pid_t started_in;

// One NVRTC and one cuBLAS serve all the devices.
static void expect_architectures(void) {
  for (int ordinal = 0; ordinal < device_count; ordinal++) {
    int handle = 0, major = 0, minor = 0;
    if (!cu.DeviceGet(&handle, ordinal) &&
        !cu.DeviceGetAttribute(&major, NV_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle) &&
        !cu.DeviceGetAttribute(&minor, NV_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle))
      cuda_expect_architecture(10 * major + minor);
  }
}

static void start_driver(void) {
  plan_error *err = &start_failure;
  if (cuda_open_driver(err) != PLAN_OK) return;
  started_in = getpid();
  unsigned result = cu.Init(0);
  if (result != NV_CUDA_ERROR_NO_DEVICE && cuda_check(result, "cuInit", err) == PLAN_OK)
    CUDA_CALL(err, DeviceGetCount, &device_count);
  if (err->code == PLAN_OK && device_count == 0)
    error_set(err, PLAN_UNAVAILABLE, "CUDA: there is no device: the driver finds no GPU");
  if (err->code != PLAN_OK) err->code = PLAN_UNAVAILABLE;
  expect_architectures();
}

static plan_status check_process(plan_error *err) {
  if (getpid() == started_in) return PLAN_OK;
  return error_set(err, PLAN_UNAVAILABLE,
                   "CUDA: the driver doesn't work in a child of fork once the parent has used it");
}

plan_status cuda_find_device(int ordinal, int *out_handle, plan_error *err) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_driver);
  plan_status status = start_failure.code ? error_copy(err, &start_failure) : check_process(err);
  if (status != PLAN_OK) return status;
  int count = (int)min_i64(device_count, CUDA_MOST_DEVICES);
  if (ordinal < 0 || ordinal >= count)
    return error_set(err, PLAN_UNAVAILABLE, "CUDA: there is no device %d; expected 0 to %d",
                     ordinal, count - 1);
  return CUDA_CALL(err, DeviceGet, out_handle, ordinal);
}

// ---- What a device is like ----

plan_status cuda_target_of_device(int device, cuda_target *out_target, plan_error *err) {
  int handle = 0, major = 0, minor = 0, l2_bytes = 0;
  const struct {
    unsigned attribute;
    int *value;
  } queries[] = {
      {NV_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
      {NV_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
      {NV_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &out_target->multiprocessors},
      {NV_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
       &out_target->threads_per_multiprocessor},
      {NV_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &out_target->shared_bytes},
      {NV_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &l2_bytes}};
  plan_status status = cuda_find_device(device, &handle, err);
  for (int i = 0; status == PLAN_OK && i < COUNT_OF(queries); i++)
    status = CUDA_CALL(err, DeviceGetAttribute, queries[i].value, queries[i].attribute, handle);
  out_target->arch = 10 * major + minor;
  out_target->l2_bytes = l2_bytes;
  return status;
}

cuda_target cuda_target_of_arch(int arch) {
  static const cuda_target usual[] = {
      {75, 40, 1024, 64 << 10, 4 << 20},      // T4
      {80, 108, 2048, 163 << 10, 40 << 20},   // A100
      {86, 72, 1536, 99 << 10, 6 << 20},      // A10
      {89, 142, 1536, 99 << 10, 96 << 20},    // L40S
      {90, 132, 2048, 227 << 10, 50 << 20},   // H100
      {100, 148, 2048, 227 << 10, 126 << 20}, // B200
      {120, 170, 1536, 99 << 10, 96 << 20},   // RTX 5090
  };
  int nearest = 0;
  while (nearest + 1 < COUNT_OF(usual) && usual[nearest + 1].arch <= arch) nearest++;
  cuda_target target = usual[nearest];
  target.arch = arch;
  return target;
}

// ---- The context ----

// While any of the host's threads captures a graph in the default mode, allocating or waiting on
// another fails, and spoils that capture, unless this other thread's own mode is relaxed.
static _Thread_local unsigned callers_capture_mode, entries;

plan_status cuda_enter(const cuda_device *device, plan_error *err) {
  plan_status status = check_process(err);
  if (status == PLAN_OK) status = CUDA_CALL(err, CtxPushCurrent, device->context);
  if (status != PLAN_OK || entries++ > 0) return status;
  callers_capture_mode = NV_CU_STREAM_CAPTURE_MODE_RELAXED;
  status = CUDA_CALL(err, ThreadExchangeStreamCaptureMode, &callers_capture_mode);
  return status == PLAN_OK ? status : cuda_leave(status, err);
}

plan_status cuda_leave(plan_status status, plan_error *err) {
  cu_context popped;
  if (--entries == 0) cu.ThreadExchangeStreamCaptureMode(&callers_capture_mode);
  plan_status own = CUDA_CALL(status == PLAN_OK ? err : NULL, CtxPopCurrent, &popped);
  return status == PLAN_OK ? own : status;
}

// ---- Memory ----

plan_status cuda_allocate(size_t bytes, void **out_memory, plan_error *err) {
  cu_address address = 0;
  plan_status status = CUDA_CALL(err, MemAlloc, &address, bytes ? bytes : 1);
  if (status == PLAN_OUT_OF_MEMORY)
    return error_set(err, status, "CUDA: out of device memory for %zu bytes", bytes);
  if (status == PLAN_OK)
    *out_memory = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
  return status;
}

void cuda_release(void *memory) {
  if (memory) cu.MemFree((uintptr_t)memory);
}

// A kernel that touches memory it can't reach ruins the context for the whole process, so a buffer
// must be where the caller says. Managed and page-locked memory is in reach of both sides.
plan_status cuda_check_place(const cuda_device *device, const char *call, const char *name,
                             const void *data, bool on_device, plan_error *err) {
  unsigned attributes[] = {NV_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, NV_CU_POINTER_ATTRIBUTE_IS_MANAGED,
                           NV_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0, managed = 0;
  int ordinal = 0;
  void *values[] = {&type, &managed, &ordinal};
  plan_status status = CUDA_CALL(err, PointerGetAttributes, COUNT_OF(attributes), attributes,
                                 values, (uintptr_t)data);
  if (status != PLAN_OK) return status;
  bool device_only = type == NV_CU_MEMORYTYPE_DEVICE && !managed;
  if (!on_device && device_only)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "%s: \"%s\" is in device memory, but is not marked on_device", call, name);
  if (on_device && type == 0)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "%s: \"%s\" is marked on_device, but is not in device memory", call, name);
  if (device_only && ordinal != device->ordinal)
    return error_set(err, PLAN_INVALID_ARGUMENT,
                     "%s: \"%s\" is on device %d, but is to be used on device %d", call, name,
                     ordinal, device->ordinal);
  return PLAN_OK;
}

plan_status cuda_copy(void *to, const void *from, int64_t bytes, cuda_direction direction,
                      cu_stream stream, plan_error *err) {
  if (bytes == 0 || to == from) return PLAN_OK;
  if (direction == COPY_TO_DEVICE)
    return CUDA_CALL(err, MemcpyHtoDAsync, (uintptr_t)to, from, (size_t)bytes, stream);
  if (direction == COPY_TO_HOST)
    return CUDA_CALL(err, MemcpyDtoHAsync, to, (uintptr_t)from, (size_t)bytes, stream);
  return CUDA_CALL(err, MemcpyDtoDAsync, (uintptr_t)to, (uintptr_t)from, (size_t)bytes, stream);
}
