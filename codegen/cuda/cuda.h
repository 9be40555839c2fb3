// The CUDA back end: from a schedule's steps to kernel IR, and from that to source and binaries.
// All of it needs the guard of the arena.
#ifndef CODEGEN_CUDA_CUDA_H
#define CODEGEN_CUDA_CUDA_H

#include "codegen/binary.h"
#include "codegen/launch.h"

// The device that `options` name. For the text of a stage, `cuda_arch` or a usual architecture can
// stand in for it.
ir_target cuda_find_target(arena *a, const plan_options *options, bool for_text);

// Gives a kernel step its launches, and replaces a copy that a failed run must not make.
void cuda_generate_step(generator *g);

// Compiles the kernels on up to `threads` threads.
codegen_binaries cuda_compile_kernels(arena *a, const codegen_kernels *kernels, int threads);
// Makes an assembled plan run on `device`. Needs the guard of the plan's arena too.
void cuda_load_kernels(arena *a, plan_t *plan, int device, codegen_binaries binaries);

// The kernels as CUDA source, or as the PTX that NVRTC makes of it.
void cuda_print(text *out, const codegen_kernels *kernels, bool as_ptx);

#endif
