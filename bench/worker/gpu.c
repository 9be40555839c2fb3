// The first GPU, through the CUDA driver, which is opened at first use.
#include "gpu.h"

#include "util.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>

#define COPY_SECONDS 0.1
enum {
  COPY_BYTES = 256 << 20, // each way: far beyond the L2 cache
  COPIES_IN_A_ROW = 8     // hides the time that it takes to start one
};

// Each returns a CUresult. A CUdeviceptr is passed just as a pointer is.
static struct {
  int (*init)(unsigned flags);
  int (*version)(int *version);
  int (*device)(int *device, int ordinal);
  int (*name)(char *name, int capacity, int device);
  int (*retain_context)(void **context, int device);
  int (*set_context)(void *context);
  int (*synchronize)(void);
  int (*allocate)(void **address, size_t bytes);
  int (*release)(const void *address);
  int (*to_device)(void *to, const void *from, size_t bytes);
  int (*to_host)(void *to, const void *from, size_t bytes);
  int (*within_device)(void *to, const void *from, size_t bytes);
} cuda;
static int device;

static void require(int result, const char *what) {
  if (!result) return;
  complain("the CUDA driver gave error %d for '%s'", result, what);
  exit(EXIT_FAILED);
}
#define CALL(function, ...) require(cuda.function(__VA_ARGS__), #function)

static void *find(void *library, const char *symbol) {
  void *function = library ? dlsym(library, symbol) : NULL;
  if (function) return function;
  complain("cannot find %s in the CUDA driver", symbol);
  exit(EXIT_FAILED);
}

static void open_driver(void) {
  if (cuda.init) return;
  void *library = dlopen("libcuda.so.1", RTLD_NOW), *context = NULL;
  cuda.init = find(library, "cuInit");
  cuda.version = find(library, "cuDriverGetVersion");
  cuda.device = find(library, "cuDeviceGet");
  cuda.name = find(library, "cuDeviceGetName");
  cuda.retain_context = find(library, "cuDevicePrimaryCtxRetain");
  cuda.set_context = find(library, "cuCtxSetCurrent");
  cuda.synchronize = find(library, "cuCtxSynchronize");
  cuda.allocate = find(library, "cuMemAlloc_v2");
  cuda.release = find(library, "cuMemFree_v2");
  cuda.to_device = find(library, "cuMemcpyHtoD_v2");
  cuda.to_host = find(library, "cuMemcpyDtoH_v2");
  cuda.within_device = find(library, "cuMemcpyDtoD_v2");
  CALL(init, 0);
  CALL(device, &device, 0);
  CALL(retain_context, &context, device);
  CALL(set_context, context);
}

static void synchronize(void) { require(cuda.synchronize(), "synchronize"); }

void *gpu_upload(const void *data, size_t bytes) {
  open_driver();
  void *on_gpu = NULL;
  CALL(allocate, &on_gpu, bytes ? bytes : 1);
  CALL(to_device, on_gpu, data, bytes);
  synchronize();
  return on_gpu;
}

void gpu_download(void *data, const void *on_gpu, size_t bytes) {
  CALL(to_host, data, on_gpu, bytes);
}

void gpu_free(const void *on_gpu) {
  if (on_gpu) CALL(release, on_gpu);
}

static double copy_gb_per_s(void) {
  void *from = NULL, *to = NULL;
  CALL(allocate, &from, COPY_BYTES);
  CALL(allocate, &to, COPY_BYTES);
  double best = INFINITY, end = now() + COPY_SECONDS;
  do {
    double start = now();
    for (int i = 0; i < COPIES_IN_A_ROW; i++) CALL(within_device, to, from, COPY_BYTES);
    synchronize();
    best = fmin(best, now() - start);
  } while (now() < end);
  gpu_free(from);
  gpu_free(to);
  return 2.0 * COPY_BYTES * COPIES_IN_A_ROW / best * 1e-9;
}

json_t *gpu_describe(bool measure) {
  open_driver();
  char name[256] = "";
  int version = 0;
  CALL(name, name, sizeof name, device);
  CALL(version, &version);
  json_t *fields = json_pack("{so so}", "gpu", text_of("%s", name), "cuda_driver",
                             text_of("%d.%d", version / 1000, version % 1000 / 10));
  if (measure) set_number(fields, "gpu_copy_gb_per_s", copy_gb_per_s());
  return fields;
}
