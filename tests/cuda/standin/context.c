// The stand-in driver's devices, contexts and handles, and the checks that open every call.
#include "tests/cuda/standin/driver.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CONTEXT_DEPTH 16
#define MAX_FUNCTIONS 128

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static standin_controls controls;
static bool initialized;
static struct CUctx_st contexts[STANDIN_MAX_DEVICES];
static object *objects;
static const char *current_call; // the outermost
static int call_depth;
static struct {
  const char *name;
  int64_t count;
} tallies[MAX_FUNCTIONS];
static _Thread_local CUcontext context_stack[MAX_CONTEXT_DEPTH];
static _Thread_local int context_depth;

// ---- Controls ----

static long long setting(const char *name, long long otherwise) {
  const char *text = getenv(name);
  return text && *text ? strtoll(text, NULL, 10) : otherwise;
}

__attribute__((constructor)) static void read_environment(void) {
  controls.devices = (int)setting("STANDIN_DEVICES", 1);
  controls.architecture = (int)setting("STANDIN_ARCH", 80);
  controls.memory_bytes = (size_t)setting("STANDIN_MEMORY", 16LL << 30);
  controls.miscomputes = setting("STANDIN_MISCOMPUTES", 0);
  controls.shares_host_memory = setting("STANDIN_HOST_MEMORY", 0);
  const char *order = getenv("STANDIN_ORDER");
  if (order && !strcmp(order, "forward")) controls.order = STANDIN_FORWARD;
  if (order && !strcmp(order, "reverse")) controls.order = STANDIN_REVERSE;
}

standin_controls *standin(void) { return &controls; }

CUresult standin_complain(CUresult status, const char *format, ...) {
  va_list args;
  va_start(args, format);
  vsnprintf(controls.complaint, sizeof controls.complaint, format, args);
  va_end(args);
  if (controls.tolerant) return status;
  fprintf(stderr, "CUDA stand-in, in %s: %s\n", current_call ? current_call : "a library",
          controls.complaint);
  abort();
}

// ---- Calls ----

char call_begin(const char *name) {
  pthread_mutex_lock(&lock);
  if (call_depth++) return 0;
  current_call = name;
  int i = 0;
  while (tallies[i].name && tallies[i].name != name) i++;
  tallies[i].name = name;
  tallies[i].count++;
  return 0;
}

void call_end(const char *entered) {
  (void)entered;
  if (!--call_depth) current_call = NULL;
  pthread_mutex_unlock(&lock);
}

int64_t standin_waits(void) { return controls.synchronizations; }

// The headers' macros add a version to some names.
int64_t standin_calls_of(const char *name) {
  size_t length = strlen(name);
  for (int i = 0; tallies[i].name; i++) {
    if (strncmp(tallies[i].name, name, length)) continue;
    const char *rest = tallies[i].name + length;
    if (!*rest || *rest == '_' || !strcmp(rest, "WithFlags")) return tallies[i].count;
  }
  return 0;
}

CUresult standin_begin(const char *name, bool allocates) {
  call_begin(name);
  return call_admit(allocates ? CALL_USUAL | CALL_UNSAFE : CALL_USUAL);
}

void standin_end(void) { call_end(NULL); }

CUresult call_admit(call_traits traits) {
  REQUIRE(initialized || !traits, NOT_INITIALIZED, "cuInit has not been called");
  CUcontext context = context_current();
  if (traits & CALL_CONTEXT) {
    REQUIRE(context, INVALID_CONTEXT, "this thread has no current context");
    REQUIRE(context->retained, CONTEXT_IS_DESTROYED, "the current context has been released");
  }
  if (traits & CALL_UNSAFE) TRY(capture_check_unsafe_call());
  if (!(traits & CALL_FALLIBLE)) return CUDA_SUCCESS;
  if (++controls.calls == controls.fail_call) {
    controls.failed = current_call;
    return CUDA_ERROR_UNKNOWN;
  }
  return traits & CALL_CONTEXT ? context->fault : CUDA_SUCCESS;
}

// ---- Handles ----

void *driver_resize(void *block, size_t bytes) {
  void *resized = realloc(block, bytes ? bytes : 1);
  if (!resized) abort();
  return resized;
}

void *object_new(object_kind kind, size_t bytes) {
  object *made = memset(driver_resize(NULL, bytes), 0, bytes);
  *made = (object){kind, context_current(), objects};
  controls.live_objects++;
  return objects = made;
}

object *object_first(void) { return objects; }

CUresult object_check(const void *handle, object_kind kind) {
  REQUIRE(handle && ((const object *)handle)->kind == kind, INVALID_HANDLE,
          "the handle is null, destroyed or of another kind");
  return CUDA_SUCCESS;
}

CUresult object_destroy(void *handle, object_kind kind) {
  TRY(object_check(handle, kind));
  object *doomed = handle;
  REQUIRE(!doomed->context || doomed->context->retained, CONTEXT_IS_DESTROYED,
          "the handle's context has been released");
  doomed->kind = OBJECT_DEAD;
  controls.live_objects--;
  return CUDA_SUCCESS;
}

// ---- Devices ----

