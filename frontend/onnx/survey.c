// A first look at the whole model, before anything is recorded. It notes all that the op table
// rules out, so that one message can list it, and how each name is used.
#include "frontend/onnx/node.h"

#include <string.h>

// More than a message can hold.
#define MAX_NOTES 200

const onnx_op *const onnx_families[] = {
    onnx_elementwise_ops, onnx_shape_ops,     onnx_index_ops,   onnx_reduce_ops,   onnx_matrix_ops,
    onnx_window_ops,      onnx_resize_ops,    onnx_sample_ops,  onnx_quantize_ops, onnx_layer_ops,
    onnx_attention_ops,   onnx_recurrent_ops, onnx_control_ops, onnx_sequence_ops, NULL};

void onnx_note_unsupported(onnx_importer *im, const char *what) {
  VEC_EACH (noted, im->unsupported)
    if (strcmp(*noted, what) == 0) return;
  if (im->unsupported.count < MAX_NOTES)
    VEC_PUSH(&im->arena, im->unsupported, arena_strdup(&im->arena, what));
}

// ---- The op table ----

static bool is_standard(const char *domain) {
  return !domain || !*domain || strcmp(domain, "ai.onnx") == 0;
}

int onnx_opset(Onnx__OperatorSetIdProto *const *imports, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (is_standard(imports[i]->domain))
      return (int)max_i64(0, min_i64(imports[i]->version, INT32_MAX));
  return 0;
}

const onnx_op *onnx_find_op(const Onnx__NodeProto *node) {
  for (int i = 0; is_standard(node->domain) && onnx_families[i]; i++)
    for (const onnx_op *op = onnx_families[i]; op->name; op++)
      if (strcmp(op->name, onnx_text(node->op_type)) == 0) return op;
  return NULL;
}

static const char *full_name(arena *a, const char *domain, const char *name) {
  return is_standard(domain) ? onnx_text(name) : arena_printf(a, "%s.%s", domain, onnx_text(name));
}

const Onnx__FunctionProto *onnx_find_function(onnx_importer *im, const Onnx__NodeProto *node) {
  return map_get_name(&im->functions, full_name(&im->arena, node->domain, node->op_type));
}

char onnx_role(const onnx_op *op, int index) {
  for (const char *letter = op->signature; *letter; letter++) {
    if (*letter == '*') return letter[-1];
    if (*letter != '|' && index-- == 0) return *letter;
  }
  return 0;
}

const char *onnx_allowed_values(const onnx_op *op, const char *name) {
  for (const char *at = op->attributes; *at; at += strcspn(at, " "), at += *at == ' ') {
    size_t length = strcspn(at, "= ");
    if (length == strlen(name) && strncmp(at, name, length) == 0)
      return at + length + (at[length] == '=');
  }
  return NULL;
}

static bool check_dtype(onnx_importer *im, int64_t code) {
  plan_dtype dtype;
  if (onnx_find_dtype(code, &dtype)) return true;
  onnx_note_unsupported(im, onnx_dtype_text(&im->arena, code));
  return false;
}

static bool check_value(onnx_importer *im, const onnx_op *op, const char *name, const char *value) {
  for (const char *at = onnx_allowed_values(op, name);; at++) {
    size_t length = strcspn(at, "| ");
    if (length == strlen(value) && strncmp(at, value, length) == 0) return true;
    at += length;
    if (*at != '|') break;
  }
  onnx_note_unsupported(im, arena_printf(&im->arena, "%s %s=%.40s", op->name, name, value));
  return false;
}

bool onnx_check_attribute(onnx_importer *im, const onnx_op *op,
                          const Onnx__AttributeProto *attribute) {
  arena *a = &im->arena;
  const char *name = onnx_text(attribute->name), *allowed = onnx_allowed_values(op, name);
  if (!allowed) {
    onnx_note_unsupported(im, arena_printf(a, "%s attribute %.40s", op->name, name));
    return false;
  }
  if (*onnx_text(attribute->ref_attr_name)) return true; // checked at each call of its function
  if (attribute->t) return check_dtype(im, attribute->t->data_type);
  if (strcmp(name, "to") == 0 || strstr(name, "dtype"))
    return !attribute->i || check_dtype(im, attribute->i);
  if (!*allowed || *allowed == ' ') return true;
  switch (attribute->type) {
  case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
    return check_value(im, op, name, arena_printf(a, "%lld", (long long)attribute->i));
  case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS: {
    bool all = true;
    for (size_t i = 0; i < attribute->n_strings; i++)
      all &= check_value(im, op, name, onnx_string(a, attribute->strings[i]));
    return all;
  }
  default: return check_value(im, op, name, onnx_string(a, attribute->s));
  }
}

