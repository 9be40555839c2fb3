// Plans in the disk cache: the key that an entry is kept under, and storing and restoring its plan.
#ifndef FRONTEND_STORED_H
#define FRONTEND_STORED_H

#include "codegen/binary.h"
#include "codegen/cache.h"
#include "runtime/bundle.h"

// Where one plan is, or is to be, in the cache.
typedef struct stored_plan {
  const cache_folder *folder;
  digest key;
  bundle_common common; // the graph's constants and host functions, which stay out of the cache
} stored_plan;

// `recorded` is the extracted entry of `whole`, and `settings` all else that shapes its plan. NULL
// if there is no cache. All of these calls need the guard of that arena.
stored_plan *stored_find(wire *settings, const ir_graph *recorded, const ir_graph *whole);

// On a hit, fills in a new plan but for its code, which goes to `out_binaries`. Needs the guard of
// the plan's arena too.
bool stored_restore(const stored_plan *stored, plan_t *plan, codegen_binaries *out_binaries);
// Keeps the plan, if it can be kept.
void stored_keep(const stored_plan *stored, const plan_t *plan, const codegen_binaries *binaries);

#endif
