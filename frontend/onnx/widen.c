// Makes every op round to f16 or bf16 once. Converters are written as if all floats were wide. One
// that turns out to have rounded several times is recorded again in f32, and its first results then
// only say what dtypes the outputs have. The others stay narrow, so patterns still match across
// them.
#include "frontend/onnx/node.h"

static bool is_narrow(const onnx_value *value) {
  return value && value->tensor && dtype_is_half(ir_dtype(value->tensor));
}

// A number that a converter writes into the graph is rounded too.
static bool rounds(const ir_node *x) {
  return dtype_is_half(ir_dtype(x)) && ir_class_of(x) != CLASS_VIEW && x->op != OP_SELECT;
}

static bool needs_widening(const onnx_node *n, int first_node) {
  bool has_narrow_input = false;
  for (int i = 0; i < n->input_count; i++) has_narrow_input |= is_narrow(n->inputs[i]);
  VEC_EACH (attribute, n->attributes)
    if ((*attribute)->g) return false; // the nodes of a subgraph see to themselves
  int roundings = 0;
  for (int id = first_node; has_narrow_input && id < n->graph->nodes.count; id++)
    roundings += rounds(n->graph->nodes.items[id]);
  return roundings > 1;
}

static void call_converter(onnx_node *n) {
  ir_node *first = n->op->convert(n);
  if (first) onnx_set_output(n, 0, first);
  onnx_check_graph(n->importer);
}

void onnx_convert_op(onnx_node *n) {
  int first_node = n->graph->nodes.count;
  call_converter(n);
  if (!needs_widening(n, first_node)) return;
  onnx_node wide = *n;
  wide.inputs = arena_copy(n->arena, n->inputs, (size_t)n->input_count * sizeof(onnx_value *));
  wide.outputs = ARENA_NEW(n->arena, const onnx_value *, n->output_count);
  for (int i = 0; i < n->input_count; i++)
    if (is_narrow(n->inputs[i]))
      wide.inputs[i] = onnx_tensor_value(n->importer, ir_cast(n->inputs[i]->tensor, PLAN_F32));
  call_converter(&wide);
  for (int i = 0; i < n->output_count; i++)
    if (n->outputs[i] && n->outputs[i]->tensor)
      onnx_set_output(n, i, ir_cast(wide.outputs[i]->tensor, ir_dtype(n->outputs[i]->tensor)));
}
