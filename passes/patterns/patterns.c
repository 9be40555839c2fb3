#include "passes/patterns/patterns.h"

#include "passes/patterns/families.h"
#include "passes/rules.h"

#define ANY_ELEMENTWISE OP_COUNT

// Each pattern, under the op of the node that ends it.
typedef struct entry {
  ir_op op;
  pattern *match;
} entry;

static const entry raising[] = {
    {OP_MATMUL, raise_conv}, {OP_AMAX, raise_pool},        {OP_SUM, raise_pool},
    {OP_MEAN, raise_pool},   {OP_DIV, raise_normalize},    {OP_MUL, raise_normalize},
    {OP_DIV, raise_softmax}, {OP_SUB, raise_log_softmax},  {OP_MUL, raise_gelu},
    {OP_DIV, raise_gelu},    {OP_MATMUL, raise_attention},
};

static const entry fusing[] = {
    {OP_SELECT, fuse_mask_into_pool},
    {OP_SUM, fuse_sum_into_pool},
    {ANY_ELEMENTWISE, fuse_past_views},
};

static ir_node *first_match(const entry *table, int count, ir_node *node) {
  for (const entry *e = table; e < table + count; e++) {
    bool applies =
        e->op == ANY_ELEMENTWISE ? ir_class_of(node) == CLASS_ELEMENTWISE : e->op == node->op;
    ir_node *replacement = applies ? e->match(node) : NULL;
    if (replacement) return replacement;
  }
  return NULL;
}

ir_node *pattern_raise(ir_node *node) {
  return dtype_is_float(ir_dtype(node)) ? first_match(raising, COUNT_OF(raising), node) : NULL;
}

ir_node *rule_raise(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)r, (void)old;
  ir_node *raised = pattern_raise(node);
  return raised ? raised : node;
}

ir_node *rule_fuse(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)r, (void)old;
  ir_node *fused = first_match(fusing, COUNT_OF(fusing), node);
  return fused ? fused : node;
}
