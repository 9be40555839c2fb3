// The kernel of a fused node: its program, with small values in registers. Each target says which
// positions of the batch a task, a thread or a lane takes.
#ifndef CODEGEN_COMMON_SMALL_SMALL_H
#define CODEGEN_COMMON_SMALL_SMALL_H

#include "codegen/common/launch.h"
#include "ir/small.h"

typedef struct small_position {
  kir_index at[PLAN_MAX_RANK]; // in the batch; with lanes, of the first
  kir_index thread;            // on a GPU: which of `threads`
  int64_t threads;
} small_position;

// Emits the step's program, and closes all but the loop over tasks.
void small_emit(generator *g, kir_function *k, const small_position *position);

#endif
