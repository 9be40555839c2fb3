// The initial values of variables.
#ifndef RUNTIME_INITIALIZE_H
#define RUNTIME_INITIALIZE_H

#include "runtime/state.h"

// Fills `data` as the variable's initializer says, from the seed and the variable's name alone.
plan_status initialize(const state_variable *variable, uint64_t seed, void *data, plan_error *err);

#endif
