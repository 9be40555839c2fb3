// Lending a state a device's memory, for the runtime of that device.
#ifndef RUNTIME_STATE_BORROW_H
#define RUNTIME_STATE_BORROW_H

#include "runtime/state/state.h"

plan_status state_borrow_on_device(plan_state *state, const char *name, const ir_type *type,
                                   const accelerator *device, void *data, plan_error *err);

#endif
