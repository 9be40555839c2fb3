// Simplification: empty tensors, constants, chains of views, and algebra that keeps NaN, infinities
// and the sign of zero. Common subexpressions and dead code go in every pass (ir/rewrite.h).
#include "ir/build.h"
#include "passes/finite.h"
#include "passes/powers.h"
#include "passes/rules.h"

#include <math.h>
#include <stdlib.h>

// Larger constants are left to the prepare phase, which is compiled and parallel.
#define MAX_FOLDED_ELEMENTS 256

// ---- Empty tensors. After this, no kernel meets one. ----

static ir_node *without_empty_parts(ir_node *concat) {
  ir_nodes parts = {0};
  for (int i = 0; i < concat->input_count; i++)
    if (ir_count(concat->inputs[i])) VEC_PUSH(concat->graph->arena, parts, concat->inputs[i]);
  return ir_concat(parts.items, parts.count, (int)concat->attrs->axis);
}

static ir_node *simplify_empty(ir_node *node) {
  if (node->op != OP_FILL && ir_count(node) == 0) return ir_like(node, 0);
  bool has_empty_operand = false;
  for (int i = 0; i < node->input_count; i++) has_empty_operand |= ir_count(node->inputs[i]) == 0;
  if (!has_empty_operand || ir_class_of(node) == CLASS_COMPOSITE) return NULL;
  switch (node->op) {
  case OP_CONCAT: return without_empty_parts(node);
  case OP_PAD:
  case OP_UNFOLD: return ir_fill(node->graph, ir_dtype(node), ir_shape(node), node->value);
  case OP_PRODUCT: return ir_like(node, 1);
  case OP_AMAX: return ir_like(node, ir_dtype(node) == PLAN_BOOL ? 0 : -INFINITY);
  case OP_AMIN: return ir_like(node, INFINITY);
  default: return ir_class_of(node) == CLASS_SERIAL ? node->inputs[0] : ir_like(node, 0);
  }
}

// ---- Constants ----

static void *evaluate(const pass_evaluator *evaluator, const ir_node *node, void *const *inputs) {
  void *out = arena_alloc(node->graph->arena, (size_t)ir_bytes(node));
  plan_error err;
  if (evaluator->eval(node, inputs, out, false, &err) != PLAN_OK)
    arena_fail_with(node->graph->arena, &err);
  return out;
}

// An elementwise op on fills is computed for one element, whatever its size.
static ir_node *fold(const pass_evaluator *evaluator, ir_node *node) {
  bool is_uniform = ir_class_of(node) == CLASS_ELEMENTWISE,
       is_small = ir_count(node) <= MAX_FOLDED_ELEMENTS;
  if (node->op == OP_CHECK || node->op == OP_FILL || node->input_count > 3 ||
      !evaluator->supports(node->op) || !(is_uniform || ir_count(node) == 1))
    return NULL;
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i]->op != OP_FILL && node->inputs[i]->op != OP_CONSTANT) return NULL;
    is_uniform &= node->inputs[i]->op == OP_FILL;
    is_small &= ir_count(node->inputs[i]) <= MAX_FOLDED_ELEMENTS;
  }
  if (!is_uniform && !is_small) return NULL;

  ir_node *operands[3], folded = *node;
  void *data[3];
  ir_type element = {.dtype = ir_dtype(node)};
  folded.inputs = operands;
  if (is_uniform) folded.type = &element;
  for (int i = 0; i < node->input_count; i++) {
    ir_node *x = node->inputs[i];
    operands[i] = is_uniform ? ir_fill(x->graph, ir_dtype(x), &element.shape, x->value) : x;
    data[i] = evaluate(evaluator, operands[i], NULL);
  }
  void *out = evaluate(evaluator, &folded, data);
  if (ir_count(&folded) > 1) return ir_constant(node->graph, node->type, out);
  ir_scalar value = evaluator->load(ir_dtype(node), out, 0);
  // A fill would lose a NaN's payload, which a bitcast may go on to read.
  bool keeps_bits = node->op == OP_BITCAST || ir_class_of(node) != CLASS_ELEMENTWISE;
  if (keeps_bits && dtype_is_float(ir_dtype(node)) && isnan(value.real)) return NULL;
  return ir_fill(node->graph, ir_dtype(node), ir_shape(node), value);
}

