// Settles the collectives, now that the group's size is known. A process on its own is left with
// none. A group is left with sums, maxima, minima and broadcasts, and no arithmetic on 16 bits:
// sums of halves would round at each rank, and NCCL has no such integers.
//
// No pass may learn which rank it works for: ranks that folded different branches away would come
// to different collectives.
#include "ir/build.h"
#include "passes/rules.h"

static ir_node *hidden_rank(ir_graph *g, int64_t rank) {
  // A constant of one element would be folded into a kernel's code.
  ir_node *pair = ir_constant(g, &(ir_type){PLAN_I64, PLAN_SHAPE(2)}, (int64_t[]){rank, rank});
  return ir_squeeze(ir_slice(ir_unary(OP_BARRIER, pair), 0, 0, 1, 1), axes_one(0));
}

static ir_node *lower_reduction(ir_op op, ir_node *x, int ranks) {
  plan_dtype dtype = ir_dtype(x), wide = dtype_is_float(dtype) ? PLAN_F32 : PLAN_I32;
  if (dtype_bits(dtype) == 16) return ir_cast(lower_reduction(op, ir_cast(x, wide), ranks), dtype);
  return op == OP_ALL_MEAN ? ir_with(OP_DIV, ir_unary(OP_ALL_SUM, x), ranks) : ir_unary(op, x);
}

ir_node *rule_collectives(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  const pass_options *options = r->context;
  int ranks = (int)max_i64(options->ranks, 1);
  if (ir_class_of(node) != CLASS_COLLECTIVE) return node;
  if (node->op == OP_RANK) return ranks == 1 ? ir_like(node, 0) : hidden_rank(r->to, options->rank);
  if (node->op == OP_BROADCAST && node->attrs->count >= ranks)
    return ir_fail(r->to, PLAN_INVALID_ARGUMENT,
                   "broadcast: got root %lld, expected a rank of the entry's group, 0 to %d",
                   (long long)node->attrs->count, ranks - 1);
  ir_node *x = node->inputs[0];
  if (ranks == 1 || ir_count(x) == 0) return x;
  if (x->op == OP_FILL) return node->op == OP_ALL_SUM ? ir_scale(x, ranks) : x;
  return node->op == OP_BROADCAST ? node : lower_reduction(node->op, x, ranks);
}
