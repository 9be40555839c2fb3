#include "passes/finite.h"

#include "ir/build.h"

// Larger constants are not searched for a nonzero byte.
#define MAX_SEARCHED_BYTES 4096

static bool is_zero(const ir_node *x) {
  if (x->op != OP_CONSTANT || ir_bytes(x) > MAX_SEARCHED_BYTES) return ir_is_number(x, 0);
  const unsigned char *bytes = (const unsigned char *)x->attrs->data->bytes;
  for (int64_t i = 0; i < ir_bytes(x); i++)
    if (bytes[i]) return false;
  return true;
}

// Whether it is 0 where its operands are.
static bool keeps_zeros(const ir_node *node) {
  if (node->op == OP_PAD) return ir_scalar_real(ir_dtype(node), node->value) == 0;
  return node->op == OP_CONCAT || node->op == OP_SUM || node->op == OP_CUMSUM;
}

ir_node *finite_simplify(ir_node *node) {
  if (node->input_count == 0) return NULL;
  ir_node *a = node->inputs[0], *b = node->inputs[node->input_count - 1];
  if (node->op == OP_MUL || ir_class_of(node) == CLASS_CONTRACT)
    return is_zero(a) || is_zero(b) ? ir_like(node, 0) : NULL;
  switch (node->op) {
  case OP_DIV: return is_zero(a) ? ir_like(node, 0) : NULL;
  case OP_ADD: return is_zero(a) ? b : is_zero(b) ? a : NULL;
  case OP_SUB: return is_zero(b) ? a : is_zero(a) ? ir_neg(b) : NULL;
  case OP_SCATTER_ADD: return is_zero(b) ? a : NULL;
  default:
    for (int i = 0; i < node->input_count; i++)
      if (!keeps_zeros(node) || !is_zero(node->inputs[i])) return NULL;
    return ir_like(node, 0);
  }
}
