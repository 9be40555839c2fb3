#include "codegen/common/operand.h"

plan_dtype operand_narrowest(const ir_node *node) {
  const ir_node *x = node;
  while (ir_class_of(x) == CLASS_VIEW && x->value.real == 0) x = x->inputs[0];
  bool widens =
      x->op == OP_CAST && ir_dtype(x) == PLAN_F32 && dtype_is_half(ir_dtype(x->inputs[0]));
  return ir_dtype(widens ? x->inputs[0] : node);
}

kir_value *operand_as(kir_function *k, kir_value *x, plan_dtype dtype) {
  if (x->dtype == dtype) return x;
  if (x->op == KIR_MATH && x->alu == OP_CAST && x->args[0]->dtype == dtype) return x->args[0];
  return recipe_math(k, OP_CAST, dtype, (kir_value *[]){x, NULL, NULL});
}

operand_read operand_start_read(generator *g, kir_function *k, const ir_node *node,
                                const kir_index *at, kir_value *valid) {
  return operand_start_read_as(g, k, node, at, valid, ir_dtype(node));
}

operand_read operand_start_read_as(generator *g, kir_function *k, const ir_node *node,
                                   const kir_index *at, kir_value *valid, plan_dtype dtype) {
  kir_value *zero =
      dtype_is_half(dtype) ? kir_bitcast(k, kir_int(k, PLAN_U16, 0), dtype) : kir_real(k, dtype, 0);
  recipe *b = arena_copy(k->arena, &(recipe){k, kir_template(k)}, sizeof *b);
  evaluation e = launch_evaluation(g, b);
  kir_index axes[PLAN_MAX_RANK];
  for (int dim = 0; dim < ir_rank(node); dim++)
    axes[dim] = kir_index_of(k, kir_axis(k, dim, ir_dim(node, dim)));
  kir_value *x = operand_as(k, evaluate(&e, node, axes, valid), dtype);
  if (valid && !(x->op == KIR_LOAD && x->args[0])) x = kir_select(k, valid, x, zero);
  kir_end(k);

  instance in = instance_new(b, arena_copy(k->arena, at, (size_t)ir_rank(node) * sizeof *at));
  VEC_EACH (v, b->block->values)
    if ((*v)->op == KIR_LOAD) instance_value(&in, *v);
  return (operand_read){x, in};
}

kir_value *operand_finish_read(operand_read read) {
  return read.rest.recipe ? instance_value(&read.rest, read.value) : read.value;
}
