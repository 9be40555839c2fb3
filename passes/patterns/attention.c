// Attention written out: dropout(softmax(mask(q k' * scale + bias))) v. All but the products and
// the softmax may be missing, and the products may have their batch axes merged.
#include "ir/attention.h"
#include "passes/patterns/families.h"

#include <math.h>

static ir_node *before_batch_reshapes(ir_node *x) {
  while (x->op == OP_RESHAPE && ir_rank(x->inputs[0]) >= 2 &&
         ir_dim(x->inputs[0], -1) == ir_dim(x, -1) && ir_dim(x->inputs[0], -2) == ir_dim(x, -2))
    x = x->inputs[0];
  return x;
}

static ir_node *with_batch_of(const ir_node *scores, ir_node *x) {
  plan_shape shape = *ir_shape(scores);
  for (int i = 1; i <= 2; i++) shape.dims[shape.rank - i] = ir_dim(x, -i);
  return ir_reshape(x, &shape);
}

// The softmax in `weights`, if that is one times a number and perhaps a mask.
static ir_node *dropped_softmax(ir_node *weights, ir_attention *a, double *out_gain) {
  if (weights->op == OP_SELECT && ir_is_number(weights->inputs[2], 0)) {
    a->kept = weights->inputs[0];
    weights = weights->inputs[1];
  }
  factors f = match_factors(weights);
  ir_node *softmax = NULL;
  *out_gain = f.number;
  for (int i = 0; f.count <= 2 && i < f.count; i++) {
    ir_node *x = f.items[i];
    if (!softmax && x->op == OP_SOFTMAX && x->attrs->axes == axes_one(ir_rank(x) - 1))
      softmax = x;
    else if (!a->kept && x->op == OP_CAST && ir_dtype(x->inputs[0]) == PLAN_BOOL)
      a->kept = x->inputs[0];
    else
      return NULL;
  }
  return softmax;
}

// Which operand of a select is not -inf everywhere, if the other is; otherwise 0.
static int unmasked_side(const ir_node *x) {
  if (x->op != OP_SELECT) return 0;
  return ir_is_number(x->inputs[2], -INFINITY) ? 1 : ir_is_number(x->inputs[1], -INFINITY) ? 2 : 0;
}

// The product in `scores`, if that is one times a number.
static ir_node *scaled_product(ir_node *scores, double *out_scale) {
  factors f = match_factors(scores);
  *out_scale = f.number;
  ir_node *product = f.count == 1 ? before_batch_reshapes(f.items[0]) : NULL;
  return product && product->op == OP_MATMUL ? product : NULL;
}

ir_node *raise_attention(ir_node *node) {
  ir_attention a = {0};
  double gain, scale;
  const ir_node *softmax = dropped_softmax(before_batch_reshapes(node->inputs[0]), &a, &gain);
  if (!softmax) return NULL;
  ir_node *masked = softmax->inputs[0];
  int side = unmasked_side(masked);
  ir_node *scores = side ? masked->inputs[side] : masked, *product = scaled_product(scores, &scale);
  for (int i = 0; !product && scores->op == OP_ADD && i < 2; i++) {
    product = scaled_product(scores->inputs[i], &scale);
    a.bias = scores->inputs[1 - i];
  }
  if (!product) return NULL;

  if (side) {
    ir_node *sides[] = {a.bias ? a.bias : ir_like(scores, 0), ir_like(scores, -INFINITY)};
    a.bias = ir_select(masked->inputs[0], sides[side - 1], sides[2 - side]);
  }
  a.q = with_batch_of(scores, product->inputs[0]);
  a.k = ir_transpose(with_batch_of(scores, product->inputs[1]));
  a.v = with_batch_of(scores, node->inputs[1]);
  ir_attrs attrs = {.masked_zero = softmax->attrs->masked_zero, .drops = side != 0};
  ir_node *y = ir_record_attention(&a, &attrs, scale);
  return ir_reshape(gain == 1 ? y : ir_scale(y, gain), ir_shape(node));
}
