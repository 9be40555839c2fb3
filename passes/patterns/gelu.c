// GELU written out: x * (1 + s) / 2 in any order, with s = erf(x / sqrt 2) or its tanh form. JAX
// has erfc(-x / sqrt 2) for 1 + s.
#include "passes/patterns/families.h"

#include <math.h>

static bool is_scaled(ir_node *node, const ir_node *x, int power, double number) {
  factors f = match_factors(node);
  bool matches = f.count == power || (f.count == 1 && match_power(f.items[0], power) == x);
  for (int i = 0; f.count == power && i < power; i++) matches &= f.items[i] == x;
  return matches && match_close(ir_dtype(x), f.number, number);
}

// sqrt(2 / pi) * (x + 0.044715 x^3)
static bool is_tanh_argument(ir_node *node, const ir_node *x) {
  factors f = match_factors(node);
  if (f.count != 1 || f.items[0]->op != OP_ADD ||
      !match_close(ir_dtype(x), f.number, sqrt(2 / M_PI)))
    return false;
  ir_node *const *terms = f.items[0]->inputs;
  return (terms[0] == x && is_scaled(terms[1], x, 3, 0.044715)) ||
         (terms[1] == x && is_scaled(terms[0], x, 3, 0.044715));
}

static bool is_erfc_gate(const ir_node *node, const ir_node *x) {
  if (node->op != OP_ERFC) return false;
  factors f = match_factors(node->inputs[0]);
  if (f.count == 1 && f.items[0]->op == OP_NEG)
    return f.items[0]->inputs[0] == x && match_close(ir_dtype(x), f.number, M_SQRT1_2);
  return is_scaled(node->inputs[0], x, 1, -M_SQRT1_2);
}

ir_node *raise_gelu(ir_node *node) {
  factors f = match_factors(node);
  for (int i = 0; f.count == 2 && f.number == 0.5 && i < 2; i++) {
    double one;
    ir_node *x = f.items[i], *s = match_with_number(f.items[1 - i], OP_ADD, &one);
    if (is_erfc_gate(f.items[1 - i], x)) return ir_unary(OP_GELU, x);
    if (!s || one != 1) continue;
    if (s->op == OP_ERF && is_scaled(s->inputs[0], x, 1, M_SQRT1_2)) return ir_unary(OP_GELU, x);
    if (s->op == OP_TANH && is_tanh_argument(s->inputs[0], x)) return ir_unary(OP_GELU_TANH, x);
  }
  return NULL;
}
