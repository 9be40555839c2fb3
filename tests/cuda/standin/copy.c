// The stand-in driver's copies and fills. An asynchronous one touches neither side until its stream
// runs, whether or not the host's memory is pinned.
#include "tests/cuda/standin/driver.h"

#include <stdlib.h>
#include <string.h>

typedef struct copy {
  CUdeviceptr to, from;
  size_t bytes;
} copy;

typedef struct fill {
  CUdeviceptr to;
  size_t count, width;
  unsigned value;
} fill;

static void *either_side(CUdeviceptr address, size_t bytes) {
  if (memory_is_device(address)) return memory_reach_any(address, bytes);
  return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static CUresult run_copy(const void *data) {
  const copy *c = data;
  void *to = either_side(c->to, c->bytes), *from = either_side(c->from, c->bytes);
  if (!to || !from) return CUDA_ERROR_ILLEGAL_ADDRESS;
  memcpy(to, from, c->bytes);
  if (!memory_is_device(c->from) && memory_is_device(c->to))
    standin()->bytes_to_device += (int64_t)c->bytes;
  if (memory_is_device(c->from) && !memory_is_device(c->to))
    standin()->bytes_to_host += (int64_t)c->bytes;
  return CUDA_SUCCESS;
}

// The bytes follow the description.
static CUresult run_staged_copy(const void *data) {
  const copy *c = data;
  return run_copy(&(copy){c->to, (uintptr_t)(c + 1), c->bytes});
}

static CUresult run_fill(const void *data) {
  const fill *f = data;
  char *to = standin_reach(f->to, f->count * f->width);
  if (!to) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (f->width == 1) memset(to, (int)f->value, f->count);
  for (size_t i = 0; f->width > 1 && i < f->count; i++)
    memcpy(to + i * f->width, &f->value, f->width);
  return CUDA_SUCCESS;
}

// ---- Copies ----

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream) {
  ENTER(CALL_CONTEXT);
  if (!ByteCount) return CUDA_SUCCESS;
  REQUIRE(dst && src, INVALID_VALUE, "a copy to or from NULL");
  if (!either_side(dst, ByteCount) || !either_side(src, ByteCount)) return CUDA_ERROR_INVALID_VALUE;
  REQUIRE(dst >= src + ByteCount || src >= dst + ByteCount, INVALID_VALUE,
          "the two sides of a copy overlap");
  return standin_enqueue(hStream, run_copy, &(copy){dst, src, ByteCount}, sizeof(copy));
}

static CUresult copy_between(CUdeviceptr to, bool to_device, CUdeviceptr from, bool from_device,
                             size_t bytes, CUstream stream) {
  REQUIRE(!bytes || standin()->shares_host_memory ||
              (memory_is_device(to) == to_device && memory_is_device(from) == from_device),
          INVALID_VALUE, "a copy has host memory for device memory, or the reverse");
  return cuMemcpyAsync(to, from, bytes, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream) {
  ENTER(CALL_CONTEXT);
  return copy_between(dstDevice, true, (uintptr_t)srcHost, false, ByteCount, hStream);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
  ENTER(CALL_CONTEXT);
  return copy_between((uintptr_t)dstHost, false, srcDevice, true, ByteCount, hStream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
  ENTER(CALL_CONTEXT);
  return copy_between(dstDevice, true, srcDevice, true, ByteCount, hStream);
}

// The synchronous calls use the legacy stream, and promise less than their names say: a copy to the
// device returns once the host's side has been read, and one within the device at once.
CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount) {
  ENTER(CALL_CONTEXT | CALL_UNSAFE);
  TRY(cuStreamSynchronize(NULL));
  if (!ByteCount) return CUDA_SUCCESS;
  REQUIRE(memory_is_device(dstDevice) && !memory_is_device((uintptr_t)srcHost), INVALID_VALUE,
          "a copy has host memory for device memory, or the reverse");
  if (!memory_reach_any(dstDevice, ByteCount)) return CUDA_ERROR_INVALID_VALUE;
  copy *staged = driver_resize(NULL, sizeof *staged + ByteCount);
  *staged = (copy){dstDevice, 0, ByteCount};
  memcpy(staged + 1, srcHost, ByteCount);
  CUresult status = standin_enqueue(NULL, run_staged_copy, staged, sizeof *staged + ByteCount);
  free(staged);
  return status;
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount) {
  ENTER(CALL_CONTEXT | CALL_UNSAFE);
  if (!ByteCount) return CUDA_SUCCESS;
  TRY(cuMemcpyDtoHAsync(dstHost, srcDevice, ByteCount, NULL));
  return stream_finish(context_current()->legacy_stream);
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount) {
  ENTER(CALL_CONTEXT);
  return cuMemcpyDtoDAsync(dstDevice, srcDevice, ByteCount, NULL);
}

// ---- Fills ----

static CUresult fill_async(fill f, CUstream stream) {
  if (!f.count) return CUDA_SUCCESS;
  REQUIRE(f.to % f.width == 0, INVALID_VALUE, "a fill is not aligned to its elements");
  if (!memory_reach_any(f.to, f.count * f.width)) return CUDA_ERROR_INVALID_VALUE;
  return standin_enqueue(stream, run_fill, &f, sizeof f);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
  ENTER(CALL_CONTEXT);
  return fill_async((fill){dstDevice, N, 1, uc}, hStream);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream) {
  ENTER(CALL_CONTEXT);
  return fill_async((fill){dstDevice, N, 4, ui}, hStream);
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N) {
  ENTER(CALL_CONTEXT);
  return cuMemsetD8Async(dstDevice, uc, N, NULL);
}
