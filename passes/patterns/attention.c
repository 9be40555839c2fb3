// Attention written out: softmax(q k' * scale + bias) v, with or without the scale and the bias.
#include "passes/patterns/families.h"

// The product in `scores`, if that is one times a number.
static ir_node *scaled_product(ir_node *scores, double *out_scale) {
  factors f = match_factors(scores);
  *out_scale = f.number;
  return f.count == 1 && f.items[0]->op == OP_MATMUL ? f.items[0] : NULL;
}

ir_node *raise_attention(ir_node *node) {
  const ir_node *softmax = node->inputs[0];
  if (softmax->op != OP_SOFTMAX || softmax->attrs->axes != axes_one(ir_rank(node) - 1)) return NULL;
  double scale;
  ir_node *scores = softmax->inputs[0], *product = scaled_product(scores, &scale), *bias = NULL;
  for (int i = 0; !product && scores->op == OP_ADD && i < 2; i++) {
    product = scaled_product(scores->inputs[i], &scale);
    bias = scores->inputs[1 - i];
  }
  if (!product) return NULL;
  ir_node *inputs[] = {product->inputs[0], ir_transpose(product->inputs[1]), node->inputs[1], bias};
  return ir_record(node->graph,
                   &(ir_node){OP_ATTENTION, .inputs = inputs, .input_count = bias ? 4 : 3,
                              .value.real = scale,
                              .attrs = &(ir_attrs){.masked_zero = softmax->attrs->masked_zero}});
}
