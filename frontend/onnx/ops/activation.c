#include "frontend/onnx/ops/activation.h"

#include <string.h>

static void take_setting(onnx_activation *activation, const char *name, onnx_reals *list) {
  if (!list->count || !onnx_allowed_values(activation->op, name)) return;
  Onnx__AttributeProto *setting = ARENA_NEW(activation->arena, Onnx__AttributeProto, 1);
  setting->name = (char *)name;
  setting->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
  setting->f = (float)*list->items++;
  list->count--;
  VEC_PUSH(activation->arena, activation->attributes, setting);
}

onnx_activation onnx_activation_of(const onnx_node *n, const char *name, onnx_reals *alphas,
                                   onnx_reals *betas) {
  onnx_activation activation = {.importer = n->importer,
                                .arena = n->arena,
                                .graph = n->graph,
                                .scope = n->scope,
                                .step = n->step,
                                .op = onnx_find_op(name),
                                .input_count = 1};
  ONNX_REQUIRE(n, activation.op && strcmp(activation.op->signature, "x") == 0,
               "%.40s is not an activation", name);
  take_setting(&activation, "alpha", alphas);
  take_setting(&activation, "beta", betas);
  return activation;
}

ir_node *onnx_activate(onnx_activation activation, ir_node *x) {
  const onnx_value *input = &(onnx_value){.tensor = x};
  activation.inputs = &input;
  return activation.op->convert(&activation);
}
