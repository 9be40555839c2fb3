// What the losses share. Each works in f32 at least, and gives the dtype of its first operand.
#ifndef FRONTEND_NN_LOSS_H
#define FRONTEND_NN_LOSS_H

#include "frontend/ops/call.h"

#include <gradplan/loss.h>

// Ends the call. `count` is what a mean divides by, or NULL for the number of losses.
plan_value loss_reduce(const op_call *call, ir_node *losses, plan_reduction reduction,
                       ir_node *count);
// The same with the options' weights and reduction. `options` may be NULL.
plan_value loss_end(const op_call *call, ir_node *losses, const plan_loss_options *options);

// Checks that x has the first operand's dtype, and this shape or none, and gives it widened.
ir_node *loss_target(const op_call *call, const char *role, ir_node *x, plan_shape shape);

#endif
