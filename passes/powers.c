#include "passes/powers.h"

#include "ir/build.h"

#include <math.h>

// Past this, the products cost about what pow does.
#define MAX_EXPONENT 32
// Each rounding can add one ULP to the error, and this many are promised.
#define MAX_ROUNDINGS 4

// A number and, if `low` is set, what rounding it has lost.
typedef struct pair {
  ir_node *high, *low;
} pair;

static ir_node *fused(ir_node *a, ir_node *b, ir_node *c) {
  return ir_record(a->graph, &(ir_node){OP_FMA, IR_INPUTS(a, b, c)});
}

static pair product(pair a, pair b, bool keeps_loss) {
  pair p = {ir_mul(a.high, b.high)};
  if (!keeps_loss) return p;
  p.low = fused(a.high, b.high, ir_neg(p.high));
  if (a.low) p.low = fused(a.low, b.high, p.low);
  if (b.low) p.low = fused(a.high, b.low, p.low);
  return p;
}

// The reciprocal comes first, so that nothing overflows unless the result does.
static ir_node *whole_power(ir_node *x, int n, bool inverts, bool keeps_loss) {
  pair base = {inverts ? ir_reciprocal(x) : x};
  if (inverts && keeps_loss)
    base.low = ir_mul(base.high, fused(ir_neg(base.high), x, ir_like(x, 1)));
  pair p = base;
  for (int bit = 30 - __builtin_clz((unsigned)n); bit >= 0; bit--) {
    p = product(p, p, keeps_loss);
    if (n >> bit & 1) p = product(p, base, keeps_loss);
  }
  if (!p.low) return p.high;
  ir_node *is_ordinary = ir_binary(OP_LT, ir_unary(OP_ABS, p.low), ir_unary(OP_ABS, p.high));
  return ir_select(is_ordinary, ir_add(p.high, p.low), p.high);
}

// Unlike sqrt, pow gives inf for -inf, and +0 for -0.
static ir_node *root_of(ir_node *x) {
  ir_node *root = ir_unary(OP_ABS, ir_unary(OP_SQRT, x));
  return ir_select(ir_with(OP_EQ, x, -INFINITY), ir_like(x, INFINITY), root);
}

ir_node *powers_expand(const ir_node *node, bool has_fma) {
  ir_node *x = node->inputs[0];
  double exponent;
  if (!ir_is_uniform(node->inputs[1], &exponent) || !(fabs(exponent) <= MAX_EXPONENT) ||
      2 * exponent != floor(2 * exponent))
    return NULL;
  int n = (int)fabs(exponent);
  bool inverts = exponent < 0, has_half = n != fabs(exponent);
  bool keeps_loss = (inverts ? 2 * n : n) - 1 + 2 * has_half > MAX_ROUNDINGS;
  if (keeps_loss && !has_fma) return NULL;
  if (n == 0 && !inverts) return has_half ? root_of(x) : ir_like(x, 1);
  if (n == 0) return ir_reciprocal(root_of(x));
  if (!has_half) return whole_power(x, n, inverts, keeps_loss);
  ir_node *whole = whole_power(ir_unary(OP_ABS, x), n, inverts, keeps_loss);
  return ir_binary(inverts ? OP_DIV : OP_MUL, whole, root_of(x));
}
