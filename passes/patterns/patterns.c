#include "passes/patterns/patterns.h"

#include "passes/patterns/families.h"
#include "passes/rules.h"

#define ANY_ELEMENTWISE OP_COUNT
// How many views and masks may lie between a softmax and its product.
#define MAX_WEIGHTS_DEPTH 8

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
    {OP_SELECT, fuse_mask_into_pool},   {OP_SUM, fuse_sum_into_pool},
    {ANY_ELEMENTWISE, fuse_past_views}, {ANY_ELEMENTWISE, fuse_before_grouping},
    {OP_MEAN, fuse_group_statistic},    {OP_VARIANCE, fuse_group_statistic},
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

// Whether a product takes a softmax that has other readers, as in a gradient that is written out.
// Attention would then compute the weights a second time.
static bool takes_shared_weights(const ir_rewriter *r, const ir_node *product) {
  for (int i = 0; i < 2; i++) {
    const ir_node *x = product->inputs[i];
    bool is_shared = false;
    for (int depth = 0; depth < MAX_WEIGHTS_DEPTH && x->input_count; depth++) {
      is_shared |= r->uses[x->id] > 1;
      if (r->copies[x->id]->op == OP_SOFTMAX) // its exponentials are read by it and by their sum
        return is_shared || (x->op == OP_DIV && r->uses[x->inputs[0]->id] > 2);
      if (!op_class_info(x->op).inlinable) break;
      x = x->inputs[x->op == OP_SELECT];
    }
  }
  return false;
}

ir_node *rule_raise(ir_rewriter *r, const ir_node *old, ir_node *node) {
  if (old->op == OP_MATMUL && takes_shared_weights(r, old)) return node;
  ir_node *raised = pattern_raise(node);
  return raised ? raised : node;
}

ir_node *rule_fuse(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)r, (void)old;
  ir_node *fused = first_match(fusing, COUNT_OF(fusing), node);
  return fused ? fused : node;
}
