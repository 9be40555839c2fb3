// Replaces each call by its body. With the derivatives recorded, stop_gradient has done its work
// too.
#include "passes/rules.h"

ir_node *rule_inline(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  if (node->op == OP_STOP_GRADIENT) return node->inputs[0];
  if (node->op != OP_RESULT || node->inputs[0]->op != OP_CALL) return node;
  // Each result inlines the body again; the copies are equal, so they are made once.
  const ir_node *call = node->inputs[0];
  return ir_inline(r->to->arena, r->to, call->attrs->body[0], call->inputs)
      .items[node->attrs->count];
}
