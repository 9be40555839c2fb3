// The stand-in driver keeps the two memories apart, defers work, and holds callers to the rules for
// contexts and capture.
#include "tests/cuda/kernels.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define DOUBLE_IT "x[t] *= 2;"
#define ADD_ONE "x[t] += 1;"

static CUstream new_stream(unsigned flags) {
  CUstream stream = NULL;
  ASSERT_CUDA(cuStreamCreate(&stream, flags));
  return stream;
}

static void order(CUstream first, CUstream second) {
  CUevent event = NULL;
  ASSERT_CUDA(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  ASSERT_CUDA(cuEventRecord(event, first));
  ASSERT_CUDA(cuStreamWaitEvent(second, event, 0));
  ASSERT_CUDA(cuEventDestroy(event));
}

// ---- Memory ----

TEST(the_host_cannot_read_device_memory) {
  use_device(0);
  CUdeviceptr x = device_ramp(4);
  pid_t child = fork();
  if (!child) {
    signal(SIGSEGV, SIG_DFL);
    signal(SIGBUS, SIG_DFL);
    _exit(*(volatile char *)(uintptr_t)x); // NOLINT(performance-no-int-to-ptr)
  }
  int status = 0;
  ck_assert_int_eq(waitpid(child, &status, 0), child);
  ck_assert(WIFSIGNALED(status));
}

TEST(a_kernel_cannot_read_host_memory) {
  use_device(0);
  float host[32] = {0};
  ASSERT_CUDA(launch_on(NULL, kernel_of(ADD_ONE), 1, 32, 0, (uintptr_t)host));
  ASSERT_REFUSED(cuStreamSynchronize(NULL), ILLEGAL_ADDRESS, "host memory");
}

TEST(memory_starts_as_garbage_and_runs_out) {
  use_device(0);
  standin()->memory_bytes = 1000;
  CUdeviceptr x = 0, y = 0;
  ASSERT_CUDA(cuMemAlloc(&x, 600));
  ck_assert(isnan(device_floats(x, 150)[149]));
  ck_assert_int_eq(cuMemAlloc(&y, 600), CUDA_ERROR_OUT_OF_MEMORY);
  ASSERT_REFUSED(cuMemcpyDtoH(test_alloc(601), x, 601), INVALID_VALUE, "one live allocation");
  ASSERT_REFUSED(cuMemcpyDtoD(x + 4, x, 8), INVALID_VALUE, "overlap");
  ASSERT_REFUSED(cuMemcpyDtoD((uintptr_t)&y, x, 8), INVALID_VALUE, "host memory for device");
  ASSERT_CUDA(cuMemFree(x));
  ASSERT_REFUSED(cuMemFree(x), INVALID_VALUE, "live allocation");
  ASSERT_CUDA(cuMemAlloc(&y, 600));
}

TEST(memory_may_not_be_freed_under_queued_work) {
  use_device(0);
  CUdeviceptr x = device_ramp(32);
  ASSERT_CUDA(launch_on(NULL, kernel_of(ADD_ONE), 1, 32, 0, x));
  ASSERT_CUDA(cuMemFree(x));
  ASSERT_REFUSED(cuStreamSynchronize(NULL), ILLEGAL_ADDRESS, "one live allocation");
}

// ---- Streams ----

TEST(copies_happen_only_when_the_host_waits) {
  use_device(0);
  CUdeviceptr x = device_ramp(1);
  float in = 1, out = 0;
  ASSERT_CUDA(cuMemcpyHtoDAsync(x, &in, sizeof in, CU_STREAM_PER_THREAD));
  ASSERT_CUDA(cuMemcpyDtoHAsync(&out, x, sizeof out, CU_STREAM_PER_THREAD));
  in = 2;
  ck_assert_float_eq(out, 0);
  ASSERT_CUDA(cuStreamSynchronize(CU_STREAM_PER_THREAD));
  ck_assert_float_eq(out, 2);
}

// 3 doubled and then incremented is 7. Left unordered, the second stream doesn't wait.
TEST_ROWS(streams_are_ordered_only_by_events_and_the_legacy_stream, 3) {
  use_device(0);
  CUdeviceptr x = device_ramp(32);
  CUstream first = new_stream(row == 2 ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
  CUstream second = row == 1 ? new_stream(CU_STREAM_NON_BLOCKING) : NULL;
  ASSERT_CUDA(launch_on(first, kernel_of(DOUBLE_IT), 1, 32, 0, x));
  if (row == 1) order(first, second);
  ASSERT_CUDA(launch_on(second, kernel_of(ADD_ONE), 1, 32, 0, x));
  ASSERT_CUDA(cuStreamSynchronize(second));
  ck_assert_float_eq(device_floats(x, 32)[3], row ? 7 : 4);
}

// ---- Graphs ----

TEST_ROWS(a_graph_replays_what_was_captured, 2) {
  use_device(0);
  CUdeviceptr x = device_ramp(32);
  CUfunction double_it = kernel_of(DOUBLE_IT), add_one = kernel_of(ADD_ONE);
  CUstream stream = new_stream(CU_STREAM_NON_BLOCKING), side = new_stream(CU_STREAM_NON_BLOCKING);
  ASSERT_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  ASSERT_CUDA(launch_on(stream, double_it, 1, 32, 0, x));
  order(stream, side);
  ASSERT_CUDA(launch_on(side, add_one, 1, 32, 0, x));
  CUgraph graph = NULL;
  if (row) {
    ASSERT_REFUSED(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_UNJOINED, "not joined");
    return;
  }
  order(side, stream);
  ASSERT_CUDA(cuStreamEndCapture(stream, &graph));
  CUgraphExec replay = NULL;
  ASSERT_CUDA(cuGraphInstantiate(&replay, graph, 0));
  ASSERT_CUDA(cuGraphDestroy(graph));
  ck_assert_float_eq(device_floats(x, 32)[3], 3);
  for (int i = 0; i < 2; i++) ASSERT_CUDA(cuGraphLaunch(replay, NULL));
  ck_assert_float_eq(device_floats(x, 32)[3], 15);
  ck_assert_int_eq(standin_calls_of("cuGraphInstantiate"), 1);

  ASSERT_CUDA(cuMemFree(x));
  ASSERT_CUDA(cuGraphLaunch(replay, NULL));
  ASSERT_REFUSED(cuStreamSynchronize(NULL), ILLEGAL_ADDRESS, "one live allocation");
}

TEST_ROWS(a_forbidden_call_spoils_a_capture, 5) {
  use_device(0);
  CUdeviceptr x = device_ramp(32);
  CUstream stream = new_stream(CU_STREAM_DEFAULT), other = new_stream(CU_STREAM_NON_BLOCKING);
  CUevent outside = NULL;
  ASSERT_CUDA(cuEventCreate(&outside, 0));
  ASSERT_CUDA(cuEventRecord(outside, other));
  ASSERT_REFUSED(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL),
                 STREAM_CAPTURE_UNSUPPORTED, "legacy");
  ASSERT_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  if (row == 0) ASSERT_REFUSED(cuMemAlloc(&x, 4), STREAM_CAPTURE_UNSUPPORTED, "capture");
  if (row == 1) ASSERT_REFUSED(cuMemFree(x), STREAM_CAPTURE_UNSUPPORTED, "capture");
  if (row == 2) ASSERT_REFUSED(cuStreamSynchronize(stream), STREAM_CAPTURE_UNSUPPORTED, "capture");
  if (row == 3) ASSERT_REFUSED(cuMemsetD8Async(x, 0, 4, NULL), STREAM_CAPTURE_IMPLICIT, "legacy");
  if (row == 4)
    ASSERT_REFUSED(cuStreamWaitEvent(stream, outside, 0), STREAM_CAPTURE_ISOLATION, "outside");
  ck_assert_int_eq(cuMemsetD8Async(x, 0, 4, stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  CUgraph graph = NULL;
  ck_assert_int_eq(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  ASSERT_CUDA(cuMemsetD8Async(x, 0, 4, stream));
}

// ---- Contexts and failures ----

TEST(calls_need_a_device_and_a_context) {
  standin()->tolerant = true;
  standin()->devices = 0;
  ck_assert_int_eq(cuInit(0), CUDA_ERROR_NO_DEVICE);
  CUdeviceptr x = 0;
  ASSERT_REFUSED(cuMemAlloc(&x, 4), NOT_INITIALIZED, "cuInit");
  standin()->devices = 1;
  ASSERT_CUDA(cuInit(0));
  ASSERT_REFUSED(cuMemAlloc(&x, 4), INVALID_CONTEXT, "no current context");
}

TEST(two_devices_share_nothing) {
  standin()->devices = 2;
  use_device(0);
  CUfunction kernel = kernel_of(ADD_ONE);
  CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
  CUdeviceptr x = device_ramp(32);
  use_device(1);
  ASSERT_REFUSED(launch_on(NULL, kernel, 1, 32, 0, x), INVALID_HANDLE, "another context");
  kernel = kernel_of(ADD_ONE);
  ASSERT_REFUSED(launch_on(stream, kernel, 1, 32, 0, x), INVALID_HANDLE, "another context");
  ASSERT_CUDA(launch_on(NULL, kernel, 1, 32, 0, x));
  ASSERT_REFUSED(cuStreamSynchronize(NULL), ILLEGAL_ADDRESS, "another device");
}

TEST(any_call_can_be_made_to_fail) {
  use_device(0);
  int64_t live = standin()->live_objects;
  standin()->fail_call = standin()->calls + 2;
  CUdeviceptr x = 0;
  CUstream stream = NULL;
  ASSERT_CUDA(cuMemAlloc(&x, 4));
  ck_assert_int_eq(cuStreamCreate(&stream, 0), CUDA_ERROR_UNKNOWN);
  ck_assert_str_eq(standin()->failed, "cuStreamCreate");
  ASSERT_CUDA(cuStreamCreate(&stream, 0));
  ck_assert_int_eq(standin()->live_objects, live + 2);
}
