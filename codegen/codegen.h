// Code generation: from a schedule's kernel steps to kernel IR, and from that to machine code.
#ifndef CODEGEN_CODEGEN_H
#define CODEGEN_CODEGEN_H

#include "codegen/binary.h"
#include "ir/base/text.h"
#include "ir/schedule.h"
#include "ir/target.h"

#include <gradplan/plan.h>

// A plan's distinct kernels, by the number that launches give them.
typedef struct codegen_kernels {
  const ir_target *target;
  bool no_winograd, allow_tf32;
  VEC(struct kir_function *) functions;
  map by_text; // finds a kernel that has been made before
} codegen_kernels;

struct generator;

// What differs from one kind of target to another. All of it needs the guard of the arena.
typedef struct codegen_backend {
  void (*generate)(struct generator *g); // is shown every step
  // The kernels as its compiler's source, which is this stage, or as assembly, which is the next.
  plan_stage source_stage;
  void (*print)(text *out, const codegen_kernels *kernels, bool assembly);
  // What shapes the code besides the kernels and the target, for the cache's key.
  const char *(*identity)(arena *a);
  // On as many threads as the plan has. There is at least one kernel.
  codegen_binaries (*compile)(arena *a, const codegen_kernels *kernels, const plan_t *plan);
  // Makes them an assembled plan's kernels. Needs the guard of its arena too.
  void (*load)(arena *a, plan_t *plan, const plan_options *options,
               const codegen_binaries *binaries);
} codegen_backend;

const codegen_backend *codegen_backend_of(const ir_target *target);

// Gives each kernel step its launches, and the schedule the buffers that they need between them.
void codegen_generate(schedule *s, codegen_kernels *kernels);

bool codegen_has_stage(const ir_target *target, plan_stage stage);
// The kernels as text, for PLAN_STAGE_KERNEL or a later stage that their target has.
void codegen_print(text *out, const codegen_kernels *kernels, plan_stage stage);

#endif
