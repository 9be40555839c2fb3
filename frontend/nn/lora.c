// Low-rank adapters (Hu et al., 2021).
#include "frontend/nn/layer.h"

#include <gradplan/nn.h>

plan_lora_options plan_lora_options_default(void) { return (plan_lora_options){8, 16}; }

// The scale goes where there are fewest elements.
static ir_node *adapt(ir_node *x, ir_node *y, ir_node *a, ir_node *b, double scale) {
  ir_node *change = layer_affine(ir_scale(layer_affine(x, a, NULL), scale), b, NULL);
  return op_require_type("y", y, change, *ir_shape(change)) ? ir_add(y, change) : y;
}

plan_value plan_lora(plan_value x, plan_value y, const char *name,
                     const plan_lora_options *options) {
  op_call call = layer_begin("lora", x, name);
  plan_lora_options chosen = options ? *options : plan_lora_options_default();
  RECORD_CHECK_OPTIONS(call.graph, &chosen);
  op_require_positive(call.graph, "rank", chosen.rank);
  ir_node *frozen = op_operand(&call, "y", y);
  int64_t inputs = ir_dim(call.args[0], -1), outputs = ir_dim(frozen, -1);
  ir_node *a = layer_param(&call, "lora_a", PLAN_SHAPE(chosen.rank, inputs), layer_uniform(inputs));
  ir_node *b = layer_param(&call, "lora_b", PLAN_SHAPE(outputs, chosen.rank), layer_constant(0));
  ir_node *kept = node_of(plan_dropout(x, layer_path(&call, "dropout"), chosen.dropout));
  return op_end(&call, adapt(kept, frozen, a, b, chosen.alpha / (double)chosen.rank));
}

plan_value plan_lora_with(plan_value x, plan_value y, plan_value a, plan_value b, double scale) {
  op_call call = OP_BEGIN("lora_with", x, y, a, b);
  return op_end(&call, adapt(call.args[0], call.args[1], call.args[2], call.args[3], scale));
}
