// A custom op of the caller's, as the function and the context of a host node.
#ifndef RUNTIME_HOST_CUSTOM_OP_H
#define RUNTIME_HOST_CUSTOM_OP_H

#include "ir/attrs.h"

#include <gradplan/control.h>

// What a plan keeps of a custom op.
typedef struct custom_kernel {
  plan_custom_kernel *run;
  void *context;
  int arg_count, result_count;
  char name[64];
} custom_kernel;

custom_kernel custom_kernel_of(const plan_custom_op *op, int arg_count, int result_count);
// An ir_host's `run`, whose context is a custom_kernel.
plan_status custom_kernel_run(const void *context, const ir_type *types, void *const *tensors,
                              plan_error *err);

#endif
