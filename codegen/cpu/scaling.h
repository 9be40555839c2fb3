// Predicts how a plan would scale on the cores that it is cut for, from its kernels alone.
#ifndef CODEGEN_CPU_SCALING_H
#define CODEGEN_CPU_SCALING_H

#include "codegen/codegen.h"

// The text of PLAN_STAGE_TASKS. The schedule has been described.
void scaling_report(text *out, const schedule *s, const codegen_kernels *kernels);

#endif
