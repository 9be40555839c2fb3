// Converts the nodes of a graph, a subgraph or a function, in order. After an unsupported node the
// walk goes on with those that don't depend on it, to find what else is unsupported.
#include "frontend/onnx/node.h"

#include <string.h>

// Subgraphs and calls of functions recurse.
#define MAX_DEPTH 32
// Nodes converted, with each turn of an unrolled loop and each call of a function counted.
#define MAX_STEPS 200000

const onnx_value onnx_unknown = {0};

const onnx_value *onnx_tensor_value(onnx_importer *im, ir_node *tensor) {
  return arena_copy(&im->arena, &(onnx_value){.tensor = tensor}, sizeof(onnx_value));
}

void onnx_check_graph(onnx_importer *im) {
  if (ir_failed(&im->graph->ir)) arena_fail_with(&im->arena, &im->graph->arena.error);
}

// ---- Names ----

// A function's input that its caller left out.
static const onnx_value left_out = {0};

void onnx_define(onnx_importer *im, onnx_scope *scope, const char *name, const onnx_value *value) {
  if (!*onnx_text(name)) return;
  if (map_get_name(&scope->values, name))
    arena_fail(&im->arena, PLAN_BAD_FORMAT, "\"%.100s\" is defined twice", name);
  map_put_name(&im->arena, &scope->values, name, (void *)(value ? value : &left_out));
}

const onnx_value *onnx_look_up(onnx_importer *im, const onnx_scope *scope, const char *name) {
  if (!*onnx_text(name)) return NULL;
  for (; scope; scope = scope->parent) {
    const onnx_value *value = map_get_name(&scope->values, name);
    if (value) return value == &left_out ? NULL : value;
  }
  arena_fail(&im->arena, PLAN_BAD_FORMAT, "\"%.100s\" is used before it is defined", name);
}

// ---- Subgraphs and functions ----

// Gives up on a node whose trouble has been noted already.
_Noreturn static void skip(arena *a) { arena_fail(a, PLAN_UNSUPPORTED, "%s", ""); }

static void count_step(onnx_importer *im) {
  if (++im->steps <= MAX_STEPS) return;
  arena_fail(&im->arena, PLAN_UNSUPPORTED,
             "more than %d nodes, once loops are unrolled and functions inlined", MAX_STEPS);
}

static onnx_scope inner_scope(const onnx_node *n) {
  count_step(n->importer);
  ONNX_REQUIRE(n, n->scope->depth < MAX_DEPTH, "subgraphs and functions nest more than %d deep",
               MAX_DEPTH);
  const onnx_scope *outer = n->scope;
  return (onnx_scope){.call = outer->call,
                      .function = outer->function,
                      .opset = outer->opset,
                      .depth = outer->depth + 1};
}

static const onnx_value *result_of(const onnx_node *n, const onnx_scope *scope, const char *name) {
  const onnx_value *result = onnx_look_up(n->importer, scope, name);
  if (result == &onnx_unknown) skip(n->arena);
  ONNX_REQUIRE(n, result, "an output of its body is missing");
  return result;
}

const onnx_value **onnx_convert_subgraph(const onnx_node *n, const Onnx__GraphProto *graph,
                                         const onnx_value *const *args, int arg_count,
                                         int result_count) {
  onnx_importer *im = n->importer;
  ONNX_REQUIRE(n, graph->n_input == (size_t)arg_count && graph->n_output == (size_t)result_count,
               "its subgraph has %zu inputs and %zu outputs, expected %d and %d", graph->n_input,
               graph->n_output, arg_count, result_count);
  onnx_scope scope = inner_scope(n);
  scope.parent = n->scope;
  for (int i = 0; i < arg_count; i++) onnx_define(im, &scope, graph->input[i]->name, args[i]);
  for (size_t i = 0; i < graph->n_initializer; i++) {
    onnx_tensor tensor = onnx_read_tensor(im, graph->initializer[i]);
    onnx_define(im, &scope, graph->initializer[i]->name,
                onnx_tensor_value(im, onnx_literal(n->graph, &tensor)));
  }
  onnx_convert_nodes(im, &scope, graph->node, graph->n_node);
  const onnx_value **results = ARENA_NEW(n->arena, const onnx_value *, result_count);
  for (int i = 0; i < result_count; i++) results[i] = result_of(n, &scope, graph->output[i]->name);
  return results;
}

static void inline_function(onnx_node *n, const Onnx__FunctionProto *function) {
  onnx_importer *im = n->importer;
  ONNX_REQUIRE(n,
               (size_t)n->input_count <= function->n_input &&
                   (size_t)n->output_count <= function->n_output,
               "got %d inputs and %d outputs, but its function has %zu and %zu", n->input_count,
               n->output_count, function->n_input, function->n_output);
  onnx_scope scope = inner_scope(n);
  scope.call = n;
  scope.function = function;
  int opset = onnx_opset(function->opset_import, function->n_opset_import);
  if (opset) scope.opset = opset;
  for (int i = 0; (size_t)i < function->n_input; i++)
    onnx_define(im, &scope, function->input[i], i < n->input_count ? n->inputs[i] : NULL);
  onnx_convert_nodes(im, &scope, function->node, function->n_node);
  for (int i = 0; i < n->output_count; i++)
    n->outputs[i] = result_of(n, &scope, function->output[i]);
}

// ---- One node ----

