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
  plan_backend backend;
  bool no_winograd, allow_tf32;
  VEC(struct kir_function *) functions;
  map by_content; // finds a kernel that has been made before
} codegen_kernels;

struct generator;

// What differs from one back end to another. All of it that is given an arena needs its guard.
typedef struct codegen_backend {
  const char *name, *title; // for --backend, and for a sentence
  int preference;           // PLAN_AUTO takes the highest that is available
  bool (*available)(int device, plan_error *err);
  // Optional: whether this process may also run what is compiled. Exports and stages need not.
  bool (*may_run)(plan_error *err);
  // With `for_text`, only the text of a stage is wanted.
  ir_target (*target)(arena *a, const plan_options *options, bool for_text);
  // Its stages can be shown without it being available, and asking for one of them chooses it.
  bool shows_anywhere;

  // The interpreter has none of the rest.
  void (*generate)(struct generator *g); // is shown every step
  // The kernels as its compiler's source, which is this stage, or as assembly, which is the next.
  plan_stage source_stage;
  const char *stage_names[2], *file_endings[2];
  void (*print)(text *out, const codegen_kernels *kernels, bool assembly);
  // What shapes the code besides the kernels and the target, for the cache's key.
  const char *(*identity)(arena *a);
  // On as many threads as the plan has. There is at least one kernel.
  codegen_binaries (*compile)(arena *a, const codegen_kernels *kernels, const plan_t *plan);
  // Makes them an assembled plan's kernels. Needs the guard of its arena too.
  void (*load)(arena *a, plan_t *plan, const plan_options *options,
               const codegen_binaries *binaries);
  void (*make_room)(void); // optional: gives back its compiler's memory, before a large plan runs
  bool shares_code;        // between sizes: see codegen/sharing.h
} codegen_backend;

// ---- backends.c ----

// The values of plan_backend and of plan_stage are below these.
#define CODEGEN_BACKENDS (PLAN_AUTO + 1)
#define CODEGEN_STAGES (PLAN_STAGE_TASKS + 1)

// NULL for PLAN_AUTO, and for what is no back end.
const codegen_backend *codegen_backend_of(plan_backend backend);
// PLAN_AUTO if none has that name.
plan_backend codegen_backend_named(const char *name);
// The one back end that has a stage, or PLAN_AUTO if all have it.
plan_backend codegen_backend_of_stage(plan_stage stage);
// As `gradplan describe --stage` takes it.
const char *codegen_stage_name(plan_stage stage);

static inline bool codegen_has_stage(plan_backend backend, plan_stage stage) {
  return stage <= PLAN_STAGE_KERNEL || codegen_backend_of_stage(stage) == backend;
}

// ---- codegen.c ----

// A step's `variant` is below this. One that its generator lacks gives the kernels of variant 0.
#define CODEGEN_VARIANTS 8

// Gives each kernel step its launches, and the schedule the buffers that they need between them.
void codegen_generate(schedule *s, codegen_kernels *kernels);

// The kernels as text, for PLAN_STAGE_KERNEL or a later stage that their back end has.
void codegen_print(text *out, const schedule *s, const codegen_kernels *kernels, plan_stage stage);

#endif
