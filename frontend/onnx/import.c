// The model's outermost graph: initializers become variables, inputs get static shapes, and the
// outputs make an entry.
#include "frontend/onnx/importer.h"
#include "ir/base/text.h"
#include "runtime/interp/interp.h"

#include <math.h>
#include <string.h>

// ---- Initializers ----

static bool is_finite(const onnx_tensor *tensor) {
  for (int64_t i = 0, count = shape_count(&tensor->type.shape); i < count; i++)
    if (!isfinite(interp_load(tensor->type.dtype, tensor->data, i).real)) return false;
  return true;
}

// ONNX does not mark what was trained. Exporters also store epsilons, exponents, scales and
// attention masks as initializers, and an optimizer must leave those alone.
static bool is_trained(const char *name, const onnx_tensor *tensor, int uses) {
  if (uses & USE_WEIGHT) return true;
  if (!(uses & USE_OPERAND)) return false;
  if (strstr(name, "weight") || strstr(name, "bias")) return is_finite(tensor);
  return shape_count(&tensor->type.shape) > 1 && is_finite(tensor);
}

static ir_node *record_initializer(onnx_importer *im, const Onnx__TensorProto *proto) {
  onnx_tensor tensor = onnx_read_tensor(im, proto);
  const char *name = onnx_text(proto->name);
  const int *uses = map_get_name(&im->uses, name);
  if (!uses || !dtype_is_float(tensor.type.dtype)) return onnx_literal(&im->graph->ir, &tensor);
  bool trained = is_trained(name, &tensor, *uses);
  if (!trained && !(*uses & USE_STATISTIC)) return onnx_literal(&im->graph->ir, &tensor);
  name = arena_printf(&im->arena, "%s%s", onnx_text(im->options->prefix), name);
  return node_of((trained ? plan_param : plan_buffer)(
      im->graph, name, tensor.type.dtype, tensor.type.shape, plan_init_data(tensor.data)));
}

static const Onnx__ValueInfoProto *find_input(const Onnx__GraphProto *graph, const char *name) {
  for (size_t i = 0; i < graph->n_input; i++)
    if (strcmp(onnx_text(graph->input[i]->name), name) == 0) return graph->input[i];
  return NULL;
}

static void record_initializers(onnx_importer *im, onnx_scope *scope) {
  for (size_t i = 0; i < im->model->graph->n_initializer; i++) {
    const Onnx__TensorProto *proto = im->model->graph->initializer[i];
    // An initializer that is also an input is that input's default.
    if (onnx_given_input(im, onnx_text(proto->name))) continue;
    plan_dtype dtype;
    bool supported = onnx_find_dtype(proto->data_type, &dtype);
    onnx_define(im, scope, proto->name,
                supported ? onnx_tensor_value(im, record_initializer(im, proto)) : &onnx_unknown);
  }
}

// ---- Inputs ----

typedef Onnx__TensorShapeProto__Dimension dimension;

static const Onnx__TypeProto__Tensor *tensor_type(const Onnx__ValueInfoProto *info) {
  bool is_tensor = info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  return is_tensor ? info->type->tensor_type : NULL;
}

// The declared shape, or NULL if even the rank is left open.
static const Onnx__TensorShapeProto *declared_shape(const Onnx__ValueInfoProto *info) {
  return tensor_type(info) ? tensor_type(info)->shape : NULL;
}

// A dimension is a size, a name, or neither. These give -1 and "" for what it is not.
static int64_t fixed_size(const dimension *dim) {
  bool is_fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
  return is_fixed ? max_i64(dim->dim_value, -1) : -1;
}

static const char *symbol(const dimension *dim) {
  return dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM ? dim->dim_param
                                                                                 : "";
}

// Like "[batch,3,?]".
static const char *declared_text(arena *a, const Onnx__TensorShapeProto *shape) {
  text t = {.arena = a};
  for (size_t i = 0; i < shape->n_dim; i++) {
    const dimension *dim = shape->dim[i];
    if (i) text_printf(&t, ",");
    if (fixed_size(dim) >= 0)
      text_printf(&t, "%lld", (long long)fixed_size(dim));
    else
      text_printf(&t, "%.30s", *symbol(dim) ? symbol(dim) : "?");
  }
  return arena_printf(a, "[%s]", text_string(&t));
}

