// The model's outermost graph, or a part of it: initializers become variables, and the outputs make
// an entry.
#include "frontend/onnx/importer.h"

#include <gradplan/ops.h>

// ---- The part ----

static void need(onnx_importer *im, const char *name) {
  if (!map_get_name(&im->needed, name)) map_put_name(&im->arena, &im->needed, name, im);
}

static bool makes_what_is_needed(const onnx_importer *im, const Onnx__NodeProto *node) {
  for (size_t i = 0; i < node->n_output; i++)
    if (map_get_name(&im->needed, node->output[i]) && !map_get_name(&im->given, node->output[i]))
      return true;
  return false;
}

// The steps between the given tensors and the outputs.
static const onnx_body *find_part(onnx_importer *im) {
  arena *a = &im->arena;
  const onnx_body *whole = im->model->body;
  onnx_body *part = ARENA_NEW(a, onnx_body, 1);
  for (size_t i = 0; i < im->options->output_count; i++) {
    const char *name = im->options->outputs[i];
    if (!map_get_name(&whole->defined, name))
      arena_fail(a, PLAN_BAD_NAME, "the model has no tensor \"%.100s\"", name);
    VEC_PUSH(a, part->results, name);
  }
  if (!part->results.count) part->results = whole->results;
  VEC_EACH (name, part->results) need(im, *name);
  bool *is_in_part = ARENA_NEW(a, bool, whole->steps.count);
  for (int i = whole->steps.count - 1; i >= 0; i--) {
    is_in_part[i] = makes_what_is_needed(im, whole->steps.items[i].proto);
    if (!is_in_part[i]) continue;
    VEC_EACH (name, whole->steps.items[i].reads) need(im, *name);
  }
  for (int i = 0; i < whole->steps.count; i++)
    if (is_in_part[i]) VEC_PUSH(a, part->steps, whole->steps.items[i]);
  return part;
}

static bool is_whole(const plan_onnx_model *model, const plan_onnx_options *options) {
  for (size_t i = 0; i < options->value_count; i++)
    if (!map_get_name(&model->inputs, options->values[i].name)) return false;
  return options->output_count == 0;
}

// What else a part lacks is found as it is converted.
static void take_objections(onnx_importer *im) {
  const plan_onnx_model *model = im->model;
  int count = is_whole(model, im->options) ? model->unsupported.count : model->general_count;
  for (int i = 0; i < count; i++) {
    onnx_lack own = {model->unsupported.items[i].what};
    VEC_EACH (place, model->unsupported.items[i].places) VEC_PUSH(&im->arena, own.places, *place);
    VEC_PUSH(&im->arena, im->objections.unsupported, own);
  }
}

// ---- Initializers and outputs ----

static ir_node *record_variable_of(onnx_importer *im, const char *name, const onnx_tensor *tensor) {
  if (im->options->prefix) name = arena_printf(&im->arena, "%s%s", im->options->prefix, name);
  return node_of(
      record_variable(im->graph, name, tensor->kind == ONNX_PARAM, &tensor->type, tensor->values));
}

static void record_initializers(onnx_importer *im, onnx_scope *scope) {
  const Onnx__GraphProto *graph = im->model->proto->graph;
  for (size_t i = 0; i < graph->n_initializer; i++) {
    const char *name = onnx_text(graph->initializer[i]->name);
    // An initializer that is also an input is that input's default.
    if (map_get_name(&im->given, name) || !onnx_is_needed(im, name)) continue;
    const onnx_tensor *tensor = onnx_tensor_of(im->model, graph->initializer[i]);
    if (tensor->lacks) {
      onnx_define(im, scope, name, onnx_lacking(im, tensor->lacks, name));
      continue;
    }
    ir_node *x = tensor->kind == ONNX_CONSTANT ? onnx_stored_literal(&im->graph->ir, tensor)
                                               : record_variable_of(im, name, tensor);
    onnx_define(im, scope, name, onnx_tensor_value(im, x));
  }
}

