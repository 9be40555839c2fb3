// The inputs of an import: what the options give for each, checked against what the model declares.
#include "frontend/onnx/importer.h"
#include "ir/base/text.h"

#include <string.h>

static void give(onnx_importer *im, onnx_given given) {
  const char *name = given.feed.name;
  // Only a part may start at another tensor, so that a stray feed cannot replace one unnoticed.
  bool may_be_inner = given.value || im->options->output_count;
  if (!map_get_name(may_be_inner ? &im->model->body->defined : &im->model->inputs, name))
    arena_fail(&im->arena, PLAN_BAD_NAME, "the model has no %s \"%.100s\"",
               may_be_inner ? "tensor" : "input", name);
  const onnx_given *earlier = map_get_name(&im->given, name);
  if (earlier && given.value)
    arena_fail(&im->arena, PLAN_BAD_NAME, "\"%.100s\" is given twice", name);
  if (!earlier)
    map_put_name(&im->arena, &im->given, name, arena_copy(&im->arena, &given, sizeof given));
}

void onnx_read_given(onnx_importer *im) {
  for (size_t i = 0; i < im->options->input_count; i++)
    give(im, (onnx_given){im->options->inputs[i]});
  for (size_t i = 0; i < im->options->value_count; i++) {
    const plan_onnx_value *each = &im->options->values[i];
    ir_node *x = node_of(each->value);
    if (x->graph != &im->graph->ir)
      arena_fail(&im->arena, PLAN_INVALID_ARGUMENT,
                 "the value for \"%.100s\" is absent, or from another graph", each->name);
    give(im, (onnx_given){{each->name, ir_dtype(x), *ir_shape(x)}, x});
  }
}

// ---- Symbolic dimensions ----

// Like "[batch,3,?]".
static const char *declared_text(arena *a, const plan_onnx_port *port) {
  text t = {.arena = a};
  for (int i = 0; i < port->shape.rank; i++) {
    if (i) text_printf(&t, ",");
    if (port->shape.dims[i] >= 0)
      text_printf(&t, "%lld", (long long)port->shape.dims[i]);
    else
      text_printf(&t, "%.30s", port->dim_names[i] ? port->dim_names[i] : "?");
  }
  return arena_printf(a, "[%s]", text_string(&t));
}

static bool has_symbol(const plan_onnx_model *model, const char *name) {
  for (size_t i = 0; i < model->proto->graph->n_input; i++) {
    const onnx_port *port =
        map_get_name(&model->inputs, onnx_text(model->proto->graph->input[i]->name));
    for (int k = 0; k < port->declared.shape.rank; k++)
      if (port->declared.dim_names[k] && strcmp(port->declared.dim_names[k], name) == 0)
        return true;
  }
  return false;
}

// Checks a given input against its declaration, and takes the sizes of its symbols from it. Those
// of two inputs may differ, as exporters reuse names; only a size in the options binds them all.
static void match_input(onnx_importer *im, const char *name, map *sizes) {
  const plan_feed *given = &((onnx_given *)map_get_name(&im->given, name))->feed;
  const onnx_port *port = map_get_name(&im->model->inputs, name);
  if (!port || port->lacks) return;
  const plan_onnx_port *declared = &port->declared;
  if (plan_dtype_size(declared->dtype) && given->dtype != declared->dtype)
    arena_fail(&im->arena, PLAN_BAD_DTYPE, "input \"%.100s\": got %s, expected %s", name,
               plan_dtype_name(given->dtype), plan_dtype_name(declared->dtype));
  if (declared->shape.rank < 0) return;
  bool fits = plan_shape_count(given->shape) >= 0 && given->shape.rank == declared->shape.rank;
  for (int i = 0; fits && i < declared->shape.rank; i++) {
    const int64_t *size = &given->shape.dims[i];
    const char *symbol = declared->dim_names[i];
    fits = declared->shape.dims[i] < 0 || declared->shape.dims[i] == *size;
    for (size_t k = 0; symbol && k < im->options->dim_count; k++)
      if (strcmp(im->options->dims[k].name, symbol) == 0)
        fits &= im->options->dims[k].size == *size;
    if (symbol && !map_get_name(sizes, symbol))
      map_put_name(&im->arena, sizes, symbol, (void *)size);
  }
  if (!fits && onnx_uses(im->model, name)) // the shape of an input that nothing reads cannot matter
    arena_fail(&im->arena, PLAN_BAD_SHAPE, "input \"%.100s\": got shape %s, expected %s%s", name,
               shape_text(&given->shape).text, declared_text(&im->arena, declared),
               im->options->dim_count ? " with the dimensions given" : "");
}

