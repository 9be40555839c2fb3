// Derivatives. They are recorded as ordinary nodes, so they can be differentiated again.
//
// `wrt` lists float values of any kind: inputs, variables, constants or computed values. One that
// the result doesn't depend on has a derivative of zero. An entry that computes a derivative also
// has the effects of the layers that it passes through. Calls that return a status return the
// graph's, and on failure poison their results.
#ifndef GRADPLAN_GRAD_H
#define GRADPLAN_GRAD_H

#include <gradplan/control.h>

PLAN_BEGIN_DECLS

// The gradient of the one-element float `y` with respect to each of the `count` values in `wrt`.
// out_grads[i] has the dtype and shape of wrt[i].
PLAN_API plan_status plan_grad(plan_value y, const plan_value *wrt, size_t count,
                               plan_value *out_grads);

// Reverse mode: the gradient of the sum over j of sum(ys[j] * cotangents[j]), with the cotangents
// held constant. cotangents[j] has the dtype and shape of the float ys[j].
PLAN_API plan_status plan_vjp(const plan_value *ys, const plan_value *cotangents, size_t y_count,
                              const plan_value *wrt, size_t count, plan_value *out_grads);

// Forward mode: how fast each float ys[j] changes as each wrt[i] moves along tangents[i], which has
// its dtype and shape. out_tangents[j] has the dtype and shape of ys[j].
PLAN_API plan_status plan_jvp(const plan_value *ys, size_t y_count, const plan_value *wrt,
                              const plan_value *tangents, size_t count, plan_value *out_tangents);

// The derivative of each element of `y` by each of `x`: [y's shape..., x's shape...], with x's
// dtype. It uses forward mode if x has fewer elements than y, and reverse mode otherwise.
PLAN_API plan_value plan_jacobian(plan_value y, plan_value x);

// The second derivatives of the one-element `y`: [x's shape..., x's shape...].
PLAN_API plan_value plan_hessian(plan_value y, plan_value x);

// The Hessian of the one-element `y` over all of `wrt`, times `vectors`, without forming it.
// vectors[i] and out_products[i] have the dtype and shape of wrt[i].
PLAN_API plan_status plan_hvp(plan_value y, const plan_value *wrt, const plan_value *vectors,
                              size_t count, plan_value *out_products);

// `x`, as a constant to every derivative.
PLAN_API plan_value plan_stop_gradient(plan_value x);

// The results of `f` on one or more `args`, with a derivative of the caller's. `backward` takes f's
// args, its results and their cotangents (arg_count + 2 * result_count values), and gives a
// cotangent for each of f's args, or PLAN_NONE for zero. It may have no effects. Forward mode uses
// its transpose, and so needs it to be linear in the cotangents. Values that `f` reaches through
// its context get their ordinary derivatives.
PLAN_API plan_status plan_custom_vjp(plan_function f, plan_function backward,
                                     const plan_value *args, plan_value *out_results);

// The results of `f` on one or more `args`. A gradient computes f's inner values again when it
// needs them, so that they take no memory in between.
PLAN_API plan_status plan_remat(plan_function f, const plan_value *args, plan_value *out_results);

PLAN_END_DECLS

#endif
