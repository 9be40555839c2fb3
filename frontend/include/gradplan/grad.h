// Derivatives. They are recorded as ordinary nodes, so they can be differentiated again.
#ifndef GRADPLAN_GRAD_H
#define GRADPLAN_GRAD_H

#include <gradplan/types.h>

PLAN_BEGIN_DECLS

// The gradient of the one-element float `y` with respect to each of the `count` float values in
// `wrt`. out_grads[i] has the dtype and shape of wrt[i], and is zero if `y` doesn't depend on it.
// Returns the graph's status; on failure the gradients are poisoned.
PLAN_API plan_status plan_grad(plan_value y, const plan_value *wrt, size_t count,
                               plan_value *out_grads);

// `x`, as a constant to every derivative.
PLAN_API plan_value plan_stop_gradient(plan_value x);

PLAN_END_DECLS

#endif