static bool has_symbol(const Onnx__GraphProto *graph, const char *name) {
  for (size_t i = 0; i < graph->n_input; i++) {
    const Onnx__TensorShapeProto *shape = declared_shape(graph->input[i]);
    for (size_t k = 0; shape && k < shape->n_dim; k++)
      if (*name && strcmp(symbol(shape->dim[k]), name) == 0) return true;
  }
  return false;
}

// Checks a given input against its declaration, and takes the sizes of its symbols from it. Those
// of two inputs may differ, as exporters reuse names; only a size in the options binds them all.
static void match_input(onnx_importer *im, const plan_feed *given, map *sizes) {
  const Onnx__ValueInfoProto *info = find_input(im->model->graph, given->name);
  if (!info)
    arena_fail(&im->arena, PLAN_BAD_NAME, "the model has no input \"%.100s\"", given->name);
  const Onnx__TensorShapeProto *shape = declared_shape(info);
  if (!shape) return;
  bool fits = plan_shape_count(given->shape) >= 0 && (size_t)given->shape.rank == shape->n_dim;
  for (size_t i = 0; fits && i < shape->n_dim; i++) {
    const int64_t *size = &given->shape.dims[i];
    const char *name = symbol(shape->dim[i]);
    fits = fixed_size(shape->dim[i]) < 0 || fixed_size(shape->dim[i]) == *size;
    for (size_t k = 0; k < im->options->dim_count; k++)
      if (strcmp(im->options->dims[k].name, name) == 0) fits &= im->options->dims[k].size == *size;
    if (*name && !map_get_name(sizes, name)) map_put_name(&im->arena, sizes, name, (void *)size);
  }
  const int *uses = map_get_name(&im->uses, given->name);
  if (!fits && uses && *uses) // the shape of an input that nothing reads cannot matter
    arena_fail(&im->arena, PLAN_BAD_SHAPE, "input \"%.100s\": got shape %s, expected %s%s",
               given->name, shape_text(&given->shape).text, declared_text(&im->arena, shape),
               im->options->dim_count ? " with the dimensions given" : "");
}

// Symbol to size.
static map bind_symbols(onnx_importer *im) {
  map sizes = {0};
  for (size_t i = 0; i < im->options->dim_count; i++) {
    const plan_onnx_dim *dim = &im->options->dims[i];
    if (!has_symbol(im->model->graph, dim->name) || map_get_name(&sizes, dim->name))
      arena_fail(&im->arena, PLAN_BAD_NAME,
                 "dimension \"%.100s\" is given twice, or no input of the model has it", dim->name);
    map_put_name(&im->arena, &sizes, dim->name, (void *)&dim->size);
  }
  for (size_t i = 0; i < im->options->input_count; i++)
    match_input(im, &im->options->inputs[i], &sizes);
  return sizes;
}

static plan_shape static_shape(onnx_importer *im, const Onnx__ValueInfoProto *info,
                               const map *sizes) {
  const Onnx__TensorShapeProto *declared = declared_shape(info);
  if (!declared)
    arena_fail(&im->arena, PLAN_BAD_SHAPE, "input \"%.100s\" declares no shape: give the input",
               onnx_text(info->name));
  plan_shape shape = {0};
  for (size_t i = 0; i < declared->n_dim; i++) {
    const dimension *dim = declared->dim[i];
    const int64_t *size = map_get_name(sizes, symbol(dim));
    if (!size && fixed_size(dim) < 0)
      arena_fail(&im->arena, PLAN_BAD_SHAPE, "input \"%.100s\" has shape %s: give the input%s%.60s",
                 onnx_text(info->name), declared_text(&im->arena, declared),
                 *symbol(dim) ? ", or a size for the dimension " : "", symbol(dim));
    shape_append(&shape, size ? *size : fixed_size(dim));
  }
  return shape;
}

static const onnx_value *record_input(onnx_importer *im, const Onnx__ValueInfoProto *info,
                                      const map *sizes) {
  const char *name = onnx_text(info->name);
  plan_dtype dtype;
  if (!tensor_type(info) || !onnx_find_dtype(tensor_type(info)->elem_type, &dtype)) {
    if (im->unsupported.count) return &onnx_unknown;
    arena_fail(&im->arena, PLAN_BAD_FORMAT, "input \"%.100s\" has no type", name);
  }
  const plan_feed *given = onnx_given_input(im, name);
  if (given && given->dtype != dtype)
    arena_fail(&im->arena, PLAN_BAD_DTYPE, "input \"%.100s\": got %s, expected %s", name,
               plan_dtype_name(given->dtype), plan_dtype_name(dtype));
  plan_shape shape = given ? given->shape : static_shape(im, info, sizes);
  return onnx_tensor_value(im, node_of(plan_input(im->graph, name, dtype, shape)));
}

