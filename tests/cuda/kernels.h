// Compiling and launching CUDA source by hand, for the tests of the stand-ins themselves.
#ifndef TESTS_CUDA_KERNELS_H
#define TESTS_CUDA_KERNELS_H

#include "tests/cuda/standin/standin.h"
#include "tests/support/support.h"

#define ASSERT_CUDA(call) ck_assert_int_eq(call, CUDA_SUCCESS)
// A call fails with CUDA_ERROR_`status`, and the stand-in's complaint contains `part`.
#define ASSERT_REFUSED(call, status, part)                                                         \
  do {                                                                                             \
    ck_assert_int_eq(call, CUDA_ERROR_##status);                                                   \
    ASSERT_CONTAINS(standin()->complaint, part);                                                   \
  } while (0)

// Makes the device's context current, and misuse survivable.
void use_device(int ordinal);
// A kernel of up to 256 threads with this body, which sees `float *x`, the shared array `s`, and
// its thread's number `t`.
CUfunction kernel_of(const char *body);
CUfunction kernel_with(const char *parameters, const char *body);
CUresult launch_on(CUstream stream, CUfunction kernel, unsigned blocks, unsigned threads,
                   unsigned shared_bytes, CUdeviceptr x);
// Device floats 0, 1, 2, ..., ready for any stream.
CUdeviceptr device_ramp(int count);
// What the device holds once the legacy stream has finished.
const float *device_floats(CUdeviceptr x, int count);

#endif
