#include "ir/verify.h"

#include "ir/infer.h"

static const char *fault_of(const ir_graph *g, int id, plan_error *detail) {
  const ir_node *node = g->nodes.items[id];
  if (node->id != id || node->graph != g) return "it is in the wrong place";
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i]->graph != g || node->inputs[i]->id >= id)
      return "an operand is not an earlier node of its graph";
  ir_type type;
  if (ir_infer(node, &type, detail) != PLAN_OK) return detail->message;
  return ir_type_equal(&type, node->type) ? NULL : "its type doesn't follow from its operands";
}

void ir_verify(const ir_graph *g, const char *after) {
  for (int id = 0; id < g->nodes.count; id++) {
    const ir_node *node = g->nodes.items[id];
    plan_error detail;
    const char *fault = fault_of(g, id, &detail);
    if (fault)
      arena_fail(g->arena, PLAN_INTERNAL_ERROR, "after %s, node %%%d (%s) is invalid: %s", after,
                 id, ir_ops[node->op].name, fault);
    for (int i = 0; i < 2; i++)
      if (node->attrs->body[i]) ir_verify(node->attrs->body[i], after);
  }
}
