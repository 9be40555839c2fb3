// Small things that several matchers look for.
#include "passes/patterns/families.h"

#include <math.h>

// How deep a product is taken apart.
#define MAX_PRODUCT_DEPTH 4

bool match_close(plan_dtype dtype, double a, double b) {
  return fabs(a - b) <= fabs(b) * (dtype == PLAN_F64 ? 1e-15 : 2e-7);
}

bool match_number(const ir_node *x, double value) {
  double found;
  return ir_is_uniform(x, &found) && match_close(ir_dtype(x), found, value);
}

ir_node *match_with_number(const ir_node *node, ir_op op, double *out_number) {
  if (node->op != op) return NULL;
  if (ir_is_uniform(node->inputs[1], out_number)) return node->inputs[0];
  bool commutes = op == OP_ADD || op == OP_MUL;
  return commutes && ir_is_uniform(node->inputs[0], out_number) ? node->inputs[1] : NULL;
}

ir_node *match_power(const ir_node *node, double exponent) {
  if (node->op == OP_POW && ir_is_number(node->inputs[1], exponent)) return node->inputs[0];
  if (exponent == 0.5) return node->op == OP_SQRT ? node->inputs[0] : NULL;
  if (node->op != OP_MUL) return NULL;
  ir_node *a = node->inputs[0], *b = node->inputs[1];
  if (exponent == 2) return a == b ? a : NULL;
  if (exponent != 3) return NULL;
  return match_power(a, 2) == b ? b : match_power(b, 2) == a ? a : NULL;
}

static void add_factors(factors *f, ir_node *node, int depth) {
  double number;
  if (ir_is_uniform(node, &number)) {
    f->number *= number;
  } else if (depth > 0 && node->op == OP_MUL) {
    add_factors(f, node->inputs[0], depth - 1);
    add_factors(f, node->inputs[1], depth - 1);
  } else if (depth > 0 && match_with_number(node, OP_DIV, &number)) {
    f->number /= number;
    add_factors(f, node->inputs[0], depth - 1);
  } else if (f->count++ < MAX_FACTORS) {
    f->items[f->count - 1] = node;
  }
}

factors match_factors(ir_node *node) {
  factors f = {1, {NULL}, 0};
  add_factors(&f, node, MAX_PRODUCT_DEPTH);
  return f;
}
