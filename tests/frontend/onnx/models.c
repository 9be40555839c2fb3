#include "tests/frontend/onnx/models.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ITEMS 128

static void *new_message(const ProtobufCMessageDescriptor *descriptor) {
  void *message = test_alloc(descriptor->sizeof_message);
  protobuf_c_message_init(descriptor, message);
  return message;
}

// Appends to the repeated field `field` of a message, and is the new item.
#define APPEND(message, field, item)                                                               \
  ((message)->field =                                                                              \
       (message)->field ? (message)->field : test_alloc(MAX_ITEMS * sizeof(void *)),               \
   (message)->field[(message)->n_##field++] = (item))

static char **split(const char *names, size_t *out_count) {
  char **list = (char **)test_alloc(MAX_ITEMS * sizeof *list), *rest = test_printf("%s", names);
  *out_count = 0;
  for (char *name; (name = strtok_r(rest, " ", &rest));)
    list[(*out_count)++] = *name == '-' ? "" : name;
  return list;
}

graph_proto *new_graph(const char *outputs) {
  graph_proto *g = new_message(&onnx__graph_proto__descriptor);
  size_t count;
  char **names = split(outputs, &count);
  for (size_t i = 0; i < count; i++)
    APPEND(g, output, new_message(&onnx__value_info_proto__descriptor))->name = names[i];
  return g;
}

void add_input(graph_proto *g, const char *name, int type, const char *shape) {
  Onnx__ValueInfoProto *info = APPEND(g, input, new_message(&onnx__value_info_proto__descriptor));
  info->name = (char *)name;
  info->type = new_message(&onnx__type_proto__descriptor);
  info->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  Onnx__TypeProto__Tensor *tensor = new_message(&onnx__type_proto__tensor__descriptor);
  info->type->tensor_type = tensor;
  tensor->has_elem_type = true;
  tensor->elem_type = type;
  tensor->shape = new_message(&onnx__tensor_shape_proto__descriptor);
  size_t rank;
  char **dims = split(shape, &rank);
  for (size_t i = 0; i < rank; i++) {
    Onnx__TensorShapeProto__Dimension *dim =
        APPEND(tensor->shape, dim, new_message(&onnx__tensor_shape_proto__dimension__descriptor));
    if (strchr("0123456789", *dims[i])) {
      dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
      dim->dim_value = strtoll(dims[i], NULL, 10);
    } else if (*dims[i] != '?') {
      dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
      dim->dim_param = dims[i];
    }
  }
}

static int64_t *copy_dims(plan_shape shape) {
  return memcpy(test_alloc(sizeof shape.dims), shape.dims, sizeof shape.dims);
}

Onnx__TensorProto *add_tensor(graph_proto *g, const char *name, int type, plan_shape shape,
                              const double *values, size_t count) {
  Onnx__TensorProto *t = APPEND(g, initializer, new_message(&onnx__tensor_proto__descriptor));
  t->name = (char *)name;
  t->has_data_type = true;
  t->data_type = type;
  t->n_dims = (size_t)shape.rank;
  t->dims = copy_dims(shape);
  t->float_data = test_alloc(count * sizeof(float));
  t->int64_data = test_alloc(count * sizeof(int64_t));
  t->int32_data = test_alloc(count * sizeof(int32_t));
  for (size_t i = 0; i < count; i++) {
    if (type == ONNX_F32)
      t->float_data[t->n_float_data++] = (float)values[i];
    else if (type == ONNX_I64)
      t->int64_data[t->n_int64_data++] = (int64_t)values[i];
    else
      t->int32_data[t->n_int32_data++] = (int32_t)values[i];
  }
  return t;
}

node_proto *add_node(graph_proto *g, const char *op, const char *inputs, const char *outputs) {
  node_proto *node = APPEND(g, node, new_message(&onnx__node_proto__descriptor));
  node->op_type = (char *)op;
  node->input = split(inputs, &node->n_input);
  node->output = split(outputs, &node->n_output);
  return node;
}

#define NEW_ATTRIBUTE(node, name, kind)                                                            \
  new_attribute(node, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##kind)

static Onnx__AttributeProto *new_attribute(node_proto *node, const char *name,
                                           Onnx__AttributeProto__AttributeType type) {
  Onnx__AttributeProto *a =
      APPEND(node, attribute, new_message(&onnx__attribute_proto__descriptor));
  a->name = (char *)name;
  a->type = type;
  a->has_type = a->has_i = a->has_f = a->has_s = true;
  return a;
}

Onnx__AttributeProto *set_int(node_proto *node, const char *name, int64_t value) {
  Onnx__AttributeProto *a = NEW_ATTRIBUTE(node, name, INT);
  a->i = value;
  return a;
}

Onnx__AttributeProto *set_float(node_proto *node, const char *name, float value) {
  Onnx__AttributeProto *a = NEW_ATTRIBUTE(node, name, FLOAT);
  a->f = value;
  return a;
}

void set_ints(node_proto *node, const char *name, plan_shape values) {
  Onnx__AttributeProto *a = NEW_ATTRIBUTE(node, name, INTS);
  a->n_ints = (size_t)values.rank;
  a->ints = copy_dims(values);
}

void set_string(node_proto *node, const char *name, const char *value) {
  NEW_ATTRIBUTE(node, name, STRING)->s = (ProtobufCBinaryData){strlen(value), (uint8_t *)value};
}

void set_graph(node_proto *node, const char *name, graph_proto *value) {
  NEW_ATTRIBUTE(node, name, GRAPH)->g = value;
}

void set_external(Onnx__TensorProto *tensor, const char *location, const char *offset) {
  const char *fields[][2] = {{"location", location}, {"offset", offset}};
  tensor->n_float_data = tensor->n_external_data = 0;
  tensor->has_data_location = true;
  tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
  for (int i = 0; i < 2; i++) {
    Onnx__StringStringEntryProto *entry =
        APPEND(tensor, external_data, new_message(&onnx__string_string_entry_proto__descriptor));
    entry->key = (char *)fields[i][0];
    entry->value = (char *)fields[i][1];
  }
}

Onnx__ModelProto *new_model(graph_proto *g, int opset) {
  Onnx__ModelProto *model = new_message(&onnx__model_proto__descriptor);
  Onnx__OperatorSetIdProto *import =
      APPEND(model, opset_import, new_message(&onnx__operator_set_id_proto__descriptor));
  import->has_version = true;
  import->version = opset;
  model->graph = g;
  return model;
}

Onnx__FunctionProto *add_function(Onnx__ModelProto *model, const char *name, const char *inputs,
                                  const char *outputs, const graph_proto *body) {
  Onnx__FunctionProto *f = APPEND(model, functions, new_message(&onnx__function_proto__descriptor));
  f->name = (char *)name;
  f->domain = "local";
  f->input = split(inputs, &f->n_input);
  f->output = split(outputs, &f->n_output);
  f->node = body->node;
  f->n_node = body->n_node;
  return f;
}

const char *write_file(const char *name, const void *data, size_t size) {
  const char *path = test_temp_path(name);
  FILE *file = fopen(path, "wb");
  ck_assert(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
  return path;
}

const char *write_model(const char *name, const Onnx__ModelProto *model) {
  uint8_t *bytes = test_alloc(onnx__model_proto__get_packed_size(model));
  return write_file(name, bytes, onnx__model_proto__pack(model, bytes));
}

plan_value import_y(const Onnx__ModelProto *model, const plan_onnx_options *options) {
  plan_error err;
  plan_entry *entry =
      plan_onnx_import(test_graph(), write_model("model.onnx", model), options, &err);
  ck_assert_msg(entry, "%s", err.message);
  return plan_find_output(entry, "y");
}

plan_error import_error(const char *path, const plan_onnx_options *options) {
  plan_graph *g = plan_graph_new();
  plan_error err = {0};
  ck_assert_ptr_null(plan_onnx_import(g, path, options, &err));
  ck_assert_int_eq(plan_graph_status(g, NULL), err.code);
  plan_graph_free(g);
  return err;
}

test_tensor run_with(plan_value y, const plan_feed *feeds, size_t feed_count) {
  plan_entry *entry = plan_entry_new(plan_value_graph(y));
  plan_output(entry, "y", y);
  plan_error err;
  plan_options options = test_options();
  plan_t *plan = plan_lower(entry, &options, &err);
  ck_assert_msg(plan, "%s", err.message);
  plan_state *state = plan_state_new_for_plan(plan, 0, &err);
  test_tensor t = {plan_value_dtype(y), plan_value_shape(y), plan_shape_count(plan_value_shape(y))};
  t.data = test_alloc((size_t)t.count * plan_dtype_size(t.dtype));
  plan_fetch fetch = plan_fetch_of("y", t.dtype, t.shape, t.data);
  ASSERT_OK(plan_run(plan, state, feeds, feed_count, &fetch, 1, &err), err);
  plan_state_free(state);
  plan_free(plan);
  return t;
}

plan_onnx_model *open_model(const Onnx__ModelProto *model) {
  static int opened; // a file must not change while it is open
  plan_error err;
  plan_onnx_model *open =
      plan_onnx_open(write_model(test_printf("%d.onnx", opened++), model), &err);
  ck_assert_msg(open, "%s", err.message);
  return open;
}

plan_tracer *tracer_of(const Onnx__ModelProto *model, const plan_onnx_options *options) {
  plan_error err;
  plan_onnx_model *open = open_model(model);
  plan_tracer *tracer =
      plan_onnx_tracer(open, options, &(plan_tracer_options){test_options()}, &err);
  ck_assert_msg(tracer, "%s", err.message);
  plan_onnx_close(open);
  return tracer;
}

test_tensor call_y(plan_tracer *tracer, const plan_feed *feeds, size_t feed_count) {
  plan_error err;
  plan_fetch y = {"y"};
  ASSERT_OK(plan_tracer_call(tracer, NULL, feeds, feed_count, &y, 1, &err), err);
  test_tensor t = {y.dtype, y.shape, plan_shape_count(y.shape)};
  size_t bytes = (size_t)t.count * plan_dtype_size(t.dtype);
  t.data = memcpy(test_alloc(bytes), y.data, bytes);
  plan_tracer_release(&y, 1);
  return t;
}

Onnx__ModelProto *positive_squares(void) {
  graph_proto *g = new_graph("y");
  add_input(g, "x", ONNX_F32, "n");
  ADD_TENSOR(g, "zero", ONNX_F32, PLAN_SCALAR, 0);
  add_node(g, "Greater", "x zero", "positive");
  add_node(g, "NonZero", "positive", "found");
  add_node(g, "Transpose", "found", "tuples");
  add_node(g, "GatherND", "x tuples", "picked");
  add_node(g, "Mul", "picked picked", "y");
  return new_model(g, 17);
}
