// Plans in the disk cache: the key that an entry is kept under, and storing and restoring its plan.
#ifndef FRONTEND_STORED_H
#define FRONTEND_STORED_H

#include "codegen/binary.h"
#include "codegen/cache.h"
#include "ir/target.h"
#include "runtime/bundle.h"

// Where one plan is, or is to be, in the cache.
typedef struct stored_plan {
  const cache_folder *folder;
  digest key;
  bundle_common common; // the graph's constants and host functions, which stay out of the cache
} stored_plan;

// All that shapes a plan, besides Gradplan itself.
typedef struct stored_question {
  const ir_graph *recorded, *whole; // the entry, extracted, and the graph that it is from
  const plan_options *options;      // with no defaults left in them
  const ir_target *target;
  const char *compiler; // its version and settings
} stored_question;

// NULL if there is no cache. All of these calls need the guard of `a`.
stored_plan *stored_find(arena *a, const stored_question *question);

// On a hit, fills in a new plan but for its code, which goes to `out_binaries`. Needs the guard of
// the plan's arena too.
bool stored_restore(const stored_plan *stored, plan_t *plan, codegen_binaries *out_binaries);
// Keeps the plan, if it can be kept.
void stored_keep(const stored_plan *stored, const plan_t *plan, const codegen_binaries *binaries);

#endif
