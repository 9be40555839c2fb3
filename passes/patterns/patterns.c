#include "passes/patterns/patterns.h"
#include "passes/rules.h"

ir_node *pattern_raise(ir_node *node) { return node->op == OP_POISON ? node : NULL; }
ir_node *pattern_one_pass_statistic(ir_node *node) { return pattern_raise(node); }
ir_node *rule_raise(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)r, (void)old;
  return node;
}
ir_node *rule_fuse(ir_rewriter *r, const ir_node *old, ir_node *node) {
  return rule_raise(r, old, node);
}
