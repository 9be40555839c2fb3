// An accelerator, as the executor and the state see it. They reach one only through these pointers,
// so the runtime links without runtime/cuda/. A device lasts as long as the process.
#ifndef RUNTIME_DEVICE_H
#define RUNTIME_DEVICE_H

#include "ir/image.h"

#include <gradplan/plan.h>

// The caller's buffers for one run.
typedef struct run_buffers {
  const plan_feed *feeds;
  const plan_fetch *fetches;
  size_t feed_count, fetch_count;
  bool only_start; // a device may leave the run under way
} run_buffers;

typedef struct accelerator accelerator;
struct accelerator {
  // Memory. Any thread may call these, and a copy has finished when it returns.
  plan_status (*allocate)(const accelerator *device, size_t bytes, void **out_memory,
                          plan_error *err);
  void (*release)(const accelerator *device, void *memory);
  plan_status (*transfer)(const accelerator *device, void *to, const void *from, size_t bytes,
                          bool to_device, plan_error *err);

  // Gives a new runner its memory on the device. `close` follows, even if this fails.
  plan_status (*open)(plan_runner *r, plan_error *err);
  void (*close)(plan_runner *r);
  // Does the entry's steps, or the runner's `preparing` if `buffers` is NULL, and waits for them
  // unless it is only to start them.
  plan_status (*run)(plan_runner *r, const run_buffers *buffers, plan_error *err);
  // For a runner that is under way: whether another run can go behind, and the end of them all.
  bool (*can_queue)(const plan_runner *r);
  plan_status (*wait)(plan_runner *r, plan_error *err);

  // `run` has the executor walk the steps, which calls these. They start work in order, and only
  // `read_flag` must wait for it. `step` takes any but a control step, on the runner's `step_args`.
  plan_status (*step)(plan_runner *r, const image_step *step, bool first_of_report,
                      plan_error *err);
  plan_status (*copy)(plan_runner *r, void *to, const void *from, int64_t bytes, plan_error *err);
  plan_status (*read_flag)(plan_runner *r, const void *flag, bool *out_value, plan_error *err);
};

#endif
