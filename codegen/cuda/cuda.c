#include "codegen/cuda/cuda.h"

#include "codegen/cuda/print.h"
#include "runtime/cuda/backend.h"

#define USUAL_ARCHITECTURE 80
// With bf16, TF32 and asynchronous copies. Those of earlier devices are left to cuBLAS.
#define FIRST_WITH_OUR_TENSOR_CORES 80
// NVRTC takes as long to start as to compile this much source, so no thread is given less.
#define MIN_UNIT_BYTES 8192

ir_target cuda_find_target(arena *a, const plan_options *options, bool for_text) {
  int named = for_text ? options->cuda_arch : 0;
  if (named < 0)
    arena_fail(a, PLAN_INVALID_ARGUMENT,
               "options: got CUDA architecture %d, expected one such as 90", named);
  cuda_target device;
  plan_error err;
  if (named || cuda_target_of_device(options->device, &device, &err) != PLAN_OK) {
    if (!for_text) arena_fail_with(a, &err);
    device = cuda_target_of_arch(named ? named : USUAL_ARCHITECTURE);
  }
  return (ir_target){.vector_bytes = 16,
                     .registers = 255,
                     .has_fma = true,
                     .l3_bytes = device.l2_bytes,
                     .cores = device.multiprocessors,
                     .byte_dot = BYTE_DOT_EITHER,
                     .converts_f16 = true,
                     .converts_bf16 = device.arch >= FIRST_WITH_OUR_TENSOR_CORES,
                     .has_tensor_cores = device.arch >= FIRST_WITH_OUR_TENSOR_CORES,
                     .has_own_memory = true,
                     .runs_past_failure = true,
                     .has_thread_blocks = true,
                     .architecture = device.arch,
                     .threads_a_core = device.threads_per_multiprocessor,
                     .shared_bytes = device.shared_bytes};
}

// ---- Source ----

// Deals the kernels out to at most `most` units, each to the one that is shortest so far.
static cuda_unit *make_units(arena *a, const codegen_kernels *kernels, int most, int *out_count) {
  int kernel_count = kernels->functions.count;
  text *printed = ARENA_NEW(a, text, kernel_count);
  size_t bytes = 0;
  for (int i = 0; i < kernel_count; i++) {
    printed[i].arena = a;
    cuda_print_kernel(&printed[i], kernels->functions.items[i], i);
    bytes += printed[i].length;
  }
  int count = (int)min_i64(min_i64(most, kernel_count), 1 + (int64_t)bytes / MIN_UNIT_BYTES);
  cuda_unit *units = ARENA_NEW(a, cuda_unit, count);
  text *sources = ARENA_NEW(a, text, count);
  for (int i = 0; i < kernel_count; i++) {
    int shortest = 0;
    for (int u = 1; u < count; u++)
      if (sources[u].length < sources[shortest].length) shortest = u;
    text *source = &sources[shortest];
    source->arena = a;
    text_printf(source, "%s", text_string(&printed[i]));
    VEC_PUSH(a, units[shortest].kernels, i);
  }
  for (int u = 0; u < count; u++) units[u].source = cuda_source(a, text_string(&sources[u]));
  *out_count = count;
  return units;
}

void cuda_print(text *out, const codegen_kernels *kernels, bool as_ptx) {
  int count;
  cuda_unit *unit = make_units(out->arena, kernels, 1, &count);
  cuda_compile_options options = {kernels->target->architecture, .ptx = true, .threads = 1};
  if (as_ptx) cuda_compile(out->arena, unit, 1, &options);
  text_printf(out, "%s", as_ptx ? (const char *)unit->binary : unit->source);
}

// ---- Binaries ----

// Products go to cuBLAS only if it is there.
const char *cuda_identity(arena *a) {
  return arena_printf(a, "NVRTC %d, cuBLAS %d", cuda_compiler_version(NULL),
                      cuda_blas_available(NULL));
}

codegen_binaries cuda_compile_kernels(arena *a, const codegen_kernels *kernels,
                                      const plan_t *plan) {
  int count, threads = plan->stats.threads;
  cuda_unit *units = make_units(a, kernels, threads, &count);
  cuda_compile(a, units, count,
               &(cuda_compile_options){kernels->target->architecture, .threads = threads});
  codegen_binaries binaries = {0};
  for (const cuda_unit *unit = units; unit < units + count; unit++) {
    VEC_PUSH(a, binaries, (codegen_binary){.bytes = unit->binary, .size = unit->binary_size});
    VEC_EACH (number, unit->kernels) VEC_PUSH(a, VEC_LAST(binaries).kernels, *number);
  }
  return binaries;
}

void cuda_load_kernels(arena *a, plan_t *plan, const plan_options *options,
                       const codegen_binaries *binaries) {
  cuda_unit *units = ARENA_NEW(a, cuda_unit, binaries->count);
  for (int i = 0; i < binaries->count; i++) {
    const codegen_binary *binary = &binaries->items[i];
    units[i] = (cuda_unit){.binary = binary->bytes, .binary_size = binary->size};
    VEC_EACH (number, binary->kernels) VEC_PUSH(a, units[i].kernels, *number);
  }
  cuda_load(plan, options->device, units, binaries->count);
}
