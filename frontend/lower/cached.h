// Plans in the disk cache: the key that an entry is kept under, and storing and restoring its plan.
#ifndef FRONTEND_LOWER_CACHED_H
#define FRONTEND_LOWER_CACHED_H

#include "codegen/cache.h"
#include "codegen/codegen.h"
#include "runtime/stored/bundle.h"

// Where one plan is, or is to be, in the cache.
typedef struct cached_plan {
  const cache_folder *folder;
  digest key;
  bundle_common common; // the graph's constants and host functions, which stay out of the cache
} cached_plan;

// All that shapes a plan, besides Gradplan itself.
typedef struct cached_question {
  const ir_graph *recorded, *whole; // the entry, extracted, and the graph that it is from
  const plan_options *options;      // with no defaults left in them
  const ir_target *target;
  const char *compiler; // its version and settings
  int effort;           // see pass_options
} cached_question;

// NULL if there is no cache. All of these calls need the guard of `a`.
cached_plan *cached_find(arena *a, const cached_question *question);
// The same for the code of some kernels alone, which plans of many sizes share. The question needs
// no graphs, and the two calls below take NULL for the plan.
cached_plan *cached_find_code(arena *a, const cached_question *question,
                              const codegen_kernels *kernels);

// On a hit, fills in a new plan but for its code, which goes to `out_binaries`. Needs the guard of
// the plan's arena too.
bool cached_restore(const cached_plan *cached, plan_t *plan, codegen_binaries *out_binaries);
// Keeps the plan, if it can be kept.
void cached_keep(const cached_plan *cached, const plan_t *plan, const codegen_binaries *binaries);

#endif
