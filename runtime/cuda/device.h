// A GPU: its primary context, and its memory.
#ifndef RUNTIME_CUDA_DEVICE_H
#define RUNTIME_CUDA_DEVICE_H

#include "runtime/cuda/api.h"
#include "runtime/device.h"

#define CUDA_MOST_DEVICES 64
// Kernels make accesses of this many bytes.
#define CUDA_ALIGNMENT 16

typedef struct cuda_device {
  accelerator base;
  int ordinal;
  cu_context context;
} cuda_device;

// Starts the driver, and gives its handle for a device.
plan_status cuda_find_device(int ordinal, int *out_handle, plan_error *err);
// accelerator.c: the device, with its primary context retained for the rest of the process.
plan_status cuda_device_open(int ordinal, const cuda_device **out_device, plan_error *err);

static inline const cuda_device *cuda_device_of(const accelerator *base) {
  return (const cuda_device *)base;
}

// Makes the device's context current on this thread, until cuda_leave brings back the caller's.
plan_status cuda_enter(const cuda_device *device, plan_error *err);
// Returns `status`, the outcome of the work in between, or else its own.
plan_status cuda_leave(plan_status status, plan_error *err);

// The rest need a current context, and accept 0 bytes.
plan_status cuda_allocate(size_t bytes, void **out_memory, plan_error *err);
void cuda_release(void *memory);

// Whether the caller's tensor `name` is on the side that it says. `call` starts the message.
plan_status cuda_check_place(const cuda_device *device, const char *call, const char *name,
                             const void *data, bool on_device, plan_error *err);

typedef enum cuda_direction { COPY_TO_DEVICE, COPY_TO_HOST, COPY_ON_DEVICE } cuda_direction;

// Puts a copy on a stream.
plan_status cuda_copy(void *to, const void *from, int64_t bytes, cuda_direction direction,
                      cu_stream stream, plan_error *err);

#endif
