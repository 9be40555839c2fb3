// An elementwise op that another op names in an attribute, as a recurrent layer does for its gates.
#ifndef FRONTEND_ONNX_OPS_ACTIVATION_H
#define FRONTEND_ONNX_OPS_ACTIVATION_H

#include "frontend/onnx/node.h"

// The values of such an attribute.
#define ONNX_ACTIVATIONS                                                                           \
  "Sigmoid|Tanh|Relu|Affine|LeakyRelu|ThresholdedRelu|ScaledTanh|HardSigmoid|Elu|Softsign|"        \
  "Softplus"

// A node that lacks only its input.
typedef onnx_node onnx_activation;

// If the op has an alpha or a beta, takes it off the front of that list, which may be the same one.
// With an empty list it keeps its default.
onnx_activation onnx_activation_of(const onnx_node *n, const char *name, onnx_reals *alphas,
                                   onnx_reals *betas);
// Only records, so a loop's body may call it.
ir_node *onnx_activate(onnx_activation activation, ir_node *x);

#endif
