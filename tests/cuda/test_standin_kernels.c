// The stand-ins run sound kernels as CUDA's programming guide says, and catch broken ones. Every
// case is compiled by both of the host's compilers.
#include "tests/cuda/kernels.h"

#include "ir/base/arena.h"

#include <stdlib.h>

#define THREADS 64
#define SHARED_BYTES (THREADS * sizeof(float))

static CUresult run(const char *body, bool optimize, unsigned blocks, CUdeviceptr *out_x) {
  setenv("STANDIN_OPTIMIZE", optimize ? "1" : "0", 1);
  use_device(0);
  *out_x = device_ramp(THREADS + 1);
  ASSERT_CUDA(launch_on(NULL, kernel_of(body), blocks, THREADS, SHARED_BYTES, *out_x));
  return cuStreamSynchronize(NULL);
}

// ---- Sound kernels: what threads 0, 5, 31 and 63 leave in x ----

static const struct {
  const char *body;
  float expected[4];
} sound[] = {
    {"s[t] = x[t]; __syncthreads(); x[t] = s[63 - t];", {63, 58, 32, 0}},
    {"s[t] = x[t]; __syncwarp(); x[t] = s[t ^ 1];", {1, 4, 30, 62}},
    {"for (int d = 16; d; d /= 2) x[t] += __shfl_xor_sync(~0u, x[t], d);", {496, 496, 496, 1520}},
    {"x[t] = __shfl_down_sync(~0u, (double)t, 3) + 100 * __shfl_up_sync(~0u, t, 2, 4);",
     {3, 508, 2931, 6163}},
    {"x[t] = __shfl_sync(~0u, (long long)t << 40, 10, 8) >> 40;", {2, 2, 26, 58}},
    {"if (t < 8) x[t] = __ballot_sync(0xff, t & 1) + __all_sync(0xff, t < 8);", {171, 171, 31, 63}},
    {"if (t < 16) { float4 v = *(const float4 *)(x + 4 * t);"
     "  *(float4 *)(x + 4 * t) = make_float4(v.w, v.z, v.y, v.x); }",
     {3, 6, 28, 60}},
    {"atomicAdd(x + 5, 1.0f); if (!t) x[0] = blockDim.x + gridDim.x;", {65, 69, 31, 63}},
};

TEST_ROWS(sound_kernels_are_right, 2 * COUNT_OF(sound)) {
  CUdeviceptr x = 0;
  ASSERT_CUDA(run(sound[row / 2].body, row % 2, 1, &x));
  const float *values = device_floats(x, THREADS);
  const int threads[] = {0, 5, 31, 63};
  for (int i = 0; i < 4; i++) ck_assert_float_eq(values[threads[i]], sound[row / 2].expected[i]);
}

// ---- Kernels that fault ----

static const struct {
  const char *body, *complaint;
} faulty[] = {
    {"x[t + 2] = 0;", "outside an allocation"},
    {"x[t - 1] = 0;", "outside an allocation"},
    {"x[t] = x[t + 128];", "out of bounds"},
    {"x[t] = s[t + 1];", "out of bounds"},
    {"s[t - 1] = 0;", "outside shared memory"},
    {"x[t] = ((float4 *)s)[0].x; float4 v = *(float4 *)(x + t % 8); x[t] = v.y;", "misaligned"},
    {"*(float2 *)(s + t % 8) = make_float2(1, 2);", "misaligned"},
    {"if (t < 32) __syncthreads();", "not every thread reaches"},
    {"if (t < 32) __syncthreads();\nelse __syncthreads();", "not every thread reaches"},
    {"x[t] = __shfl_sync(0xffff, t, 0);", "leaves out its own lane"},
    {"if (t % 2) x[t] = __shfl_sync(~0u, t, 1); __syncthreads();", "not every lane"},
};

TEST_ROWS(faults_are_caught, 2 * COUNT_OF(faulty)) {
  CUdeviceptr x = 0;
  CUresult status = run(faulty[row / 2].body, row % 2, 1, &x);
  ck_assert_int_ne(status, CUDA_SUCCESS);
  ASSERT_CONTAINS(standin()->complaint, faulty[row / 2].complaint);
  ck_assert_int_eq(cuMemAlloc(&x, 4), status); // the context stays dead
}

// ---- Kernels that work only by luck, and so must get garbage ----

static const char *const lucky[] = {
    "s[t] = 1; x[t] = s[t ? t - 1 : 0];",                // if threads run in order
    "s[t] = 1; x[t] = s[t < 63 ? t + 1 : t];",           // or in reverse
    "s[t] = 1; x[t] = s[t ^ 1];",                        // if a warp moves in step
    "s[t] = 1; __syncwarp(); x[t] = s[t ^ 32];",         // if the warps do
    "x[t] = s[t]; __syncthreads(); s[t] = 1;",           // if shared memory outlives its block
    "if (t < 8) x[t] = __shfl_xor_sync(0xff, 1.0f, 8);", // if an absent lane gives a value
    "if (t == 5) x[t] = x[65];",                         // if there are zeros past an allocation
};

TEST_ROWS(luck_runs_out, COUNT_OF(lucky)) {
  CUdeviceptr x = 0;
  ASSERT_CUDA(run(lucky[row], false, 2, &x));
  const float *values = device_floats(x, THREADS);
  float sum = 0;
  for (int t = 0; t < THREADS; t++) sum += values[t];
  ck_assert(isnan(sum));
}

