// A first look at the whole model, before anything is recorded. It notes all that the op table
// rules out, so that one message can list it, and how each name is used.
#include "frontend/onnx/node.h"

#include <string.h>

// Each is compared with all before it.
#define MAX_NOTES 2000

void onnx_note(arena *a, onnx_names *notes, const char *what) {
  VEC_EACH (noted, *notes)
    if (strcmp(*noted, what) == 0) return;
  if (notes->count < MAX_NOTES) VEC_PUSH(a, *notes, arena_strdup(a, what));
}

void onnx_note_lack(arena *a, onnx_lacks *lacks, const char *what, const char *place) {
  int at = 0;
  while (at < lacks->count && strcmp(lacks->items[at].what, what) != 0) at++;
  if (at == MAX_NOTES) return;
  if (at == lacks->count) VEC_PUSH(a, *lacks, (onnx_lack){arena_strdup(a, what)});
  if (*onnx_text(place)) onnx_note(a, &lacks->items[at].places, place);
}

const char *onnx_place(const Onnx__NodeProto *node) {
  return onnx_text(*onnx_text(node->name) || !node->n_output ? node->name : node->output[0]);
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

enum { NODE_OVERLOAD = 8, FUNCTION_DEFAULT = 11, FUNCTION_OVERLOAD = 13 }; // fields' numbers

static const char *full_name(arena *a, const char *domain, const char *name,
                             ProtobufCBinaryData overload) {
  name = is_standard(domain) ? onnx_text(name) : arena_printf(a, "%s.%s", domain, onnx_text(name));
  return overload.len ? arena_printf(a, "%s:%s", name, onnx_string(a, overload)) : name;
}

const char *onnx_op_name(arena *a, const Onnx__NodeProto *node) {
  return full_name(a, node->domain, node->op_type,
                   onnx_newer_field(&node->base, NODE_OVERLOAD, &(unsigned){0}));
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

static bool is_listed(const char *values, const char *value) {
  for (const char *at = values;; at++) {
    size_t length = strcspn(at, "| ");
    if (length == strlen(value) && strncmp(at, value, length) == 0) return true;
    at += length;
    if (*at != '|') return false;
  }
}

// Item `index` of an attribute, as the op's row would write it.
static const char *value_text(arena *a, const Onnx__AttributeProto *attribute, size_t index) {
  if (attribute->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT)
    return arena_printf(a, "%lld", (long long)attribute->i);
  return onnx_string(a, attribute->n_strings ? attribute->strings[index] : attribute->s);
}

bool onnx_check_attribute(arena *a, onnx_lacks *lacks, const onnx_step *step,
                          const Onnx__AttributeProto *attribute) {
  const char *name = onnx_text(attribute->name), *allowed = onnx_allowed_values(step->op, name);
  const char *op = step->op->name, *place = onnx_place(step->proto);
  if (!allowed) {
    onnx_note_lack(a, lacks, arena_printf(a, "%s attribute %.40s", op, name), place);
    return false;
  }
  if (*onnx_text(attribute->ref_attr_name)) return true; // checked at each call of its function
  if (attribute->t || strcmp(name, "to") == 0 || strstr(name, "dtype")) {
    int64_t code = attribute->t ? attribute->t->data_type : attribute->i;
    plan_dtype dtype;
    if ((!code && !attribute->t) || onnx_find_dtype(code, &dtype)) return true;
    onnx_note_lack(a, lacks, onnx_dtype_text(a, code), place);
    return false;
  }
  if (!*allowed || *allowed == ' ') return true;
  bool all = true, is_list = attribute->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS;
  for (size_t i = 0; i < (is_list ? attribute->n_strings : 1); i++) {
    const char *value = value_text(a, attribute, i);
    if (is_listed(allowed, value)) continue;
    onnx_note_lack(a, lacks, arena_printf(a, "%s %s=%.40s", op, name, value), place);
    all = false;
  }
  return all;
}

// ---- How names are used ----

static void add_uses(plan_onnx_model *model, const char *name, int added) {
  int *uses = map_get_name(&model->uses, name);
  if (!uses)
    map_put_name(&model->arena, &model->uses, name, uses = ARENA_NEW(&model->arena, int, 1));
  *uses |= added;
}

int onnx_uses(const plan_onnx_model *model, const char *name) {
  const int *uses = map_get_name(&model->uses, onnx_text(name));
  return uses ? *uses : 0;
}

static int use_of_input(const plan_onnx_model *model, const onnx_step *step, int index) {
  const onnx_op *op = step->op;
  if (!op) return USE_OPERAND;
  // Exporters store equal tensors once, and pass them on through Identity.
  if (step->proto->n_output && (strcmp(op->name, "Identity") == 0 || strcmp(op->name, "Cast") == 0))
    return onnx_uses(model, step->proto->output[0]);
  switch (onnx_role(op, index)) {
  case 'w': return USE_WEIGHT;
  case 's': return USE_STATISTIC;
  case 'x': return USE_OPERAND;
  case 't':
  case 0: return 0;
  default: return USE_SETTING;
  }
}

// ---- The model ----

static void note(plan_onnx_model *model, const char *what, const char *place) {
  if (what) onnx_note_lack(&model->arena, &model->unsupported, what, place);
}

// A Dropout draws only in training mode, which its third input sets.
static bool may_draw(const onnx_step *step) {
  if (!step->op || !onnx_allowed_values(step->op, "seed")) return false;
  return strcmp(step->op->name, "Dropout") != 0 || step->proto->n_input > 2;
}

static void survey_graph(plan_onnx_model *model, const Onnx__GraphProto *graph);

static void survey_body(plan_onnx_model *model, onnx_body *body) {
  arena *a = &model->arena;
  VEC_EACH (step, body->steps) {
    const Onnx__NodeProto *node = step->proto;
    const char *name = onnx_op_name(a, node);
    // A model's own function comes before an op of another domain.
    bool is_call = map_get_name(&model->functions, name);
    step->op = is_call && !is_standard(node->domain) ? NULL : onnx_find_op(name);
    if (!step->op && !is_call) note(model, arena_printf(a, "%.80s", name), onnx_place(node));
    model->draws |= may_draw(step);
    for (size_t k = 0; k < node->n_attribute; k++) {
      const Onnx__AttributeProto *attribute = node->attribute[k];
      if (step->op) onnx_check_attribute(a, &model->unsupported, step, attribute);
      if (attribute->t)
        note(model, onnx_store_tensor(model, attribute->t, 0)->lacks, onnx_place(node));
      if (attribute->g) survey_graph(model, attribute->g);
    }
  }
  // Backwards, so that a node's output has all of its uses by the time that it is reached.
  for (int i = body->steps.count - 1; i >= 0; i--) {
    const onnx_step *step = &body->steps.items[i];
    for (size_t k = 0; k < step->proto->n_input; k++)
      add_uses(model, step->proto->input[k], use_of_input(model, step, (int)k));
  }
}

static void survey_graph(plan_onnx_model *model, const Onnx__GraphProto *graph) {
  onnx_body *body = onnx_body_of(model, graph);
  for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
    const Onnx__TensorProto *values = graph->sparse_initializer[i]->values;
    note(model, "sparse initializers", values ? values->name : NULL);
  }
  VEC_EACH (name, body->results) add_uses(model, *name, USE_OPERAND);
  survey_body(model, body);
  for (size_t i = 0; body != model->body && i < graph->n_initializer; i++)
    note(model, onnx_store_tensor(model, graph->initializer[i], 0)->lacks,
         graph->initializer[i]->name);
}

// A subgraph as a default is left out, and so is refused where a call needs it.
static void survey_function(plan_onnx_model *model, const Onnx__FunctionProto *function) {
  onnx_body *body = onnx_body_of(model, function);
  survey_body(model, body);
  ProtobufCBinaryData bytes;
  for (unsigned next = 0;
       (bytes = onnx_newer_field(&function->base, FUNCTION_DEFAULT, &next)).data;) {
    Onnx__AttributeProto *given = onnx_parse_attribute(model, bytes);
    if (given->t) onnx_store_tensor(model, given->t, 0);
    if (!given->g) map_put_name(&model->arena, &body->defaults, onnx_text(given->name), given);
  }
}

static void read_shape(const Onnx__TensorShapeProto *shape, plan_onnx_port *port) {
  port->shape.rank = (int)shape->n_dim;
  for (size_t i = 0; i < shape->n_dim; i++) {
    const Onnx__TensorShapeProto__Dimension *dim = shape->dim[i];
    bool is_fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
    port->shape.dims[i] = is_fixed ? max_i64(dim->dim_value, -1) : -1;
    if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM && *dim->dim_param)
      port->dim_names[i] = dim->dim_param;
  }
}