static void record_output(onnx_importer *im, const onnx_scope *scope, int index) {
  const char *name = scope->body->results.items[index];
  const onnx_value *value = onnx_look_up(im, scope, name);
  if (value == &onnx_nothing || (value && value->many_axes.count)) {
    onnx_lacking(
        im, value == &onnx_nothing ? "outputs that hold nothing" : "outputs of more than 8 axes",
        name);
    return;
  }
  if (!value || !value->tensor)
    arena_fail(&im->arena, PLAN_BAD_FORMAT, "output \"%.100s\" is not a tensor", name);
  ir_node *y = value->tensor;
  plan_dtype declared =
      im->options->output_count ? ir_dtype(y) : im->model->outputs.items[index]->declared.dtype;
  if (plan_dtype_size(declared) && declared != ir_dtype(y))
    arena_fail(&im->arena, PLAN_BAD_FORMAT, "output \"%.100s\" is %s, but is declared as %s", name,
               ir_type_text(y->type).text, plan_dtype_name(declared));
  VEC_EACH (guard, im->guards)
    y = node_of(plan_assert(value_of(y), value_of(guard->holds), guard->message));
  if (!value_is_given(plan_find_output(im->entry, name))) plan_output(im->entry, name, value_of(y));
}

// ---- The whole ----

static bool has_objections(const onnx_importer *im) {
  return im->objections.unsupported.count || im->objections.obstacles.count;
}

static void import(void *context) {
  onnx_importer *im = context;
  take_objections(im);
  im->entry = plan_entry_new(im->graph);
  onnx_check_graph(im);
  onnx_read_given(im);
  onnx_scope scope = {is_whole(im->model, im->options) ? im->model->body : find_part(im),
                      .opset = im->model->opset};
  record_initializers(im, &scope);
  onnx_record_inputs(im, &scope);
  onnx_check_graph(im);
  onnx_convert_body(im, &scope);
  if (has_objections(im)) return;
  for (int i = 0; i < scope.body->results.count; i++) record_output(im, &scope, i);
  onnx_check_graph(im);
}

static void run_import(onnx_importer *im, void (*work)(void *context)) {
  plan_graph *g = im->graph;
  bool done = arena_guard(&im->arena, work, im);
  // What is unsupported comes first: no other fault is worth mending until that is.
  if (has_objections(im) && im->arena.error.code != PLAN_OUT_OF_MEMORY) {
    g->arena.error.code = PLAN_OK;
    arena_guard(&g->arena, onnx_refuse, im);
  } else if (!done) {
    onnx_blame_file(&g->arena.error, im->model->file.path, &im->arena.error);
  }
  arena_free(&im->arena);
}

plan_entry *onnx_import(plan_graph *g, const plan_onnx_model *model,
                        const plan_onnx_options *options) {
  onnx_importer im = {.model = model, options, g, .first_node = g->ir.nodes.count};
  run_import(&im, import);
  return ir_failed(&g->ir) ? NULL : im.entry;
}

static void import_variables(void *context) {
  onnx_importer *im = context;
  const Onnx__GraphProto *graph = im->model->proto->graph;
  for (size_t i = 0; i < graph->n_initializer; i++) {
    const onnx_tensor *tensor = onnx_tensor_of(im->model, graph->initializer[i]);
    if (tensor->kind != ONNX_CONSTANT)
      record_variable_of(im, onnx_text(graph->initializer[i]->name), tensor);
  }
}

void onnx_import_variables(plan_graph *g, const plan_onnx_model *model, const char *prefix) {
  run_import(&(onnx_importer){.model = model, &(plan_onnx_options){.prefix = prefix}, g},
             import_variables);
}

static void check_options(void *context) {
  onnx_importer *im = context;
  take_objections(im);
  find_part(im);
}

void onnx_check_import(plan_graph *g, const plan_onnx_model *model,
                       const plan_onnx_options *options) {
  run_import(&(onnx_importer){.model = model, options, g}, check_options);
}