// ---- Views ----

static ir_node *simplify_permute(ir_node *node, ir_node *x) {
  const int64_t *order = node->attrs->order;
  int rank = ir_rank(node);
  if (x->op == OP_PERMUTE) {
    int64_t combined[PLAN_MAX_RANK];
    for (int i = 0; i < rank; i++) combined[i] = x->attrs->order[order[i]];
    return ir_permute(x->inputs[0], combined);
  }
  int64_t previous = -1;
  bool moves_data = false;
  for (int i = 0; i < rank; i++) {
    if (ir_dim(node, i) == 1) continue;
    moves_data |= order[i] < previous;
    previous = order[i];
  }
  return moves_data ? NULL : ir_reshape(x, ir_shape(node));
}

// (a b)' = b' a': a weight's gradient then comes out in the weight's own layout.
static ir_node *transpose_product(const ir_rewriter *r, const ir_node *old, ir_node *node) {
  ir_node *product = node->inputs[0];
  int rank = ir_rank(node);
  if (product->op != OP_MATMUL || !dtype_is_float(ir_dtype(node)) ||
      r->uses[old->inputs[0]->id] > 1)
    return NULL;
  for (int i = 0; i < rank - 1; i++)
    if (node->attrs->order[i] != (i < rank - 2 ? i : rank - 1)) return NULL;
  ir_node *factors[2];
  for (int i = 0; i < 2; i++) {
    ir_node *factor = ir_transpose(product->inputs[1 - i]),
            *shorter = simplify_permute(factor, factor->inputs[0]);
    factors[i] = shorter ? shorter : factor;
  }
  return ir_apply(OP_MATMUL, factors[0], factors[1], NULL, NULL);
}

static bool joins_equal_fills(const ir_node *concat) {
  for (int i = 0; i < concat->input_count; i++) {
    const ir_node *part = concat->inputs[i];
    if (part->op != OP_FILL || part->value.integer != concat->inputs[0]->value.integer)
      return false;
  }
  return true;
}

static ir_node *simplify_view(ir_node *node, ir_node *x) {
  bool only_selects = node->op != OP_PAD && node->op != OP_FOLD_TERMS &&
                      (node->op != OP_CONCAT || joins_equal_fills(node)) && node->op != OP_WORDS &&
                      !(node->op == OP_UNFOLD && window_is_padded(&node->attrs->window));
  bool has_index = node->op == OP_GATHER || node->op == OP_SLICE_AT; // whose check must stay
  if (x->op == OP_FILL && only_selects && !has_index)
    return ir_fill(node->graph, ir_dtype(node), ir_shape(node), x->value);
  switch (node->op) {
  case OP_RESHAPE: return ir_reshape(x->op == OP_RESHAPE ? x->inputs[0] : x, ir_shape(node));
  case OP_EXPAND: return ir_expand(x->op == OP_EXPAND ? x->inputs[0] : x, ir_shape(node));
  case OP_PERMUTE: return simplify_permute(node, x);
  case OP_CONCAT: return node->input_count == 1 ? x : NULL;
  default: return NULL;
  }
}

// ---- Algebra ----

static bool is_exactly(const ir_node *x, double value) {
  return x->op == OP_FILL && x->value.integer == ir_scalar_of(ir_dtype(x), value).integer;
}

static ir_node *simplify_division(ir_node *a, const ir_node *b) {
  int exponent;
  if (is_exactly(b, 1)) return a;
  bool has_exact_inverse = b->op == OP_FILL && dtype_is_float(ir_dtype(b)) &&
                           fabs(frexp(b->value.real, &exponent)) == 0.5 && abs(exponent) < 100;
  return has_exact_inverse ? ir_scale(a, 1 / b->value.real) : NULL;
}

