// Does the arithmetic of f16 and bf16 in f32, and rounds each result back.
#include "ir/build.h"
#include "passes/rules.h"

static bool does_arithmetic(const ir_node *node) {
  switch (ir_class_of(node)) {
  case CLASS_ELEMENTWISE: return node->op != OP_CAST && node->op != OP_SELECT;
  case CLASS_SERIAL: return node->op == OP_CUMSUM || node->op == OP_SCATTER_ADD;
  case CLASS_REDUCE:
  case CLASS_CONTRACT:
  case CLASS_COMPOSITE: return true;
  default: return node->op == OP_IOTA;
  }
}

ir_node *rule_widen(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  const ir_node *main = node->input_count ? node->inputs[0] : node;
  if (!does_arithmetic(node) || !dtype_is_half(ir_dtype(main))) return node;
  ir_node wide = *node;
  wide.type = &(ir_type){PLAN_F32, *ir_shape(node)};
  wide.inputs = arena_copy(r->to->arena, node->inputs, node->input_count * sizeof(ir_node *));
  for (int i = 0; i < node->input_count; i++)
    if (dtype_is_half(ir_dtype(node->inputs[i])))
      wide.inputs[i] = ir_cast(node->inputs[i], PLAN_F32);
  return ir_cast(ir_record(r->to, &wide), ir_dtype(node));
}
