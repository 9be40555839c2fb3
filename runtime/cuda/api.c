#include "runtime/cuda/api.h"

#include "ir/base/memory.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

// The major versions of CUDA that we work with.
#define OLDEST_MAJOR 12
#define NEWEST_MAJOR 13
// Only the oldest serves architectures before this one.
#define FIRST_ARCH_OF_NEWEST 75

struct cuda_driver_table cu;
struct cuda_nvrtc_table nvrtc;
struct cuda_cublas_table cublas;
struct cuda_nccl_table nccl;

// ---- Opening the libraries. None is ever closed: each starts threads or registers handlers. ----

typedef struct symbol {
  const char *name;
  void *slot; // a function pointer in one of the tables
} symbol;

#define DRIVER_SYMBOL(name, suffix, parameters) {"cu" #name #suffix, (void *)&cu.name},
#define NVRTC_SYMBOL(name, suffix, parameters) {"nvrtc" #name #suffix, (void *)&nvrtc.name},
#define CUBLAS_SYMBOL(name, suffix, parameters) {"cublas" #name #suffix, (void *)&cublas.name},
#define NCCL_SYMBOL(name, suffix, parameters) {"nccl" #name #suffix, (void *)&nccl.name},

static const symbol driver_symbols[] = {CUDA_DRIVER_FUNCTIONS(DRIVER_SYMBOL)};
static const symbol nvrtc_symbols[] = {NVRTC_SYMBOL(GetErrorString, , )
                                           CUDA_NVRTC_FUNCTIONS(NVRTC_SYMBOL)};
static const symbol cublas_symbols[] = {CUBLAS_SYMBOL(GetStatusString, , ) CUDA_CUBLAS_FUNCTIONS(
    CUBLAS_SYMBOL) CUDA_CUBLAS_LT_FUNCTIONS(CUBLAS_SYMBOL)};
static const symbol nccl_symbols[] = {NCCL_SYMBOL(GetErrorString, , )
                                          CUDA_NCCL_FUNCTIONS(NCCL_SYMBOL)};

typedef struct library {
  const char *title, *stem;
  const symbol *symbols;
  int symbol_count;
  pthread_once_t once;
  bool is_open;
  plan_error failure; // of the first file that was tried
} library;

static library driver_library = {"the NVIDIA driver", "libcuda", driver_symbols,
                                 COUNT_OF(driver_symbols), PTHREAD_ONCE_INIT};
static library nvrtc_library = {"NVRTC", "libnvrtc", nvrtc_symbols, COUNT_OF(nvrtc_symbols),
                                PTHREAD_ONCE_INIT};
static library cublas_library = {"cuBLAS", "libcublas", cublas_symbols, COUNT_OF(cublas_symbols),
                                 PTHREAD_ONCE_INIT};
static library nccl_library = {"NCCL", "libnccl", nccl_symbols, COUNT_OF(nccl_symbols),
                               PTHREAD_ONCE_INIT};
static int driver_version;
static atomic_bool expects_old_device;

static void try_to_open(library *l, int major) {
  if (l->is_open) return;
  char file[32];
  snprintf(file, sizeof file, "%s.so.%d", l->stem, major);
  void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  l->is_open = handle;
  for (int i = 0; l->is_open && i < l->symbol_count; i++) {
    void *function = dlsym(handle, l->symbols[i].name);
    memcpy(l->symbols[i].slot, (const void *)&function, sizeof function);
    l->is_open = function;
  }
  if (!l->is_open && l->failure.code == PLAN_OK)
    error_set(&l->failure, PLAN_UNAVAILABLE, "CUDA: %s is %s: %s", l->title,
              handle ? "too old" : "missing", dlerror());
}

static plan_status outcome(library *l, void (*open_it)(void), plan_error *err) {
  pthread_once(&l->once, open_it);
  return l->is_open ? PLAN_OK : error_copy(err, &l->failure);
}

static void open_driver(void) {
  library *l = &driver_library;
  try_to_open(l, 1);
  if (!l->is_open) return;
  plan_error err;
  if (CUDA_CALL(&err, DriverGetVersion, &driver_version) != PLAN_OK)
    error_set(&l->failure, PLAN_UNAVAILABLE, "%s; the NVIDIA driver is not usable", err.message);
  else if (driver_version < 1000 * OLDEST_MAJOR)
    error_set(&l->failure, PLAN_UNAVAILABLE,
              "CUDA: the NVIDIA driver is too old: it runs CUDA %d.%d, and Gradplan needs %d",
              driver_version / 1000, driver_version % 1000 / 10, OLDEST_MAJOR);
  l->is_open = l->failure.code == PLAN_OK;
}

