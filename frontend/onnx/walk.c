// Converts the nodes of a graph, a subgraph or a function, in order. After a node that cannot be
// converted the walk goes on, to find what else is in the way.
#include "frontend/onnx/node.h"

#include <string.h>

// Subgraphs and calls of functions recurse.
#define MAX_DEPTH 32
// Nodes converted, with each turn of an unrolled loop and each call of a function counted.
#define MAX_STEPS 200000

const onnx_value onnx_unknown = {0}, onnx_unknown_size = {0}, onnx_nothing = {0};

static bool is_unknown(const onnx_value *value) {
  return value == &onnx_unknown || value == &onnx_unknown_size;
}

const onnx_value *onnx_lacking(onnx_importer *im, const char *what, const char *place) {
  onnx_note_lack(&im->arena, &im->objections.unsupported, what, place);
  return &onnx_unknown;
}

const onnx_value *onnx_tensor_value(onnx_importer *im, ir_node *tensor) {
  return arena_copy(&im->arena, &(onnx_value){.tensor = tensor}, sizeof(onnx_value));
}

void onnx_check_graph(onnx_importer *im) {
  if (ir_failed(&im->graph->ir)) arena_fail_with(&im->arena, &im->graph->arena.error);
}

// ---- Names ----

// A function's input that its caller left out.
static const onnx_value left_out = {0};

_Noreturn static void fail_name(onnx_importer *im, const char *name, const char *fault) {
  im->error_is_final = true;
  arena_fail(&im->arena, PLAN_BAD_FORMAT, "\"%.100s\" is %s", name, fault);
}

void onnx_define(onnx_importer *im, onnx_scope *scope, const char *name, const onnx_value *value) {
  if (!*onnx_text(name)) return;
  if (map_get_name(&scope->values, name)) fail_name(im, name, "defined twice");
  map_put_name(&im->arena, &scope->values, name, (void *)(value ? value : &left_out));
}

const onnx_value *onnx_find_value(const onnx_scope *scope, const char *name) {
  const onnx_value *value = NULL;
  for (; scope && !value; scope = scope->parent) value = map_get_name(&scope->values, name);
  return value;
}

const onnx_value *onnx_look_up(onnx_importer *im, const onnx_scope *scope, const char *name) {
  if (!*onnx_text(name)) return NULL;
  const onnx_value *value = onnx_find_value(scope, name);
  if (!value) fail_name(im, name, "used before it is defined");
  return value == &left_out ? NULL : value;
}

// ---- Subgraphs and functions ----

static void count_step(onnx_importer *im) {
  if (++im->steps <= MAX_STEPS) return;
  im->error_is_final = true;
  arena_fail(&im->arena, PLAN_UNSUPPORTED,
             "more than %d nodes, once loops are unrolled and functions inlined", MAX_STEPS);
}

static onnx_scope inner_scope(const onnx_node *n, const void *proto) {
  count_step(n->importer);
  ONNX_REQUIRE(n, n->scope->depth < MAX_DEPTH, "subgraphs and functions nest more than %d deep",
               MAX_DEPTH);
  const onnx_scope *outer = n->scope;
  return (onnx_scope){.body = onnx_body_of(n->importer->model, proto),
                      .owner = n,
                      .call = outer->call,
                      .function = outer->function,
                      .opset = outer->opset,
                      .depth = outer->depth + 1};
}

static const onnx_value *result_of(const onnx_node *n, const onnx_scope *scope, const char *name) {
  const onnx_value *result = onnx_look_up(n->importer, scope, name);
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
  onnx_scope scope = inner_scope(n, graph);
  scope.parent = n->scope;
  for (int i = 0; i < arg_count; i++) onnx_define(im, &scope, graph->input[i]->name, args[i]);
  for (size_t i = 0; i < graph->n_initializer; i++) {
    const onnx_tensor *tensor = onnx_tensor_of(im->model, graph->initializer[i]);
    onnx_define(im, &scope, graph->initializer[i]->name,
                tensor->lacks ? onnx_lacking(im, tensor->lacks, graph->initializer[i]->name)
                              : onnx_tensor_value(im, onnx_stored_literal(n->graph, tensor)));
  }
  onnx_convert_body(im, &scope);
  const onnx_value **results = ARENA_NEW(n->arena, const onnx_value *, result_count);
  for (int i = 0; i < result_count; i++) {
    results[i] = result_of(n, &scope, graph->output[i]->name);
    if (is_unknown(results[i])) onnx_skip(n);
  }
  return results;
}

