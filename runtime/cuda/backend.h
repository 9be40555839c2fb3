// What the compiler asks of CUDA: what is there, what the device is like, to compile source, and to
// load the result into a plan. The libraries are opened at first use.
#ifndef RUNTIME_CUDA_BACKEND_H
#define RUNTIME_CUDA_BACKEND_H

#include "runtime/plan.h"

// Kernel number N has this name.
#define CUDA_KERNEL_NAME "gradplan_kernel_%d"

// ---- The device ----

// Whether there is a driver, this device, and an NVRTC that can compile for it. If not, `err` names
// what is missing.
bool cuda_available(int device, plan_error *err);
// Whether plans may have RUN_PRODUCT steps.
bool cuda_blas_available(plan_error *err);

typedef struct cuda_target {
  int arch; // 90 for sm_90
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_bytes; // the most that a block may ask for
  int64_t l2_bytes;
} cuda_target;

plan_status cuda_target_of_device(int device, cuda_target *out_target, plan_error *err);
// A usual device of this architecture. Needs no driver.
cuda_target cuda_target_of_arch(int arch);

// ---- Compiling, which needs NVRTC but no driver ----

typedef struct cuda_unit {
  const char *source;
  VEC(int) kernels; // the numbers of those that it defines
  // What cuda_compile made of it: a cubin, or PTX with its closing NUL.
  const void *binary;
  size_t binary_size;
  const char *log; // for a cubin, each kernel's registers, spills and memory as ptxas reports them
} cuda_unit;

typedef struct cuda_compile_options {
  int arch;
  bool ptx; // stop at PTX, as also happens for a device that is newer than NVRTC
  int threads;
} cuda_compile_options;

// 1000 * major + 10 * minor, or 0 with the reason in `err`.
int cuda_compiler_version(plan_error *err);

// Compiles each unit that has no binary yet. `a` owns the results. Needs its guard.
void cuda_compile(arena *a, cuda_unit *units, int count, const cuda_compile_options *options);

// ---- Loading ----

// Makes an assembled plan run on `device`, with the units' binaries as its kernels. There may be no
// units. Keeps no pointer into them. Needs the guard of the plan's arena.
void cuda_load(plan_t *plan, int device, const cuda_unit *units, int count);

#endif