// Symbol to size.
static map bind_symbols(onnx_importer *im, onnx_names given) {
  map sizes = {0};
  for (size_t i = 0; i < im->options->dim_count; i++) {
    const plan_onnx_dim *dim = &im->options->dims[i];
    if (!has_symbol(im->model, dim->name) || map_get_name(&sizes, dim->name))
      arena_fail(&im->arena, PLAN_BAD_NAME,
                 "dimension \"%.100s\" is given twice, or no input of the model has it", dim->name);
    map_put_name(&im->arena, &sizes, dim->name, (void *)&dim->size);
  }
  VEC_EACH (name, given) match_input(im, *name, &sizes);
  return sizes;
}

static plan_shape static_shape(onnx_importer *im, const plan_onnx_port *port, const map *sizes) {
  if (port->shape.rank < 0)
    arena_fail(&im->arena, PLAN_BAD_SHAPE, "input \"%.100s\" declares no shape: give the input",
               port->name);
  plan_shape shape = port->shape;
  for (int i = 0; i < shape.rank; i++) {
    const char *symbol = port->dim_names[i];
    const int64_t *size = symbol ? map_get_name(sizes, symbol) : NULL;
    if (!size && shape.dims[i] < 0)
      arena_fail(&im->arena, PLAN_BAD_SHAPE, "input \"%.100s\" has shape %s: give the input%s%.60s",
                 port->name, declared_text(&im->arena, port),
                 symbol ? ", or a size for the dimension " : "", onnx_text(symbol));
    if (size) shape.dims[i] = *size;
  }
  return shape;
}

// ---- Recording ----

static const onnx_value *record_input(onnx_importer *im, const char *name, const map *sizes) {
  const onnx_port *port = map_get_name(&im->model->inputs, name);
  const onnx_given *given = map_get_name(&im->given, name);
  if (port && port->lacks) return onnx_lacking(im, port->lacks, name);
  if (port && port->is_optional && !given) return &onnx_nothing;
  if (port && !plan_dtype_size(port->declared.dtype))
    arena_fail(&im->arena, PLAN_BAD_FORMAT, "input \"%.100s\" has no type", name);
  ir_node *x = given ? given->value : NULL;
  if (given && !x) x = node_of(plan_input(im->graph, name, given->feed.dtype, given->feed.shape));
  if (port && !x)
    x = node_of(plan_input(im->graph, name, port->declared.dtype,
                           static_shape(im, &port->declared, sizes)));
  entry_add_input(im->entry, name, x);
  return onnx_tensor_value(im, x);
}

void onnx_record_inputs(onnx_importer *im, onnx_scope *scope) {
  arena *a = &im->arena;
  onnx_names names = {0}, given = {0};
  for (size_t i = 0; i < im->options->input_count; i++)
    VEC_PUSH(a, given, im->options->inputs[i].name);
  for (size_t i = 0; i < im->options->value_count; i++)
    VEC_PUSH(a, given, im->options->values[i].name);
  for (size_t i = 0; i < im->model->proto->graph->n_input; i++) {
    const char *name = onnx_text(im->model->proto->graph->input[i]->name);
    if (onnx_is_needed(im, name)) VEC_PUSH(a, names, name);
  }
  VEC_EACH (name, given) VEC_PUSH(a, names, *name);
  map sizes = bind_symbols(im, given);
  VEC_EACH (name, names)
    if (!map_get_name(&scope->values, *name))
      onnx_define(im, scope, *name, record_input(im, *name, &sizes));
}
