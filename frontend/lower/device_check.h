// The first contact with a GPU: a few kernels of each kind, against the interpreter.
#ifndef FRONTEND_LOWER_DEVICE_CHECK_H
#define FRONTEND_LOWER_DEVICE_CHECK_H

#include <gradplan/plan.h>

// plan_device_check. It is given plan_lower, which needs it in turn.
typedef plan_t *device_lowering(const plan_entry *entry, const plan_options *options,
                                plan_error *err);
plan_status device_check(int device, device_lowering *lower, plan_error *err);

#endif
