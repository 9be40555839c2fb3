#include "codegen/common/running.h"

#include "codegen/common/elementwise.h"
#include "codegen/common/operand.h"

// An f32 sum stalls once it is 2^24 times its terms.
plan_dtype running_dtype(const ir_node *node) {
  ir_op combiner = ir_ops[node->op].combiner;
  bool rounds = ir_dtype(node) == PLAN_F32 && (combiner == OP_ADD || combiner == OP_MUL);
  return rounds ? PLAN_F64 : ir_dtype(node);
}

running running_nothing(kir_function *k, const ir_node *node) {
  ir_op combiner = ir_ops[node->op].combiner;
  plan_dtype dtype = running_dtype(node);
  // Adding +0 would lose the sign of a -0.
  kir_value *value =
      combiner == OP_ADD ? kir_real(k, dtype, -0.0) : elementwise_identity(k, combiner, dtype);
  return (running){value, node->op == OP_RECURRENCE ? kir_real(k, dtype, 1) : NULL};
}

running running_of(kir_function *k, const ir_node *node, kir_value *first, kir_value *last) {
  plan_dtype dtype = running_dtype(node);
  kir_value *value = kir_convert(k, last, dtype);
  return (running){value, node->op == OP_RECURRENCE ? kir_convert(k, first, dtype) : NULL};
}

running running_at(generator *g, kir_function *k, const kir_index *at) {
  const ir_node *node = g->step->anchor;
  kir_value *first = operand_at(g, k, node->inputs[0], at, NULL);
  return running_of(k, node, first,
                    node->input_count > 1 ? operand_at(g, k, node->inputs[1], at, NULL) : first);
}

static kir_value *product_or_zero(kir_function *k, kir_value *a, kir_value *b) {
  kir_value *zero = kir_real(k, a->dtype, 0);
  kir_value *counts = kir_both(k, kir_binary(k, OP_NE, a, zero), kir_binary(k, OP_NE, b, zero));
  return kir_select(k, counts, kir_binary(k, OP_MUL, a, b), zero);
}

running running_join(kir_function *k, const ir_node *node, running earlier, running later) {
  if (later.factor) earlier.value = product_or_zero(k, later.factor, earlier.value);
  if (later.factor && earlier.factor)
    earlier.factor = product_or_zero(k, later.factor, earlier.factor);
  earlier.value = elementwise_emit(k, ir_ops[node->op].combiner, earlier.value->dtype,
                                   (kir_value *[]){earlier.value, later.value, NULL});
  return earlier;
}
