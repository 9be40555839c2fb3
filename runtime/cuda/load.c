// Loads a plan onto a GPU: its kernels and constants.
#include "runtime/cuda/backend.h"
#include "runtime/cuda/nccl.h"
#include "runtime/cuda/run.h"

#include <stdio.h>

// A block may have more shared memory than this only if its kernel asks.
#define DEFAULT_SHARED_BYTES (48 << 10)

// What cuBLAS's manual recommends.
static int64_t workspace_bytes(int arch) { return arch >= 90 ? 32 << 20 : 4 << 20; }

// ---- On the device, with its context current ----

static plan_status load_unit(cuda_plan *loaded, const cuda_unit *unit, plan_error *err) {
  cu_module module = NULL;
  plan_status status = CUDA_CALL(err, ModuleLoadData, &module, unit->binary);
  if (status == PLAN_OK) loaded->modules[loaded->module_count++] = module;
  for (int i = 0; status == PLAN_OK && i < unit->kernels.count; i++) {
    char name[48];
    int number = unit->kernels.items[i];
    snprintf(name, sizeof name, CUDA_KERNEL_NAME, number);
    status = CUDA_CALL(err, ModuleGetFunction, &loaded->kernels[number], module, name);
  }
  return status;
}

// `granted` is by kernel.
static plan_status grant_shared_memory(const plan_t *plan, int32_t *granted, plan_error *err) {
  for (const image_step *step = plan->steps; step < plan->steps + plan->image->steps.count;
       step++) {
    if (step->kind != RUN_KERNEL ||
        step->shared_bytes <= max_i64(DEFAULT_SHARED_BYTES, granted[step->code]))
      continue;
    granted[step->code] = step->shared_bytes;
    plan_status status =
        CUDA_CALL(err, FuncSetAttribute, plan->loaded->kernels[step->code],
                  NV_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, step->shared_bytes);
    if (status != PLAN_OK) return status;
  }
  return PLAN_OK;
}

static plan_status load_constants(const plan_t *plan, cuda_plan *loaded, plan_error *err) {
  const image_buffer *buffers = plan->buffers, *end = buffers + plan->image->buffers.count;
  int64_t bytes = 0;
  for (const image_buffer *buffer = buffers; buffer < end; buffer++)
    if (buffer->space == SPACE_CONSTANT) bytes += round_up(buffer->bytes, MEM_ALIGNMENT);
  if (bytes == 0) return PLAN_OK;

  cu_stream stream = NV_CU_STREAM_PER_THREAD;
  plan_status status = cuda_allocate((size_t)bytes, &loaded->constant_memory, err);
  char *next = loaded->constant_memory;
  for (const image_buffer *buffer = buffers; status == PLAN_OK && buffer < end; buffer++) {
    if (buffer->space != SPACE_CONSTANT) continue;
    loaded->constants[buffer - buffers] = next;
    status = cuda_copy(next, plan->blobs[buffer->offset]->bytes, buffer->bytes, COPY_TO_DEVICE,
                       stream, err);
    next += round_up(buffer->bytes, MEM_ALIGNMENT);
  }
  plan_status waited = CUDA_CALL(status == PLAN_OK ? err : NULL, StreamSynchronize, stream);
  return status == PLAN_OK ? waited : status;
}

static void unload(void *context) {
  cuda_plan *loaded = context;
  if (cuda_enter(loaded->device, NULL) != PLAN_OK) return;
  for (int i = 0; i < loaded->module_count; i++) cu.ModuleUnload(loaded->modules[i]);
  cuda_release(loaded->constant_memory);
  cuda_leave(PLAN_OK, NULL);
}

// ---- The whole ----

static int count_kernels(const cuda_unit *units, int count) {
  int kernels = 0;
  for (int i = 0; i < count; i++)
    VEC_EACH (number, units[i].kernels) kernels = (int)max_i64(kernels, *number + 1);
  return kernels;
}

static void check_launches(plan_t *plan, int kernel_count) {
  for (const image_step *step = plan->steps; step < plan->steps + plan->image->steps.count; step++)
    if (step->kind == RUN_KERNEL && (step->code >= kernel_count || step->count > INT32_MAX))
      arena_fail(&plan->arena, PLAN_INTERNAL_ERROR,
                 "CUDA: cannot launch kernel %d of %d on %lld blocks", step->code, kernel_count,
                 (long long)step->count);
}

void cuda_load(plan_t *plan, int device, const cuda_unit *units, int count) {
  arena *a = &plan->arena;
  plan_error err;
  cuda_plan *loaded = ARENA_NEW(a, cuda_plan, 1);
  if (cuda_device_open(device, &loaded->device, &err) != PLAN_OK) arena_fail_with(a, &err);
  if (plan->image->products.count) {
    cuda_target target;
    if (!cuda_blas_available(&err) || cuda_target_of_device(device, &target, &err) != PLAN_OK)
      arena_fail_with(a, &err);
    loaded->workspace_bytes = workspace_bytes(target.arch);
  }
  int kernel_count = count_kernels(units, count);
  check_launches(plan, kernel_count);
  if (plan->ranks) nccl_load(plan);
  cuda_survey_steps(plan, loaded);
  loaded->modules = ARENA_NEW(a, cu_module, count);
  loaded->kernels = ARENA_NEW(a, cu_function, kernel_count);
  loaded->constants = ARENA_NEW(a, void *, plan->image->buffers.count);
  int32_t *granted = ARENA_NEW(a, int32_t, kernel_count);
  arena_defer(a, unload, loaded);
  plan->device = &loaded->device->base;
  plan->loaded = loaded;

  // Nothing may fail by the arena while the context is current.
  plan_status status = cuda_enter(loaded->device, &err);
  if (status != PLAN_OK) arena_fail_with(a, &err);
  for (int i = 0; status == PLAN_OK && i < count; i++) status = load_unit(loaded, &units[i], &err);
  if (status == PLAN_OK) status = grant_shared_memory(plan, granted, &err);
  if (status == PLAN_OK) status = load_constants(plan, loaded, &err);
  if (cuda_leave(status, &err) != PLAN_OK) arena_fail_with(a, &err);
}
