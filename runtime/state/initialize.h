// The initial values of variables.
#ifndef RUNTIME_STATE_INITIALIZE_H
#define RUNTIME_STATE_INITIALIZE_H

#include "runtime/state/state.h"

// Fills the zeroed `data` as the variable's initializer says, from the seed and its name alone.
plan_status state_initialize(const state_variable *variable, uint64_t seed, void *data,
                             plan_error *err);

#endif
