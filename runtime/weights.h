// What a plan does with its weights, read off its image when it is made.
#ifndef RUNTIME_WEIGHTS_H
#define RUNTIME_WEIGHTS_H

#include "runtime/plan.h"
#include "runtime/state/prepared.h"

// A preparation of the plan's.
typedef struct plan_prepared {
  digest key;         // the image's, with the identities of the large constants that it reads
  mem_blob *constant; // one of those, or NULL
  tensor_use use;     // how it reads
  state_prepared own; // what it makes, if it reads neither those nor any variable
} plan_prepared;

// Sets the plan's preparations, `prepared`, `uses`, `assigns` and token. Needs its arena's guard.
void weights_attach(plan_t *plan);

#endif