static void inline_function(onnx_node *n, const Onnx__FunctionProto *function) {
  onnx_importer *im = n->importer;
  ONNX_REQUIRE(n,
               (size_t)n->input_count <= function->n_input &&
                   (size_t)n->output_count <= function->n_output,
               "got %d inputs and %d outputs, but its function has %zu and %zu", n->input_count,
               n->output_count, function->n_input, function->n_output);
  onnx_scope scope = inner_scope(n, function);
  scope.call = n;
  scope.function = function;
  int opset = onnx_opset(function->opset_import, function->n_opset_import);
  if (opset) scope.opset = opset;
  for (int i = 0; (size_t)i < function->n_input; i++)
    onnx_define(im, &scope, function->input[i], i < n->input_count ? n->inputs[i] : NULL);
  onnx_convert_body(im, &scope);
  for (int i = 0; i < n->output_count; i++)
    n->outputs[i] = result_of(n, &scope, function->output[i]);
}

// ---- One node ----

// Inside a function, an attribute may stand for one of the caller's. NULL if that is left out.
static const Onnx__AttributeProto *resolve(const onnx_node *n, const Onnx__AttributeProto *own) {
  if (!*onnx_text(own->ref_attr_name)) return own;
  ONNX_REQUIRE(n, n->scope->call, "an attribute refers to a function's, outside any function");
  const Onnx__AttributeProto *given = onnx_attribute(n->scope->call, own->ref_attr_name, own->type);
  if (!given)
    given = map_get_name(&onnx_body_of(n->importer->model, n->scope->function)->defaults,
                         own->ref_attr_name);
  if (given) {
    Onnx__AttributeProto *renamed = arena_copy(n->arena, given, sizeof *given);
    renamed->name = own->name;
    return renamed;
  }
  // This lists those without a default.
  for (size_t i = 0; i < n->scope->function->n_attribute; i++)
    if (strcmp(n->scope->function->attribute[i], own->ref_attr_name) == 0) return NULL;
  arena_fail(n->arena, PLAN_UNSUPPORTED, "the default of a function's attribute");
}

// False if one is unsupported. The survey has passed them all, unless it objected to something.
static bool gather_attributes(onnx_node *n) {
  onnx_importer *im = n->importer;
  bool supported = true;
  for (size_t i = 0; i < n->step->proto->n_attribute; i++) {
    const Onnx__AttributeProto *own = n->step->proto->attribute[i], *attribute = resolve(n, own);
    if (!attribute) continue;
    if (n->op && (attribute != own || im->model->unsupported.count))
      supported &= onnx_check_attribute(n->arena, &im->objections.unsupported, n->step, attribute);
    VEC_PUSH(n->arena, n->attributes, attribute);
  }
  return supported;
}

// False if one is unknown.
static bool gather_inputs(onnx_node *n) {
  bool known = true;
  n->inputs = ARENA_NEW(n->arena, const onnx_value *, n->input_count);
  for (int i = 0; i < n->input_count; i++) {
    n->inputs[i] = onnx_look_up(n->importer, n->scope, n->step->proto->input[i]);
    known &= !is_unknown(n->inputs[i]);
    ONNX_REQUIRE(n, !n->op || onnx_role(n->op, i), "got %d inputs, expected at most %d",
                 n->input_count, i);
  }
  int required = n->op ? (int)strcspn(n->op->signature, "|*") : 0;
  for (int i = 0; i < required; i++)
    ONNX_REQUIRE(n, i < n->input_count && n->inputs[i], "input %d is missing", i + 1);
  return known;
}

typedef struct search {
  const onnx_node *node;
  const Onnx__GraphProto *graph;
} search;

static void search_subgraph(void *context) {
  const search *job = context;
  int count = (int)job->graph->n_input;
  const onnx_value **args = ARENA_NEW(job->node->arena, const onnx_value *, count);
  for (int i = 0; i < count; i++) args[i] = &onnx_unknown;
  onnx_convert_subgraph(job->node, job->graph, args, count, (int)job->graph->n_output);
}