TEST_ROWS(blocks_take_turns_in_the_order_asked_for, 3) {
  standin()->order = row;
  CUdeviceptr x = 0;
  ASSERT_CUDA(run("if (!t) x[blockIdx.x] = x[64]++ - 64;", false, THREADS, &x));
  const float *turns = device_floats(x, THREADS);
  uint64_t taken = 0;
  int ascents = 0;
  for (int i = 0; i < THREADS; i++) {
    taken |= (uint64_t)1 << (int)turns[i];
    ascents += i && turns[i] > turns[i - 1];
  }
  ck_assert(taken == UINT64_MAX);
  ck_assert((ascents == THREADS - 1) == (row == STANDIN_FORWARD));
  ck_assert((ascents == 0) == (row == STANDIN_REVERSE));
}

TEST(launches_keep_to_the_limits) {
  use_device(0);
  CUfunction k = kernel_of("s[t] = 0;");
  ASSERT_REFUSED(launch_on(NULL, k, 0, 32, 128, 0), INVALID_VALUE, "a grid of 0");
  ASSERT_REFUSED(launch_on(NULL, k, 1U << 31, 32, 128, 0), INVALID_VALUE, "a grid of");
  ASSERT_REFUSED(launch_on(NULL, k, 1, 288, 2048, 0), INVALID_VALUE, "a bound of 256");
  ASSERT_REFUSED(launch_on(NULL, k, 1, 32, 50000, 0), INVALID_VALUE, "a limit of 49152");
  CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  ASSERT_REFUSED(cuFuncSetAttribute(k, limit, 200000), INVALID_VALUE, "shared memory");
  ASSERT_CUDA(cuFuncSetAttribute(k, limit, 50000));
  ASSERT_CUDA(launch_on(NULL, k, 1, 32, 50000, 0));
  ASSERT_CUDA(cuStreamSynchronize(NULL));
}

TEST(restricted_pointers_may_coincide_only_if_both_are_read) {
  use_device(0);
  CUfunction k = kernel_with("const float *__restrict__ a, const float *__restrict__ b, "
                             "float *__restrict__ x",
                             "x[t] = a[t] + b[t];");
  CUdeviceptr a = device_ramp(32), x = device_ramp(32);
  ASSERT_CUDA(cuLaunchKernel(k, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&a, &a, &x}, NULL));
  ck_assert_float_eq(device_floats(x, 32)[7], 14);
  ASSERT_REFUSED(cuLaunchKernel(k, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&a, &x, &x}, NULL),
                 INVALID_VALUE, "restricted");
}

// ---- As the real NVRTC's PTX ----

// None of these races changes a result.
static const struct {
  const char *body, *complaint;
} racing[] = {
    {"shared[t / 2] = 1; __syncthreads(); x[t] = shared[0];", "race in shared"},
    {"shared[t] = 1; __syncthreads(); x[t] = shared[63 - t]; shared[t] = 1 + 0 * x[0];",
     "race in shared"},
    {"x[t] = 1;", "race in global"},
};

TEST_ROWS(a_race_is_seen_in_ptx, COUNT_OF(racing)) {
  setenv("STANDIN_PTX", "1", 1);
  CUdeviceptr x = 0;
  const char *body = test_printf("extern __shared__ float shared[]; %s", racing[row].body);
  ASSERT_REFUSED(run(body, false, row == 2 ? 2 : 1, &x), LAUNCH_FAILED, racing[row].complaint);
}

// The first barrier stands between a write and another thread's read. The second has no work.
TEST(a_race_and_an_idle_barrier_are_seen_without_ptx) {
  setenv("STANDIN_BARRIERS", "1", 1);
  use_device(0);
  CUdeviceptr x = device_ramp(THREADS);
  for (int has_barrier = 1; has_barrier >= 0; has_barrier--) {
    CUfunction k = kernel_of(test_printf("char *shared = (char *)s;\n"
                                         "((float *)(shared + 0))[t] = 1;\n%s\n"
                                         "x[t] = 0 * ((float *)(shared + 0))[63 - t];\n"
                                         "__syncthreads();",
                                         has_barrier ? "__syncthreads();" : ""));
    ASSERT_CUDA(launch_on(NULL, k, 1, THREADS, THREADS * sizeof(float), x));
    if (!has_barrier) break;
    CUmodule module = NULL;
    ASSERT_CUDA(cuStreamSynchronize(NULL));
    ASSERT_CUDA(cuFuncGetModule(&module, k));
    ASSERT_CUDA(cuModuleUnload(module));
    ck_assert(standin()->barriers == 2 && standin()->idle_barriers == 1);
  }
  ASSERT_REFUSED(cuStreamSynchronize(NULL), LAUNCH_FAILED, "race in shared");
}

TEST(ptx_has_the_nans_and_conversions_of_a_gpu) {
  setenv("STANDIN_PTX", "1", 1);
  CUdeviceptr x = 0;
  ASSERT_CUDA(
      run("x[t] = t ? (int)(x[t] * 1e30f) : __float_as_int(x[t] / x[t]) >> 8;", false, 1, &x));
  const float *values = device_floats(x, THREADS);
  ck_assert_float_eq(values[0], 0x7fffff);
  ck_assert_float_eq(values[1], 0x1p31F);
}
