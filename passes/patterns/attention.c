// Attention written out: dropout(softmax(mask(q k' * scale + bias))) v. All but the products and
// the softmax may be missing, and the products may have their batch axes merged. The second
// may be transposed, v' weights', as JAX's einsum writes it.
#include "ir/attention.h"
#include "passes/patterns/families.h"

#include <math.h>

static ir_node *before_batch_reshapes(ir_node *x) {
  while (x->op == OP_RESHAPE && ir_rank(x->inputs[0]) >= 2 &&
         ir_dim(x->inputs[0], -1) == ir_dim(x, -1) && ir_dim(x->inputs[0], -2) == ir_dim(x, -2))
    x = x->inputs[0];
  return x;
}

static ir_node *before_reshapes(ir_node *x) {
  while (x->op == OP_RESHAPE) x = x->inputs[0];
  return x;
}

// What has the transposes of x's matrices, in the same order, or NULL.
static ir_node *before_transposing(ir_node *x) {
  const ir_node *permute = before_reshapes(x);
  if (permute->op != OP_PERMUTE) return NULL;
  ir_node *source = permute->inputs[0];
  int last = ir_rank(source) - 1;
  plan_shape moved = {0};
  for (int i = 0; i <= last; i++)
    if (ir_dim(permute, i) != 1) shape_append(&moved, permute->attrs->order[i]);
  bool matches = moved.rank >= 2 && moved.dims[moved.rank - 2] == last &&
                 moved.dims[moved.rank - 1] == last - 1 && ir_dim(source, -1) == ir_dim(x, -2) &&
                 ir_dim(source, -2) == ir_dim(x, -1);
  for (int i = 1; matches && i < moved.rank - 2; i++) matches = moved.dims[i - 1] < moved.dims[i];
  return matches ? source : NULL;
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

// Which operand of a select is not a number that hides, if the other is; otherwise 0.
static int unmasked_side(const ir_node *x, double *out_filling) {
  for (int side = 1; x->op == OP_SELECT && side < 3; side++)
    if (ir_is_uniform(x->inputs[3 - side], out_filling) && *out_filling <= IR_AS_GOOD_AS_HIDDEN)
      return side;
  return 0;
}

// The mask before it was repeated for each head.
static ir_node *unrepeated(ir_node *mask) {
  if (mask->op == OP_EXPAND) return unrepeated(mask->inputs[0]);
  for (int i = 0; mask->op == OP_AND && i < 2; i++)
    if (ir_is_number(mask->inputs[i], 1)) return unrepeated(mask->inputs[1 - i]);
  return mask;
}

// A finite filling hides a key as -inf does, but a row that has nothing else weighs all keys alike.
// So does one that sees them all with a query of 0.
static void hide_finitely(ir_attention *a, const ir_node *select, int side) {
  ir_node *mask = unrepeated(select->inputs[0]);
  ir_node *visible = side == 1 ? mask : ir_with(OP_EQ, mask, 0);
  ir_node *sees = ir_over(OP_AMAX, visible, axes_one(ir_rank(visible) - 1));
  ir_node *hidden = ir_binary(OP_AND, sees, ir_with(OP_EQ, visible, 0));
  ir_node *zeros = ir_fill(mask->graph, ir_dtype(select), ir_shape(hidden), (ir_scalar){0});
  a->bias = ir_expand(ir_select(hidden, ir_like(zeros, -INFINITY), zeros), ir_shape(select));
  a->q = ir_mask(sees, a->q);
}

// The product in `scores`, if that is one times a number.
static ir_node *scaled_product(ir_node *scores, double *out_scale) {
  factors f = match_factors(before_reshapes(scores));
  *out_scale = f.number;
  ir_node *product = f.count == 1 ? before_reshapes(f.items[0]) : NULL;
  bool matches = product && product->op == OP_MATMUL && ir_rank(scores) >= 2 &&
                 ir_dim(product, -2) == ir_dim(scores, -2) &&
                 ir_dim(product, -1) == ir_dim(scores, -1);
  return matches ? product : NULL;
}

ir_node *raise_attention(ir_node *node) {
  ir_attention a = {0};
  double gain, scale;
  const ir_node *softmax = dropped_softmax(before_batch_reshapes(node->inputs[0]), &a, &gain);
  ir_node *transposed = softmax ? NULL : before_transposing(node->inputs[1]);
  if (transposed) {
    a = (ir_attention){0};
    softmax = dropped_softmax(before_batch_reshapes(transposed), &a, &gain);
  }
  if (!softmax) return NULL;
  ir_node *masked = softmax->inputs[0];
  double filling = 0;
  int side = unmasked_side(masked, &filling);
  bool is_finite = side && isfinite(filling);
  ir_node *scores = side ? masked->inputs[side] : masked, *product = scaled_product(scores, &scale);
  for (int i = 0; !product && !is_finite && scores->op == OP_ADD && i < 2; i++) {
    product = scaled_product(scores->inputs[i], &scale);
    a.bias = scores->inputs[1 - i];
  }
  if (!product) return NULL;

  a.q = with_batch_of(scores, product->inputs[0]);
  if (is_finite) {
    hide_finitely(&a, masked, side);
  } else if (side) {
    ir_node *sides[] = {a.bias ? a.bias : ir_like(scores, 0), ir_like(scores, -INFINITY)};
    a.bias = ir_select(masked->inputs[0], sides[side - 1], sides[2 - side]);
  }
  a.k = ir_transpose(with_batch_of(scores, product->inputs[1]));
  a.v = with_batch_of(scores, transposed ? ir_transpose(node->inputs[0]) : node->inputs[1]);
  ir_attrs attrs = {.masked_zero = softmax->attrs->masked_zero, .drops = side != 0};
  ir_node *y = ir_record_attention(&a, &attrs, scale);
  if (transposed) y = ir_transpose(y);
  return ir_reshape(gain == 1 ? y : ir_scale(y, gain), ir_shape(node));
}
