#include "passes/pipeline.h"

#include "ir/verify.h"
#include "passes/blocks.h"
#include "passes/causal.h"
#include "passes/hoist.h"
#include "passes/rules.h"
#include "passes/settle.h"
#include "passes/small/small.h"
#include "passes/stacks.h"
#include "passes/transforms/loops.h"
#include "passes/updates.h"

typedef bool node_test(const ir_node *node, const pass_options *options);

static bool is_call_or_mark(const ir_node *node, const pass_options *options) {
  (void)options;
  return node->op == OP_CALL || node->op == OP_STOP_GRADIENT;
}

static bool is_collective(const ir_node *node, const pass_options *options) {
  (void)options;
  return ir_class_of(node) == CLASS_COLLECTIVE;
}

static bool is_check(const ir_node *node, const pass_options *options) {
  (void)options;
  return node->op == OP_CHECK;
}

static bool is_half(const ir_node *node, const pass_options *options) {
  (void)options;
  return dtype_is_half(ir_dtype(node));
}

static bool is_sparse(const ir_node *node, const pass_options *options) {
  (void)options;
  return node->op == OP_PAD || op_is_partial_update(node->op);
}

static bool is_scatter_add(const ir_node *node, const pass_options *options) {
  (void)options;
  return node->op == OP_SCATTER_ADD;
}

// Widening would hide these terms behind casts.
static bool is_sparse_half(const ir_node *node, const pass_options *options) {
  return is_sparse(node, options) && is_half(node, options);
}

static bool is_quantized(const ir_node *node, const pass_options *options) {
  (void)options;
  return node->op == OP_DEQUANTIZE;
}

static bool is_control(const ir_node *node, const pass_options *options) {
  (void)options;
  return node->attrs->body[0];
}

static ir_graph *simplify_loops(ir_graph *g, const pass_options *options) {
  (void)options;
  return loops_simplify(g);
}

#define FOR(goal) (1U << GOAL_##goal)
#define ALWAYS (~0U)

static const struct pass {
  const char *name;
  ir_rule *rule;
  unsigned goals;
  node_test *wanted; // if set, the pass runs only on a graph with such a node
  bool repeats;      // until there is none
  ir_graph *(*whole)(ir_graph *g, const pass_options *options); // for a pass that is not a rule
} pipeline[] = {
    {"inline", NULL, ALWAYS, is_call_or_mark, .whole = pass_inline},
    {"collectives", rule_collectives, ALWAYS, is_collective},
    {"simplify loops", NULL, ALWAYS, .whole = simplify_loops},
    {"raise", rule_raise, FOR(FAST) | FOR(EXPORT)},
    {"drop checks", rule_drop_checks, FOR(FAST) | FOR(EXACT), is_check},
    {"sparse sums", NULL, FOR(FAST), is_sparse_half, .whole = updates_from_sums},
    {"widen", rule_widen, ALWAYS, is_half},
    {"simplify", rule_simplify, FOR(FAST)},
    {"block products", rule_block_products, FOR(FAST), is_quantized},
    {"block rows", rule_block_rows, ALWAYS, is_quantized},
    {"find causal masks", rule_find_causal, FOR(FAST), rule_has_open_bias},
    {"fuse patterns", rule_fuse, FOR(FAST)},
    {"decompose norms", rule_decompose_norms, FOR(FAST)},
    {"fuse patterns", rule_fuse, FOR(FAST)},
    {"decompose", rule_decompose, ~FOR(EXPORT), rule_would_decompose, true},
    {"collectives", rule_collectives, ALWAYS, is_collective},
    {"simplify", rule_simplify, FOR(FAST)},
    {"simplify loops", NULL, FOR(FAST), is_control, .whole = simplify_loops},
    {"settle control", NULL, FOR(FAST), is_control, .whole = settle_control},
    {"drop checks", rule_drop_checks, FOR(FAST), is_check},
    {"sparse sums", NULL, FOR(FAST), is_sparse, .whole = updates_from_sums},
    {"hoist from scans", NULL, FOR(FAST), is_control, .whole = hoist_from_scans},
    {"sparse rows", NULL, FOR(FAST), is_scatter_add, .whole = updates_of_rows},
    {"recompute stacks", NULL, FOR(FAST), is_control, .whole = stacks_recompute},
    {"legalize", rule_legalize, FOR(FAST)},
    {"simplify", rule_simplify, FOR(FAST)},
    {"fuse loops", NULL, FOR(FAST), is_control, .whole = small_fuse_loops},
    {"contract fma", rule_contract_fma, FOR(FAST)},
    {"stack in kernels", rule_stack_in_kernels, FOR(FAST), is_control},
    {"drop dead code", NULL, ALWAYS},
    {"fuse stretches", NULL, FOR(FAST), .whole = small_fuse_stretches},
    {"order updates", NULL, FOR(FAST) | FOR(EXACT), .whole = updates_after_reads},
};

static bool any_node(const ir_graph *g, node_test *test, const pass_options *options) {
  bool *live = ir_find_live(g->arena, g);
  VEC_EACH (each, g->nodes) {
    const ir_node *node = *each;
    if (!live[node->id]) continue;
    if (test(node, options)) return true;
    for (int i = 0; i < 2; i++)
      if (node->attrs->body[i] && any_node(node->attrs->body[i], test, options)) return true;
  }
  return false;
}

ir_graph *passes_optimize(const ir_graph *g, const pass_options *options) {
  if (GRADPLAN_VERIFY) ir_verify(g, "recording");
  for (const struct pass *pass = pipeline; pass < pipeline + COUNT_OF(pipeline); pass++) {
    bool due = pass->goals & (1U << options->goal);
    for (; due && (!pass->wanted || any_node(g, pass->wanted, options)); due = pass->repeats) {
      g = pass->whole ? pass->whole((ir_graph *)g, options)
                      : ir_rewrite(g, pass->rule, (void *)options);
      if (GRADPLAN_VERIFY) ir_verify(g, pass->name);
    }
  }
  return (ir_graph *)g;
}
