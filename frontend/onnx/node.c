#include "frontend/onnx/node.h"

#include <string.h>

void onnx_unsupported(const onnx_node *n, const char *what) {
  arena_fail(n->arena, PLAN_UNSUPPORTED, "%s %s", n->op->name, what);
}

void onnx_skip(const onnx_node *n) { arena_fail(n->arena, PLAN_UNSUPPORTED, "%s", ""); }

const char *onnx_label(const onnx_node *n) {
  const Onnx__NodeProto *proto = n->step->proto;
  return arena_printf(n->arena, "%.40s node \"%.100s\"", onnx_text(proto->op_type),
                      onnx_place(proto));
}

// ---- Inputs and outputs ----

ir_node *onnx_optional(const onnx_node *n, int index) {
  if (index < 0 || index >= n->input_count || !n->inputs[index]) return NULL;
  if (n->inputs[index]->many_axes.count) onnx_unsupported(n, "of more than 8 axes");
  ONNX_REQUIRE(n, n->inputs[index]->tensor, "input %d is %s, expected a tensor", index + 1,
               n->inputs[index] == &onnx_nothing ? "an empty optional" : "a sequence");
  return n->inputs[index]->tensor;
}

ir_node *onnx_input(const onnx_node *n, int index) {
  ir_node *x = onnx_optional(n, index);
  ONNX_REQUIRE(n, x, "input %d is missing", index + 1);
  return x;
}

ir_node *onnx_ranked(const onnx_node *n, int index, int least, int most) {
  ir_node *x = onnx_input(n, index);
  ONNX_REQUIRE(n, ir_rank(x) >= least && ir_rank(x) <= most,
               "input %d has shape %s, expected %d to %d axes", index + 1,
               shape_text(ir_shape(x)).text, least, most);
  return x;
}

ir_nodes onnx_inputs(const onnx_node *n) {
  ir_nodes all = {0};
  for (int i = 0; i < n->input_count; i++) VEC_PUSH(n->arena, all, onnx_input(n, i));
  return all;
}

void onnx_set_output(onnx_node *n, int index, ir_node *x) {
  if (index < n->output_count) n->outputs[index] = onnx_tensor_value(n->importer, x);
}

// ---- Attributes ----

const Onnx__AttributeProto *onnx_attribute(const onnx_node *n, const char *name,
                                           Onnx__AttributeProto__AttributeType type) {
  for (int i = 0; name && i < n->attributes.count; i++) {
    const Onnx__AttributeProto *attribute = n->attributes.items[i];
    if (strcmp(onnx_text(attribute->name), name) != 0) continue;
    ONNX_REQUIRE(n, attribute->type == type, "attribute %s has type %d, expected %d", name,
                 (int)attribute->type, (int)type);
    return attribute;
  }
  return NULL;
}

int64_t onnx_int(const onnx_node *n, const char *name, int64_t otherwise) {
  const Onnx__AttributeProto *attribute = ONNX_ATTRIBUTE(n, name, INT);
  return attribute ? attribute->i : otherwise;
}

double onnx_float(const onnx_node *n, const char *name, float otherwise) {
  const Onnx__AttributeProto *attribute = ONNX_ATTRIBUTE(n, name, FLOAT);
  return attribute ? attribute->f : otherwise;
}

const char *onnx_string(arena *a, ProtobufCBinaryData bytes) {
  char *copy = arena_alloc(a, bytes.len + 1);
  return bytes.len ? memcpy(copy, bytes.data, bytes.len) : copy;
}

bool onnx_is(const onnx_node *n, const char *name, const char *value) {
  const Onnx__AttributeProto *attribute = ONNX_ATTRIBUTE(n, name, STRING);
  if (attribute) return strcmp(onnx_string(n->arena, attribute->s), value) == 0;
  const char *first = onnx_allowed_values(n->op, name);
  return strcspn(first, "| ") == strlen(value) && strncmp(first, value, strlen(value)) == 0;
}

const onnx_tensor *onnx_tensor_attribute(const onnx_node *n, const char *name) {
  const Onnx__AttributeProto *attribute = ONNX_ATTRIBUTE(n, name, TENSOR);
  if (!attribute) return NULL;
  ONNX_REQUIRE(n, attribute->t, "attribute %s holds no tensor", name);
  const onnx_tensor *tensor = onnx_tensor_of(n->importer->model, attribute->t);
  if (tensor->lacks) arena_fail(n->arena, PLAN_UNSUPPORTED, "%s", tensor->lacks);
  return tensor;
}

plan_dtype onnx_dtype_attribute(const onnx_node *n, const char *name, plan_dtype otherwise) {
  int64_t code = onnx_int(n, name, 0);
  if (code && !onnx_find_dtype(code, &otherwise))
    arena_fail(n->arena, PLAN_UNSUPPORTED, "%s", onnx_dtype_text(n->arena, code));
  return otherwise;
}

