// The CUDA back end: from a schedule's steps to kernel IR, and from that to source and binaries.
// All of it needs the guard of the arena.
#ifndef CODEGEN_CUDA_CUDA_H
#define CODEGEN_CUDA_CUDA_H

#include "codegen/common/launch.h"

// The device that `options` name. For the text of a stage, `cuda_arch` or a usual architecture can
// stand in for it.
ir_target cuda_find_target(arena *a, const plan_options *options, bool for_text);

// These are its codegen_backend.
void cuda_generate_step(generator *g);
void cuda_print(text *out, const codegen_kernels *kernels, bool as_ptx);
const char *cuda_identity(arena *a);
codegen_binaries cuda_compile_kernels(arena *a, const codegen_kernels *kernels, const plan_t *plan);
void cuda_load_kernels(arena *a, plan_t *plan, const plan_options *options,
                       const codegen_binaries *binaries);

#endif