static void record_inputs(onnx_importer *im, onnx_scope *scope) {
  map sizes = bind_symbols(im);
  for (size_t i = 0; i < im->model->graph->n_input; i++) {
    const Onnx__ValueInfoProto *info = im->model->graph->input[i];
    if (!map_get_name(&scope->values, onnx_text(info->name)))
      onnx_define(im, scope, info->name, record_input(im, info, &sizes));
  }
}

// ---- The whole ----

static void record_output(onnx_importer *im, const onnx_scope *scope,
                          const Onnx__ValueInfoProto *info) {
  const char *name = onnx_text(info->name);
  const onnx_value *value = onnx_look_up(im, scope, name);
  if (!value || !value->tensor)
    arena_fail(&im->arena, PLAN_BAD_FORMAT, "output \"%.100s\" is not a tensor", name);
  plan_dtype declared;
  if (tensor_type(info) && onnx_find_dtype(tensor_type(info)->elem_type, &declared) &&
      declared != ir_dtype(value->tensor))
    arena_fail(&im->arena, PLAN_BAD_FORMAT, "output \"%.100s\" is %s, but is declared as %s", name,
               ir_type_text(value->tensor->type).text, plan_dtype_name(declared));
  if (!value_is_given(plan_find_output(im->entry, name)))
    plan_output(im->entry, name, value_of(value->tensor));
}

static void import(void *context) {
  onnx_importer *im = context;
  im->model = onnx_read_model(&im->arena, im->path);
  onnx_survey(im);
  const Onnx__GraphProto *graph = im->model->graph;
  onnx_scope scope = {.opset = onnx_opset(im->model->opset_import, im->model->n_opset_import)};
  record_initializers(im, &scope);
  record_inputs(im, &scope);
  onnx_check_graph(im);
  onnx_convert_nodes(im, &scope, graph->node, graph->n_node);
  if (im->unsupported.count) return;
  im->entry = plan_entry_new(im->graph);
  for (size_t i = 0; i < graph->n_output; i++) record_output(im, &scope, graph->output[i]);
  onnx_check_graph(im);
}

// Lists as much as a message holds, and counts the rest.
static void list_unsupported(const onnx_importer *im, const char *file, plan_error *err) {
  const size_t room = sizeof err->message - sizeof ", and 999 more";
  error_set(err, PLAN_UNSUPPORTED, "%s uses what Gradplan does not support: ", file);
  for (int i = 0; i < im->unsupported.count; i++) {
    plan_error so_far = *err;
    const char *what = im->unsupported.items[i];
    if (strlen(so_far.message) + strlen(", ") + strlen(what) > room) {
      error_set(err, PLAN_UNSUPPORTED, "%s, and %d more", so_far.message,
                im->unsupported.count - i);
      return;
    }
    error_set(err, PLAN_UNSUPPORTED, "%s%s%s", so_far.message, i ? ", " : "", what);
  }
}

// The end of a long path says more than its start, and leaves room for the reason.
static const char *short_path(const char *path) {
  enum { MAX_LENGTH = 80 };
  size_t length = strlen(path);
  const char *slash = length > MAX_LENGTH ? strchr(path + length - MAX_LENGTH, '/') : NULL;
  return slash ? slash + 1 : path + (length > MAX_LENGTH ? length - MAX_LENGTH : 0);
}

plan_entry *onnx_import(plan_graph *g, const char *path, const plan_onnx_options *options) {
  onnx_importer im = {
      .graph = g, .path = path, .options = options, .first_node = g->ir.nodes.count};
  bool done = arena_guard(&im.arena, import, &im);
  const plan_error *failure = &im.arena.error;
  // What is unsupported comes first: no other fault is worth mending until that is.
  if (im.unsupported.count && failure->code != PLAN_OUT_OF_MEMORY)
    list_unsupported(&im, short_path(path), &g->arena.error);
  else if (!done && strstr(failure->message, short_path(path)))
    g->arena.error = *failure;
  else if (!done)
    error_set(&g->arena.error, failure->code, "%s: %s", short_path(path), failure->message);
  arena_free(&im.arena);
  return ir_failed(&g->ir) ? NULL : im.entry;
}
