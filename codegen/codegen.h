// Code generation: from a schedule's kernel steps to kernel IR, and from that to machine code.
#ifndef CODEGEN_CODEGEN_H
#define CODEGEN_CODEGEN_H

#include "ir/base/text.h"
#include "ir/schedule.h"
#include "ir/target.h"

#include <gradplan/plan.h>

// A plan's distinct kernels, by the number that launches give them.
typedef struct codegen_kernels {
  const ir_target *target;
  bool no_winograd;
  VEC(struct kir_function *) functions;
  map by_text; // finds a kernel that has been made before
} codegen_kernels;

// Gives each kernel step its launches, and the schedule the buffers that they need between them.
void codegen_generate(schedule *s, codegen_kernels *kernels);

// The kernels as text: PLAN_STAGE_KERNEL, PLAN_STAGE_LLVM or PLAN_STAGE_ASM.
void codegen_print(text *out, const codegen_kernels *kernels, plan_stage stage);

#endif
