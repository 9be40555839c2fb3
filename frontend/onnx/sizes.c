// Sizes that depend on data. Under a tracer each is a cut between two stages. A single plan holds
// the inputs and variables that decide one, in ways that no run or gradient can contradict
// unnoticed; or else the node is an obstacle.
#include "frontend/onnx/node.h"
#include "frontend/tracer/tracer.h"
#include "ir/base/text.h"

#include <string.h>

// ---- Cutting ----

static void keep_names(const onnx_node *n, onnx_names names, ir_nodes *kept) {
  VEC_EACH (name, names) {
    const onnx_value *value = onnx_find_value(n->scope, *name);
    if (value) onnx_pin(n->arena, kept, value);
  }
}

void onnx_pin(arena *a, ir_nodes *pinned, const onnx_value *value) {
  if (value->tensor) VEC_PUSH(a, *pinned, value->tensor);
  VEC_EACH (item, value->items) VEC_PUSH(a, *pinned, *item);
}

// Later stages go on with what this node, those after it, and the nodes around it will read.
const void *onnx_cut(const onnx_node *n, ir_node *x) {
  onnx_importer *im = n->importer;
  ir_nodes kept = {0};
  for (const onnx_node *at = n; at; at = at->scope->owner) {
    const onnx_body *body = at->scope->body;
    VEC_EACH (pinned, at->pinned) VEC_PUSH(n->arena, kept, *pinned);
    for (int i = at->scope->at; i < body->steps.count; i++)
      keep_names(at, body->steps.items[i].reads, &kept);
    keep_names(at, body->results, &kept);
  }
  const void *data = call_cut(x, kept);
  im->error_is_final |= !data;
  onnx_check_graph(im);
  return data;
}

// ---- Holding ----

// Counting elements is what a model does to its data, not to a setting.
static bool counts_elements(const onnx_node *n) {
  static const char *const counting[] = {"Compress", "MaxRoiPool", "NonMaxSuppression",
                                         "NonZero",  "RoiAlign",   "Unique"};
  for (int i = 0; i < COUNT_OF(counting); i++)
    if (strcmp(n->op->name, counting[i]) == 0) return true;
  return false;
}

static bool is_data(const onnx_node *n, const ir_node *input) {
  return onnx_uses(n->importer->model, input->attrs->name) & (USE_OPERAND | USE_WEIGHT) &&
         (dtype_is_float(ir_dtype(input)) || counts_elements(n));
}

// In place, so that no run can feed a value that contradicts the shapes. A float is still not
// folded into what follows, so that a gradient by it is whole.
void onnx_hold_input(const onnx_node *n, ir_node *input) {
  onnx_importer *im = n->importer;
  if (im->graph->inputs_are_examples && is_data(n, input)) onnx_block(n, input);
  const onnx_given *given = map_get_name(&im->given, input->attrs->name);
  const ir_node *constant = ir_constant(n->graph, input->type, given->feed.data);
  onnx_check_graph(im);
  VEC_EACH (each, im->entry->inputs)
    if (each->value == input) each->is_held = true;
  input->op = OP_CONSTANT;
  input->attrs = constant->attrs;
  if (!dtype_is_float(ir_dtype(input))) onnx_fact_of(im, input)->time = KNOWN_NOW;
}

static ir_nodes ancestors_of(const onnx_node *n, const ir_node *x) {
  bool *is_ancestor = ARENA_NEW(n->arena, bool, n->graph->nodes.count);
  is_ancestor[x->id] = true;
  ir_mark_operands(n->graph, is_ancestor);
  ir_nodes found = {0};
  VEC_EACH (node, n->graph->nodes)
    if (is_ancestor[(*node)->id]) VEC_PUSH(n->arena, found, *node);
  return found;
}

// The variables stay live. A run fails if their values would give x other elements than `data`.
void onnx_guard_variables(const onnx_node *n, ir_node *x, const void *data) {
  enum { MAX_NAMES_LENGTH = 200 };
  onnx_fact *fact = onnx_fact_of(n->importer, x);
  if (!fact->has_variable || fact->is_guarded) return;
  fact->is_guarded = true;
  text names = {.arena = n->arena};
  ir_nodes ancestors = ancestors_of(n, x);
  VEC_EACH (each, ancestors)
    if ((*each)->op == OP_VARIABLE && names.length < MAX_NAMES_LENGTH)
      text_printf(&names, "%s\"%.100s\"", names.length ? " or " : "", (*each)->attrs->name);
  onnx_guard guard = {
      ir_binary(OP_EQ, x, onnx_literal(n->graph, x->type, data)),
      arena_printf(
          n->arena,
          "%s is not as in the file, and decides a shape at %s, so the model needs a tracer",
          text_string(&names), onnx_label(n))};
  VEC_PUSH(n->arena, n->importer->guards, guard);
}

void onnx_freeze(const onnx_node *n, const ir_node *x) {
  if (onnx_time_of(n->importer, x) == KNOWN_NOW) return;
  ir_nodes ancestors = ancestors_of(n, x);
  VEC_EACH (each, ancestors)
    if (dtype_is_float(ir_dtype(*each)) && onnx_time_of(n->importer, *each) != KNOWN_NOW)
      record_freeze(*each, onnx_label(n));
}

// ---- Refusing ----

void onnx_block(const onnx_node *n, const ir_node *x) {
  onnx_objections *o = &n->importer->objections;
  const onnx_fact *fact = onnx_fact_of(n->importer, x);
  if (fact->time != KNOWN_IF_GIVEN || is_data(n, fact->wanting) || counts_elements(n))
    o->needs_stages = true;
  else if (!o->wanting)
    o->wanting = fact->wanting->attrs->name;
  onnx_note(n->arena, &o->obstacles, onnx_label(n));
  onnx_skip(n);
}

static bool depends_on_data(const onnx_node *n, const onnx_value *value) {
  if (!value || value == &onnx_unknown_size) return false;
  return !value->tensor || onnx_time_of(n->importer, value->tensor) > KNOWN_IF_HELD;
}

// Without shapes there is no telling whether a condition decides one.
const onnx_value *onnx_pass_over(const onnx_node *n) {
  bool gives_data = !n->op || n->step->reads.count > n->input_count;
  for (int i = 0; n->op && i < n->input_count; i++) {
    char role = onnx_role(n->op, i);
    if (role == 'z' || role == 't' || !depends_on_data(n, n->inputs[i])) continue;
    gives_data = true;
    if ((role != 'd' && role != 'c') || n->importer->graph->call) continue;
    onnx_note(n->arena, &n->importer->objections.obstacles,
              arena_printf(n->arena, "%s%s", role == 'c' ? "perhaps " : "", onnx_label(n)));
  }
  return gives_data ? &onnx_unknown : &onnx_unknown_size;
}
