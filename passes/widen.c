// Does the arithmetic of f16 and bf16 in f32, and rounds each result back.
#include "ir/build.h"
#include "passes/rules.h"

ir_node *rule_widen(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)r, (void)old;
  return ir_computes_in_half(node) ? ir_in_f32(node) : node;
}