// The node's outputs stay unknown, but it and its subgraphs may be in the way as well.
static void pass_over(onnx_node *n) {
  const onnx_value *unknown = onnx_pass_over(n);
  for (int i = 0; i < n->output_count; i++) n->outputs[i] = unknown;
  n->importer->guesses++;
  VEC_EACH (attribute, n->attributes)
    if ((*attribute)->g && !arena_guard(n->arena, search_subgraph, &(search){n, (*attribute)->g}))
      onnx_recover(n);
  n->importer->guesses--;
}

bool onnx_recover(const onnx_node *n) {
  onnx_importer *im = n->importer;
  plan_error *recording = &im->graph->arena.error, *own = &im->arena.error;
  if (recording->code == PLAN_OK && own->code == PLAN_OK) return false;
  if (im->error_is_final || recording->code == PLAN_OUT_OF_MEMORY ||
      own->code == PLAN_OUT_OF_MEMORY)
    arena_fail_with(n->arena, recording);
  recording->code = own->code = PLAN_OK;
  im->error_has_place = false;
  return true;
}

static void convert(void *context) {
  onnx_node *n = context;
  onnx_importer *im = n->importer;
  const Onnx__NodeProto *proto = n->step->proto;
  count_step(im);
  const char *name = n->op ? NULL : onnx_op_name(n->arena, proto);
  const Onnx__FunctionProto *function = name ? map_get_name(&im->model->functions, name) : NULL;
  if (name && !function) {
    onnx_lacking(im, arena_printf(n->arena, "%.80s", name), onnx_place(proto));
    onnx_skip(n);
  }
  bool supported = gather_attributes(n), known = gather_inputs(n);
  if (function) {
    inline_function(n, function);
    return;
  }
  if (!supported || !known) {
    pass_over(n);
    return;
  }
  ONNX_REQUIRE(n, n->scope->opset > 0 || *onnx_text(proto->domain),
               "the model does not say which opset it uses");
  onnx_convert_op(n);
  if (n->output_count && n->outputs[0] && n->outputs[0]->tensor)
    onnx_set_output(n, 0, onnx_fold(n, n->outputs[0]->tensor));
  onnx_check_graph(im);
  for (int i = 0; i < n->output_count; i++)
    ONNX_REQUIRE(n, n->outputs[i] || !*proto->output[i], "it has no output %d", i + 1);
}

// Notes an unsupported node, or passes any other failure on with the node's name.
static void handle_failure(const onnx_node *n) {
  onnx_importer *im = n->importer;
  // What a converter says of poisoned values is only an echo of the graph's error.
  bool poisoned = ir_failed(&im->graph->ir);
  plan_error err = poisoned && !im->error_has_place ? im->graph->arena.error : im->arena.error;
  im->arena.error.code = PLAN_OK;
  if (err.code == PLAN_UNSUPPORTED && !poisoned && !im->error_is_final) {
    if (*err.message) onnx_lacking(im, err.message, onnx_place(n->step->proto));
    return;
  }
  if (im->error_has_place) arena_fail_with(&im->arena, &err);
  im->error_has_place = true;
  arena_fail(&im->arena, err.code, "%s: %s", onnx_label(n), err.message);
}

void onnx_convert_body(onnx_importer *im, onnx_scope *scope) {
  for (scope->at = 0; scope->at < scope->body->steps.count; scope->at++) {
    const onnx_step *step = &scope->body->steps.items[scope->at];
    const Onnx__NodeProto *proto = step->proto;
    onnx_node n = {im,
                   &im->arena,
                   &im->graph->ir,
                   scope,
                   step,
                   step->op,
                   .outputs = ARENA_NEW(&im->arena, const onnx_value *, proto->n_output),
                   .input_count = (int)proto->n_input,
                   .output_count = (int)proto->n_output};
    bool converted = arena_guard(&im->arena, convert, &n);
    if (!converted) handle_failure(&n);
    for (size_t k = 0; k < proto->n_output; k++) {
      bool is_replaced =
          im->needed.count && !scope->owner && map_get_name(&im->given, proto->output[k]);
      if (!is_replaced)
        onnx_define(im, scope, proto->output[k], converted ? n.outputs[k] : &onnx_unknown);
    }
  }
}