// A ZipMap's list of maps is the matrix that it is made of, with a key for each column.
static bool read_table(const plan_onnx_model *model, plan_onnx_port *port) {
  VEC_EACH (step, model->body->steps) {
    const Onnx__NodeProto *node = step->proto;
    if (!step->op || strcmp(step->op->name, "ai.onnx.ml.ZipMap") != 0 || !node->n_output ||
        !node->n_attribute || strcmp(node->output[0], port->name) != 0)
      continue;
    port->dtype = PLAN_F32;
    port->shape = PLAN_SHAPE(-1, (int64_t)node->attribute[0]->n_ints);
    port->keys = node->attribute[0]->ints;
    return true;
  }
  return false;
}

static onnx_port *survey_port(plan_onnx_model *model, const Onnx__ValueInfoProto *info) {
  onnx_port *port = ARENA_NEW(&model->arena, onnx_port, 1);
  port->declared = (plan_onnx_port){onnx_text(info->name), (plan_dtype)-1, {.rank = -1}};
  const Onnx__TypeProto *type = info->type;
  if (!type || type->value_case == ONNX__TYPE_PROTO__VALUE__NOT_SET) return port;
  port->is_optional = type->value_case == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE;
  if (port->is_optional && type->optional_type->elem_type) type = type->optional_type->elem_type;
  if (type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE) {
    if (!read_table(model, &port->declared)) port->lacks = "inputs or outputs that are not tensors";
  } else {
    const Onnx__TypeProto__Tensor *tensor = type->tensor_type;
    if (tensor->elem_type && !onnx_find_dtype(tensor->elem_type, &port->declared.dtype))
      port->lacks = onnx_dtype_text(&model->arena, tensor->elem_type);
    if (tensor->shape && tensor->shape->n_dim > PLAN_MAX_RANK)
      port->lacks = "tensors of more than 8 axes";
    else if (tensor->shape)
      read_shape(tensor->shape, &port->declared);
  }
  note(model, port->lacks, info->name);
  return port;
}