// Inside a function, an attribute may stand for one of the caller's. NULL if that is left out.
static const Onnx__AttributeProto *resolve(const onnx_node *n, const Onnx__AttributeProto *own) {
  if (!*onnx_text(own->ref_attr_name)) return own;
  ONNX_REQUIRE(n, n->scope->call, "an attribute refers to a function's, outside any function");
  const Onnx__AttributeProto *given = onnx_attribute(n->scope->call, own->ref_attr_name, own->type);
  if (given) {
    Onnx__AttributeProto *renamed = arena_copy(n->arena, given, sizeof *given);
    renamed->name = own->name;
    return renamed;
  }
  // This lists those without a default. Defaults are in a field that onnx.proto 1.12 lacks.
  for (size_t i = 0; i < n->scope->function->n_attribute; i++)
    if (strcmp(n->scope->function->attribute[i], own->ref_attr_name) == 0) return NULL;
  arena_fail(n->arena, PLAN_UNSUPPORTED, "the default of a function's attribute");
}

static void gather_attributes(onnx_node *n, const Onnx__NodeProto *proto) {
  for (size_t i = 0; i < proto->n_attribute; i++) {
    const Onnx__AttributeProto *attribute = resolve(n, proto->attribute[i]);
    if (!attribute) continue;
    if (n->op && !onnx_check_attribute(n->importer, n->op, attribute)) skip(n->arena);
    VEC_PUSH(n->arena, n->attributes, attribute);
  }
}

// One stored tensor may serve as a weight here and as a statistic there. Only the weight may move.
static const onnx_value *held_still(const onnx_node *n, const onnx_value *value) {
  const ir_node *x = value ? value->tensor : NULL;
  if (!x || !x->attrs->trained || !x->attrs->data) return value;
  ir_node sketch = {OP_CONSTANT, .type = x->type, .attrs = &(ir_attrs){.data = x->attrs->data}};
  return onnx_tensor_value(n->importer, ir_record(n->graph, &sketch));
}

static void gather_inputs(onnx_node *n, const Onnx__NodeProto *proto) {
  n->inputs = ARENA_NEW(n->arena, const onnx_value *, n->input_count);
  for (int i = 0; i < n->input_count; i++) {
    n->inputs[i] = onnx_look_up(n->importer, n->scope, proto->input[i]);
    if (n->inputs[i] == &onnx_unknown) skip(n->arena);
    char role = n->op ? onnx_role(n->op, i) : 'x';
    ONNX_REQUIRE(n, role, "got %d inputs, expected at most %d", n->input_count, i);
    if (role == 'k' || role == 's') n->inputs[i] = held_still(n, n->inputs[i]);
  }
  int required = n->op ? (int)strcspn(n->op->signature, "|*") : 0;
  for (int i = 0; i < required; i++)
    ONNX_REQUIRE(n, i < n->input_count && n->inputs[i], "input %d is missing", i + 1);
}

typedef struct conversion {
  onnx_node node;
  const Onnx__NodeProto *proto;
} conversion;

static void convert(void *context) {
  onnx_node *n = &((conversion *)context)->node;
  const Onnx__NodeProto *proto = ((conversion *)context)->proto;
  onnx_importer *im = n->importer;
  count_step(im);
  const Onnx__FunctionProto *function = n->op ? NULL : onnx_find_function(im, proto);
  if (!n->op && !function) skip(n->arena);
  gather_attributes(n, proto);
  gather_inputs(n, proto);
  if (function) {
    inline_function(n, function);
    return;
  }
  ONNX_REQUIRE(n, n->scope->opset > 0, "the model does not say which opset it uses");
  ir_node *first = n->op->convert(n);
  if (first) onnx_set_output(n, 0, onnx_fold(im, first));
  onnx_check_graph(im);
  for (int i = 0; i < n->output_count; i++)
    ONNX_REQUIRE(n, n->outputs[i] || !*proto->output[i], "it has no output %d", i + 1);
}

// Notes an unsupported node, or passes any other failure on with the node's name.
static void handle_failure(onnx_importer *im, const Onnx__NodeProto *proto) {
  // What a converter says of poisoned values is only an echo of the graph's error.
  bool poisoned = ir_failed(&im->graph->ir);
  plan_error err = poisoned && !im->error_has_place ? im->graph->arena.error : im->arena.error;
  im->arena.error.code = PLAN_OK;
  if (err.code == PLAN_UNSUPPORTED && !poisoned && im->steps <= MAX_STEPS) {
    if (*err.message) onnx_note_unsupported(im, err.message);
    return;
  }
  if (im->error_has_place) arena_fail_with(&im->arena, &err);
  im->error_has_place = true;
  const char *name = *onnx_text(proto->name) || !proto->n_output ? proto->name : proto->output[0];
  arena_fail(&im->arena, err.code, "%.40s node \"%.100s\": %s", onnx_text(proto->op_type),
             onnx_text(name), err.message);
}

void onnx_convert_nodes(onnx_importer *im, onnx_scope *scope, Onnx__NodeProto *const *nodes,
                        size_t count) {
  for (size_t i = 0; i < count; i++) {
    const Onnx__NodeProto *proto = nodes[i];
    conversion job = {{im, &im->arena, &im->graph->ir, scope, onnx_find_op(proto),
                       .outputs = ARENA_NEW(&im->arena, const onnx_value *, proto->n_output),
                       .input_count = (int)proto->n_input, .output_count = (int)proto->n_output},
                      proto};
    bool converted = arena_guard(&im->arena, convert, &job);
    if (!converted) handle_failure(im, proto);
    for (size_t k = 0; k < proto->n_output; k++)
      onnx_define(im, scope, proto->output[k], converted ? job.node.outputs[k] : &onnx_unknown);
  }
}
