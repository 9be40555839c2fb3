// Finds the values that a body only changes in part. Such a value has one buffer, for its arg and
// its output alike, so that a turn costs what it changes.
#include "passes/schedule/steps.h"

static const ir_node *port_of(const ir_graph *body, ir_op op, int64_t number) {
  VEC_EACH (node, body->nodes)
    if ((*node)->op == op && number-- == 0) return *node;
  return NULL;
}

// The number of the arg that an output is, after any updates; or -1. `out_changes` is set by one.
static int origin_of(const ir_graph *body, int64_t output, bool *out_changes) {
  const ir_node *x = port_of(body, OP_OUTPUT, output)->inputs[0];
  for (const ir_node *old; (old = steps_updated_operand(x)); x = old) *out_changes = true;
  if (x->op != OP_ARG) return -1;
  int number = 0;
  for (int id = 0; id < x->id; id++) number += body->nodes.items[id]->op == OP_ARG;
  return number;
}

static int in_place_operand(const ir_node *control, int64_t result) {
  const ir_attrs *attrs = control->attrs;
  bool changes = false;
  if (control->op != OP_COND)
    return result < attrs->carried && origin_of(attrs->body[0], result, &changes) == result &&
                   changes
               ? (int)result
               : -1;
  int arg = origin_of(attrs->body[0], result, &changes);
  return arg >= 0 && origin_of(attrs->body[1], result, &changes) == arg && changes ? arg + 1 : -1;
}

const int *steps_in_place_operands(arena *a, const ir_node *control) {
  int *operands = ARENA_NEW(a, int, control->result_count);
  bool *taken = ARENA_NEW(a, bool, control->input_count);
  for (int i = 0; i < control->result_count; i++) {
    int operand = in_place_operand(control, i);
    operands[i] = operand >= 0 && !taken[operand] ? operand : -1;
    if (operand >= 0) taken[operand] = true;
  }
  return operands;
}

const ir_node *steps_updated_operand(const ir_node *node) {
  if (op_is_partial_update(node->op)) return node->inputs[0];
  int operand = node->op == OP_RESULT ? in_place_operand(node->inputs[0], node->attrs->count) : -1;
  return operand < 0 ? NULL : node->inputs[0]->inputs[operand];
}