// The initializers and ports of the outermost graph, once all uses are known.
static void survey_interface(plan_onnx_model *model, const Onnx__GraphProto *graph) {
  arena *a = &model->arena;
  map defaults = {0};
  for (size_t i = 0; i < graph->n_initializer; i++) {
    Onnx__TensorProto *proto = graph->initializer[i];
    note(model, onnx_store_tensor(model, proto, onnx_uses(model, proto->name))->lacks, proto->name);
    map_put_name(a, &defaults, onnx_text(proto->name), proto);
  }
  for (size_t i = 0; i < graph->n_input; i++) {
    onnx_port *port = survey_port(model, graph->input[i]);
    if (map_get_name(&model->inputs, port->declared.name)) continue;
    map_put_name(a, &model->inputs, port->declared.name, port);
    if (!map_get_name(&defaults, port->declared.name)) VEC_PUSH(a, model->required_inputs, port);
  }
  for (size_t i = 0; i < graph->n_output; i++) {
    const onnx_port *port = survey_port(model, graph->output[i]);
    VEC_PUSH(a, model->outputs, port);
  }
}

static void survey_opset(plan_onnx_model *model, int opset) {
  if (opset > ONNX_LAST_OPSET)
    note(model, arena_printf(&model->arena, "opset %d (the last is %d)", opset, ONNX_LAST_OPSET),
         NULL);
}

void onnx_survey(plan_onnx_model *model) {
  const Onnx__ModelProto *proto = model->proto;
  model->opset = onnx_opset(proto->opset_import, proto->n_opset_import);
  survey_opset(model, model->opset);
  for (size_t i = 0; i < proto->n_functions; i++) {
    Onnx__FunctionProto *function = proto->functions[i];
    survey_opset(model, onnx_opset(function->opset_import, function->n_opset_import));
    const char *name =
        full_name(&model->arena, function->domain, function->name,
                  onnx_newer_field(&function->base, FUNCTION_OVERLOAD, &(unsigned){0}));
    if (map_get_name(&model->functions, name))
      note(model, "functions of one name", name);
    else
      map_put_name(&model->arena, &model->functions, name, function);
  }
  model->general_count = model->unsupported.count;
  survey_graph(model, proto->graph);
  for (size_t i = 0; i < proto->n_functions; i++) survey_function(model, proto->functions[i]);
  survey_interface(model, proto->graph);
}
