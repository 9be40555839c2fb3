// Compiling and launching CUDA source by hand.
#include "tests/cuda/kernels.h"

#include <nvrtc.h>

void use_device(int ordinal) {
  standin()->tolerant = true;
  CUcontext context = NULL;
  ASSERT_CUDA(cuInit(0));
  ASSERT_CUDA(cuDevicePrimaryCtxRetain(&context, ordinal));
  ASSERT_CUDA(cuCtxSetCurrent(context));
}

CUfunction kernel_of(const char *body) { return kernel_with("float *x", body); }

CUfunction kernel_with(const char *parameters, const char *body) {
  const char *source = test_printf("extern \"C\" __global__ void __launch_bounds__(256) k(%s) {\n"
                                   "  extern __shared__ __align__(16) float s[];\n"
                                   "  int t = threadIdx.x;\n%s\n}\n",
                                   parameters, body);
  nvrtcProgram program = NULL;
  ck_assert(!nvrtcCreateProgram(&program, source, "k.cu", 0, NULL, NULL));
  const char *options[] = {"--gpu-architecture=sm_80", "--fmad=false", "--no-cache"};
  nvrtcResult failed = nvrtcCompileProgram(program, 3, options);
  size_t size = 0;
  ck_assert(!(failed ? nvrtcGetProgramLogSize : nvrtcGetCUBINSize)(program, &size));
  char *output = test_alloc(size);
  ck_assert(!(failed ? nvrtcGetProgramLog : nvrtcGetCUBIN)(program, output));
  nvrtcDestroyProgram(&program);
  if (failed) ck_abort_msg("%s", output);

  CUmodule module = NULL;
  CUfunction kernel = NULL;
  ASSERT_CUDA(cuModuleLoadData(&module, output));
  ASSERT_CUDA(cuModuleGetFunction(&kernel, module, "k"));
  return kernel;
}

CUresult launch_on(CUstream stream, CUfunction kernel, unsigned blocks, unsigned threads,
                   unsigned shared_bytes, CUdeviceptr x) {
  return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, (void *[]){&x},
                        NULL);
}

CUdeviceptr device_ramp(int count) {
  float *values = test_alloc(count * sizeof *values);
  for (int i = 0; i < count; i++) values[i] = (float)i;
  CUdeviceptr x = 0;
  ASSERT_CUDA(cuMemAlloc(&x, count * sizeof *values));
  ASSERT_CUDA(cuMemcpyHtoD(x, values, count * sizeof *values));
  ASSERT_CUDA(cuStreamSynchronize(NULL));
  return x;
}

const float *device_floats(CUdeviceptr x, int count) {
  float *values = test_alloc(count * sizeof *values);
  ASSERT_CUDA(cuMemcpyDtoH(values, x, count * sizeof *values));
  return values;
}
