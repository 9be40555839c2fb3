// The inside of a plan: its image, and the code and data that the image refers to by number.
#ifndef RUNTIME_PLAN_H
#define RUNTIME_PLAN_H

#include "ir/base/arena.h"
#include "runtime/device.h"

#include <gradplan/plan.h>

// How many idle runners a plan keeps for plan_run. More threads than this make and free their own.
#define PLAN_SPARE_RUNNERS 16

// A step that is not compiled: an interpreted node, OpenBLAS, or a function of the host program's.
typedef struct host_call {
  plan_status (*run)(const void *context, void *const *tensors, plan_error *err);
  const void *context;
  bool own_threads; // it may start some, so the pool should sleep
  // Optional. A plan on a device calls this instead, with the device's memory, to put the work on a
  // stream, which may be capturing. Such a step may set the status word.
  plan_status (*enqueue)(const void *context, void *const *tensors, void *stream, plan_error *err);
} host_call;

struct plan_plan {
  arena arena; // owns all of this, and the machine code
  const image *image;
  image_kernel **kernels;
  int64_t **tables; // if its code is shared between sizes: by kernel, an arg after the buffers
  const accelerator *device;        // NULL unless the plan runs on one
  const struct device_plan *loaded; // the device's code and constants
  const host_call *hosts;
  struct plan_ranks *ranks;       // NULL unless it runs in a group of several
  const struct plan_sizes *sizes; // NULL unless it stands for several plans, and picks one to run
  mem_blob **blobs;
  const char *description;
  plan_stats stats;
  bool assigns;
  unsigned char *uses;            // by variable: a tensor_use, for its plain values
  mem_blob *token;                // see runtime/state/prepared.h
  struct plan_prepared *prepared; // by preparation: see runtime/weights.h
  _Atomic(plan_runner *) spare[PLAN_SPARE_RUNNERS];

  // The image's sections.
  const image_buffer *buffers;
  const image_tensor *inputs, *unused_inputs, *outputs, *variables;
  const image_block *blocks;
  const image_step *steps;
  const int32_t *lists;
  const image_product *products;
  const image_check *checks;
  const image_report *reports;
  const char *strings;
  const image_preparation *preparations;
  int preparation_count;
  const int32_t *preparation_lists;
};

// Makes a plan ready to run from an image that its arena owns. Needs the guard of that arena.
void plan_attach(plan_t *plan, const image *whole);
// What freeing the plan would give back, apart from machine code and idle runners.
size_t plan_own_bytes(const plan_t *plan);

#endif
