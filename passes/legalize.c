// The last graph passes: they leave only forms that the kernel generators take, and do well.
#include "ir/along.h"
#include "ir/bytes.h"
#include "passes/rules.h"
#include "passes/scatters.h"

static bool is_weight(const ir_node *x) {
  while (x->op == OP_PERMUTE || x->op == OP_RESHAPE || x->op == OP_CAST || x->op == OP_SLICE ||
         x->op == OP_BITCAST || x->op == OP_XOR)
    x = x->inputs[0];
  return x->op == OP_VARIABLE || x->op == OP_CONSTANT;
}

static ir_node *words(ir_node *x, int axis, int64_t groups) {
  return ir_apply(OP_WORDS, x, NULL, &(ir_attrs){.axis = axis, .groups = groups}, NULL);
}

static ir_node *product_of_words(ir_node *a, ir_node *b, const ir_attrs *conv) {
  if (conv) return ir_apply(OP_CONV, words(a, 1, conv->groups), words(b, 1, 1), conv, NULL);
  return ir_apply(OP_MATMUL, words(a, ir_rank(a) - 1, 1), words(b, ir_rank(b) - 2, 1), NULL, NULL);
}

// The generators multiply bytes four terms at a time, with the signs of the target's instruction.
static ir_node *legalize_bytes(ir_node *node, const ir_target *target) {
  plan_dtype first = target->byte_dot == BYTE_DOT_SIGNED ? PLAN_I8 : PLAN_U8;
  return ir_centred_product(product_of_words, ir_centred_as((ir_centred){node->inputs[0]}, first),
                            ir_centred_as((ir_centred){node->inputs[1]}, PLAN_I8),
                            node->op == OP_CONV ? node->attrs : NULL);
}

// A product with a side of 1 uses each element of its matrix once, so packing that costs as much as
// the product. As a multiply and a sum it reads the matrix in place. Weights are packed only once.
static ir_node *legalize_matmul(ir_node *node, const ir_target *target) {
  ir_node *a = node->inputs[0], *b = node->inputs[1];
  int64_t m = ir_dim(a, -2), k = ir_dim(a, -1), n = ir_dim(b, -1);
  bool is_thin = k == 1 || (m == 1 && (n == 1 || !is_weight(b))) || (n == 1 && !is_weight(a));
  if (!is_thin) return dtype_is_float(ir_dtype(node)) ? node : legalize_bytes(node, target);
  a = ir_cast(a, ir_dtype(node));
  b = ir_cast(b, ir_dtype(node));
  if (k == 1) return ir_mul(a, b);
  int last = ir_rank(node) - 1;
  ir_node *sums = n == 1 ? ir_over(OP_SUM, ir_mul(a, ir_transpose(b)), axes_one(last))
                         : ir_over(OP_SUM, ir_mul(ir_transpose(a), b), axes_one(last - 1));
  return ir_reshape(sums, ir_shape(node));
}

// The generator runs a stride backwards, or a dilation, but not both along one axis: there, the
// dilation becomes zeros between the weights.
static ir_node *legalize_conv_input(ir_node *node) {
  ir_node *weight = node->inputs[1];
  ir_attrs attrs = *node->attrs, spread = {0};
  ir_window *window = &attrs.window;
  plan_shape shape = *ir_shape(weight);
  for (int i = 0; i < shape.rank; i++) spread.step[i] = 1;
  for (int i = 0; i < window->rank; i++) {
    if (window->stride[i] == 1) continue;
    spread.step[2 + i] = window->dilation[i];
    shape.dims[2 + i] = window->size[i] = (window->size[i] - 1) * window->dilation[i] + 1;
    window->dilation[i] = 1;
  }
  if (!shape_equal(&shape, ir_shape(weight)))
    weight = ir_apply(OP_PAD, weight, NULL, &spread, &shape);
  return ir_apply(OP_CONV_INPUT, node->inputs[0], weight, &attrs, ir_shape(node));
}

// Up to this length, comparing every pair costs less than a kernel of its own.
#define MAX_COUNTED_LENGTH 8

static ir_node *legalize_argsort(ir_node *node) {
  bool is_short = ir_dim(node->inputs[0], node->attrs->axis) <= MAX_COUNTED_LENGTH;
  return is_short && ir_rank(node) < PLAN_MAX_RANK ? ir_argsort_by_counting(node) : node;
}

ir_node *rule_legalize(ir_rewriter *r, const ir_node *old, ir_node *node) {
  (void)old;
  const ir_target *target = ((const pass_options *)r->context)->target;
  switch (node->op) {
  case OP_MATMUL: return legalize_matmul(node, target);
  case OP_CONV: return dtype_is_float(ir_dtype(node)) ? node : legalize_bytes(node, target);
  case OP_CONV_INPUT: return legalize_conv_input(node);
  case OP_ARGSORT: return legalize_argsort(node);
  case OP_SCATTER:
  case OP_SCATTER_ADD: return scatters_legalize(node, target);
  default: return node;
  }
}

// Contracting here, and never in a back end, gives each node one value: a kernel that recomputes it
// gets the very bits that another stored, so comparing the two is safe.
ir_node *rule_contract_fma(ir_rewriter *r, const ir_node *old, ir_node *node) {
  if ((node->op != OP_ADD && node->op != OP_SUB) || !dtype_is_float(ir_dtype(node))) return node;
  for (int i = 0; i < 2; i++) {
    ir_node *product = node->inputs[i], *other = node->inputs[1 - i];
    if (product->op != OP_MUL || r->uses[old->inputs[i]->id] > 1) continue;
    ir_node *factor = product->inputs[1];
    if (node->op == OP_SUB && i == 0) other = ir_neg(other);
    if (node->op == OP_SUB && i == 1) factor = ir_neg(factor);
    return ir_record(r->to, &(ir_node){OP_FMA, IR_INPUTS(product->inputs[0], factor, other)});
  }
  return node;
}
