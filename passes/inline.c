// Replaces each call by its body, and each choice between equivalent forms by the target's. With
// the derivatives recorded, stop_gradient has done its work too.
#include "passes/rules.h"

ir_node *rule_inline(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  if (node->op == OP_STOP_GRADIENT) return node->inputs[0];
  if (node->op != OP_RESULT) return node;
  const ir_node *call = node->inputs[0];
  bool is_choice = call->op == OP_COND && call->attrs->equivalent;
  if (call->op != OP_CALL && !is_choice) return node;
  // Each result inlines the body again; the copies are equal, so they are made once.
  const ir_graph *body =
      call->attrs->body[is_choice && ((const pass_options *)r->context)->target->has_thread_blocks];
  return ir_inline(r->to->arena, r->to, body, call->inputs + is_choice).items[node->attrs->count];
}
