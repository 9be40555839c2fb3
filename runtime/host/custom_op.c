#include "runtime/host/custom_op.h"

#include <stdio.h>

custom_kernel custom_kernel_of(const plan_custom_op *op, int arg_count, int result_count) {
  custom_kernel kernel = {op->run, op->context, arg_count, result_count};
  snprintf(kernel.name, sizeof kernel.name, "%s", op->name);
  return kernel;
}

plan_status custom_kernel_run(const void *context, const ir_type *types, void *const *tensors,
                              plan_error *err) {
  const custom_kernel *kernel = context;
  plan_feed args[PLAN_MAX_CUSTOM_TENSORS];
  plan_fetch results[PLAN_MAX_CUSTOM_TENSORS];
  for (int i = 0; i < kernel->arg_count; i++, types++)
    args[i] = (plan_feed){kernel->name, types->dtype, types->shape, *tensors++};
  for (int i = 0; i < kernel->result_count; i++, types++)
    results[i] = (plan_fetch){kernel->name, types->dtype, types->shape, *tensors++};
  plan_error reason = {.message = "no reason given"};
  if (kernel->run(kernel->context, args, results, &reason)) return PLAN_OK;
  return error_set(err, PLAN_CALLBACK_FAILED, "custom op \"%s\" failed: %.*s", kernel->name,
                   (int)sizeof reason.message, reason.message);
}
