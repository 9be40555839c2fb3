// Setting a state's tensors from a file's, by the rules of plan_load_options.
#ifndef RUNTIME_FILES_LOAD_H
#define RUNTIME_FILES_LOAD_H

#include "runtime/files/catalog.h"

// Needs the guard of the file's arena, and the state's write lock. It writes nothing until every
// tensor is known to fit.
void load_into_state(plan_state *state, const file_view *file, const catalog *contents,
                     const plan_load_options *options);

#endif