CUresult cuInit(unsigned Flags) {
  ENTER(0);
  REQUIRE(!Flags, INVALID_VALUE, "the flags must be 0");
  initialized = controls.devices > 0;
  return initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion) {
  *driverVersion = (int)setting("STANDIN_DRIVER", CUDA_VERSION);
  return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device) {
  bool exists = device >= 0 && device < controls.devices && device < STANDIN_MAX_DEVICES;
  return exists ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
  ENTER(CALL_INITIALIZED);
  *count = controls.devices;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER(CALL_INITIALIZED);
  *device = ordinal;
  return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
  ENTER(CALL_INITIALIZED);
  snprintf(name, (size_t)len, "Stand-in for sm_%d (not a GPU)", controls.architecture);
  return check_device(dev);
}

#undef cuDeviceGetUuid
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev) { // NOLINT(readability-identifier-naming)
  ENTER(CALL_INITIALIZED);
  snprintf(memset(uuid, 0, sizeof *uuid), sizeof *uuid, "GPU %d", dev);
  return check_device(dev);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
  ENTER(CALL_INITIALIZED);
  *bytes = controls.memory_bytes;
  return check_device(dev);
}

int device_shared_limit(void) {
  int sm = controls.architecture;
  return 1024 * (sm < 80 ? 64 : sm == 80 ? 163 : sm == 90 || sm == 100 ? 227 : 99);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
  ENTER(CALL_INITIALIZED);
  TRY(check_device(dev));
  const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
      [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = controls.architecture / 10,
      [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = controls.architecture % 10,
      [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = (int)setting("STANDIN_MULTIPROCESSORS", 108),
      [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = SHIM_WARP,
      [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = SHIM_MAX_THREADS,
      [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
      [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
      [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
      [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 * 1024,
      [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = device_shared_limit(),
      [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = device_shared_limit() + 1024,
      [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 40 << 20,
      [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1};
  REQUIRE(attrib < CU_DEVICE_ATTRIBUTE_MAX &&
              (values[attrib] || attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          INVALID_VALUE, "the stand-in has no value for attribute %d", attrib);
  *pi = values[attrib];
  return CUDA_SUCCESS;
}

// ---- Contexts: only the primary ones ----

CUcontext context_current(void) { return context_depth ? context_stack[context_depth - 1] : NULL; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  ENTER(CALL_FALLIBLE);
  TRY(check_device(dev));
  contexts[dev].device = dev;
  if (!contexts[dev].retained++) controls.live_objects++;
  *pctx = &contexts[dev];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
  ENTER(CALL_INITIALIZED);
  TRY(check_device(dev));
  CUcontext context = &contexts[dev];
  REQUIRE(context->retained, INVALID_CONTEXT, "the context is not retained");
  REQUIRE(context->retained > 1 || !context->used_bytes, INVALID_CONTEXT,
          "the last release would destroy %zu bytes that are still allocated", context->used_bytes);
  if (--context->retained) return CUDA_SUCCESS;
  controls.live_objects--;
  context->fault = CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  ENTER(CALL_INITIALIZED);
  REQUIRE(ctx && ctx->retained, INVALID_CONTEXT, "the context is null or released");
  REQUIRE(context_depth < MAX_CONTEXT_DEPTH, INVALID_VALUE, "contexts are pushed and not popped");
  context_stack[context_depth++] = ctx;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
  ENTER(CALL_INITIALIZED);
  REQUIRE(context_depth, INVALID_CONTEXT, "there is no context to pop");
  if (pctx) *pctx = context_current();
  context_depth--;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  ENTER(CALL_INITIALIZED);
  if (context_depth) context_depth--;
  return ctx ? cuCtxPushCurrent(ctx) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
  ENTER(CALL_INITIALIZED);
  *pctx = context_current();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  ENTER(CALL_INITIALIZED);
  if (!context_current()) return CUDA_ERROR_INVALID_CONTEXT;
  *device = context_current()->device;
  return CUDA_SUCCESS;
}

// ---- Errors ----

CUresult cuGetErrorName(CUresult error, const char **pStr) {
  // clang-format off
#define NAME(name) case name: *pStr = #name; return CUDA_SUCCESS
  // clang-format on
  switch (error) {
    NAME(CUDA_SUCCESS);
    NAME(CUDA_ERROR_INVALID_VALUE);
    NAME(CUDA_ERROR_OUT_OF_MEMORY);
    NAME(CUDA_ERROR_NO_DEVICE);
    NAME(CUDA_ERROR_INVALID_DEVICE);
    NAME(CUDA_ERROR_INVALID_IMAGE);
    NAME(CUDA_ERROR_INVALID_CONTEXT);
    NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
    NAME(CUDA_ERROR_NOT_FOUND);
    NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    NAME(CUDA_ERROR_MISALIGNED_ADDRESS);
    NAME(CUDA_ERROR_LAUNCH_FAILED);
    NAME(CUDA_ERROR_UNKNOWN);
  default: *pStr = NULL; return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuGetErrorString(CUresult error, const char **pStr) { return cuGetErrorName(error, pStr); }
