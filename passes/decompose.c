// Replaces composites by what they mean, unless the back end has a kernel or a loop for them.
#include "ir/decompose.h"
#include "passes/patterns/patterns.h"
#include "passes/rules.h"

// With fewer queries, copying a head's keys and values costs as much as using them.
#define MIN_FUSED_QUERIES 8

// A GPU keeps this many of a head's rows in shared memory, and a part of each in registers.
#define GPU_SHARED_ROWS 64
#define MAX_GPU_ROW_BYTES 1024

static bool head_fits(const ir_node *node, const pass_options *options) {
  int64_t features = max_i64(ir_dim(node, -1), ir_dim(node->inputs[0], -1));
  return !options->target->has_thread_blocks ||
         features * (int64_t)plan_dtype_size(ir_dtype(node)) <=
             min_i64(MAX_GPU_ROW_BYTES, options->target->shared_bytes / GPU_SHARED_ROWS);
}

static bool has_own_kernel(const ir_node *node, const pass_options *options) {
  if (node->op != OP_ATTENTION && node->op != OP_ATTENTION_GRAD) return false;
  for (int i = 0; i < node->input_count; i++)
    if (ir_count(node->inputs[i]) == 0 || ir_dim(node->inputs[i], -2) > INT32_MAX / 2) return false;
  return ir_dim(node->inputs[0], -2) >= MIN_FUSED_QUERIES && head_fits(node, options);
}

bool rule_would_decompose(const ir_node *node, const pass_options *options) {
  if (ir_class_of(node) != CLASS_COMPOSITE) return false;
  return options->goal == GOAL_FAST ? !has_own_kernel(node, options)
                                    : !options->evaluator.supports(node->op);
}

static ir_node *decompose(ir_rewriter *r, ir_node *node) {
  const pass_options *options = r->context;
  r->to->origin = node->origin ? node->origin : node;
  ir_node *faster = options->goal == GOAL_FAST ? pattern_one_pass_statistic(node) : NULL;
  return faster ? faster : ir_decompose(node);
}

ir_node *rule_decompose(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  return rule_would_decompose(node, r->context) ? decompose(r, node) : node;
}

ir_node *rule_decompose_norms(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  return node->op == OP_NORMALIZE || node->op == OP_NORMALIZE_GRAD ? decompose(r, node) : node;
}