// ---- The model ----

static int *uses_of(onnx_importer *im, const char *name) {
  int *uses = map_get_name(&im->uses, onnx_text(name));
  if (!uses)
    map_put_name(&im->arena, &im->uses, onnx_text(name), uses = ARENA_NEW(&im->arena, int, 1));
  return uses;
}

static int use_of_input(onnx_importer *im, const Onnx__NodeProto *node, const onnx_op *op,
                        int index) {
  if (!op) return USE_OPERAND;
  // Exporters store equal tensors once, and pass them on through Identity.
  if (node->n_output && (strcmp(op->name, "Identity") == 0 || strcmp(op->name, "Cast") == 0))
    return *uses_of(im, node->output[0]);
  switch (onnx_role(op, index)) {
  case 'w': return USE_WEIGHT;
  case 's': return USE_STATISTIC;
  case 'k': return USE_SETTING;
  case 'x': return USE_OPERAND;
  default: return 0;
  }
}

static void survey_graph(onnx_importer *im, const Onnx__GraphProto *graph);

static void survey_nodes(onnx_importer *im, Onnx__NodeProto *const *nodes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const Onnx__NodeProto *node = nodes[i];
    const onnx_op *op = onnx_find_op(node);
    if (!op && !onnx_find_function(im, node))
      onnx_note_unsupported(im, arena_printf(&im->arena, "%.80s",
                                             full_name(&im->arena, node->domain, node->op_type)));
    for (size_t k = 0; k < node->n_attribute; k++) {
      if (op) onnx_check_attribute(im, op, node->attribute[k]);
      if (node->attribute[k]->g) survey_graph(im, node->attribute[k]->g);
    }
  }
  // Backwards, so that a node's output has all of its uses by the time that it is reached.
  for (size_t i = count; i-- > 0;) {
    const onnx_op *op = onnx_find_op(nodes[i]);
    for (size_t k = 0; k < nodes[i]->n_input; k++) {
      int use = use_of_input(im, nodes[i], op, (int)k);
      *uses_of(im, nodes[i]->input[k]) |= use;
    }
  }
}

static void survey_graph(onnx_importer *im, const Onnx__GraphProto *graph) {
  if (graph->n_sparse_initializer) onnx_note_unsupported(im, "sparse initializers");
  for (size_t i = 0; i < graph->n_initializer; i++)
    check_dtype(im, graph->initializer[i]->data_type);
  for (size_t i = 0; i < graph->n_output; i++) *uses_of(im, graph->output[i]->name) |= USE_OPERAND;
  survey_nodes(im, graph->node, graph->n_node);
}

static void survey_interface(onnx_importer *im, Onnx__ValueInfoProto *const *infos, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const Onnx__TypeProto *type = infos[i]->type;
    if (!type || type->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET) continue;
    if (type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
      onnx_note_unsupported(im, "inputs or outputs that are not tensors");
    else if (type->tensor_type->shape && type->tensor_type->shape->n_dim > PLAN_MAX_RANK)
      onnx_note_unsupported(im, "tensors of more than 8 axes");
    else if (type->tensor_type->elem_type)
      check_dtype(im, type->tensor_type->elem_type);
  }
}

static void survey_opset(onnx_importer *im, int opset) {
  if (opset > ONNX_LAST_OPSET)
    onnx_note_unsupported(
        im, arena_printf(&im->arena, "opset %d (the last is %d)", opset, ONNX_LAST_OPSET));
}

void onnx_survey(onnx_importer *im) {
  const Onnx__ModelProto *model = im->model;
  survey_opset(im, onnx_opset(model->opset_import, model->n_opset_import));
  for (size_t i = 0; i < model->n_functions; i++) {
    Onnx__FunctionProto *function = model->functions[i];
    const char *name = full_name(&im->arena, function->domain, function->name);
    if (map_get_name(&im->functions, name))
      onnx_note_unsupported(im, "overloaded functions");
    else
      map_put_name(&im->arena, &im->functions, name, function);
  }
  survey_graph(im, model->graph);
  for (size_t i = 0; i < model->n_functions; i++) {
    const Onnx__FunctionProto *function = model->functions[i];
    survey_opset(im, onnx_opset(function->opset_import, function->n_opset_import));
    survey_nodes(im, function->node, function->n_node);
  }
  survey_interface(im, model->graph->input, model->graph->n_input);
  survey_interface(im, model->graph->output, model->graph->n_output);
}
