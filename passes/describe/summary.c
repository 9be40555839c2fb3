// Counts a step's arithmetic and its traffic to memory.
#include "passes/describe/summary.h"

#include "ir/attention.h"
#include "ir/small.h"

#include <math.h>

// The leading term of LAPACK's count, or of the usual one for a Fourier transform.
static int64_t linalg_flops(const ir_node *node) {
  const ir_node *a = node->inputs[0];
  double k = (double)min_i64(ir_dim(a, -1), ir_dim(a, -2)), elements = (double)ir_count(a);
  double n = (double)node->attrs->count, corner = k / (double)max_i64(ir_dim(a, -1), ir_dim(a, -2));
  double flops = 0;
  switch (node->op) {
  case OP_CHOLESKY: flops = elements * k / 3; break;
  case OP_TRIANGULAR_SOLVE: flops = (double)ir_count(node) * k; break;
  case OP_LU: flops = elements * k * (1 - corner / 3); break;
  case OP_HOUSEHOLDER: flops = 2 * elements * k * (1 - corner / 3); break;
  case OP_EIGH: flops = 9 * elements * k; break;
  case OP_SVD: flops = 21 * elements * k; break;
  default:
    flops = 5 * n * log2(n) * elements / (double)(ir_dim(a, node->attrs->axis) * ir_dim(a, -1));
  }
  return (int64_t)fmin(flops, 0x1p62);
}

// A multiply-add counts as 2, and any other arithmetic op as 1.
int64_t summary_flops(const ir_node *node) {
  if (ir_ops[node->op].linalg) return linalg_flops(node);
  if (node->op == OP_BLOCK_MATMUL)
    return saturating_product(2 * ir_dim(node, 1), ir_count(node->inputs[0]));
  int64_t a_term = node->input_count && node->inputs[0]->op == OP_WORDS ? 2 * IR_WORD_BYTES : 2;
  if (node->op == OP_MATMUL)
    return saturating_product(a_term * ir_count(node), ir_dim(node->inputs[0], -1));
  if (ir_class_of(node) == CLASS_CONTRACT && node->input_count == 2) {
    const ir_node *y = node->op == OP_CONV ? node : node->inputs[node->op == OP_CONV_WEIGHT];
    const ir_node *w = node->op == OP_CONV_WEIGHT ? node : node->inputs[1];
    return saturating_product(a_term * ir_count(y), shape_count_over(ir_shape(w), ~axes_one(0)));
  }
  if (node->op == OP_ATTENTION || node->op == OP_ATTENTION_GRAD) { // its products, masked or not
    ir_attention a = ir_attention_of(node);
    int64_t rows = shape_count_over(ir_shape(a.q), axes_all(ir_rank(a.q) - 1));
    int64_t per_score = (a.dy ? 4 : 2) * (ir_dim(a.q, -1) + ir_dim(a.v, -1));
    return saturating_product(rows, saturating_product(a.keys, per_score));
  }
  if (ir_class_of(node) == CLASS_REDUCE) return ir_count(node->inputs[0]);
  if (ir_class_of(node) != CLASS_ELEMENTWISE || ir_ops[node->op].converts) return 0;
  return ir_count(node) * (node->op == OP_FMA ? 2 : 1);
}

step_summary summary_of_step(arena *a, const sched_block *block, const sched_step *step) {
  step_summary summary = {summary_pattern(a, block, step), step->members.items[0]->type};
  if (step->collective) {
    summary.type = &step->collective->type;
    summary.bytes = step->collective->action == ACTION_START ? ir_type_bytes(summary.type) : 0;
    return summary;
  }
  summary.flops = step->small ? step->small->flops : 0;
  VEC_EACH (node, step->covered)
    summary.flops = saturating_sum(summary.flops, summary_flops(*node));
  // A gather or a slice reads no more than it delivers; an update in place touches only its part.
  const ir_node *first = step->members.items[0];
  if (first->op == OP_UPDATE_AT &&
      sched_value_of(block, first)->buffer == sched_value_of(block, first->inputs[0])->buffer) {
    summary.bytes = 2 * ir_bytes(first->inputs[2]);
    return summary;
  }
  int64_t most = step->anchor || step->kind != STEP_KERNEL ? INT64_MAX : shape_count(&step->domain);
  VEC_EACH (read, step->reads)
    summary.bytes +=
        min_i64(ir_count(read->node), most) * (int64_t)plan_dtype_size(ir_dtype(read->node));
  VEC_EACH (node, step->members)
    if (sched_value_of(block, *node)->buffer >= 0) summary.bytes += ir_bytes(*node);
  return summary;
}

bool summary_has_line(const sched_step *step) {
  return step->kind != STEP_ALIAS && step->kind != STEP_CONTROL;
}
