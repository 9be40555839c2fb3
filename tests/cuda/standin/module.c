// The stand-in driver's modules, which are shared objects, and the limits on a launch.
#include "tests/cuda/standin/driver.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DEFAULT_SHARED_LIMIT (48 * 1024)

struct CUfunc_st {
  CUmodule module;
  const shim_kernel *kernel;
  int shared_limit;
  barrier_uses barriers;
};

struct CUmod_st {
  object object;
  void *library;
  int file; // stays open, because the loader tells libraries apart by their paths
  struct CUfunc_st functions[];
};

typedef struct launch {
  CUfunction function;
  grid grid;
  CUdeviceptr arguments[SHIM_MAX_PARAMETERS];
} launch;

// ---- Modules ----

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER(CALL_USUAL | CALL_UNSAFE);
  if (strncmp(image, SHIM_MAGIC, sizeof SHIM_MAGIC)) return CUDA_ERROR_INVALID_IMAGE;
  shim_binary binary;
  memcpy(&binary, image, sizeof binary);
  int sm = standin()->architecture;
  if (binary.architecture / 10 != sm / 10 || binary.architecture > sm)
    return CUDA_ERROR_NO_BINARY_FOR_GPU;

  char path[64];
  int file = memfd_create("cubin", MFD_CLOEXEC);
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  bool written = write(file, (const char *)image + sizeof binary, binary.bytes) == binary.bytes;
  void *library = written ? dlopen(path, RTLD_NOW) : NULL;
  REQUIRE(library, INVALID_IMAGE, "cannot load the module: %s", written ? dlerror() : "no room");
  *(shim_machine **)dlsym(library, "shim") = &grid_machine;
  const shim_kernel *kernels = dlsym(library, "shim_kernels");

  size_t count = 0;
  while (kernels[count].name) count++;
  CUmodule made = object_new(OBJECT_MODULE, sizeof *made + (count + 1) * sizeof *made->functions);
  made->library = library;
  made->file = file;
  for (size_t i = 0; i < count; i++)
    made->functions[i] = (struct CUfunc_st){made, &kernels[i], DEFAULT_SHARED_LIMIT};
  *module = made;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod) {
  ENTER(CALL_CONTEXT | CALL_UNSAFE);
  TRY(object_destroy(hmod, OBJECT_MODULE));
  const char *report = getenv("STANDIN_BARRIERS");
  for (CUfunction f = hmod->functions; report && *report == '1' && f->kernel; f++)
    races_report(&f->barriers, f->kernel->name);
  dlclose(hmod->library);
  close(hmod->file);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
  ENTER(CALL_USUAL);
  TRY(object_check(hmod, OBJECT_MODULE));
  for (CUfunction f = hmod->functions; f->kernel; f++) {
    if (strcmp(f->kernel->name, name)) continue;
    *hfunc = f;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetModule(CUmodule *hmod, CUfunction hfunc) {
  *hmod = hfunc->module;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
  ENTER(CALL_USUAL);
  TRY(object_check(hfunc->module, OBJECT_MODULE));
  if (attrib == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return CUDA_SUCCESS;
  REQUIRE(attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE,
          "attribute %d cannot be set", attrib);
  REQUIRE(value >= 0 && value <= device_shared_limit(), INVALID_VALUE,
          "%d bytes of shared memory, of the device's %d", value, device_shared_limit());
  hfunc->shared_limit = value;
  return CUDA_SUCCESS;
}

// ---- Launching ----

static CUresult run_launch(const void *data) {
  const launch *l = data;
  REQUIRE(l->function->module->object.kind == OBJECT_MODULE, LAUNCH_FAILED,
          "a kernel's module was unloaded before it ran");
  int count = (int)strlen(l->grid.kernel->parameters);
  void *arguments[SHIM_MAX_PARAMETERS];
  for (int i = 0; i < count; i++) {
    arguments[i] = l->arguments[i] ? standin_reach(l->arguments[i], 0) : NULL;
    if (l->arguments[i] && !arguments[i]) return CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  grid running = l->grid;
  running.arguments = arguments;
  running.barriers = &l->function->barriers;
  standin()->launches++;
  TRY(grid_run(&running));
  for (int i = 0; i < count; i++) TRY(memory_check_margins(l->arguments[i]));
  return CUDA_SUCCESS;
}

static CUresult check_limits(const grid *g, int shared_limit) {
  shim_index blocks = g->blocks, threads = g->threads;
  const char *name = g->kernel->name;
  REQUIRE(blocks.x && blocks.y && blocks.z && blocks.x <= INT32_MAX && blocks.y <= UINT16_MAX &&
              blocks.z <= UINT16_MAX,
          INVALID_VALUE, "%s: a grid of %u x %u x %u blocks", name, blocks.x, blocks.y, blocks.z);
  double count = (double)threads.x * threads.y * threads.z;
  REQUIRE(count > 0 && count <= SHIM_MAX_THREADS && count <= g->kernel->most_threads &&
              threads.z <= 64,
          INVALID_VALUE, "%s: a block of %.0f threads, with a bound of %d", name, count,
          g->kernel->most_threads);
  REQUIRE(g->shared_bytes <= (size_t)shared_limit, INVALID_VALUE,
          "%s: %zu bytes of shared memory, with a limit of %d", name, g->shared_bytes,
          shared_limit);
  return CUDA_SUCCESS;
}

// A device may read what is restricted through a cache that never sees the other pointer's writes.
static CUresult check_aliases(const shim_kernel *kernel, const CUdeviceptr *arguments) {
  const char *kinds = kernel->parameters;
  for (int i = 0; kinds[i]; i++)
    for (int j = 0; kinds[i] == 'w' && kinds[j]; j++)
      REQUIRE(i == j || !arguments[i] || arguments[i] != arguments[j], INVALID_VALUE,
              "%s: parameter %d is restricted and written, but %d points to the same place",
              kernel->name, i, j);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
  ENTER(CALL_CONTEXT);
  TRY(object_check(f ? f->module : NULL, OBJECT_MODULE));
  REQUIRE(f->module->object.context == context_current(), INVALID_HANDLE,
          "the kernel was loaded in another context");
  int count = (int)strlen(f->kernel->parameters);
  REQUIRE(!extra && (kernelParams || !count), INVALID_VALUE, "the stand-in needs kernelParams");
  launch l = {f,
              {f->kernel,
               {gridDimX, gridDimY, gridDimZ},
               {blockDimX, blockDimY, blockDimZ},
               sharedMemBytes}};
  TRY(check_limits(&l.grid, f->shared_limit));
  for (int i = 0; i < count; i++) memcpy(&l.arguments[i], kernelParams[i], sizeof(CUdeviceptr));
  TRY(check_aliases(f->kernel, l.arguments));
  return standin_enqueue(hStream, run_launch, &l,
                         offsetof(launch, arguments) + count * sizeof(CUdeviceptr));
}