// ---- Settings ----

// An input's elements, converted to i64 or f64.
static const void *elements_as(const onnx_node *n, ir_node *x, plan_dtype dtype) {
  return onnx_evaluate(n, ir_cast(x, dtype));
}

onnx_ints onnx_int_list(const onnx_node *n, const char *name, int index) {
  static const int64_t none[1];
  const Onnx__AttributeProto *attribute = ONNX_ATTRIBUTE(n, name, INTS);
  if (attribute)
    return (onnx_ints){attribute->n_ints ? attribute->ints : none, (int64_t)attribute->n_ints};
  ir_node *x = onnx_optional(n, index);
  return x ? (onnx_ints){elements_as(n, x, PLAN_I64), ir_count(x)} : (onnx_ints){0};
}

onnx_reals onnx_real_list(const onnx_node *n, const char *name, int index) {
  const Onnx__AttributeProto *attribute = ONNX_ATTRIBUTE(n, name, FLOATS);
  if (attribute) {
    double *items = ARENA_NEW(n->arena, double, attribute->n_floats);
    for (size_t i = 0; i < attribute->n_floats; i++) items[i] = attribute->floats[i];
    return (onnx_reals){items, (int64_t)attribute->n_floats};
  }
  ir_node *x = onnx_optional(n, index);
  if (x) onnx_freeze(n, x);
  return x ? (onnx_reals){elements_as(n, x, PLAN_F64), ir_count(x)} : (onnx_reals){0};
}

int64_t onnx_int_input(const onnx_node *n, int index, int64_t otherwise) {
  ir_node *x = onnx_scalar(n, NULL, index, PLAN_I64);
  return x ? *(const int64_t *)onnx_evaluate(n, x) : otherwise;
}

ir_node *onnx_scalar(const onnx_node *n, const char *name, int index, plan_dtype dtype) {
  const Onnx__AttributeProto *attribute = ONNX_ATTRIBUTE(n, name, FLOAT);
  if (attribute) return node_of(plan_full(n->importer->graph, dtype, PLAN_SCALAR, attribute->f));
  ir_node *x = onnx_optional(n, index);
  if (!x) return NULL;
  ONNX_REQUIRE(n, ir_count(x) == 1, "input %d has shape %s, expected one element", index + 1,
               shape_text(ir_shape(x)).text);
  return ir_cast(onnx_reshape(x, PLAN_SCALAR), dtype);
}

// ---- Shapes ----

int onnx_any_axis(const onnx_node *n, int64_t axis, int64_t rank) {
  ONNX_REQUIRE(n, axis >= -rank && axis < rank, "axis %lld is out of range for %d axes",
               (long long)axis, (int)rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

int onnx_axis(const onnx_node *n, int64_t axis, int rank) {
  if (rank > PLAN_MAX_RANK) onnx_unsupported(n, "to more than 8 axes");
  return onnx_any_axis(n, axis, rank);
}

plan_shape onnx_axis_list(const onnx_node *n, onnx_ints axes, int rank) {
  plan_shape list = {0};
  for (int64_t i = 0; i < (axes.items ? axes.count : rank); i++) {
    int axis = onnx_axis(n, axes.items ? axes.items[i] : i, rank);
    ONNX_REQUIRE(n, !axes_has(onnx_axis_set(list), axis), "axis %d is listed twice", axis);
    shape_append(&list, axis);
  }
  return list;
}

ir_axes onnx_axis_set(plan_shape axes) {
  ir_axes set = 0;
  for (int i = 0; i < axes.rank; i++) set |= axes_one((int)axes.dims[i]);
  return set;
}

plan_shape onnx_shape_of(const onnx_node *n, onnx_ints sizes) {
  if (sizes.count > PLAN_MAX_RANK) onnx_unsupported(n, "to more than 8 axes");
  return plan_shape_of((int)sizes.count, sizes.items);
}

int64_t onnx_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

ir_node *onnx_along(ir_node *vector, int axis, int rank) {
  plan_shape shape = PLAN_SHAPE(ir_count(vector));
  for (int i = axis + 1; i < rank; i++) shape_append(&shape, 1);
  return ir_reshape(vector, &shape);
}

ir_node *onnx_int_vector(ir_graph *g, const int64_t *items, int64_t count) {
  return ir_constant(g, &(ir_type){PLAN_I64, PLAN_SHAPE(count)}, items);
}

ir_node *onnx_wrap_index(ir_node *index, int64_t count) {
  return ir_select(ir_with(OP_LT, index, 0), ir_with(OP_ADD, index, (double)count), index);
}