// f(expand(a), expand(b)) = expand(f(a, b)), which computes each value once.
static ir_node *compute_before_expanding(ir_node *node) {
  plan_shape shape = {0};
  for (int i = 0; i < node->input_count; i++) {
    const ir_node *x = node->inputs[i];
    if (x->op == OP_FILL) continue;
    if (x->op != OP_EXPAND || (shape.rank && !shape_equal(&shape, ir_shape(x->inputs[0]))))
      return NULL;
    shape = *ir_shape(x->inputs[0]);
  }
  if (shape.rank == 0) return NULL;
  ir_node *operands[3], small = *node;
  small.inputs = operands;
  for (int i = 0; i < node->input_count; i++) {
    ir_node *x = node->inputs[i];
    operands[i] =
        x->op == OP_FILL ? ir_fill(x->graph, ir_dtype(x), &shape, x->value) : x->inputs[0];
  }
  return ir_expand(ir_record(node->graph, &small), ir_shape(node));
}

// Fills go last, and the rest in the order made, so that a * b and b * a are one node.
static ir_node *order_operands(ir_node *node, ir_node *a, ir_node *b) {
  bool swap = a->op == OP_FILL || b->op == OP_FILL ? b->op != OP_FILL : a->id > b->id;
  return swap ? ir_binary(node->op, b, a) : NULL;
}

// f32 holds every f16 and bf16, so the way there and back changes nothing.
static ir_node *simplify_cast(ir_node *x, plan_dtype dtype) {
  if (x->op == OP_CAST && ir_dtype(x) == PLAN_F32 && dtype_is_half(dtype)) x = x->inputs[0];
  return ir_dtype(x) == dtype ? x : NULL;
}

static ir_node *simplify_elementwise(const pass_options *options, ir_node *node, ir_node *a) {
  ir_node *b = node->inputs[node->input_count > 1];
  switch (node->op) {
  case OP_CAST: return simplify_cast(a, ir_dtype(node));
  case OP_NEG: return a->op == OP_NEG ? a->inputs[0] : NULL;
  case OP_ADD: return is_exactly(b, -0.0) ? a : order_operands(node, a, b);
  case OP_SUB: return is_exactly(b, 0) ? a : NULL;
  case OP_MUL: return is_exactly(b, 1) ? a : order_operands(node, a, b);
  case OP_DIV: return simplify_division(a, b);
  case OP_POW: return powers_expand(node, options->target->has_fma);
  case OP_SELECT:
    if (a->op == OP_FILL) return node->inputs[a->value.integer ? 1 : 2];
    return b == node->inputs[2] ? b : NULL;
  default: return NULL;
  }
}

// Axes of size 1 are left out, so that equal reductions look equal.
static ir_node *simplify_reduction(ir_node *node, ir_node *x) {
  ir_axes axes = node->attrs->axes;
  for (int i = 0; i < ir_rank(x); i++)
    if (ir_dim(x, i) == 1) axes &= ~axes_one(i);
  return axes ? ir_over(node->op, x, axes) : x;
}

// One step, or NULL.
static ir_node *simplify(const pass_options *options, ir_node *node) {
  ir_class class = ir_class_of(node);
  if (!op_class_info(node->op).computed) return NULL;
  ir_node *simpler = simplify_empty(node);
  if (!simpler) simpler = fold(&options->evaluator, node);
  if (!simpler && options->target->assumes_finite) simpler = finite_simplify(node);
  if (simpler) return simpler;
  if (class == CLASS_VIEW) return simplify_view(node, node->inputs[0]);
  if (class == CLASS_REDUCE) return simplify_reduction(node, node->inputs[0]);
  if (class != CLASS_ELEMENTWISE) return NULL;
  simpler = simplify_elementwise(options, node, node->inputs[0]);
  return simpler ? simpler : compute_before_expanding(node);
}

ir_node *rule_simplify(ir_rewriter *r, const ir_node *old, ir_node *node) {
  const pass_options *options = r->context;
  for (ir_node *simpler; (simpler = simplify(options, node)) && simpler != node;) node = simpler;
  ir_node *product =
      old->op == OP_PERMUTE && node->op == OP_PERMUTE ? transpose_product(r, old, node) : NULL;
  return product ? product : node;
}