plan_status cuda_open_driver(plan_error *err) { return outcome(&driver_library, open_driver, err); }

int cuda_driver_version(void) { return cuda_open_driver(NULL) == PLAN_OK ? driver_version : 0; }

void cuda_expect_architecture(int arch) {
  if (arch < FIRST_ARCH_OF_NEWEST) atomic_store(&expects_old_device, true);
}

// A driver can't run what a newer major version of the toolkit makes.
static void open_newest_usable(library *l) {
  int newest =
      cuda_driver_version() ? (int)min_i64(driver_version / 1000, NEWEST_MAJOR) : NEWEST_MAJOR;
  if (atomic_load(&expects_old_device)) try_to_open(l, OLDEST_MAJOR);
  for (int major = newest; major >= OLDEST_MAJOR; major--) try_to_open(l, major);
}

// NVRTC opens its built-ins by their soname, which fails if it was itself found some other way than
// on the path, as one from a Python package is. They lie beside it.
static void open_nvrtc(void) {
  open_newest_usable(&nvrtc_library);
  int major = 0, minor = 0;
  void *inside = NULL;
  Dl_info found;
  memcpy((void *)&inside, (const void *)&nvrtc.Version, sizeof inside);
  if (!nvrtc_library.is_open || nvrtc.Version(&major, &minor) || !dladdr(inside, &found)) return;
  const char *slash = strrchr(found.dli_fname, '/');
  char file[PATH_MAX];
  snprintf(file, sizeof file, "%.*slibnvrtc-builtins.so.%d.%d",
           slash ? (int)(slash + 1 - found.dli_fname) : 0, found.dli_fname, major, minor);
  if (!dlopen(file, RTLD_NOW | RTLD_LOCAL)) dlerror(); // NVRTC may yet find them
}

static void open_cublas(void) { open_newest_usable(&cublas_library); }
static void open_nccl(void) { try_to_open(&nccl_library, 2); }

plan_status cuda_open_nvrtc(plan_error *err) { return outcome(&nvrtc_library, open_nvrtc, err); }
plan_status cuda_open_cublas(plan_error *err) { return outcome(&cublas_library, open_cublas, err); }
plan_status cuda_open_nccl(plan_error *err) { return outcome(&nccl_library, open_nccl, err); }

// ---- Statuses ----

static plan_status failed(plan_error *err, bool out_of_memory, const char *function,
                          unsigned result, const char *reason) {
  return error_set(err, out_of_memory ? PLAN_OUT_OF_MEMORY : PLAN_DEVICE_ERROR,
                   "CUDA: %s failed with status %u, %s", function, result, reason);
}

plan_status cuda_check(unsigned result, const char *function, plan_error *err) {
  if (result == 0) return PLAN_OK;
  const char *name = NULL, *meaning = NULL;
  char reason[256] = "which the driver doesn't explain";
  if (cu.GetErrorName(result, &name) == 0 && cu.GetErrorString(result, &meaning) == 0)
    snprintf(reason, sizeof reason, "%s: %s", name, meaning);
  return failed(err, result == NV_CUDA_ERROR_OUT_OF_MEMORY, function, result, reason);
}

plan_status cuda_check_nvrtc(unsigned result, const char *function, plan_error *err) {
  if (result == 0) return PLAN_OK;
  return failed(err, result == NV_NVRTC_ERROR_OUT_OF_MEMORY, function, result,
                nvrtc.GetErrorString(result));
}

plan_status cuda_check_cublas(unsigned result, const char *function, plan_error *err) {
  if (result == 0) return PLAN_OK;
  return failed(err, result == NV_CUBLAS_STATUS_ALLOC_FAILED, function, result,
                cublas.GetStatusString(result));
}

plan_status cuda_check_nccl(unsigned result, const char *function, plan_error *err) {
  return result == 0 ? PLAN_OK : failed(err, false, function, result, nccl.GetErrorString(result));
}
