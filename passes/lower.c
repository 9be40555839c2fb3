// The passes that every backend needs: they replace ops by what they mean.
#include "ir/build.h"
#include "ir/decompose.h"
#include "passes/patterns/patterns.h"
#include "passes/rules.h"

ir_node *rule_inline(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  if (node->op == OP_STOP_GRADIENT) return node->inputs[0];
  if (node->op != OP_RESULT) return node;
  const ir_node *call = node->inputs[0];
  bool is_choice = call->op == OP_COND && call->attrs->equivalent;
  if (call->op != OP_CALL && !is_choice) return node;
  // Each result inlines the body again; the copies are equal, so they are made once.
  const ir_graph *body = call->attrs->body[is_choice && passes_for_gpu(r->context)];
  return ir_inline(r->to->arena, r->to, body, call->inputs + is_choice).items[node->attrs->count];
}

static bool does_arithmetic(const ir_node *node) {
  switch (ir_class_of(node)) {
  case CLASS_ELEMENTWISE: return node->op != OP_CAST && node->op != OP_SELECT;
  case CLASS_SERIAL: return node->op == OP_CUMSUM || node->op == OP_SCATTER_ADD;
  case CLASS_REDUCE:
  case CLASS_CONTRACT:
  case CLASS_COMPOSITE: return true;
  default: return node->op == OP_IOTA;
  }
}

ir_node *rule_widen(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  const ir_node *main = node->input_count ? node->inputs[0] : node;
  if (!does_arithmetic(node) || !dtype_is_half(ir_dtype(main))) return node;
  ir_node wide = *node;
  wide.type = &(ir_type){PLAN_F32, *ir_shape(node)};
  wide.inputs = arena_copy(r->to->arena, node->inputs, node->input_count * sizeof(ir_node *));
  for (int i = 0; i < node->input_count; i++)
    if (dtype_is_half(ir_dtype(node->inputs[i])))
      wide.inputs[i] = ir_cast(node->inputs[i], PLAN_F32);
  return ir_cast(ir_record(r->to, &wide), ir_dtype(node));
}

// With fewer queries, copying a head's keys and values costs as much as using them.
#define MIN_FUSED_QUERIES 8

// A GPU keeps this many of a head's rows in shared memory, and a part of each in registers.
#define GPU_SHARED_ROWS 64
#define MAX_GPU_ROW_BYTES 1024

static bool head_fits(const ir_node *node, const pass_options *options) {
  int64_t features = max_i64(ir_dim(node, -1), ir_dim(node->inputs[0], -1));
  return !passes_for_gpu(options) ||
         features * (int64_t)plan_dtype_size(ir_dtype(node)) <=
             min_i64(MAX_GPU_ROW_BYTES, options->target->shared_bytes / GPU_SHARED_ROWS);
}

static bool has_own_kernel(const ir_node *node, const pass_options *options) {
  if (node->op != OP_ATTENTION && node->op != OP_ATTENTION_GRAD) return false;
  for (int i = 0; i < node->input_count; i++)
    if (ir_count(node->inputs[i]) == 0 || ir_dim(node->inputs[i], -2) > INT32_MAX / 2) return false;
  return ir_dim(node->inputs[0], -2) >= MIN_FUSED_QUERIES && head_fits(node, options);
}

bool needs_decomposing(const ir_node *node, const pass_options *options) {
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
  return needs_decomposing(node, r->context) ? decompose(r, node) : node;
}

ir_node *rule_decompose_norms(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  return node->op == OP_NORMALIZE || node->op == OP_NORMALIZE_GRAD ? decompose(r, node) : node;
}
