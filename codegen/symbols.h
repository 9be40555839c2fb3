// The names of CPU kernels, and making them known to perf. All of it needs the arena's guard.
#ifndef CODEGEN_SYMBOLS_H
#define CODEGEN_SYMBOLS_H

#include "ir/base/arena.h"

#include <gradplan/types.h>

// By number, such as "gradplan_kernel_3_conv_bias_relu_f32_64x16x28x28": the pattern and the shape
// of the first step that runs it. With a NULL plan, they end after the number.
const char **symbols_name_kernels(arena *a, const plan_t *plan, int count);
int symbols_kernel_number(const char *name);

// If the environment asks, names the functions of an ELF object whose ".text" is at this address.
void symbols_tell_perf(arena *a, void *object, uint64_t text_address);

#endif
