#include "codegen/common/operand.h"

operand_read operand_start_read(generator *g, kir_function *k, const ir_node *node,
                                const kir_index *at, kir_value *valid) {
  recipe *b = arena_copy(k->arena, &(recipe){k, kir_template(k)}, sizeof *b);
  evaluation e = launch_evaluation(g, b);
  kir_index axes[PLAN_MAX_RANK];
  for (int dim = 0; dim < ir_rank(node); dim++)
    axes[dim] = kir_index_of(k, kir_axis(k, dim, ir_dim(node, dim)));
  kir_value *x = evaluate(&e, node, axes, valid);
  if (valid && !(x->op == KIR_LOAD && x->args[0]))
    x = kir_select(k, valid, x, kir_real(k, x->dtype, 0));
  kir_end(k);

  instance in = instance_new(b, arena_copy(k->arena, at, (size_t)ir_rank(node) * sizeof *at));
  VEC_EACH (v, b->block->values)
    if ((*v)->op == KIR_LOAD) instance_value(&in, *v);
  return (operand_read){x, in};
}

kir_value *operand_finish_read(operand_read read) {
  return read.rest.recipe ? instance_value(&read.rest, read.value) : read.value;
}
