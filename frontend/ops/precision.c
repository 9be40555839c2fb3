// Mixed precision: products of f32 that are recorded in a half float.
#include "frontend/ops/call.h"

plan_status plan_mixed_precision(plan_graph *g, plan_dtype dtype) {
  op_call call = op_begin_on("mixed_precision", graph_of(g));
  if (OP_REQUIRE(call.graph, dtype == PLAN_F32 || dtype == PLAN_F16 || dtype == PLAN_BF16,
                 PLAN_BAD_DTYPE, "got %s, expected bf16, f16 or f32", plan_dtype_name(dtype))) {
    g->narrows = dtype != PLAN_F32;
    g->narrow = dtype;
  }
  return op_end_status(&call);
}

// A view of a result that was widened is that view of the narrow one, which saves a copy.
static ir_node *before_widening(ir_node *x, plan_dtype dtype) {
  if (x->op == OP_CAST) return ir_dtype(x->inputs[0]) == dtype ? x->inputs[0] : NULL;
  bool moves =
      x->op == OP_RESHAPE || x->op == OP_PERMUTE || x->op == OP_SLICE || x->op == OP_EXPAND;
  ir_node *whole = moves ? before_widening(x->inputs[0], dtype) : NULL;
  return whole ? ir_apply(x->op, whole, NULL, x->attrs, ir_shape(x)) : NULL;
}

static ir_node *narrowed(ir_node *x) {
  if (!x || ir_failed(x->graph) || ir_dtype(x) != PLAN_F32) return x;
  plan_graph *g = plan_value_graph(value_of(x));
  if (!g->narrows) return x;
  g->has_narrowed_to_f16 |= g->narrow == PLAN_F16;
  ir_node *narrow = before_widening(x, g->narrow);
  return narrow ? narrow : ir_cast(x, g->narrow);
}

static bool is_quantized(const ir_node *x) {
  while (x && ir_class_of(x) == CLASS_VIEW) x = x->inputs[0];
  return x && x->op == OP_DEQUANTIZE;
}

// A quantized weight is narrower as it is.
void op_narrow_factors(ir_node **operands, int count) {
  for (int i = 0; i < count; i++)
    if (is_quantized(operands[i])) return;
  for (int i = 0; i < count; i++) operands[i] = narrowed(operands[i]);
}
