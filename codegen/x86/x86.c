// Compiling a plan's kernels, on its threads.
#include "codegen/x86/x86.h"

#include "codegen/elf_object.h"
#include "codegen/x86/code.h"
#include "runtime/system/pool.h"

// A thread takes at least this many kernel IR values. Fewer don't repay waking it.
#define MIN_VALUES_A_THREAD 4000

typedef struct job {
  const kir_function *kernel;
  const char *name;
  arena *work; // lasts while it is compiled
  mem_blob *bytes;
  int function_bytes;
  plan_error error;
} job;

typedef VEC(job) jobs;

static void compile_kernel(void *context) {
  job *j = context;
  x86_code *code = x86_select(j->work, j->kernel);
  x86_tidy(code);
  x86_allocate(code);
  x86_bytes bytes = x86_encode(code, &j->function_bytes);
  j->bytes = arena_new_blob(j->work, bytes.items, (size_t)bytes.count);
  mem_blob_retain(j->bytes);
}

static void compile_kernels(void *context, int thread, int64_t begin, int64_t end) {
  (void)thread;
  for (job *j = (job *)context + begin; j < (job *)context + end; j++) {
    arena work = {0};
    j->work = &work;
    arena_run(&work, compile_kernel, j, &j->error);
    j->work = NULL;
  }
}

static void drop_bytes(void *context) {
  const jobs *all = context;
  VEC_EACH (j, *all)
    if (j->bytes) mem_blob_release(j->bytes);
}

codegen_binary x86_compile(arena *a, kir_function *const *kernels, const char *const *names,
                           int count, int threads) {
  codegen_binary binary = {0};
  jobs *all = ARENA_NEW(a, jobs, 1);
  arena_defer(a, drop_bytes, all);
  int64_t values = 0;
  for (int i = 0; i < count; i++) {
    if (!kernels[i]) continue;
    VEC_PUSH(a, binary.kernels, i);
    VEC_PUSH(a, *all, (job){kernels[i], names[i]});
    values += kernels[i]->value_count;
  }
  if (!all->count) return binary;
  pool_run_once((int)min_i64(threads, 1 + values / MIN_VALUES_A_THREAD), compile_kernels,
                all->items, all->count);
  elf_code *functions = ARENA_NEW(a, elf_code, all->count);
  for (int i = 0; i < all->count; i++) {
    const job *j = &all->items[i];
    if (!j->bytes) arena_fail_with(a, &j->error);
    functions[i] = (elf_code){j->name, j->bytes->bytes, j->bytes->size, (size_t)j->function_bytes};
  }
  binary.bytes = elf_of_x86_functions(a, functions, all->count, &binary.size);
  return binary;
}
