// Running a size of an export on feeds that are smaller: they are padded at the end of each axis,
// and its outputs cut to the shapes of the fetches.
#ifndef RUNTIME_PADDING_H
#define RUNTIME_PADDING_H

#include "runtime/sizes.h"

// The room that a padded run of this size needs.
size_t padding_bytes(const plan_t *size);
// Checks the caller's buffers, and makes in `room` those that the size is to run on.
plan_status padding_begin(const plan_sizes *sizes, const plan_t *size, const run_buffers *given,
                          void *room, run_buffers *out_padded, plan_error *err);
// After that run: fills the caller's fetches.
void padding_end(const run_buffers *given, const run_buffers *padded);

#endif
