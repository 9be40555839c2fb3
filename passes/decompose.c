// Replaces composites by what they mean, unless the back end has a kernel or a loop for them.
#include "ir/decompose.h"
#include "ir/attention.h"
#include "ir/linalg/linalg.h"
#include "passes/patterns/patterns.h"
#include "passes/rules.h"

// A GPU keeps this many of a head's rows in shared memory, and a part of each in registers.
#define GPU_SHARED_ROWS 64
#define MAX_GPU_ROW_BYTES 1024

static bool head_fits(const ir_node *node, const pass_options *options) {
  int64_t features = max_i64(ir_dim(node, -1), ir_dim(node->inputs[0], -1));
  return !options->target->has_thread_blocks ||
         features * (int64_t)plan_dtype_size(ir_dtype(node)) <=
             min_i64(MAX_GPU_ROW_BYTES, options->target->shared_bytes / GPU_SHARED_ROWS);
}

// What is small enough to unroll does better among the ops around it.
static bool has_linalg_kernel(const ir_node *node) {
  const ir_node *a = node->inputs[0];
  if (ir_count(node) == 0 || ir_count(a) == 0) return false;
  switch (node->op) {
  case OP_FFT:
    return node->attrs->count > MATRIX_MOST_UNROLLED &&
           fourier_greatest_factor(node->attrs->count) <= FOURIER_MOST_RADIX;
  case OP_SVD:
    return ir_dim(a, ROWS) == ir_dim(a, COLUMNS) && matrix_order(a) > MATRIX_MOST_UNROLLED;
  case OP_CHOLESKY:
  case OP_TRIANGULAR_SOLVE:
  case OP_LU:
  case OP_HOUSEHOLDER:
  case OP_EIGH: return matrix_order(a) > MATRIX_MOST_UNROLLED;
  default: return false;
  }
}

static bool has_own_kernel(const ir_node *node, const pass_options *options) {
  if (ir_ops[node->op].linalg)
    return !options->target->has_thread_blocks && has_linalg_kernel(node);
  if (node->op != OP_ATTENTION && node->op != OP_ATTENTION_GRAD) return false;
  for (int i = 0; i < node->input_count; i++)
    if (ir_count(node->inputs[i]) == 0 || ir_dim(node->inputs[i], -2) > INT32_MAX / 2) return false;
  ir_attention a = ir_attention_of(node);
  // Thin products read the keys in place as well, but all of them, and again for each head.
  // Where sizes vary, they would also be compiled for each count of queries.
  bool suits_products = ir_has_few_queries(&a) && (a.queries == 1 || !options->target->sizes_vary);
  return (!suits_products || a.position || a.group > 1) && head_fits(node, options);
}

bool rule_would_decompose(const ir_node *node, const pass_options *options) {
  if (ir_class_of(node) != CLASS_COMPOSITE) return false;
  if (options->goal == GOAL_FAST) return !has_own_kernel(node, options);
  // Products are faster than the interpreter's loop, unless that can stop at a position.
  if (node->op == OP_ATTENTION) return !ir_attention_of(node).position;
  return !options->evaluator.supports(node->op);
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
