// Compiles CUDA source with NVRTC, a unit to a thread.
#include "runtime/cuda/api.h"
#include "runtime/cuda/backend.h"
#include "runtime/system/pool.h"

#include <string.h>

// From this version on, NVRTC keeps a cache of its own in the user's home folder unless told not
// to.
#define FIRST_VERSION_WITH_CACHE 12090

int cuda_compiler_version(plan_error *err) {
  int major = 0, minor = 0;
  if (cuda_open_nvrtc(err) != PLAN_OK || NVRTC_CALL(err, Version, &major, &minor) != PLAN_OK)
    return 0;
  return 1000 * major + 10 * minor;
}

// The newest architecture that NVRTC knows and that a device of `arch` can run.
static plan_status find_arch(int arch, int *out_arch, plan_error *err) {
  int known[128], count = 0;
  plan_status status = cuda_open_nvrtc(err);
  if (status == PLAN_OK) status = NVRTC_CALL(err, GetNumSupportedArchs, &count);
  if (status != PLAN_OK) return status;
  if (count < 1 || count > COUNT_OF(known))
    return error_set(err, PLAN_UNAVAILABLE, "CUDA: NVRTC lists %d architectures", count);
  status = NVRTC_CALL(err, GetSupportedArchs, known); // in ascending order
  if (status != PLAN_OK) return status;
  if (arch < known[0])
    return error_set(
        err, PLAN_UNAVAILABLE,
        "CUDA: got sm_%d, but this NVRTC compiles for sm_%d and later: install that of CUDA 12",
        arch, known[0]);
  for (int i = 0; i < count && known[i] <= arch; i++) *out_arch = known[i];
  return PLAN_OK;
}

bool cuda_available(int device, plan_error *err) {
  cuda_target target;
  return cuda_target_of_device(device, &target, err) == PLAN_OK &&
         find_arch(target.arch, &target.arch, err) == PLAN_OK;
}

// ---- Compiling ----

typedef struct job {
  cuda_unit *unit;
  nvrtc_program program;
  unsigned result; // of compiling
} job;

typedef struct compilation {
  VEC(job) jobs;
  VEC(const char *) flags;
  bool ptx;
} compilation;

static void destroy_programs(void *context) {
  compilation *c = context;
  VEC_EACH (each, c->jobs)
    if (each->program) nvrtc.DestroyProgram(&each->program);
}

static void choose_flags(arena *a, compilation *c, const cuda_compile_options *options) {
  plan_error err;
  cuda_expect_architecture(options->arch);
  int arch = 0, version = cuda_compiler_version(&err);
  if (!version || find_arch(options->arch, &arch, &err) != PLAN_OK) arena_fail_with(a, &err);
  c->ptx = options->ptx || arch != options->arch;
  VEC_PUSH(a, c->flags,
           arena_printf(a, "--gpu-architecture=%s_%d", c->ptx ? "compute" : "sm", arch));
  VEC_PUSH(a, c->flags, "--fmad=false");
  // Or it lifts the whole process's limit on stacks while it works.
  VEC_PUSH(a, c->flags, "--modify-stack-limit=false");
  if (!c->ptx) VEC_PUSH(a, c->flags, "--ptxas-options=-v");
  if (version >= FIRST_VERSION_WITH_CACHE) VEC_PUSH(a, c->flags, "--no-cache");
}

static void compile_jobs(void *context, int thread, int64_t begin, int64_t end) {
  (void)thread;
  compilation *c = context;
  for (job *each = c->jobs.items + begin; each < c->jobs.items + end; each++)
    each->result = nvrtc.CompileProgram(each->program, c->flags.count, c->flags.items);
}

static void require(arena *a, unsigned result, const char *function) {
  plan_error err;
  if (cuda_check_nvrtc(result, function, &err) != PLAN_OK) arena_fail_with(a, &err);
}

#define REQUIRE(a, name, ...) require(a, nvrtc.name(__VA_ARGS__), "nvrtc" #name)

// The log from the line of its first error, since a message has no room for the warnings before it.
static const char *first_error(const char *log) {
  const char *at = strstr(log, "error");
  while (at && at > log && at[-1] != '\n') at--;
  return at ? at : log;
}

static void collect(arena *a, const job *done, bool ptx) {
  size_t size = 0;
  REQUIRE(a, GetProgramLogSize, done->program, &size);
  char *log = arena_alloc(a, size + 1);
  REQUIRE(a, GetProgramLog, done->program, log);
  if (done->result == NV_NVRTC_ERROR_COMPILATION)
    arena_fail(a, PLAN_INTERNAL_ERROR, "CUDA: NVRTC rejected a kernel: %s", first_error(log));
  plan_error err; // the log may say why, as when the library of built-ins is missing
  if (cuda_check_nvrtc(done->result, "nvrtcCompileProgram", &err) != PLAN_OK)
    arena_fail(a, err.code, "%s. %s", err.message, log);

  if (ptx)
    REQUIRE(a, GetPTXSize, done->program, &size);
  else
    REQUIRE(a, GetCUBINSize, done->program, &size);
  char *binary = arena_alloc(a, size);
  if (ptx)
    REQUIRE(a, GetPTX, done->program, binary);
  else
    REQUIRE(a, GetCUBIN, done->program, binary);
  done->unit->binary = binary;
  done->unit->binary_size = size;
  done->unit->log = log;
}

void cuda_compile(arena *a, cuda_unit *units, int count, const cuda_compile_options *options) {
  compilation *c = ARENA_NEW(a, compilation, 1);
  for (int i = 0; i < count; i++)
    if (!units[i].binary) VEC_PUSH(a, c->jobs, (job){&units[i]});
  if (c->jobs.count == 0) return;
  choose_flags(a, c, options);
  arena_defer(a, destroy_programs, c);
  VEC_EACH (each, c->jobs)
    REQUIRE(a, CreateProgram, &each->program, each->unit->source, "gradplan.cu", 0, NULL, NULL);

  pool_run_once(options->threads, compile_jobs, c, c->jobs.count);
  VEC_EACH (each, c->jobs) collect(a, each, c->ptx);
}
