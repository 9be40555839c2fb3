// Holds our own declarations of CUDA against the toolkit's headers and libraries, and compiles with
// the real NVRTC. Nothing here uses a stand-in.
#include "runtime/cuda/api.h"
#include "runtime/cuda/backend.h"
#include "tests/support/support.h"

#ifndef TOOLKIT_LIBRARIES
TEST(the_toolkit_is_there) { test_skip("the CUDA toolkit is not installed"); }
#else

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <string.h>

// ---- What the compiler can check ----

#define SAME_VALUE(name, value) _Static_assert((int)(name) == (value), #name);
CUDA_CONSTANTS(SAME_VALUE)

// An enum is compatible with the integer type that holds it, so this compares every parameter.
#define SAME_TYPE(ours, theirs)                                                                    \
  _Static_assert(__builtin_types_compatible_p(__typeof__(ours), __typeof__(theirs)), #ours);
#define SAME_IN_DRIVER(name, suffix, parameters)                                                   \
  SAME_TYPE(unsigned(*) parameters, &cu##name) // NOLINT
_Static_assert(sizeof(cu_uuid) == sizeof(CUuuid), "a UUID");
#define cu_uuid CUuuid
#define SAME_IN_NVRTC(name, suffix, parameters) SAME_TYPE(nvrtc.name, &nvrtc##name)
#define SAME_IN_CUBLAS(name, suffix, parameters) SAME_TYPE(cublas.name, &cublas##name)
CUDA_DRIVER_FUNCTIONS(SAME_IN_DRIVER)
CUDA_NVRTC_FUNCTIONS(SAME_IN_NVRTC)
CUDA_CUBLAS_FUNCTIONS(SAME_IN_CUBLAS)
SAME_IN_NVRTC(GetErrorString, , )
SAME_IN_CUBLAS(GetStatusString, , )
SAME_TYPE(cu.EventElapsedTime, PFN_cuEventElapsedTime_v2000)

// cuBLASLt's structs have no tags, so its own names take the place of ours.
_Static_assert(sizeof(cublas_lt_choice) == sizeof(cublasLtMatmulHeuristicResult_t), "a choice");
#define cublas_lt_product cublasLtMatmulDesc_t
#define cublas_lt_layout cublasLtMatrixLayout_t
#define cublas_lt_wishes cublasLtMatmulPreference_t
#define cublas_lt_algorithm cublasLtMatmulAlgo_t
#define cublas_lt_choice cublasLtMatmulHeuristicResult_t
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SAME_IN_LT(name, suffix, parameters) SAME_TYPE(unsigned(*) parameters, &cublas##name)
CUDA_CUBLAS_LT_FUNCTIONS(SAME_IN_LT)

TEST(the_default_stream_has_its_handle) {
  ck_assert_ptr_eq(NV_CU_STREAM_PER_THREAD, CU_STREAM_PER_THREAD);
}

// ---- Names ----

#define QUOTED(text) #text
#define EXPANDED(text) QUOTED(text)

typedef struct symbol {
  const char *library, *ours;
  const char *theirs; // what a program that includes the header would link to
} symbol;

#define IN_DRIVER(name, suffix, parameters)                                                        \
  {"stubs/libcuda.so", "cu" #name #suffix, EXPANDED(cu##name)},
#define IN_NVRTC(name, suffix, parameters)                                                         \
  {"libnvrtc.so", "nvrtc" #name #suffix, EXPANDED(nvrtc##name)},
#define IN_CUBLAS(name, suffix, parameters)                                                        \
  {"libcublas.so", "cublas" #name #suffix, EXPANDED(cublas##name)},

static const symbol driver_symbols[] = {CUDA_DRIVER_FUNCTIONS(IN_DRIVER)};
static const symbol nvrtc_symbols[] = {IN_NVRTC(GetErrorString, , ) CUDA_NVRTC_FUNCTIONS(IN_NVRTC)};
static const symbol cublas_symbols[] = {IN_CUBLAS(GetStatusString, , ) CUDA_CUBLAS_FUNCTIONS(
    IN_CUBLAS) CUDA_CUBLAS_LT_FUNCTIONS(IN_CUBLAS)};

// Once it is open, the runtime finds it by its soname, wherever the toolkit is installed.
static void *open_library(const char *name) {
  void *library = dlopen(test_printf("%s/%s", TOOLKIT_LIBRARIES, name), RTLD_LAZY);
  if (!library) test_skip(dlerror());
  return library;
}

static void assert_symbols(const symbol *symbols, int count) {
  void *library = open_library(symbols->library);
  for (const symbol *each = symbols; each < symbols + count; each++) {
    ck_assert_msg(dlsym(library, each->ours), "%s has no %s", each->library, each->ours);
    bool is_older_on_purpose = strcmp(each->ours, "cuEventElapsedTime") == 0;
    bool is_newer = strcmp(each->theirs, "cuDeviceGetUuid") == 0; // than CUDA 12's default
    if (!is_older_on_purpose && !is_newer) ck_assert_str_eq(each->ours, each->theirs);
  }
}

TEST(the_driver_has_our_names) { assert_symbols(driver_symbols, COUNT_OF(driver_symbols)); }
TEST(nvrtc_has_our_names) { assert_symbols(nvrtc_symbols, COUNT_OF(nvrtc_symbols)); }
TEST(cublas_has_our_names) { assert_symbols(cublas_symbols, COUNT_OF(cublas_symbols)); }

// ---- The real libraries, as the runtime opens them ----

TEST(the_built_ins_are_opened_from_beside_nvrtc) {
  open_library("libnvrtc.so");
  int version = cuda_compiler_version(NULL);
  const char *name = test_printf("libnvrtc-builtins.so.%d.%d", version / 1000, version % 1000 / 10);
  ck_assert_ptr_nonnull(dlopen(name, RTLD_LAZY | RTLD_NOLOAD));
}

// The toolkit's stub loads as libcuda.so.1, and fails every call.
TEST(a_stub_of_the_driver_is_not_usable) {
  open_library("stubs/libcuda.so");
  plan_error err;
  ck_assert(!cuda_available(0, &err));
  ASSERT_ERROR(err, PLAN_UNAVAILABLE, "driver is not usable");
}

TEST(cublas_explains_its_statuses) {
  open_library("libcublas.so");
  plan_error err;
  ASSERT_OK(cuda_open_cublas(&err), err);
  CUBLAS_CALL(&err, SetStream, NULL, NULL);
  ASSERT_ERROR(err, PLAN_DEVICE_ERROR, "cublasSetStream failed with status 1, ");
}

typedef struct compiling {
  arena arena;
  cuda_compile_options options;
  cuda_unit units[3];
  int count;
} compiling;

static void compile(void *context) {
  compiling *c = context;
  open_library("libnvrtc.so");
  cuda_compile(&c->arena, c->units, c->count, &c->options);
}

static const char multiply_add[] =
    "extern \"C\" __global__ void first(float *x) { x[0] = x[1] * x[2] + x[3]; }";

TEST(units_compile_to_cubins_with_a_report) {
  compiling c = {.options = {.arch = 90, .threads = 2},
                 .units = {{multiply_add},
                           {"not source", .binary = "cached"},
                           {"extern \"C\" __global__ void second(int *x) { *x = 1; }"}},
                 .count = 3};
  ck_assert_msg(arena_guard(&c.arena, compile, &c), "%s", c.arena.error.message);
  ck_assert_mem_eq(c.units[0].binary, "\177ELF", 4);
  ASSERT_CONTAINS(c.units[0].log, "'first' for 'sm_90'");
  ASSERT_CONTAINS(c.units[0].log, "0 bytes spill stores");
  ck_assert_str_eq(c.units[1].binary, "cached");
  ASSERT_CONTAINS(c.units[2].log, "'second' for 'sm_90'");
  arena_free(&c.arena);
}

TEST(nvrtc_forms_no_fma_of_its_own) {
  compiling c = {.options = {.arch = 80, .ptx = true}, .units = {{multiply_add}}, .count = 1};
  ck_assert_msg(arena_guard(&c.arena, compile, &c), "%s", c.arena.error.message);
  ASSERT_CONTAINS(c.units[0].binary, ".target sm_80");
  ASSERT_CONTAINS(c.units[0].binary, "mul.rn.f32");
  arena_free(&c.arena);
}

TEST(a_device_newer_than_nvrtc_gets_ptx) {
  compiling c = {.options = {.arch = 990}, .units = {{multiply_add}}, .count = 1};
  ck_assert_msg(arena_guard(&c.arena, compile, &c), "%s", c.arena.error.message);
  ASSERT_CONTAINS(c.units[0].binary, ".entry first");
  arena_free(&c.arena);
}

TEST(compiling_says_why_it_fails) {
  plan_error err;
  compiling old = {.options = {.arch = 30}, .units = {{multiply_add}}, .count = 1};
  arena_run(&old.arena, compile, &old, &err);
  ASSERT_ERROR(err, PLAN_UNAVAILABLE, "got sm_30, but this NVRTC compiles for sm_");
  compiling bad = {
      .options = {.arch = 80}, .units = {{"__global__ void f() { nonsense(); }"}}, .count = 1};
  arena_run(&bad.arena, compile, &bad, &err);
  ASSERT_ERROR(err, PLAN_INTERNAL_ERROR, "\"nonsense\" is undefined");
}

#endif
